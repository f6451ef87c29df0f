"""The primitives that sum, look up and sort. Axes are never negative, and no dtype is promoted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minigluon.base import (
    FLOATS,
    HALVES,
    DType,
    MXNetError,
    computing_dtype,
    float32,
    float64,
    int8,
    int32,
    int64,
)
from minigluon.compiler.ir.composites import flip, slice_along, swap_axes, widen
from minigluon.compiler.ir.generators import iota
from minigluon.compiler.ir.numerics import Array
from minigluon.compiler.ir.pointwise import apply
from minigluon.compiler.ir.rules import PRIMITIVES, Primitive
from minigluon.compiler.ir.value import Value, broadcast_to, cast, common_dtype, constant, where
from minigluon.compiler.ir.views import reshape

_LONGEST_SUM = 1 << 16  # That is left to BLAS in float32, which can be 2% off after 10^8 terms.
# For the dtype of a product, those that its operands may have besides. They widen exactly.
NARROWER = {float32: {*HALVES, int8}, **{half: {int8} for half in HALVES}}


def _accumulating(x: Array) -> Array:
    """Widen so that long sums stay accurate. Integers wrap to the same result either way."""
    return x.astype(float64 if x.dtype in FLOATS else int64, copy=False)


def _rounded(x: Array, y: Value) -> Array:
    return x.astype(computing_dtype(y.dtype), copy=False).astype(y.dtype, copy=False)


class Reduce(NamedTuple):
    how: str
    axes: tuple[int, ...]


def reduce(how: str, x: Value, axes: Sequence[int]) -> Value:
    """Take the "sum", "prod", "max" or "min" over `axes`, which stay with size 1.

    16-bit floats accumulate in float32, integers wrap, and NaN spreads.
    """
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    if any(x.shape[axis] == 0 for axis in axes):
        if how in ("max", "min") and all(shape):
            raise MXNetError(f"an empty axis has no {how}, got {x} and axes {tuple(axes)}")
        return constant(how == "prod", x.dtype, tuple(shape))
    long_axes = tuple(sorted(axis for axis in set(axes) if x.shape[axis] > 1))
    return Value("reduce", (x,), shape, x.dtype, Reduce(how, long_axes)) if long_axes else x


def _reduce(y: Value, x: Array) -> Array:
    how, axes = y.attrs
    x = x.astype(computing_dtype(x.dtype), copy=False)
    wide = float64 if x.dtype in FLOATS else int64
    if how in ("sum", "prod"):
        result = (np.add if how == "sum" else np.multiply).reduce(x, axes, wide, keepdims=True)
    else:
        result = (np.maximum if how == "max" else np.minimum).reduce(x, axes, keepdims=True)
    return _rounded(result, y)


def _reduce_gradient(g: Value, y: Value, x: Value) -> Value:
    how, axes = y.attrs
    if how == "sum":
        return broadcast_to(g, x.shape)
    if how == "prod":
        return g * _product_of_the_others(x, axes)
    return _shared_among_ties(g, apply("eq", x, y), axes)


def _shared_among_ties(g: Value, tied: Value, axes: tuple[int, ...]) -> Value:
    """Raising all tied elements by t raises their extreme by t, so their shares add up to `g`."""
    if g.dtype in FLOATS:
        count = reduce("sum", cast(tied, int32 if tied.size < 2**31 else int64), axes)
        share = widen(g) / cast(apply("maximum", count, 1), widen(g).dtype)
        return where(tied, cast(share, g.dtype), 0)
    places = reshape(iota(tied.size), tied.shape)  # An integer goes whole to the first.
    first = reduce("min", where(tied, places, tied.size), axes)
    return where(apply("eq", places, first), g, 0)


def _product_of_the_others(x: Value, axes: tuple[int, ...]) -> Value:
    """Zeros cannot be divided out, so they are kept apart, in a form that differentiates again."""
    wide = widen(x)
    is_zero = cast(~wide, wide.dtype)
    nonzero, zero = where(wide, wide, 1), where(wide, 0, wide)
    other_zeros = reduce("sum", is_zero, axes) - is_zero
    the_other_zero = where(other_zeros > 1, 0, reduce("sum", zero, axes) - zero)
    rest = reduce("prod", nonzero, axes) / nonzero
    return cast(rest * where(other_zeros, the_other_zero, 1), x.dtype)


PRIMITIVES["reduce"] = Primitive(
    "reduction",
    rebuild=lambda y, x: reduce(y.attrs.how, x, y.attrs.axes),
    numpy=_reduce,
    grads=(_reduce_gradient,),
)


def _broadcast_gradient(g: Value, y: Value, x: Value) -> Value:
    padded = (1,) * (y.ndim - x.ndim) + x.shape
    repeated = [axis for axis in range(y.ndim) if padded[axis] != y.shape[axis]]
    return reshape(reduce("sum", g, repeated), x.shape)


PRIMITIVES["broadcast"] = Primitive(  # The transpose of a sum.
    "view",
    rebuild=lambda y, x: broadcast_to(x, y.shape),
    numpy=lambda y, x: np.broadcast_to(x, y.shape),
    grads=(_broadcast_gradient,),
)


class Along(NamedTuple):
    axis: int


def gather(data: Value, index: Value, axis: int) -> Value:
    """Look `index` up along `axis` of `data`; on other axes the two broadcast together.

    The index is int32 or int64 with as many axes as the data, and is clipped into range.
    """
    assert index.dtype in (int32, int64) and index.ndim == data.ndim
    shape = tuple(
        m if i == axis or n == 1 else n for i, (n, m) in enumerate(zip(data.shape, index.shape))
    )
    if data.shape[axis] == 0 and all(shape):
        raise MXNetError(f"cannot look anything up along the empty axis of {data}")
    data = broadcast_to(data, (*shape[:axis], data.shape[axis], *shape[axis + 1 :]))
    return Value("gather", (data, broadcast_to(index, shape)), shape, data.dtype, Along(axis))


def _gather(y: Value, data: Array, index: Array) -> Array:
    axis = y.attrs.axis
    return np.take_along_axis(data, np.clip(index.astype(int64), 0, data.shape[axis] - 1), axis)


PRIMITIVES["gather"] = Primitive(
    "gather",
    rebuild=lambda y, data, index: gather(data, index, y.attrs.axis),
    numpy=_gather,
    grads=(
        lambda g, y, data, index: scatter_add(g, index, y.attrs.axis, data.shape[y.attrs.axis]),
    ),
)


def scatter_add(updates: Value, index: Value, axis: int, length: int) -> Value:
    """Sum `updates` into `length` zeros along `axis`, at `index`: the transpose of `gather`."""
    assert index.dtype in (int32, int64)
    if length == 0 and updates.size:
        raise MXNetError(f"cannot scatter {updates} into an empty axis")
    shape = (*updates.shape[:axis], length, *updates.shape[axis + 1 :])
    inputs = (updates, broadcast_to(index, updates.shape))
    return Value("scatter_add", inputs, shape, updates.dtype, Along(axis))


def _scatter_add(y: Value, updates: Array, index: Array) -> Array:
    axis = y.attrs.axis
    places: list[Array] = list(np.indices(updates.shape, sparse=True))
    places[axis] = np.clip(index.astype(int64), 0, y.shape[axis] - 1)
    updates = _accumulating(updates)
    total = np.zeros(y.shape, updates.dtype)
    np.add.at(total, tuple(places), updates)
    return _rounded(total, y)


PRIMITIVES["scatter_add"] = Primitive(
    "library",
    rebuild=lambda y, x, index: scatter_add(x, index, y.attrs.axis, y.shape[y.attrs.axis]),
    numpy=_scatter_add,
    grads=(lambda g, y, x, index: gather(g, index, y.attrs.axis),),
)


def matmul(a: Value, b: Value, dtype: DType | None = None) -> Value:
    """Multiply (batch, m, k) by (batch, k, n). Operands may be any view, at no cost.

    Given the result's `dtype`, an operand may have one of those that are `NARROWER`.
    """
    if (a.ndim, b.ndim) != (3, 3) or a.shape[0] != b.shape[0] or a.shape[2] != b.shape[1]:
        raise MXNetError(f"cannot multiply {a} by {b}")
    if dtype is None:
        dtype = common_dtype(a, b)
    assert all(x.dtype == dtype or x.dtype in NARROWER[dtype] for x in (a, b))
    return Value("matmul", (a, b), (*a.shape[:2], b.shape[2]), dtype)


def _matmul(y: Value, a: Array, b: Array) -> Array:
    if not a.dtype == b.dtype == y.dtype or y.dtype in HALVES:
        a, b = (x.astype(float32, copy=False) for x in (a, b))
    length = a.shape[-1]
    if length <= _LONGEST_SUM or a.dtype != float32:
        return (a @ b).astype(y.dtype, copy=False)
    total = np.zeros(y.shape, float64)
    for start in range(0, length, _LONGEST_SUM):
        total += a[..., start : start + _LONGEST_SUM] @ b[..., start : start + _LONGEST_SUM, :]
    return _rounded(total, y)


PRIMITIVES["matmul"] = Primitive(
    "library",
    rebuild=lambda y, a, b: matmul(a, b, y.dtype),
    numpy=_matmul,
    grads=(
        lambda g, y, a, b: cast(matmul(g, swap_axes(b, 1, 2), y.dtype), a.dtype),
        lambda g, y, a, b: cast(matmul(swap_axes(a, 1, 2), g, y.dtype), b.dtype),
    ),
)


def cumsum(x: Value, axis: int) -> Value:
    """Return the running sums along `axis`."""
    return Value("cumsum", (x,), x.shape, x.dtype, Along(axis))


PRIMITIVES["cumsum"] = Primitive(
    "library",
    rebuild=lambda y, x: cumsum(x, y.attrs.axis),
    numpy=lambda y, x: _rounded(np.cumsum(_accumulating(x), y.attrs.axis), y),
    grads=(lambda g, y, x: flip(cumsum(flip(g, y.attrs.axis), y.attrs.axis), y.attrs.axis),),
)


class Sort(NamedTuple):
    axis: int
    descending: bool


def argsort(x: Value, axis: int, descending: bool = False) -> Value:
    """Return the int64 order that sorts `axis`. Ties keep their order; NaN counts as largest."""
    return Value("argsort", (x,), x.shape, int64, Sort(axis, descending))


def _argsort(y: Value, x: Array) -> Array:
    axis, descending = y.attrs
    x = x.astype(computing_dtype(x.dtype), copy=False)
    if not descending:
        return np.argsort(x, axis, kind="stable").astype(int64, copy=False)
    backwards = np.argsort(np.flip(x, axis), axis, kind="stable").astype(int64, copy=False)
    return x.shape[axis] - 1 - np.flip(backwards, axis)


PRIMITIVES["argsort"] = Primitive(
    "library", rebuild=lambda y, x: argsort(x, *y.attrs), numpy=_argsort
)


def top(x: Value, axis: int, count: int, descending: bool) -> Value:
    """Return the first `count` of `argsort`'s order. It is a named node, which need not sort."""
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return Value("top", (x,), shape, int64, Sort(axis, descending))


def _sorted_and_cut(y: Value) -> Value:
    axis, descending = y.attrs
    return slice_along(argsort(y.inputs[0], axis, descending), axis, slice(y.shape[axis]))


PRIMITIVES["top"] = Primitive(
    "library",
    rebuild=lambda y, x: top(x, y.attrs.axis, y.shape[y.attrs.axis], y.attrs.descending),
    decomposition=_sorted_and_cut,
)
