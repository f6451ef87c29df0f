"""Small formulas, some with a gradient that is not their slope."""

from __future__ import annotations

import math

from minigluon.base import MXNetError, float32, float64, uint8
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks
from minigluon.ops.pointwise import scaled
from minigluon.ops.registry import OPERATORS, operator

for _name in ("BatchNorm", "Convolution", "Pooling"):
    OPERATORS[f"{_name}_v1"] = OPERATORS[_name]


@operator("contrib.quadratic")
def quadratic(data: Value, a: float = 0, b: float = 0, c: float = 0) -> Value:
    """Return `a * data**2 + b * data + c`."""
    x = ir.widen(checks.numeric(data))
    return ir.cast((a * x + b) * x + c, data.dtype)


@operator("contrib.gradientmultiplier")
def gradient_multiplier(data: Value, scalar: float = 1, is_int: bool = False) -> Value:
    """Return `data`, and multiply its gradient by `scalar`. `is_int` only describes that number."""
    return ir.custom_gradient(checks.floating(data), [data], lambda g, y, x: [scaled(g, scalar)])


def _straight_through(name: str, data: Value) -> Value:
    result = OPERATORS[name].function(checks.floating(data))
    return ir.custom_gradient(result, [data], lambda grad, y, x: [grad])


@operator("contrib.round_ste")
def round_ste(data: Value) -> Value:
    """Return `round(data)`, and let the gradient pass straight through."""
    return _straight_through("round", data)


@operator("contrib.sign_ste")
def sign_ste(data: Value) -> Value:
    """Return `sign(data)`, and let the gradient pass straight through."""
    return _straight_through("sign", data)


@operator("contrib.allclose")
def allclose(
    a: Value, b: Value, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True
) -> Value:
    """Return a uint8 1 if `|a - b| <= atol + rtol * |b|` everywhere, and otherwise 0."""
    if a.shape != b.shape:
        raise MXNetError(f"a and b must have one shape, got {a} and {b}")
    x, y = ir.cast(a, float64), ir.cast(b, float64)
    size = apply("abs", y)
    close = (apply("abs", x - y) <= atol + rtol * size) & (size < math.inf) | apply("eq", x, y)
    if equal_nan:
        close = close | apply("ne", x, x) & apply("ne", y, y)
    misses = ir.reduce("sum", ir.cast(~close, float32), range(a.ndim))
    return ir.reshape(ir.cast(~misses, uint8), ())


@operator("multi_sum_sq")
def multi_sum_sq(*data: Value, num_arrays: int | None = None) -> Value:
    """Return a float32 vector with the sum of the squares of each array."""
    sums = []
    for array in checks.counted(data, num_arrays, "num_arrays"):
        x = ir.reshape(ir.widen(checks.floating(array)), (array.size,))
        sums.append(ir.cast(ir.reduce("sum", x * x, [0]), float32))
    return ir.concatenate(sums, 0)
