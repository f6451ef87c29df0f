"""Operators on each element of one array, casts, and choosing between arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigluon.base import FLOATS, DType, MXNetError, boolean, float32, float64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks, scalars
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index

Formula = Callable[[Value], Value]


def as_real(x: Value, name: str = "data") -> Value:
    """Return `x` in the floating dtype that a real function of it is computed in."""
    return ir.widen(x) if checks.numeric(x, name).dtype in FLOATS else ir.cast(x, float64)


def scaled(x: Value, factor: float) -> Value:
    """Return `x * factor`. Beside a 16-bit `x`, the factor keeps the precision of float32."""
    return ir.cast(ir.widen(x) * factor, x.dtype)


def softsign(x: Value) -> Value:
    def slope(grad: Value, result: Value, x: Value) -> list[Value]:
        scale = 1 + apply("abs", x)  # The quotient rule would cancel for large x.
        return [grad / scale / scale]

    return ir.custom_gradient(x / (1 + apply("abs", x)), [x], slope)


def _halves_away(x: Value) -> Value:
    whole = apply("trunc", x)
    return ir.where(apply("abs", x - whole) >= 0.5, whole + apply("sign", x), whole)


def _halves_down(x: Value) -> Value:
    below = apply("floor", x)
    return ir.where(x > below + 0.5, below + 1, below)


def _row(primitive: str) -> Formula:
    return functools.partial(apply, primitive)


def _as_float(x: Value) -> Value:
    return x if x.dtype in FLOATS else ir.cast(x, float64)


def _define(name: str, formula: Formula, doc: str, method: bool = True, **facts: Any) -> None:
    def function(data: Value) -> Value:
        return ir.cast(formula(data), data.dtype)

    function.__doc__ = doc
    operator(name, method=method, elementwise=True, **facts)(function)


def _exact(name: str, formula: Formula, gives: str, **facts: Any) -> None:
    """Define a function that is exact on integers."""
    doc = f"Return {gives} of each element."
    _define(name, lambda x: formula(checks.numeric(x)), doc, **facts)


def _rounding(name: str, formula: Formula, way: str) -> None:
    def rounded(x: Value) -> Value:
        return formula(ir.widen(x)) if checks.numeric(x).dtype in FLOATS else x

    _define(name, rounded, f"Round each element {way}.")


def _real(name: str, formula: Formula, gives: str, **facts: Any) -> None:
    doc = f"Return {gives} of each element. For integers, the result is truncated."
    _define(name, lambda x: formula(as_real(x)), doc, **facts)


def _test(name: str, formula: Formula, what: str) -> None:
    doc = f"Return 1 where an element is {what} and 0 elsewhere, in the dtype of `data`."
    _define(name, lambda x: formula(ir.widen(x)), doc, method=False, mask="makes")


_exact("abs", _row("abs"), "the absolute value", mask="moves")
_exact("negative", _row("neg"), "the negative", method=False)
_exact("sign", _row("sign"), "the sign (-1, 0 or 1)", mask="moves")
_exact("relu", _row("relu"), "max(x, 0)", numpy=True)
_exact("square", lambda x: x * x, "the square", amp="float32")

_rounding("floor", _row("floor"), "down")
_rounding("ceil", _row("ceil"), "up")
_rounding("trunc", _row("trunc"), "toward zero")
_rounding("fix", _row("trunc"), "toward zero")
_rounding("round", _halves_away, "to the nearest integer, and halves away from zero")
_rounding("rint", _halves_down, "to the nearest integer, and halves down")

_real("reciprocal", lambda x: 1 / x, "the reciprocal", amp="float32")
_real("sqrt", _row("sqrt"), "the square root")
_real("rsqrt", lambda x: 1 / apply("sqrt", x), "one over the square root", amp="float32")
_real("cbrt", _row("cbrt"), "the cube root")
_real("rcbrt", lambda x: 1 / apply("cbrt", x), "one over the cube root", amp="float32")
_real("exp", _row("exp"), "the exponential", amp="float32")
_real("expm1", _row("expm1"), "exp(x) - 1", amp="float32")
_real("log", _row("log"), "the natural logarithm", amp="float32")
_real("log1p", _row("log1p"), "log(1 + x)", amp="float32")
_real("log2", _row("log2"), "the base-2 logarithm", amp="float32")
_real("log10", _row("log10"), "the base-10 logarithm", amp="float32")
_real("sigmoid", _row("sigmoid"), "1 / (1 + exp(-x))", numpy=True)
_real("softsign", softsign, "x / (1 + abs(x))", method=False)
_real("sin", _row("sin"), "the sine")
_real("cos", _row("cos"), "the cosine")
_real("tan", _row("tan"), "the tangent", amp="float32")
_real("arcsin", _row("asin"), "the inverse sine", amp="float32")
_real("arccos", _row("acos"), "the inverse cosine", amp="float32")
_real("arctan", _row("atan"), "the inverse tangent")
_real("sinh", _row("sinh"), "the hyperbolic sine", amp="float32")
_real("cosh", _row("cosh"), "the hyperbolic cosine", amp="float32")
_real("tanh", _row("tanh"), "the hyperbolic tangent")
_real("arcsinh", _row("asinh"), "the inverse hyperbolic sine")
_real("arccosh", _row("acosh"), "the inverse hyperbolic cosine")
_real("arctanh", _row("atanh"), "the inverse hyperbolic tangent", amp="float32")
_real("degrees", lambda x: x * (180 / math.pi), "the angle in degrees")
_real("radians", lambda x: x * (math.pi / 180), "the angle in radians")
_real("erf", _row("erf"), "the error function", method=False, numpy=True)
_real(
    "erfinv", _row("erfinv"), "the inverse error function", method=False, amp="float32", numpy=True
)
_real("gamma", _row("gamma"), "the gamma function", method=False, amp="float32", numpy=True)
_real("gammaln", _row("lgamma"), "log(abs(gamma(x)))", method=False, amp="float32", numpy=True)

_test("logical_not", lambda x: ~x, "zero")
_test("contrib.isnan", lambda x: apply("ne", x, x), "NaN")
_test("contrib.isinf", lambda x: apply("eq", apply("abs", _as_float(x)), math.inf), "infinite")
_test("contrib.isfinite", lambda x: apply("abs", _as_float(x)) < math.inf, "finite")


@operator("hard_sigmoid", elementwise=True)
def hard_sigmoid(data: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    """Return `alpha * data + beta`, clipped to the range from 0 to 1."""
    line = as_real(data) * alpha + beta
    return ir.cast(ir.where(line <= 0, 0, ir.where(line >= 1, 1, line)), data.dtype)


@operator("smooth_l1", amp="float32", elementwise=True, numpy=True)
def smooth_l1(data: Value, scalar: float = 1.0) -> Value:
    """Return `(scalar * x)**2 / 2` where `abs(x) < 1 / scalar**2`, and straight lines beyond."""
    x, curvature = as_real(data), float(scalar) * scalar
    knee = 1 / curvature if curvature else math.inf
    beyond = apply("abs", x) > knee
    near = ir.where(beyond, 0, x)
    result = ir.where(beyond, apply("abs", x) - knee / 2, near * near * (curvature / 2))
    return ir.cast(result, data.dtype)


@operator("clip", method=True, elementwise=True)
def clip(data: Value, a_min: float, a_max: float) -> Value:
    """Limit each element to the range from `a_min` to `a_max`. The gradient passes at both ends.

    It is an error if an integer lies beyond a bound that its dtype cannot hold, such as 0.5.
    """
    if checks.numeric(data).dtype in FLOATS:
        return ir.where(data > a_max, a_max, ir.where(data < a_min, a_min, data))
    limits = np.iinfo(data.dtype)
    raised = _bounded(data, data, max(a_min, limits.min), Value.__lt__)
    return _bounded(data, raised, min(a_max, limits.max), Value.__gt__)


def _bounded(data: Value, inside: Value, bound: float, beyond: Callable[..., Value]) -> Value:
    """Return `bound` where the integers `data` are `beyond` it, and `inside` elsewhere."""
    if scalars.holds(data.dtype, bound):
        return ir.where(beyond(data, bound), bound, inside)
    number = scalars.constant(bound, scalars.dtype_beside(bound, data.dtype))
    return scalars.put(beyond(*scalars.comparable(data, number)), number, inside)


@operator("contrib.div_sqrt_dim")
def div_sqrt_dim(data: Value) -> Value:
    """Divide by the square root of the last axis's size, as attention does."""
    scale = 1 / math.sqrt(max(checks.with_an_axis(data).shape[-1], 1))
    return scaled(checks.floating(data), scale)


@operator("identity", elementwise=True, mask="moves", numpy=True)
def identity(data: Value) -> Value:
    """Return a copy of `data`."""
    return apply("copy", data)


@operator("BlockGrad", "stop_gradient", elementwise=True, mask="moves", numpy=True)
def stop_gradient(data: Value) -> Value:
    """Return a copy of `data` through which no gradient flows.

    A loss operator behind it, such as `SoftmaxOutput`, still sends its own. `detach` cuts that too.
    """
    return ir.zero_gradient(data)


@operator("_detach", detaches=True, elementwise=True, mask="moves", numpy=True)
def detach(data: Value) -> Value:
    """Return `data` cut off from all that it was computed from: `x.detach()` under a trace."""
    return ir.stop_gradient(data)


@operator("make_loss", amp="float32", elementwise=True, outputs=["loss"])
def make_loss(data: Value) -> Value:
    """Return a copy of `data` whose gradient is all ones, whatever gradient arrives."""
    return ir.loss(
        ir.custom_gradient(data, [data], lambda grad, y, x: [ir.constant(1, x.dtype, x.shape)])
    )


@operator("Cast", "cast", elementwise=True, mask="converts", numpy=True)
def cast(data: Value, dtype: DType) -> Value:
    """Convert to `dtype`. Floats go to integers toward zero."""
    return ir.cast(data, dtype)


@operator("amp_cast", elementwise=True, mask="moves")
def amp_cast(data: Value, dtype: DType) -> Value:
    """Convert floating data to `dtype`, and leave other data as it is."""
    return ir.cast(data, dtype) if data.dtype in FLOATS else data


@operator("where", elementwise=True, mask="chooses")
def where(condition: Index, x: Value | float, y: Value | float) -> Value:
    """Take `x` where `condition` is not zero, and `y` elsewhere. Either may be a number.

    The three broadcast, except that a `condition` with one axis chooses whole rows, as in MXNet.
    Two numbers give the dtype of a floating `condition`, and else float32.
    """
    assert isinstance(x, Value) and isinstance(y, Value)  # Numbers arrive as values.
    shape = ir.broadcast_shapes(x.shape, y.shape)
    if condition.ndim == 1 and len(shape) > 1:
        if condition.shape not in (shape[:1], (1,)):
            raise MXNetError(
                f"a condition with one axis must have one element for each of the {shape[0]} rows, "
                f"got {condition}. For columns, use condition[None]."
            )
        condition = ir.along(condition, 0, len(shape))
    arrays = [each for each in (x, y) if not isinstance(each, scalars.Scalar)]
    if not arrays:
        dtype = condition.dtype if condition.dtype in FLOATS else float32
    else:
        dtype = ir.common_dtype(*arrays)
    if dtype not in FLOATS and len(arrays) == 1:
        chosen = ir.cast(condition, boolean)
        return scalars.put(~chosen, y, x) if arrays[0] is x else scalars.put(chosen, x, y)
    return ir.where(condition, ir.cast(x, dtype), ir.cast(y, dtype))
