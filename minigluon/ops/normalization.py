"""Operators that standardize data. With 16-bit data, their parameters may be float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from minigluon.base import MXNetError, Shape, float64
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.ops import checks
from minigluon.ops.attributes import at_least, axis_of
from minigluon.ops.record import Outputs, Settings
from minigluon.ops.reductions import mean, mean_and_variance, vector_norm
from minigluon.ops.registry import operator
from minigluon.ops.roles import AsStored, MovingMean, MovingVariance, OwnDtype, WideWeight
from minigluon.ops.scope import Scope


def _deviation(variance: Value, eps: float) -> Value:
    if not eps >= 0:
        raise MXNetError(f"eps must not be negative, got {eps}")
    return apply("sqrt", variance + eps)


def inverse_deviation(variance: Value, eps: float) -> Value:
    """Return `1 / sqrt(variance + eps)`, but NaN after an overflow: 0 would pass for a result."""
    return _deviation(variance, eps) / (variance + eps)


def _standardize(x: Value, axes: Sequence[int], eps: float) -> tuple[Value, Value, Value]:
    """Return `x` with mean 0 and variance 1 over `axes`, and the mean and variance that it had."""

    def rule(grad: Value, unit: Value, x: Value) -> list[Value]:
        scale = inverse_deviation(mean_and_variance(x, axes)[1], eps)
        return [(grad - mean(grad, axes) - unit * mean(grad * unit, axes)) * scale]

    center, variance = mean_and_variance(x, axes)
    unit = (x - center) * inverse_deviation(variance, eps)
    return ir.custom_gradient(unit, [x], rule), center, variance


def _parameter(vector: Value, name: str, data: Value, axis: int) -> Value:
    """Check a `vector` with one number for each place on `axis`, and lay it there, widened."""
    checks.shaped(vector, (data.shape[axis],), name)
    if vector.dtype not in (data.dtype, ir.widen(data).dtype):
        raise MXNetError(
            f"{name} is {vector} but data is {data}; their dtypes must match. "
            f"Use .astype('{vector.dtype.name}') on the data, or cast the block."
        )
    return ir.along(ir.widen(vector), axis, data.ndim)


def _scale_and_shift(unit: Value, gamma: Value, beta: Value, data: Value, axis: int) -> Value:
    scale, shift = _parameter(gamma, "gamma", data, axis), _parameter(beta, "beta", data, axis)
    return ir.cast(unit * scale + shift, data.dtype)


def _channel_weights(data: Type, axis: int = 1, **_: object) -> dict[str, Shape]:
    return dict.fromkeys(("gamma", "beta"), (data.shape[axis_of(data, axis)],))


def _with_statistics(spread: str) -> Callable[[Settings], Outputs]:
    return lambda s: ["output", "mean", spread] if s["output_mean_var"] else 1


@operator("LayerNorm", weights=_channel_weights, amp="float32", outputs=_with_statistics("std"))
def layer_norm(
    data: Value,
    gamma: OwnDtype,
    beta: OwnDtype,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> Value | list[Value]:
    """Return `(data - mean) / sqrt(variance + eps) * gamma + beta`, all along `axis`.

    `output_mean_var` adds the mean and that square root, in which `axis` has size 1.
    """
    axis = axis_of(data, axis)
    unit, center, variance = _standardize(ir.widen(checks.floating(data)), [axis], eps)
    result = _scale_and_shift(unit, gamma, beta, data, axis)
    if not output_mean_var:
        return result
    return [result, *(ir.cast(x, data.dtype) for x in (center, _deviation(variance, eps)))]


def _rms_weights(data: Type, **_: object) -> dict[str, Shape]:
    return {"gamma": checks.with_an_axis(data).shape[-1:]}


@operator("RMSNorm", weights=_rms_weights, amp="float32")
def rms_norm(data: Value, gamma: AsStored, eps: float = 1e-6) -> Value:
    """Return `data / sqrt(mean(data**2) + eps) * gamma`, all along the last axis.

    `gamma` may have any floating dtype.
    """
    x = ir.widen(checks.with_an_axis(checks.floating(data)))
    checks.shaped(checks.floating(gamma, "gamma"), x.shape[-1:], "gamma")
    unit = x * inverse_deviation(mean(x * x, [x.ndim - 1]), eps)
    return ir.cast(unit * ir.cast(gamma, x.dtype), data.dtype)


def _group_weights(data: Type, num_groups: int, per_channel: bool, **_: object) -> dict[str, Shape]:
    if per_channel:
        return _channel_weights(data)
    return dict.fromkeys(("gamma", "beta"), (at_least(1, "num_groups", num_groups),))


@operator("GroupNorm", weights=_group_weights, amp="float32", outputs=_with_statistics("std"))
def group_norm(
    data: Value,
    gamma: OwnDtype,
    beta: OwnDtype,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
    per_channel: bool = False,
) -> Value | list[Value]:
    """Standardize each sample's groups of channels in (batch, channels, ...).

    `gamma` and `beta` hold one number for each group or, with `per_channel`, for each channel.
    `output_mean_var` adds the mean and `sqrt(variance + eps)`, of shape (batch, num_groups).
    """
    batch, channels, *space = checks.with_axes(checks.floating(data), 2, or_more=True).shape
    if channels % at_least(1, "num_groups", num_groups):
        raise MXNetError(f"num_groups must divide the {channels} channels, got {num_groups}")
    groups = ir.reshape(data, (batch, num_groups, channels // num_groups * math.prod(space)))
    unit, center, variance = _standardize(ir.widen(groups), [2], eps)
    if per_channel:
        result = _scale_and_shift(ir.reshape(unit, data.shape), gamma, beta, data, 1)
    else:
        result = ir.reshape(_scale_and_shift(unit, gamma, beta, groups, 1), data.shape)
    if not output_mean_var:
        return result
    statistics = (ir.cast(x, data.dtype) for x in (center, _deviation(variance, eps)))
    return [result, *(ir.reshape(x, (batch, num_groups)) for x in statistics)]


@operator("InstanceNorm", weights=_channel_weights, amp="float32")
def instance_norm(data: Value, gamma: OwnDtype, beta: OwnDtype, eps: float = 1e-3) -> Value:
    """Standardize each channel of each sample in (batch, channels, ...), then scale and shift."""
    x = ir.widen(checks.with_axes(checks.floating(data), 3, or_more=True))
    return _scale_and_shift(_standardize(x, range(2, x.ndim), eps)[0], gamma, beta, data, 1)


@operator("L2Normalization", amp="float32")
def l2_normalization(
    data: Value, eps: float = 1e-10, mode: Literal["instance", "channel", "spatial"] = "instance"
) -> Value:
    """Divide (batch, channels, ...) by `sqrt(sum(data**2) + eps)`.

    By `mode`, the sum is over all axes after the first, over the channels, or over those after.
    """
    least = {"instance": 1, "channel": 2, "spatial": 3}[mode]
    x = ir.widen(checks.with_axes(checks.floating(data), least, or_more=True))
    axes = {"instance": range(1, x.ndim), "channel": range(1, 2), "spatial": range(2, x.ndim)}[mode]
    length = apply("hypot", vector_norm(x, 2, axes), _deviation(ir.constant(0, float64), eps))
    return ir.cast(x * ir.cast(1 / length, x.dtype), data.dtype)


def batch_weights(data: Type, axis: int, **_: object) -> dict[str, Shape]:
    names = ("gamma", "beta", "moving_mean", "moving_var")
    return dict.fromkeys(names, (data.shape[axis_of(data, axis)],))


BATCH_FACTS: dict[str, Any] = {
    "outputs": _with_statistics("var"),
    "trains": lambda s: not s["use_global_stats"],
}


@operator("BatchNorm", weights=batch_weights, **BATCH_FACTS)
def batch_norm(
    data: Value,
    gamma: WideWeight,
    beta: WideWeight,
    moving_mean: MovingMean,
    moving_var: MovingVariance,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: bool = False,
    *,
    scope: Scope,
) -> Value | list[Value]:
    """Return `(data - mean) / sqrt(variance + eps) * gamma + beta` for each channel on `axis`.

    Training takes the batch's mean and biased variance, and updates the moving ones in place:
    `moving = momentum * moving + (1 - momentum) * batch`. That happens once in each forward pass,
    where MXNet's CPU waits for backward. A channel that overflowed keeps its moving ones.
    Prediction and `use_global_stats` take the moving ones.
    `fix_gamma` takes `gamma` as 1. `output_mean_var` adds the mean and `1 / sqrt(variance + eps)`.
    """
    arrays = data, gamma, beta, moving_mean, moving_var
    switches = fix_gamma, use_global_stats, output_mean_var
    return normalize_batch(_standardize, arrays, eps, momentum, switches, axis, scope)


def update_statistics(scope: Scope, states: Sequence[Value], news: Sequence[Value]) -> None:
    """Write running statistics, except in the channels where a new one is not finite.

    Mixed precision skips a step that overflowed, but a running mean would never lose its infinity.
    """
    news = [ir.reshape(ir.cast(new, old.dtype), old.shape) for old, new in zip(states, news)]
    finite = apply("abs", news[0]) < math.inf
    for new in news[1:]:
        finite &= apply("abs", new) < math.inf
    for old, new in zip(states, news):
        scope.update(old, ir.where(finite, new, ir.stop_gradient(old)))


def normalize_batch(
    standardize: Callable[[Value, Sequence[int], float], tuple[Value, Value, Value]],
    arrays: Sequence[Value],
    eps: float,
    momentum: float,
    switches: Sequence[bool],
    axis: int,
    scope: Scope,
) -> Value | list[Value]:
    """Do `BatchNorm`, with the batch's statistics from a function like `_standardize`."""
    data, gamma, beta, moving_mean, moving_var = arrays
    fix_gamma, use_global_stats, output_mean_var = switches
    axis, x = axis_of(data, axis), ir.widen(checks.floating(data))
    old_mean = ir.stop_gradient(_parameter(moving_mean, "moving_mean", data, axis))
    old_variance = ir.stop_gradient(_parameter(moving_var, "moving_var", data, axis))
    if scope.training and not use_global_stats and x.size:
        unit, center, variance = standardize(x, [i for i in range(x.ndim) if i != axis], eps)
        blends = [
            old_mean * momentum + center * (1 - momentum),
            old_variance * momentum + variance * (1 - momentum),
        ]
        update_statistics(scope, [moving_mean, moving_var], blends)
    else:
        center, variance = old_mean, old_variance
        unit = (x - center) * (1 / _deviation(variance, eps))
    scale = ir.constant(1, gamma.dtype, gamma.shape) if fix_gamma else gamma
    result = _scale_and_shift(unit, scale, beta, data, axis)
    if not output_mean_var:
        return result
    statistics = (ir.cast(v, moving_mean.dtype) for v in (center, 1 / _deviation(variance, eps)))
    return [result, *(ir.reshape(v, moving_mean.shape) for v in statistics)]
