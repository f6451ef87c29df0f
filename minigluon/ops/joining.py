"""Operators that make a larger array: joining, repeating and padding."""

from __future__ import annotations

from typing import Literal

import numpy as np

from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops import checks, scalars
from minigluon.ops.attributes import at_least, axis_of
from minigluon.ops.registry import operator
from minigluon.ops.shapes import broadcast_axis, expand_dims


@operator("Concat", "concat", mask="combines", joins=lambda data, dim=1: np.concatenate(data, dim))
def concat(*data: Value, dim: int = 1, num_args: int | None = None) -> Value:
    """Join arrays along their axis `dim`."""
    return ir.concatenate(checks.counted(data, num_args), axis_of(data[0], dim, "dim"))


@operator("stack", mask="combines")
def stack(*data: Value, axis: int = 0, num_args: int | None = None) -> Value:
    """Join arrays of one shape along a new axis."""
    for i, x in enumerate(checks.counted(data, num_args)):
        checks.shaped(x, data[0].shape, f"data[{i}]")
    return ir.concatenate([expand_dims(x, axis) for x in data], axis_of(data[0], axis, extra=1))


def _repeated(x: Value, axis: int, count: int, each_element: bool) -> Value:
    if count == 1:
        return x
    copies = axis + each_element
    spread = broadcast_axis(expand_dims(x, copies), (copies,), (count,))
    return ir.reshape(spread, [n * count if i == axis else n for i, n in enumerate(x.shape)])


@operator("tile", method=True, mask="moves", numpy=True)
def tile(data: Value, reps: tuple[int, ...]) -> Value:
    """Repeat the whole array `reps[i]` times along each axis, counted from the right."""
    x = ir.reshape(data, (1,) * (len(reps) - data.ndim) + data.shape)
    for axis, count in enumerate(reps, x.ndim - len(reps)):
        x = _repeated(x, axis, at_least(0, "each of reps", count), each_element=False)
    return x


@operator("repeat", method=True, mask="moves", numpy=True)
def repeat(data: Value, repeats: int, axis: int | None = None) -> Value:
    """Repeat each element `repeats` times along `axis`, or along the flattened array."""
    if axis is None:
        data, axis = ir.reshape(data, (data.size,)), 0
    return _repeated(data, axis_of(data, axis), at_least(0, "repeats", repeats), each_element=True)


@operator("Pad", "pad", method="pad", mask="moves")
def pad(
    data: Value,
    mode: Literal["constant", "edge", "reflect"],
    pad_width: tuple[int, ...],
    constant_value: float = 0,
) -> Value:
    """Surround the array with `constant_value`, with its edge, or with its mirror image.

    `pad_width` lists the widths before and after each axis in turn. The mirror stands on the edge,
    which is not repeated. Any axis of any array can be padded, which MXNet does not allow.
    """
    if len(pad_width) != 2 * data.ndim or min(pad_width, default=0) < 0:
        raise MXNetError(f"pad_width must be {2 * data.ndim} sizes for {data}, got {pad_width}")
    widths = list(zip(pad_width[::2], pad_width[1::2]))
    if mode == "constant":
        return ir.pad(data, widths, scalars.filler(constant_value, data, "constant_value"))
    for axis, (before, after) in enumerate(widths):
        if not before + after:
            continue
        if data.shape[axis] <= (max(before, after) if mode == "reflect" else 0):
            raise MXNetError(f"axis {axis} is too short to pad by {before, after} in mode {mode!r}")
        if mode == "edge":
            first = broadcast_axis(ir.slice_along(data, axis, slice(1)), (axis,), (before,))
            last = broadcast_axis(ir.slice_along(data, axis, slice(-1, None)), (axis,), (after,))
        else:
            first = ir.slice_along(data, axis, slice(before, 0, -1))
            last = ir.slice_along(data, axis, slice(-2, -2 - after, -1))
        data = ir.concatenate([first, data, last], axis)
    return data
