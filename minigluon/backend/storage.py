"""Getting array memory, and moving data in and out of it. The front ends allocate only here."""

from __future__ import annotations

import numpy as np

from minigluon.backend.cpu import memory
from minigluon.base import DType, Shape
from minigluon.context import Context


def empty(shape: Shape, dtype: DType, ctx: Context) -> np.ndarray:
    """Return dense, row-major memory on `ctx`."""
    return memory.empty(shape, dtype)


def copy(data: np.ndarray, ctx: Context) -> np.ndarray:
    """Return a dense, row-major copy of `data` on `ctx`."""
    result = empty(data.shape, data.dtype, ctx)
    result[...] = data
    return result


def owner(data: np.ndarray) -> int:
    """Return an id that all views of one allocation share, for as long as one of them lives."""
    base = data.base
    return id(base if type(base) is np.ndarray else data)


def overlap(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether the spans of memory that two arrays cover meet."""
    return bool(np.may_share_memory(first, second))
