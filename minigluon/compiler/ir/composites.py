"""Small conveniences that are spelled in primitives."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.base import DType, MXNetError, computing_dtype, int64
from minigluon.compiler.ir.generators import iota
from minigluon.compiler.ir.pointwise import apply
from minigluon.compiler.ir.value import Value, cast
from minigluon.compiler.ir.views import place, reshape, slices, transpose


def widen(x: Value) -> Value:
    """Return `x` in the dtype that its arithmetic runs in: float32 for the 16-bit floats."""
    return cast(x, computing_dtype(x.dtype))


def clamp(x: Value, low: Value | float, high: Value | float) -> Value:
    """Limit `x` to the range from `low` to `high`."""
    return apply("minimum", apply("maximum", x, low), high)


def along(vector: Value, axis: int, ndim: int) -> Value:
    """Lay `vector` along `axis` of `ndim` axes, ready to broadcast."""
    return reshape(vector, [vector.size if i == axis else 1 for i in range(ndim)])


def positions(x: Value, axis: int, dtype: DType = int64) -> Value:
    """Return each element's index along `axis` of `x`, ready to broadcast."""
    return along(iota(x.shape[axis], dtype), axis, x.ndim)


def swap_axes(x: Value, first: int, second: int) -> Value:
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return transpose(x, order)


def slice_along(x: Value, axis: int, part: slice) -> Value:
    return slices(x, [*[slice(None)] * axis, part])


def flip(x: Value, axis: int) -> Value:
    return slice_along(x, axis, slice(None, None, -1))


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    """Join values that differ at most in their size along `axis`."""
    first, regions, length = pieces[0], [], 0
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for piece in pieces:
        if piece.ndim != first.ndim or piece.shape != (*before, piece.shape[axis], *after):
            raise MXNetError(f"shapes may differ only on axis {axis}, got {first} and {piece}")
        regions.append(tuple((length if i == axis else 0, 1) for i in range(first.ndim)))
        length += piece.shape[axis]
    return place(pieces, regions, (*before, length, *after)) if len(pieces) > 1 else first


def pad(x: Value, widths: Sequence[tuple[int, int]], fill: float = 0) -> Value:
    """Surround the last `len(widths)` axes with (before, after) copies of `fill`."""
    widths = [*[(0, 0)] * (x.ndim - len(widths)), *widths]
    shape = tuple(before + n + after for n, (before, after) in zip(x.shape, widths))
    region = tuple((before, 1) for before, _ in widths)
    return x if shape == x.shape else place([x], [region], shape, fill)
