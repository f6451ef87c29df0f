"""The primitives that rearrange an array, and their transposes `place` and `fold`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon.base import MXNetError, Shape, computing_dtype
from minigluon.compiler.ir.numerics import Array
from minigluon.compiler.ir.rules import PRIMITIVES, Primitive, Rule
from minigluon.compiler.ir.value import Value, common_dtype, constant
from minigluon.compiler.sizes import equal

Region = tuple[tuple[int, int], ...]  # A (start, step) for each axis.


def beneath_views(value: Value) -> Value:
    while value.kind == "view":
        value = value.inputs[0]
    return value


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """Give the elements of `x`, in row-major order, a new shape."""
    if math.prod(shape) != x.size:
        raise MXNetError(f"cannot reshape {x} ({x.size} elements) to shape {tuple(shape)}")
    return x if equal(x.shape, tuple(shape)) else Value("reshape", (x,), shape, x.dtype)


PRIMITIVES["reshape"] = Primitive(
    "view",
    rebuild=lambda y, x: reshape(x, y.shape),
    numpy=lambda y, x: x.reshape(y.shape),
    grads=(lambda g, y, x: reshape(g, x.shape),),
)


class Transpose(NamedTuple):
    order: tuple[int, ...]

    @property
    def inverse(self) -> list[int]:
        return [self.order.index(axis) for axis in range(len(self.order))]


def transpose(x: Value, order: Sequence[int]) -> Value:
    """Make axis `order[i]` of `x` the axis `i`."""
    if sorted(order) != list(range(x.ndim)):
        raise MXNetError(f"axes {tuple(order)} must name each axis of {x} once")
    if list(order) == sorted(order):
        return x
    shape = [x.shape[axis] for axis in order]
    return Value("transpose", (x,), shape, x.dtype, Transpose(tuple(order)))


PRIMITIVES["transpose"] = Primitive(
    "view",
    rebuild=lambda y, x: transpose(x, y.attrs.order),
    numpy=lambda y, x: x.transpose(y.attrs.order),
    grads=(lambda g, y, x: transpose(g, y.attrs.inverse),),
)


class Slice(NamedTuple):
    region: Region


def strided_slice(x: Value, region: Region, shape: Shape) -> Value:
    """Take `shape[i]` elements along each axis, from `region[i]`'s start, at its step."""
    _check_region(region, shape, x.shape)
    if all(part == (0, 1) for part in region) and equal(shape, x.shape):
        return x
    return Value("slice", (x,), shape, x.dtype, Slice(region))


def slices(x: Value, parts: Sequence[slice]) -> Value:
    """Apply Python slices to the leading axes."""
    taken = [_taken(n, part) for n, part in zip(x.shape, [*parts, *[slice(None)] * x.ndim])]
    region = tuple((start, step) for start, step, _ in taken)
    return strided_slice(x, region, tuple(count for _, _, count in taken))


def _taken(size: int, part: slice) -> tuple[int, int, int]:
    """Return the start, the step and the length of `range(size)[part]`, which would fix sizes.

    >>> _taken(10, slice(-3, None)), _taken(10, slice(20, 2, -3)), _taken(10, slice(7, 3))
    ((7, 1, 3), (9, -3, 3), (0, 1, 0))
    """
    step = 1 if part.step is None else part.step
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clipped(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        return max(bound + size, low) if bound < 0 else min(bound, high)

    if step > 0:
        start, stop = clipped(part.start, low), clipped(part.stop, high)
    else:
        start, stop = clipped(part.start, high), clipped(part.stop, low)
    count = -((start - stop) // step)
    if count > 1:
        return start, step, count
    return (start, 1, 1) if count == 1 else (0, 1, 0)


def _check_region(region: Region, part: Shape, whole: Shape) -> None:
    for (start, step), n, limit in zip(region, part, whole, strict=True):
        if n and not (0 <= start < limit and 0 <= start + (n - 1) * step < limit):
            raise MXNetError(f"a part of shape {part} at {region} does not fit shape {whole}")


def index_of(region: Region, shape: Shape) -> tuple[slice, ...]:
    """Return the NumPy index of the part of this `shape` at `region`."""
    stops = [start + n * step for (start, step), n in zip(region, shape)]
    return tuple(
        slice(start, stop if stop >= 0 else None, step)
        for (start, step), stop in zip(region, stops)
    )


PRIMITIVES["slice"] = Primitive(
    "view",
    rebuild=lambda y, x: strided_slice(x, y.attrs.region, y.shape),
    numpy=lambda y, x: x[index_of(y.attrs.region, y.shape)],
    grads=(lambda g, y, x: place([g], [y.attrs.region], x.shape),),
)


class Place(NamedTuple):
    regions: tuple[Region, ...]


def place(
    pieces: Sequence[Value], regions: Sequence[Region], shape: Shape, fill: float = 0
) -> Value:
    """Write each piece to its region of an array that holds `fill` elsewhere.

    The regions must not overlap. This is padding, joining, and the gradient of a slice.
    """
    for piece, region in zip(pieces, regions, strict=True):
        _check_region(region, piece.shape, shape)
    dtype = common_dtype(*pieces)
    return Value("place", (constant(fill, dtype), *pieces), shape, dtype, Place(tuple(regions)))


def pieces_of(y: Value) -> list[tuple[Value, Region]]:
    """Return each piece of a `place`, with its region."""
    return list(zip(y.inputs[1:], y.attrs.regions))


def placer(y: Value) -> Callable[..., Array]:
    """Return the function that computes the `place` node `y` on NumPy arrays."""
    indices = [index_of(region, piece.shape) for piece, region in pieces_of(y)]
    has_gaps = sum(piece.size for piece in y.inputs[1:]) < y.size

    def run(fill: Array, *pieces: Array) -> Array:
        result = np.full(y.shape, fill, y.dtype) if has_gaps else np.empty(y.shape, y.dtype)
        for index, piece in zip(indices, pieces):
            result[index] = piece
        return result

    return run


def _place_gradient(y: Value, position: int) -> Rule | None:
    if position == 0:  # The fill.
        return None
    region = y.attrs.regions[position - 1]
    return lambda g, y, *inputs: strided_slice(g, region, inputs[position].shape)


PRIMITIVES["place"] = Primitive(
    "place",
    rebuild=lambda y, fill, *pieces: place(pieces, y.attrs.regions, y.shape),
    numpy=lambda y, *arrays: placer(y)(*arrays),
    grads=_place_gradient,
)


class Window(NamedTuple):
    stride: Shape
    dilation: Shape

    def spatial(self, x: Value) -> Shape:
        """Return the last sizes of `x`: a space, or the kernel if `x` holds windows."""
        return x.shape[-len(self.stride) :]


def window(x: Value, kernel: Shape, stride: Shape, dilation: Shape) -> Value:
    """Slide a window over the last axes: (*lead, *space) becomes (*lead, *positions, *kernel)."""
    lead = x.ndim - len(kernel)
    if lead < 0 or any(n < 1 for n in (*kernel, *stride, *dilation)):
        raise MXNetError(
            f"kernel {kernel}, stride {stride} and dilation {dilation} do not suit {x}"
        )
    positions = [
        (n - (k - 1) * d - 1) // s + 1
        for n, k, s, d in zip(x.shape[lead:], kernel, stride, dilation, strict=True)
    ]
    if any(n < 1 for n in positions):
        raise MXNetError(f"kernel {kernel} with dilation {dilation} is larger than {x}")
    shape = (*x.shape[:lead], *positions, *kernel)
    return Value("window", (x,), shape, x.dtype, Window(stride, dilation))


def _window(y: Value, x: Array) -> Array:
    stride, dilation = y.attrs
    lead, space = x.strides[: -len(stride)], x.strides[-len(stride) :]
    strides = [*lead, *(step * by for step, by in zip(space * 2, (*stride, *dilation)))]
    raw = x.view(f"u{x.itemsize}")  # as_strided would lose bfloat16.
    return np.lib.stride_tricks.as_strided(raw, y.shape, strides, writeable=False).view(x.dtype)


PRIMITIVES["window"] = Primitive(
    "view",
    rebuild=lambda y, x: window(x, y.attrs.spatial(y), *y.attrs),
    numpy=_window,
    grads=(lambda g, y, x: fold(g, y.attrs.spatial(x), *y.attrs),),
)


def fold(windows: Value, space: Shape, stride: Shape, dilation: Shape) -> Value:
    """Add windows back into (*lead, *space): the transpose of `window`."""
    lead = windows.ndim - 2 * len(space)
    shape = (*windows.shape[:lead], *space)
    result = Value("fold", (windows,), shape, windows.dtype, Window(stride, dilation))
    if window(result, windows.shape[-len(space) :], stride, dilation).shape != windows.shape:
        raise MXNetError(f"windows {windows} do not tile a space of shape {space}")
    return result


def _fold(y: Value, windows: Array) -> Array:
    stride, dilation = y.attrs
    rank = len(stride)
    positions, kernel = windows.shape[-2 * rank : -rank], windows.shape[-rank:]
    total = np.zeros(y.shape, computing_dtype(y.dtype))
    for tap in np.ndindex(*kernel):
        region = tuple((i * by, step) for i, by, step in zip(tap, dilation, stride))
        part: tuple[Any, ...] = (..., *index_of(region, positions))
        total[part] += windows[(..., *tap)].astype(total.dtype)
    return total.astype(y.dtype, copy=False)


PRIMITIVES["fold"] = Primitive(
    "library",
    rebuild=lambda y, windows: fold(windows, y.attrs.spatial(y), *y.attrs),
    numpy=_fold,
    grads=(lambda g, y, windows: window(g, y.attrs.spatial(windows), *y.attrs),),
)
