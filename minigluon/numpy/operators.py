"""The operators beneath `mx.np`, over the classic ones where those serve.

An operator is here if it is used so often that it should be one call, or if it needs its input's
shape, which a symbol file must not hold. All other functions are written over these.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from minigluon import ir
from minigluon.base import (
    FLOATS,
    HALVES,
    DType,
    MXNetError,
    MXNetValueError,
    Shape,
    boolean,
    float32,
    float64,
    int64,
)
from minigluon.ir import Value, apply
from minigluon.ops import indexing, reductions, scalars, shapes
from minigluon.ops.attributes import axes_of, axis_of
from minigluon.ops.registry import OPERATORS, operator

Axes = tuple[int, ...] | None

# These differ from their classic namesakes only in that a result may have no axes.
_TWINS = """
_detach _subscript BlockGrad Cast SwapAxis cumsum erf erfinv full gamma gammaln gather_nd identity
moveaxis ones pick relu repeat reshape_like sigmoid smooth_l1 squeeze tile transpose zeros
"""
for _name in _TWINS.split():
    operator(f"np.{_name}")(OPERATORS[_name].function)


def promoted(dtypes: Sequence[DType]) -> DType:
    """Return the dtype of a result. Unlike in NumPy, integers never widen a float."""
    floats = {dtype for dtype in dtypes if dtype in FLOATS}
    if floats == HALVES:
        return float32
    if floats:
        return max(floats, key=lambda dtype: dtype.itemsize)
    return scalars.exact_dtype(*dtypes)


def promote(*values: Value) -> list[Value]:
    dtype = promoted([x.dtype for x in values])
    return [ir.cast(x, dtype) for x in values]


def holding(number: float, dtype: DType) -> DType:
    """Return the dtype of an array that has `number` among elements of `dtype`."""
    if dtype in FLOATS or scalars.holds(dtype, number):
        return dtype
    return int64 if scalars.holds(int64, number) else float32


def as_float(x: Value) -> Value:
    return x if x.dtype in FLOATS else ir.cast(x, float32)


def as_number(x: Value) -> Value:
    return ir.cast(x, int64) if x.dtype == boolean else x


def _inferred(x: Value, shape: Sequence[int]) -> Value:
    known = math.prod(n for n in shape if n != -1)
    if list(shape).count(-1) > 1 or (-1 in shape and not known):
        raise MXNetError(f"cannot infer the size of each -1 in {tuple(shape)}")
    return ir.reshape(x, [x.size // known if n == -1 else n for n in shape])


@operator("np.reshape")
def reshape(a: Value, newshape: tuple[int, ...], order: Literal["C"] = "C") -> Value:
    return _inferred(a, newshape)


@operator("np.coded_reshape")
def coded_reshape(
    a: Value, newshape: tuple[int, ...], reverse: bool = False, order: Literal["C"] = "C"
) -> Value:
    # Both are stacks, with the next one last.
    sizes, codes = (list(items if reverse else items[::-1]) for items in (a.shape, newshape))
    shape: list[int] = []
    try:
        while codes:
            code = codes.pop()
            if code >= -1:
                shape.append(code)
                del sizes[-1:]
            elif code in (-2, -5):
                shape.append(sizes.pop() * (sizes.pop() if code == -5 else 1))
            elif code == -4:
                shape += [sizes.pop() for _ in range(len(sizes))]
            elif code == -6:
                whole = ir.constant(0, a.dtype, (sizes.pop(),))
                shape += _inferred(whole, (codes.pop(), codes.pop())).shape
            elif code != -3 or sizes.pop() != 1:
                raise MXNetError("codes go from -1 to -6, and -3 drops only an axis of size 1")
    except IndexError:
        raise MXNetError("a code refers to an axis, or a size, past the last") from None
    return _inferred(a, shape[::-1] if reverse else shape)


@operator("np.broadcast_to")
def broadcast_to(array: Value, shape: tuple[int, ...]) -> Value:
    old = (-2,) * (len(shape) - array.ndim) + array.shape  # A -2 keeps an axis's size.
    return ir.broadcast_to(array, tuple(m if n == -2 else n for n, m in zip(shape, old)))


@operator("np.flip")
def flip(m: Value, axis: Axes = None) -> Value:
    return functools.reduce(ir.flip, _axes(m, axis), m)


@operator("np.concatenate")
def concatenate(*data: Value, axis: int | None = 0, num_args: int | None = None) -> Value:
    parts = [ir.reshape(x, (x.size,)) if axis is None else x for x in promote(*data)]
    return OPERATORS["concat"].function(*parts, dim=axis or 0, num_args=num_args)


@operator("np.stack")
def stack(*data: Value, axis: int = 0, num_args: int | None = None) -> Value:
    return concatenate(*(shapes.expand_dims(x, axis) for x in data), axis=axis, num_args=num_args)


@operator("np.where")
def where(condition: Value, x: Value, y: Value) -> Value:
    return ir.where(condition, *promote(x, y))


@operator("np.where_number")
def where_number(condition: Value, other: Value, scalar: float, number_first: bool) -> Value:
    other = ir.cast(other, holding(scalar, other.dtype))
    return ir.where(condition, *((scalar, other) if number_first else (other, scalar)))


@operator("np.full_like")
def full_like(a: Value, fill_value: float, dtype: DType | None = None) -> Value:
    dtype = a.dtype if dtype is None else dtype
    return ir.constant(scalars.fill(fill_value, dtype, "fill_value"), dtype, a.shape)


@operator("np.take")
def take(
    a: Value, indices: Value, axis: int = 0, mode: Literal["raise", "wrap", "clip"] = "raise"
) -> Value:
    if mode == "raise":
        index = ir.cast(indices, int64)
        indices = ir.where(index < 0, index + a.shape[axis_of(a, axis)], index)
    return indexing.take(a, indices, axis, mode)


@operator("np.take_along_axis")
def take_along_axis(arr: Value, indices: Value, axis: int) -> Value:
    if arr.ndim != indices.ndim:
        raise MXNetError("arr and indices must have equally many axes")
    index, length = ir.cast(indices, int64), arr.shape[axis_of(arr, axis)]
    index = ir.require(index, (index >= -length) & (index < length), "an index is out of range")
    return ir.gather(arr, ir.where(index < 0, index + length, index), axis_of(arr, axis))


@operator("np.tril")
def tril(m: Value, k: int = 0) -> Value:
    if m.ndim == 0:
        raise MXNetError("needs at least one axis")
    m = m if m.ndim > 1 else ir.broadcast_to(m, m.shape * 2)
    return ir.where(ir.positions(m, m.ndim - 1) - ir.positions(m, m.ndim - 2) <= k, m, 0)


@operator("np.constraint_check")
def constraint_check(x: Value, msg: str = "Constraint violated.") -> Value:
    holds = _all(x, range(x.ndim))
    return ir.reshape(ir.require(holds, holds, msg, MXNetValueError), ())


# Reductions


def _axes(a: Value, axis: Axes) -> Sequence[int]:
    if not a.ndim and axis in ((0,), (-1,)):  # NumPy allows these.
        return ()
    return range(a.ndim) if axis is None else axes_of(a, axis)


def _finished(result: Value, axes: Sequence[int], keepdims: bool) -> Value:
    return ir.reshape(result, [n for i, n in enumerate(result.shape) if keepdims or i not in axes])


def _count(a: Value, axes: Sequence[int]) -> Value:
    return ir.reduce("sum", ir.cast(ir.cast(a, boolean), int64), axes)


def _all(a: Value, axes: Sequence[int]) -> Value:
    return ~_count(~a, axes)


def _variance(a: Value, axes: Sequence[int], ddof: int) -> Value:
    x = ir.widen(as_float(a))
    centered = x - reductions.mean(x, axes)
    count = math.prod(a.shape[axis] for axis in axes)
    return ir.reduce("sum", centered * centered, axes) / max(count - ddof, 0)


def _define_reduction(name: str, formula: Callable[..., Value], prepare: Any = None) -> None:
    def function(
        a: Value,
        axis: Axes = None,
        dtype: DType | None = None,
        keepdims: bool = False,
        ddof: int = 0,
    ) -> Value:
        axes = _axes(a, axis)
        x = ir.cast(a, dtype) if dtype is not None else prepare(a) if prepare else a
        if name in ("var", "std"):
            measured = x if x.dtype == float64 else a  # A narrower dtype rounds only the result.
            return _finished(ir.cast(formula(measured, axes, ddof), x.dtype), axes, keepdims)
        return _finished(formula(x, axes), axes, keepdims)

    operator(f"np.{name}")(function)


for _how in ("sum", "prod", "max", "min"):
    _counts = as_number if _how in ("sum", "prod") else None
    _define_reduction(_how, functools.partial(reductions.reduce, _how), _counts)
_define_reduction("mean", reductions.mean, as_float)
_define_reduction("var", _variance, as_float)
_define_reduction("std", lambda *given: reductions.root("sqrt", _variance(*given)), as_float)
_define_reduction("all", _all)
_define_reduction("any", lambda a, axes: _count(a, axes) > 0)


def _define_position(how: str) -> None:
    def function(a: Value, axis: int | None = None, keepdims: bool = False) -> Value:
        axes = _axes(a, None if axis is None else (axis,))
        if any(a.shape[i] == 0 for i in axes):
            raise MXNetValueError(f"an empty axis has no {how}")
        position = reductions.first_position(a, reductions.reduce(how, a, axes), axes)
        return _finished(ir.cast(position, int64), axes, keepdims)

    operator(f"np.arg{how}")(function)


_define_position("max")
_define_position("min")


# Products


def _product(a: Value, b: Value) -> Value:
    """Multiply (batch, m, k) by (batch, k, n), in any dtypes."""
    a, b = promote(a, b)
    if a.dtype in FLOATS:
        return ir.matmul(a, b)
    terms = shapes.expand_dims(as_number(a), 3) * shapes.expand_dims(as_number(b), 1)
    return ir.cast(shapes.squeeze(ir.reduce("sum", terms, [2]), (2,)), a.dtype)


def contract(a: Value, b: Value, summed: Sequence[Shape], batch: Sequence[Shape] = ()) -> Value:
    """Sum products over pairs of axes. The result has `batch`'s pairs, the rest of `a`, of `b`."""
    operands, parts = [], []
    for side, x in enumerate((a, b)):
        shared, inner = ([pair[side] for pair in pairs] for pairs in (batch, summed))
        free = [axis for axis in range(x.ndim) if axis not in shared + inner]
        groups = (shared, inner, free) if side else (shared, free, inner)
        sizes = [[x.shape[axis] for axis in group] for group in groups]
        x = ir.transpose(x, [axis for group in groups for axis in group])
        operands.append(ir.reshape(x, list(map(math.prod, sizes))))
        parts.append(sizes)
    (lead, rows, depth), (_, other_depth, columns) = parts
    if depth != other_depth:
        raise MXNetValueError(f"the axes to sum over must match, got {depth} and {other_depth}")
    return ir.reshape(_product(*operands), (*lead, *rows, *columns))


@operator("np.dot")
def dot(a: Value, b: Value) -> Value:
    return contract(a, b, [(a.ndim - 1, max(b.ndim - 2, 0))] if a.ndim and b.ndim else [])


@operator("np.tensordot")
def tensordot(
    a: Value, b: Value, a_axes_summed: tuple[int, ...], b_axes_summed: tuple[int, ...]
) -> Value:
    if len(a_axes_summed) != len(b_axes_summed):
        raise MXNetValueError("axes must name equally many axes of a and of b")
    return contract(a, b, list(zip(axes_of(a, a_axes_summed), axes_of(b, b_axes_summed))))


@operator("np.matmul")
def matmul(a: Value, b: Value) -> Value:
    if not a.ndim or not b.ndim:
        raise MXNetValueError("each operand needs at least one axis. Use *.")
    if a.ndim == 1 or b.ndim <= 2:
        return dot(a, b)
    lead = ir.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (ir.broadcast_to(x, (*lead, *x.shape[-2:])) for x in (a, b))
    return contract(a, b, [(a.ndim - 1, b.ndim - 2)], [(i, i) for i in range(len(lead))])


@operator("np.around")
def around(x: Value, decimals: int = 0) -> Value:
    if x.dtype not in FLOATS and decimals >= 0:
        return x
    wide, scale = ir.cast(x, float64), 10.0 ** min(abs(decimals), 308)
    whole = halves_to_even(wide * scale if decimals > 0 else wide / scale)
    return ir.cast(whole / scale if decimals > 0 else whole * scale, x.dtype)


def halves_to_even(x: Value) -> Value:
    below = apply("floor", x)
    odd = apply("floor", below / 2) * 2 < below
    return ir.where((x - below > 0.5) | ((x - below >= 0.5) & odd), apply("ceil", x), below)
