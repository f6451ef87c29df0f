"""The names of `mx.image`, under the module path that they have in MXNet."""

from minigluon.image import *  # noqa: F403
from minigluon.image.resizing import read_method
from minigluon.ops.pictures.resampling import settled


def _get_interp_method(interp: int, sizes: tuple[int, ...] = ()) -> int:
    """Settle the codes 9 and 10, for GluonCV. `sizes` is the old height and width, then the new."""
    changes = [new - old for old, new in zip(sizes[:2], sizes[2:])]
    return settled(read_method("imresize", interp), changes or [1])
