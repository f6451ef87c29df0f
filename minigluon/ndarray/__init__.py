"""`mx.nd`: arrays, and every operator as a function on them."""

from typing import TYPE_CHECKING, Any

from minigluon.compiler.backend import storage as _storage
from minigluon.core import dialects
from minigluon.core import ndarray as ndarray  # Programs say `nd.ndarray.NDArray`.
from minigluon.core.creation import array, concatenate, empty, from_dlpack, from_numpy
from minigluon.core.ndarray import NDArray
from minigluon.ndarray import contrib, image, linalg, namespaces, random
from minigluon.ndarray.composed import histogram, onehot_encode, reset_arrays
from minigluon.ndarray.files import load, load_frombuffer, save

to_dlpack_for_read = NDArray.to_dlpack_for_read
to_dlpack_for_write = NDArray.to_dlpack_for_write
np, npx = map(dialects.Namespace, dialects.PACKAGES)


def waitall() -> None:
    """Wait until every array is computed. On the CPU they always are."""
    _storage.wait_for_all()


__all__ = [
    "NDArray",
    "array",
    "concatenate",
    "contrib",
    "empty",
    "from_dlpack",
    "from_numpy",
    "histogram",
    "image",
    "linalg",
    "load",
    "load_frombuffer",
    "onehot_encode",
    "random",
    "reset_arrays",
    "save",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "waitall",
]
namespaces.offer(globals(), "nd")

if TYPE_CHECKING:
    from minigluon.ndarray.hints.operators import *  # noqa: F403

    def __getattr__(name: str) -> Any: ...
