"""Activation functions and dropout."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Annotated, Literal

from minigluon.base import MXNetError, Shape
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.ops import checks
from minigluon.ops.attributes import axes_of
from minigluon.ops.pointwise import softsign
from minigluon.ops.registry import operator
from minigluon.ops.roles import Role
from minigluon.ops.sampling import unit_uniform
from minigluon.ops.scope import Scope

# The constants that make SELU self-normalizing (Klambauer et al., 2017).
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
# Those of GELU's approximation (Hendrycks and Gimpel, 2016).
GELU_CUBIC, GELU_SLOPE = 0.044715, 2 * math.sqrt(2 / math.pi)


def _softrelu(x: Value) -> Value:
    result = apply("relu", x) + apply("log1p", apply("exp", -apply("abs", x)))
    return ir.custom_gradient(result, [x], lambda grad, y, x: [grad * apply("sigmoid", x)])


def _elu(x: Value, alpha: float) -> Value:
    negative = ir.where(x > 0, 0, x)  # An overflow in the unused branch would spoil the gradient.
    return ir.where(x > 0, x, apply("expm1", negative) * alpha)


def _gelu(x: Value) -> Value:
    return x * 0.5 * (1 + apply("erf", x * math.sqrt(0.5)))


def _gelu_tanh(x: Value) -> Value:
    # (1 + tanh(u)) / 2 is sigmoid(2 * u), which loses no digits where it is small.
    return x * apply("sigmoid", (x + x * x * x * GELU_CUBIC) * GELU_SLOPE)


_COMPOSED: dict[str, Callable[[Value], Value]] = {
    "softrelu": _softrelu,
    "softsign": softsign,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: x * apply("sigmoid", x),
}


@operator("Activation", float32_if=("act_type", ["softrelu"]))
def activation(
    data: Value,
    act_type: Literal[
        "relu", "sigmoid", "tanh", "softrelu", "softsign", "gelu", "gelu_tanh", "silu"
    ],
) -> Value:
    """Apply the function `act_type` to each element.

    "softrelu" is `log(1 + exp(x))`, "silu" is `x * sigmoid(x)`, and "gelu" is
    `x * (1 + erf(x / sqrt(2))) / 2`. "gelu_tanh" approximates that with tanh, as GPT-2 does.
    """
    if act_type == "relu":
        return apply("relu", checks.numeric(data))
    x = ir.widen(checks.floating(data))
    composite = _COMPOSED.get(act_type)
    return ir.cast(composite(x) if composite else apply(act_type, x), data.dtype)


def _channel_axis(data: Type) -> int:
    return min(len(checks.with_an_axis(data).shape) - 1, 1)


def _prelu_weights(data: Type, act_type: str, **_: object) -> dict[str, Shape]:
    return {"gamma": (data.shape[_channel_axis(data)],)} if act_type == "prelu" else {}


_Slope = Annotated[Value, Role(initializer='["Constant", {"value": 0.25}]')]


@operator(
    "LeakyReLU",
    weights=_prelu_weights,
    amp="widest",
    float32_if=("act_type", ["elu", "selu"]),
    needs={"gamma": lambda s: s["act_type"] == "prelu"},
    trains=lambda s: s["act_type"] == "rrelu",
)
def leaky_relu(
    data: Value,
    gamma: _Slope | None = None,
    act_type: Literal["leaky", "prelu", "rrelu", "elu", "selu", "gelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
    *,
    scope: Scope,
) -> Value:
    """Apply a rectifier that lets some of the negative side through. There it gives:

    - "leaky": `slope * x`.
    - "prelu": `gamma * x`, with one `gamma` for each channel (axis 1) or one for all.
      A `gamma` of several axes is broadcast to `x`.
    - "rrelu": `x` times a slope drawn between the bounds in training, and their mean otherwise.
    - "elu": `slope * (exp(x) - 1)`. "selu" is a scaled form of it, with fixed constants.

    "gelu" is `x * (1 + erf(x / sqrt(2))) / 2` on both sides.
    """
    checks.switched(gamma, "gamma", act_type == "prelu", f"act_type={act_type!r}")
    x = ir.widen(checks.floating(data))
    if act_type == "gelu":
        result = _gelu(x)
    elif act_type == "selu":
        result = _elu(x, _SELU_ALPHA) * _SELU_SCALE
    elif act_type == "elu":
        result = _elu(x, slope)
    else:
        leak: Value | float = slope
        if gamma is not None:
            ir.common_dtype(data, gamma)
            if gamma.ndim > 1:
                leak = ir.broadcast_to(ir.widen(gamma), x.shape)
            elif gamma.shape == (1,):
                leak = ir.reshape(ir.widen(gamma), (1,) * x.ndim)
            else:
                axis = _channel_axis(data.type)
                checks.shaped(gamma, (x.shape[axis],), "gamma")
                leak = ir.along(ir.widen(gamma), axis, x.ndim)
        elif act_type == "rrelu":
            fraction = unit_uniform(scope, x.shape, x.dtype) if scope.training else 0.5
            leak = fraction * (upper_bound - lower_bound) + lower_bound
        result = ir.where(x > 0, x, x * leak)
    return ir.cast(result, data.dtype)


def keeping(rate: float, name: str) -> tuple[int, float]:
    """Return the number above which random bits keep an element, and its factor if they do."""
    if not 0 <= rate <= 1:
        raise MXNetError(f"{name} must be from 0 to 1, got {rate}")
    return max(round(rate * 2**32), 1) - 1 - 2**31, 1 / (1 - rate) if rate < 1 else 0


@operator("Dropout", trains=lambda s: s["p"] > 0)
def dropout(
    data: Value,
    p: float = 0.5,
    mode: Literal["training", "always"] = "training",
    axes: tuple[int, ...] = (),
    cudnn_off: bool | None = False,
    *,
    scope: Scope,
) -> Value:
    """In training, set each element to 0 with probability `p`, and divide the rest by `1 - p`.

    Mode "always" does so in prediction too. One draw serves all the elements along `axes`.
    """
    threshold, gain = keeping(p, "p")
    shared = axes_of(data, axes, "axes")
    if p == 0 or not (scope.training or mode == "always"):
        return apply("copy", data)
    x = ir.widen(checks.floating(data))
    bits = scope.random_bits(tuple(1 if i in shared else n for i, n in enumerate(x.shape)))
    return ir.cast(ir.where(bits > threshold, x * gain, 0), data.dtype)
