"""Functions of `mx.np` as single operators, for MXNet's files and for symbols with no shape.

Where the shape is known, most are written over smaller operators instead, which ONNX has too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from minigluon.base import MXNetValueError, Shape, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.numpy import operators
from minigluon.ops import indexing, scalars
from minigluon.ops.attributes import at_least, axis_of
from minigluon.ops.registry import OPERATORS, operator


def _define_stack(name: str, axis: int, grown: Callable[[Shape], Shape]) -> None:
    def function(*data: Value, num_args: int | None = None) -> Value:
        parts = [ir.reshape(x, grown(x.shape)) for x in data]
        return operators.concatenate(*parts, axis=min(axis, parts[0].ndim - 1), num_args=num_args)

    operator(f"np.{name}")(function)


def _define_at_least(name: str, grown: Callable[[Shape], Shape]) -> None:
    def function(*data: Value, num_args: int | None = None) -> Value:
        if len(data) != 1:
            raise MXNetValueError(f"takes one array at a time, got {len(data)}")
        return ir.reshape(data[0], grown(data[0].shape))

    operator(f"np.{name}")(function)


def _vector(shape: Shape) -> Shape:
    return shape or (1,)


def _matrix(shape: Shape) -> Shape:
    return (1,) * (2 - len(shape)) + shape


def _volume(shape: Shape) -> Shape:
    return shape if len(shape) > 2 else (*_matrix(shape), 1)


_define_at_least("atleast_1d", _vector)
_define_at_least("atleast_2d", _matrix)
_define_at_least("atleast_3d", _volume)
_define_stack("vstack", 0, _matrix)
_define_stack("hstack", 1, _vector)
_define_stack("dstack", 2, _volume)
_define_stack("column_stack", 1, lambda shape: shape + (1,) * (2 - len(shape)))


@operator("np.roll")
def roll(a: Value, shift: tuple[int, ...], axis: operators.Axes = None) -> Value:
    if axis is None:
        return ir.reshape(roll(ir.reshape(a, (a.size,)), shift, (0,)), a.shape)
    if len(shift) != len(axis) and 1 not in (len(shift), len(axis)):
        raise MXNetValueError("shift and axis must have equally many entries, or one")
    for steps, each in np.broadcast(shift, axis):
        at = axis_of(a, int(each))
        cut = -int(steps) % max(a.shape[at], 1)
        a = ir.concatenate([ir.slice_along(a, at, x) for x in (slice(cut, None), slice(cut))], at)
    return a


@operator("np.diff")
def diff(a: Value, n: int = 1, axis: int = -1) -> Value:
    at = axis_of(a, axis)
    for _ in range(min(at_least(0, "n", n), a.shape[at])):
        later, earlier = (ir.slice_along(a, at, x) for x in (slice(1, None), slice(-1)))
        a = OPERATORS["np.not_equal" if a.dtype == bool else "np.subtract"].function(later, earlier)
    return a


@operator("np.rot90")
def rot90(m: Value, k: int = 1, axes: tuple[int, ...] = (0, 1)) -> Value:
    if len(axes) != 2 or len(pair := {axis_of(m, axis): axis for axis in axes}) != 2:
        raise MXNetValueError("needs two different axes")
    first, second = pair
    for _ in range(k % 4):
        m = ir.swap_axes(ir.flip(m, second), first, second)
    return m


@operator("np.trace")
def trace(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    if a.ndim < 2:
        raise MXNetValueError("needs at least two axes")
    diagonal = OPERATORS["diag"].function(a, offset, axis1, axis2)
    return OPERATORS["np.sum"].function(diagonal, (-1,))


@operator("np.diagflat")
def diagflat(array: Value, k: int = 0) -> Value:
    return OPERATORS["diag"].function(ir.reshape(array, (array.size,)), k)


def _border(x: Value, axis: int, width: int, mode: str) -> Value:
    """Return what follows the end of `axis`."""
    length = x.shape[axis]
    if not length:
        raise MXNetValueError(f"cannot extend an empty axis by the mode {mode!r}")
    if mode in ("maximum", "minimum"):
        shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
        return ir.broadcast_to(ir.reduce(mode[:3], x, [axis]), shape)
    period = {"reflect": 2 * length - 2, "symmetric": 2 * length, "edge": 0}[mode]
    if period:
        beyond = ir.iota(width) + length
        turn = beyond - beyond / period * period
        index = ir.where(turn < length, turn, period - turn - int(mode == "symmetric"))
    else:
        index = ir.constant(length - 1, int64, (width,))
    return indexing.take(x, index, axis, "clip")


@operator("np.pad")
def pad(
    x: Value,
    pad_width: tuple[tuple[int, ...], ...],
    mode: Literal["constant", "edge", "reflect", "symmetric", "maximum", "minimum"] = "constant",
    constant_value: float = 0,
    reflect_type: Literal["even"] = "even",
) -> Value:
    if len(pad_width) not in (1, x.ndim) or any(len(w) != 2 or min(w) < 0 for w in pad_width):
        raise MXNetValueError("pad_width must have two counts for each axis, or for all")
    widths = [(w[0], w[1]) for w in pad_width] * (x.ndim if len(pad_width) == 1 else 1)
    if mode == "constant":
        return ir.pad(x, widths, scalars.fill(constant_value, x.dtype, "constant_values"))
    for axis, (before, after) in enumerate(widths):
        head = [ir.flip(_border(ir.flip(x, axis), axis, before, mode), axis)] if before else []
        tail = [_border(x, axis, after, mode)] if after else []
        x = ir.concatenate([*head, x, *tail], axis)
    return x
