"""The operators beneath `mx.np`, over the classic ones where those serve.

An operator is here if it is used so often that it should be one call, or if it needs its input's
shape, which a symbol file must not hold. All other functions are written over these.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from minigluon.base import (
    FLOATS,
    HALVES,
    DType,
    MXNetError,
    MXNetValueError,
    boolean,
    computing_dtype,
    float32,
    float64,
    int64,
)
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import indexing, products, reductions, scalars, shapes
from minigluon.ops.attributes import axes_of, axis_of
from minigluon.ops.reductions import finished
from minigluon.ops.registry import OPERATORS, operator
from minigluon.ops.roles import Index

Axes = tuple[int, ...] | None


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
    return functools.reduce(ir.flip, reduced_axes(m, axis), m)


@operator("np.concatenate", joins=lambda data, axis=0: np.concatenate(data, axis))
def concatenate(*data: Value, axis: int | None = 0, num_args: int | None = None) -> Value:
    parts = [ir.reshape(x, (x.size,)) if axis is None else x for x in promote(*data)]
    return OPERATORS["concat"].function(*parts, dim=axis or 0, num_args=num_args)


@operator("np.stack")
def stack(*data: Value, axis: int = 0, num_args: int | None = None) -> Value:
    return concatenate(*(shapes.expand_dims(x, axis) for x in data), axis=axis, num_args=num_args)


@operator("np.where")
def where(condition: Index, x: Value, y: Value) -> Value:
    return ir.where(condition, *promote(x, y))


@operator("np.where_number")
def where_number(condition: Index, other: Value, scalar: float, number_first: bool) -> Value:
    other = ir.cast(other, holding(scalar, other.dtype))
    return ir.where(condition, *((scalar, other) if number_first else (other, scalar)))


@operator("np.full_like")
def full_like(a: Value, fill_value: float, dtype: DType | None = None) -> Value:
    dtype = a.dtype if dtype is None else dtype
    return ir.constant(scalars.fill(fill_value, dtype, "fill_value"), dtype, a.shape)


@operator("np.take")
def take(
    a: Value, indices: Index, axis: int = 0, mode: Literal["raise", "wrap", "clip"] = "raise"
) -> Value:
    if mode == "raise":
        index = ir.cast(indices, int64)
        indices = ir.where(index < 0, index + a.shape[axis_of(a, axis)], index)
    return indexing.take(a, indices, axis, mode)


@operator("np.take_along_axis")
def take_along_axis(arr: Value, indices: Index, axis: int) -> Value:
    if arr.ndim != indices.ndim:
        raise MXNetError("arr and indices must have equally many axes")
    index, length = ir.cast(indices, int64), arr.shape[axis_of(arr, axis)]
    index = ir.require(index, (index >= -length) & (index < length), "an index is out of range")
    return ir.gather(arr, ir.where(index < 0, index + length, index), axis_of(arr, axis))


@operator("np.add_at")
def add_at(weights: Value, indices: Index, length: int) -> Value:
    """Return `length` sums, each of the `weights` whose index is its place."""
    if weights.ndim != 1 or indices.shape != weights.shape:
        raise MXNetError("weights and indices must be vectors of one length")
    index = indexing.from_either_end(indices, length, "{} sums")
    return ir.scatter_add(ir.widen(_summable(weights)), index, 0, length)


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


def reduced_axes(a: Value, axis: Axes) -> Sequence[int]:
    if not a.ndim and axis in ((0,), (-1,)):  # NumPy allows these.
        return ()
    return range(a.ndim) if axis is None else axes_of(a, axis)


def _count(a: Value, axes: Sequence[int]) -> Value:
    return ir.reduce("sum", ir.cast(ir.cast(a, boolean), int64), axes)


def _all(a: Value, axes: Sequence[int]) -> Value:
    return ~_count(~a, axes)


def _summable(a: Value) -> Value:
    """As in NumPy, sums and products of bools and integers are int64."""
    return a if a.dtype in FLOATS else ir.cast(a, int64)


def _variance(x: Value, axes: Sequence[int], ddof: int) -> Value:
    count = math.prod(x.shape[axis] for axis in axes)
    variance = reductions.mean_and_variance(x, axes)[1]
    return variance * count / max(count - ddof, 0) if ddof else variance


def _define_reduction(name: str, formula: Callable[..., Value], namesake: str = "") -> None:
    def function(
        a: Value,
        axis: Axes = None,
        dtype: DType | None = None,
        keepdims: bool = False,
        ddof: int = 0,
    ) -> Value:
        axes = reduced_axes(a, axis)
        if name in ("mean", "var", "std"):  # In float64, their sums do not overflow.
            result = formula(ir.cast(a, float64), axes, ddof)
            result = ir.cast(result, as_float(a).dtype if dtype is None else dtype)
        elif dtype is not None:
            result = formula(ir.cast(a, dtype), axes)
        else:
            result = formula(_summable(a) if name in ("sum", "prod") else a, axes)
        return finished(result, axes, keepdims)

    operator(f"np.{name}", namesake=namesake)(function)


for _how in ("sum", "prod", "max", "min"):
    _define_reduction(_how, functools.partial(reductions.reduce, _how))
_define_reduction("mean", lambda x, axes, ddof: reductions.mean(x, axes))
_define_reduction("var", _variance, "moments")
_define_reduction("std", lambda *given: reductions.root("sqrt", _variance(*given)), "moments")
_define_reduction("all", _all)
_define_reduction("any", lambda a, axes: _count(a, axes) > 0)


def _define_position(how: str) -> None:
    def function(a: Value, axis: int | None = None, keepdims: bool = False) -> Value:
        axes = reduced_axes(a, None if axis is None else (axis,))
        position = reductions.position_of(how, a, axes)
        return finished(ir.cast(position, int64), axes, keepdims)

    operator(f"np.arg{how}")(function)


_define_position("max")
_define_position("min")


@operator("np.cumsum")
def cumsum(a: Value, axis: int | None = None, dtype: DType | None = None) -> Value:
    return reductions.cumsum(_summable(a) if dtype is None else a, axis, dtype)


@operator("np.cumprod", namesake="cumsum")
def cumprod(a: Value, axis: int | None = None, dtype: DType | None = None) -> Value:
    """A loop multiplies in order, so its gradient divides by nothing, and is right at zeros."""

    def step(carries: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        product = carries[0] * slices[0]
        return [product], [product]

    x = _summable(a) if dtype is None else ir.cast(a, dtype)
    if axis is None:
        x, axis = ir.reshape(x, (x.size,)), 0
    axis = axis_of(x, axis)
    if not x.size:
        return apply("copy", x)
    factors = ir.swap_axes(ir.cast(x, float64 if x.dtype in FLOATS else int64), 0, axis)
    _, (products,) = ir.scan(step, [ir.constant(1, factors.dtype, factors.shape[1:])], [factors])
    return ir.cast(ir.swap_axes(products, 0, axis), x.dtype)


# Products


def _product(a: Value, b: Value) -> Value:
    """Multiply (batch, m, k) by (batch, k, n), in any dtypes."""
    dtype = promoted([a.dtype, b.dtype])
    if dtype in FLOATS:
        wide = dtype if a.dtype == b.dtype else computing_dtype(dtype)  # 70000 is no float16.
        return ir.cast(ir.matmul(ir.cast(a, wide), ir.cast(b, wide)), dtype)
    a, b = promote(a, b)
    terms = shapes.expand_dims(as_number(a), 3) * shapes.expand_dims(as_number(b), 1)
    return ir.cast(shapes.squeeze(ir.reduce("sum", terms, [2]), (2,)), a.dtype)


contract = functools.partial(products.contract, multiply=_product)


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
    rounded = whole / scale if decimals > 0 else whole * scale
    return ir.cast(ir.where(apply("abs", whole) < math.inf, rounded, wide), x.dtype)


def halves_to_even(x: Value) -> Value:
    below = apply("floor", x)
    odd = apply("floor", below / 2) * 2 < below
    return ir.where((x - below > 0.5) | ((x - below >= 0.5) & odd), apply("ceil", x), below)
