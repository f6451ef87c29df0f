"""Making and writing the arrays that executors and modules hold, whatever the caller's modes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from minigluon.base import DType, Shape
from minigluon.context import Context
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray


@contextlib.contextmanager
def in_modes(training: bool = False, recording: bool = False) -> Iterator[None]:
    before = modes.recording, modes.training
    modes.recording, modes.training = recording, training
    try:
        yield
    finally:
        modes.recording, modes.training = before


def write(target: NDArray, source: Any) -> None:
    """Give `target` the contents of `source`, whatever their storage, off the tape."""
    with in_modes():
        target[...] = source


def start_of(array: NDArray, shape: Shape) -> NDArray:
    """Return a view, in `shape`, of the first elements of a dense array."""
    return array.reshape(-1)[: math.prod(shape)].reshape(shape)


def zeros(shape: Shape, dtype: DType, ctx: Context, stype: str = "default") -> NDArray:
    """Return zeros of exactly `shape`, which may have no axes."""
    if stype != "default":
        from minigluon.ndarray.sparse import building

        return building.zeros(stype, shape, ctx, dtype)
    data = ctx.device.empty(shape, dtype)
    data.fill(0)
    return NDArray(data, ctx)
