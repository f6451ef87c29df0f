"""Operators that reduce axes to one number each, and running sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from minigluon.base import (
    FLOATS,
    DType,
    MXNetError,
    MXNetValueError,
    boolean,
    float32,
    float64,
    int32,
    int64,
)
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks
from minigluon.ops.attributes import axes_of, axis_of
from minigluon.ops.registry import operator

Axes = Sequence[int]


def reduce(how: str, x: Value, axes: Axes) -> Value:
    """Like `ir.reduce`, for bools too. A product leaves a narrow range only if its result does."""
    wide = x
    if x.dtype == boolean:
        wide = ir.cast(x, int64)
    elif how == "prod" and x.dtype in FLOATS:
        wide = ir.cast(x, float64)
    return ir.cast(ir.reduce(how, wide, axes), x.dtype)


def mean(x: Value, axes: Axes) -> Value:
    """Average over `axes`, which stay with size 1. Integers round toward zero."""
    wide = ir.widen(x) if x.dtype in FLOATS else ir.cast(x, int64)
    return ir.cast(ir.reduce("sum", wide, axes) / math.prod(x.shape[i] for i in axes), x.dtype)


def mean_and_variance(x: Value, axes: Axes) -> tuple[Value, Value]:
    """Return the mean and the biased variance over `axes`, which stay with size 1.

    The second pass also measures how far rounding took the first one's mean. So equal elements
    have exactly their value as the mean, and dividing by a tiny deviation magnifies no error.
    """
    rough = ir.stop_gradient(mean(x, axes))
    centered = x - rough  # E[x*x] - E[x]**2 would lose a small spread on a large offset.
    error = mean(centered, axes)
    variance = apply("maximum", mean(centered * centered, axes) - error * error, 0)
    return rough + _without_nan(error, 0), variance  # An infinite mean has an error of NaN.


def root(primitive: str, x: Value) -> Value:
    """Take the "sqrt" or "cbrt", with a gradient of zero at zero instead of NaN."""
    return ir.where(x, apply(primitive, ir.where(x, x, 1)), 0)


def index_dtype(length: int) -> DType:
    """Return int32 if it can count to `length`, since it fills twice as many vector lanes."""
    return int32 if length < 2**31 else int64


def holds_indices(dtype: DType, length: int) -> bool:
    """Tell whether `dtype` holds every index below `length` exactly."""
    if dtype in FLOATS:
        return bool(length - 1 <= 2 ** (ml_dtypes.finfo(dtype).nmant + 1))
    return length - 1 <= (1 if dtype == boolean else np.iinfo(dtype).max)


def numbering(x: Value, axes: Axes) -> Value:
    """Number the elements of `x` in row-major order over `axes`, ready to broadcast."""
    shape = [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
    return ir.reshape(ir.iota(math.prod(shape), index_dtype(math.prod(shape))), shape)


def first_position(x: Value, extreme: Value, axes: Axes) -> Value:
    """Return the `numbering` of the first element that is NaN or equals `extreme`."""
    numbers = numbering(x, axes)
    found = apply("eq", x, extreme) | apply("ne", x, x)
    return ir.reduce("min", ir.where(found, numbers, numbers.size), axes)


def _chosen_axes(x: Value, axis: Axes | None, exclude: bool = False, name: str = "axis") -> Axes:
    named = axes_of(x, axis or (), name)
    return [i for i in range(x.ndim) if not named or (i in named) != exclude]


def finished(result: Value, axes: Axes, keepdims: bool) -> Value:
    shape = [n for axis, n in enumerate(result.shape) if keepdims or axis not in axes]
    return ir.reshape(result, shape)


def _without_nan(x: Value, neutral: float) -> Value:
    return ir.where(apply("eq", x, x), x, neutral)


def _define(names: str, formula: Callable[[Value, Axes], Value], gives: str, **facts: Any) -> None:
    def function(
        data: Value,
        axis: tuple[int, ...] | None = None,
        keepdims: bool = False,
        exclude: bool = False,
    ) -> Value:
        axes = _chosen_axes(data, axis, exclude)
        return finished(formula(data, axes), axes, keepdims)

    function.__doc__ = (
        f"Return {gives}.\n\n"
        "`axis` names the axes to reduce, all by default; with `exclude`, the axes to leave.\n"
        "`keepdims` keeps the reduced axes, with size 1. The result has the dtype of `data`."
    )
    operator(*names.split(), method=True, **facts)(function)


def _skipping_nan(how: str, neutral: float) -> Callable[[Value, Axes], Value]:
    return lambda x, axes: reduce(how, _without_nan(x, neutral), axes)


_define("sum sum_axis", partial(reduce, "sum"), "the sum", amp="float32")
_define("mean", mean, "the mean. For integers, it is truncated", amp="float32")
_define("prod", partial(reduce, "prod"), "the product", amp="float32", mask="moves")
_define("nansum", _skipping_nan("sum", 0), "the sum, less NaNs", amp="float32")
_define("nanprod", _skipping_nan("prod", 1), "the product, less NaNs", amp="float32")
_define(
    "max max_axis", partial(reduce, "max"), "the maximum. Ties share its gradient", mask="moves"
)
_define(
    "min min_axis", partial(reduce, "min"), "the minimum. Ties share its gradient", mask="moves"
)


def vector_norm(data: Value, order: float, axes: Axes) -> Value:
    """Return `sum(abs(data)**order) ** (1 / order)` in float64, with a gradient of 0 at 0.

    No power overflows or vanishes on the way to a result that fits.
    """
    x = ir.cast(data, float64)
    if order == 1 or not x.size:
        return ir.reduce("sum", apply("abs", x), axes)
    if order == 2 and data.dtype != float64:  # float64 holds the squares of narrower numbers.
        return root("sqrt", ir.reduce("sum", x * x, axes))
    size = apply("abs", x)
    leading = ir.stop_gradient(ir.reduce("max" if order > 0 else "min", size, axes))
    unit = ir.where((leading > 0) & (leading < math.inf), leading, 1)
    total = ir.reduce("sum", apply("pow", size / unit, order), axes)
    if order == 2:
        return root("sqrt", total) * unit
    result = apply("pow", ir.where(leading, total, 1), 1 / order) * unit
    return ir.where(leading, result, 0)


@operator("norm", method=True, amp="float32")
def norm(
    data: Value,
    ord: int = 2,
    axis: tuple[int, ...] | None = None,
    out_dtype: DType | None = None,
    keepdims: bool = False,
) -> Value:
    """Return the L1 or L2 norm of the elements along `axis`, or of all. Its gradient at 0 is 0."""
    if ord not in (1, 2):
        raise MXNetError(f"ord must be 1 or 2, got {ord}")
    axes = _chosen_axes(data, axis)
    result = vector_norm(checks.numeric(data), ord, axes)
    return finished(ir.cast(result, data.dtype if out_dtype is None else out_dtype), axes, keepdims)


def position_of(how: str, x: Value, axes: Axes) -> Value:
    """Return the `numbering` of the first "max" or "min"."""
    if any(x.shape[axis] == 0 for axis in axes):
        raise MXNetValueError(f"an empty axis has no {how}, got {x}")
    return first_position(x, reduce(how, x, axes), axes)


def _index_of(how: str, data: Value, axis: int | None, keepdims: bool) -> Value:
    axes = _chosen_axes(data, None if axis is None else [axis])
    position, length = position_of(how, data, axes), math.prod(data.shape[i] for i in axes)
    dtype = next(dtype for dtype in (data.dtype, float32, float64) if holds_indices(dtype, length))
    return finished(ir.cast(position, dtype), axes, keepdims)


@operator("argmax", method=True)
def argmax(data: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """Return the index of the first largest element along `axis`, or of the flattened array.

    Indices have the dtype of `data`. Where that cannot hold them all, and MXNet's would be rounded,
    they are float32, or float64 if need be.
    """
    return _index_of("max", data, axis, keepdims)


@operator("argmin", method=True)
def argmin(data: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """Return the index of the first smallest element along `axis`. See `argmax` for its dtype."""
    return _index_of("min", data, axis, keepdims)


@operator("argmax_channel", method=True)
def argmax_channel(data: Value) -> Value:
    """Return `argmax(data, axis=1)`."""
    return argmax(checks.with_axes(data, 2, or_more=True), axis=1)


@operator("moments", amp="float32", outputs=2)
def moments(
    data: Value, axes: tuple[int, ...] | None = None, keepdims: bool = False
) -> list[Value]:
    """Return the mean and the biased variance over `axes`, or over all."""
    chosen = _chosen_axes(data, axes, name="axes")
    results = mean_and_variance(ir.widen(checks.floating(data)), chosen)
    return [finished(ir.cast(result, data.dtype), chosen, keepdims) for result in results]


@operator("cumsum", amp="float32")
def cumsum(a: Value, axis: int | None = None, dtype: DType | None = None) -> Value:
    """Return the running sums along `axis`, or of the flattened array. Bools count as int64."""
    if dtype is None:
        dtype = int64 if a.dtype == boolean else a.dtype
    x = checks.numeric(ir.cast(a, dtype), "the result")
    if axis is None:
        x, axis = ir.reshape(x, (x.size,)), 0
    return ir.cast(ir.cumsum(ir.widen(x), axis_of(x, axis)), dtype)
