"""Named NumPy arrays in safetensors files, through the library of that name."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from minigluon.base import DTYPES, MXNetError, Shape, boolean
from minigluon.formats.reading import damaged
from minigluon.support import extras

EXTENSION = ".safetensors"
_CODES = {"F16", "BF16", "F32", "F64", "I8", "U8", "I32", "I64", "BOOL"}


def is_named_by(path: object) -> bool:
    """Tell whether `path` ends in this format's extension."""
    is_path = isinstance(path, str | bytes | os.PathLike)
    return is_path and os.fsdecode(path).lower().endswith(EXTENSION)  # type: ignore[arg-type]


def is_in(stream: BinaryIO) -> bool:
    """Tell whether a file may have this format. MXNet writes its own under any name."""
    return stream.read(9)[8:] != b"\0"


def encoded(
    who: str, arrays: Mapping[str, np.ndarray], notes: dict[str, str] | None = None
) -> bytes:
    """Return the bytes of a file that holds `arrays`."""
    if "__metadata__" in arrays:
        raise MXNetError(f"{who}: safetensors keeps the name '__metadata__' for itself")
    library = extras.require("safetensors.numpy", "safetensors", who)
    # The library reads an array's memory as it lies.
    dense = {name: np.asarray(x, order="C") for name, x in arrays.items()}
    return bytes(library.save(dense, notes))


@contextlib.contextmanager
def _opened(who: str, path: str | os.PathLike[str], extra: str) -> Iterator[Any]:
    library = extras.require("safetensors", extra, who)
    try:
        with library.safe_open(os.fsdecode(path), framework="np") as saved:
            yield saved
    except (library.SafetensorError, OSError, ValueError, OverflowError) as error:
        raise damaged(f"{who}: {os.fsdecode(path)}", error) from None


def shapes(who: str, path: str | os.PathLike[str], extra: str = "safetensors") -> dict[str, Shape]:
    """Return the shape of each array, from the file's header alone."""
    with _opened(who, path, extra) as saved:
        names = saved.keys()
        return {name: tuple(saved.get_slice(name).get_shape()) for name in names}


def read(
    who: str,
    path: str | os.PathLike[str],
    wanted: Callable[[str], object] = lambda name: True,
    extra: str = "safetensors",
) -> dict[str, np.ndarray]:
    """Return the arrays whose names are `wanted`. The library checks all sizes before it reads."""
    arrays = {}
    with _opened(who, path, extra) as saved:
        for name in filter(wanted, saved.keys()):
            if (code := saved.get_slice(name).get_dtype()) not in _CODES:
                raise MXNetError(
                    f"{who}: {os.fsdecode(path)}: {name!r} has the dtype {code}. "
                    f"Convert it to one of {', '.join(DTYPES)}."
                )
            x = saved.get_tensor(name)
            # Kernels count on a bool's byte being 0 or 1.
            arrays[name] = np.asarray(x.view(np.uint8) != 0) if x.dtype == boolean else x
    return arrays
