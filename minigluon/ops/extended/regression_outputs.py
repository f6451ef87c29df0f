"""More last layers of old graphs. Each ignores the gradient that arrives, and sends its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Annotated, Literal

from minigluon.base import MXNetError, Shape
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.ops import checks
from minigluon.ops.losses import class_index
from minigluon.ops.normalization import update_statistics
from minigluon.ops.registry import operator
from minigluon.ops.roles import Role, TrainingLabel
from minigluon.ops.scope import Scope


def _target_shape(data: Type, **_: object) -> dict[str, Shape]:
    return {"label": data.shape[:1] if data.shape[1:] == (1,) else data.shape}


def _regression(
    result: Value, data: Value, label: Value, scale: float, slope: Callable[[Value], Value]
) -> Value:
    """Give `result` the gradient `slope(result - label)`, averaged over a sample's outputs."""
    if label.size != checks.floating(data).size or label.shape[:1] != data.shape[:1]:
        raise MXNetError(f"label must have shape {data.shape}, got {label}")

    def rule(grad: Value, result: Value, data: Value, label: Value) -> list[Value | None]:
        predicted = ir.widen(result)
        error = predicted - ir.reshape(ir.cast(label, predicted.dtype), data.shape)
        share = scale / max(math.prod(data.shape[1:]), 1)
        return [ir.cast(slope(error) * share, data.dtype), None]

    return ir.loss(ir.custom_gradient(result, [data, label], rule))


@operator("LinearRegressionOutput", weights=_target_shape, amp="float32")
def linear_regression_output(data: Value, label: TrainingLabel, grad_scale: float = 1) -> Value:
    """Return `data`. Its gradient is `grad_scale * (data - label)` over the size of one sample."""
    return _regression(data, data, label, grad_scale, lambda error: error)


@operator("LogisticRegressionOutput", weights=_target_shape, amp="float32")
def logistic_regression_output(data: Value, label: TrainingLabel, grad_scale: float = 1) -> Value:
    """Return `sigmoid(data)`, with the gradient of its cross-entropy, averaged over a sample."""
    result = apply("sigmoid", checks.floating(data))
    return _regression(result, data, label, grad_scale, lambda error: error)


@operator("MAERegressionOutput", weights=_target_shape, amp="float32")
def mae_regression_output(data: Value, label: TrainingLabel, grad_scale: float = 1) -> Value:
    """Return `data`, with the gradient of its absolute error, averaged over a sample."""
    return _regression(
        data, data, label, grad_scale, lambda error: 2 * ir.cast(error > 0, error.dtype) - 1
    )


def _class_shape(data: Type, **_: object) -> dict[str, Shape]:
    return {"label": checks.with_axes(data, 2, or_more=True).shape[:-1]}


@operator("SVMOutput", weights=_class_shape, amp="float32")
def svm_output(
    data: Value,
    label: TrainingLabel,
    margin: float = 1,
    regularization_coefficient: float = 1,
    use_linear: bool = False,
) -> Value:
    """Return the scores `data`, with the gradient of a one-against-all hinge loss.

    The classes are on the last axis. The hinge is squared, unless `use_linear`.
    """
    checks.shaped(label, _class_shape(checks.floating(data).type)["label"], "label")

    def rule(grad: Value, result: Value, data: Value, label: Value) -> list[Value | None]:
        scores = ir.widen(data)
        index = ir.reshape(class_index(label, data.shape[-1]), (*label.shape, 1))
        hot = apply("eq", ir.positions(scores, data.ndim - 1, index.dtype), index)
        side = 2 * ir.cast(hot, scores.dtype) - 1
        short = apply("relu", margin - side * scores)
        slope = apply("sign", short) if use_linear else 2 * short
        return [ir.cast(-side * slope * regularization_coefficient, data.dtype), None]

    return ir.loss(ir.custom_gradient(data, [data, label], rule))


@operator("MakeLoss", amp="float32")
def make_scaled_loss(
    data: Value,
    grad_scale: float = 1,
    valid_thresh: float = 0,
    normalization: Literal["null", "batch", "valid"] = "null",
) -> Value:
    """Return `data`, whose gradient is `grad_scale` everywhere.

    `normalization` divides that by the batch size, or by the count of values over `valid_thresh`.
    """

    def rule(grad: Value, result: Value, data: Value) -> list[Value | None]:
        wide = ir.widen(data)
        slope = ir.constant(grad_scale, wide.dtype, data.shape)
        if normalization == "batch":
            slope = slope / max(math.prod(data.shape[:1]), 1)
        elif normalization == "valid":
            count = ir.reduce("sum", ir.cast(wide > valid_thresh, wide.dtype), range(data.ndim))
            slope = slope / apply("maximum", count, 1)
        return [ir.cast(slope, data.dtype)]

    return ir.loss(ir.custom_gradient(checks.floating(data), [data], rule))


def _average_shape(data: Type, **_: object) -> dict[str, Shape]:
    return {"moving_avg": (math.prod(checks.with_axes(data, 2, or_more=True).shape[1:]),)}


_Average = Annotated[Value, Role(is_cast=False, is_state=True, initializer='["zero", {}]')]


@operator("IdentityAttachKLSparseReg", weights=_average_shape)
def identity_with_sparseness_penalty(
    data: Value,
    moving_avg: _Average,
    sparseness_target: float = 0.1,
    penalty: float = 0.001,
    momentum: float = 0.9,
    *,
    scope: Scope,
) -> Value:
    """Return `data`, and add to its gradient that of `penalty * KL(target, mean activation)`.

    The mean is `moving_avg`, which each training pass updates.
    """
    (units,) = shape = _average_shape(checks.floating(data).type)["moving_avg"]
    checks.floating(checks.shaped(moving_avg, shape, "moving_avg"), "moving_avg")
    rows = ir.reshape(ir.widen(data), (data.shape[0], units))
    average = ir.cast(moving_avg, rows.dtype)
    if scope.training and data.size:
        mean = ir.reshape(ir.reduce("sum", rows, [0]), shape) / data.shape[0]
        average = momentum * average + (1 - momentum) * mean
        update_statistics(scope, [moving_avg], [average])

    def rule(grad: Value, result: Value, data: Value, average: Value) -> list[Value | None]:
        push = (1 - sparseness_target) / (1 - average) - sparseness_target / average
        slope = ir.widen(grad) + penalty * ir.reshape(push, data.shape[1:])
        return [ir.cast(slope, data.dtype), None]

    return ir.loss(ir.custom_gradient(data, [data, ir.stop_gradient(average)], rule))
