"""The last layers of old graphs: each predicts forward, and sends its loss's gradient backward."""

from __future__ import annotations

import math
from typing import Literal

from minigluon.base import MXNetError, Shape
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.ops import checks
from minigluon.ops.indexing import as_integers
from minigluon.ops.losses import class_index
from minigluon.ops.registry import operator
from minigluon.ops.roles import TrainingLabel
from minigluon.ops.softmax import softmax


def _label_shape(
    data: Type, multi_output: bool, preserve_shape: bool, **_: object
) -> dict[str, Shape]:
    rows, *rest = checks.with_axes(data, 2, or_more=True).shape
    if multi_output:
        return {"label": (rows, math.prod(rest[1:]))}
    return {"label": data.shape[:-1] if preserve_shape else (rows,)}


@operator("SoftmaxOutput", "Softmax", weights=_label_shape, amp="float32")
def softmax_output(
    data: Value,
    label: TrainingLabel,
    grad_scale: float = 1,
    ignore_label: float = -1,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: Literal["null", "batch", "valid"] = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0,
) -> Value:
    """Return the softmax of `data`, whose gradient is `grad_scale * (result - one_hot(label))`.

    The classes are on all axes after the first; with `multi_output` on axis 1, and with
    `preserve_shape` on the last. A `label` in the shape of `data` holds probabilities. A
    negative label gets no gradient. One past the classes is an error in the backward pass, unless
    it is `ignore_label`.

    `use_ignore` gives no gradient where the label is `ignore_label`. `normalization` divides it by
    the number of all labels, or of those not ignored; "null" with `multi_output` divides it by
    the indices of one sample. `smooth_alpha` spreads that much of each label over the other
    classes. The gradient that arrives is ignored, or with `out_grad` is a factor.
    """
    due = _label_shape(checks.floating(data).type, multi_output, preserve_shape)["label"]
    rows, places = due if multi_output else (math.prod(due), 1)
    classes = data.shape[-1 if preserve_shape and not multi_output else 1]
    if not (multi_output or preserve_shape):
        classes = math.prod(data.shape[1:])
    soft = label.shape == data.shape
    if not soft and label.size != rows * places:
        raise MXNetError(f"label must have shape {due} or {data.shape}, got {label}")

    def rule(grad: Value, result: Value, data: Value, label: Value) -> list[Value | None]:
        predicted = ir.reshape(ir.widen(result), (rows, classes, places))
        counted = ir.constant(1, predicted.dtype, (rows, 1, places))
        if soft:
            error = predicted - ir.reshape(ir.cast(label, predicted.dtype), predicted.shape)
        else:
            label = ir.reshape(label, counted.shape)
            ignored = exempt = apply("eq", as_integers(label, classes), ignore_label)
            if out_grad:
                factors = ir.reshape(apply("abs", ir.widen(grad)), predicted.shape)
                exempt = ignored | ~ir.reduce("sum", factors, [1])
            index = class_index(label, classes, exempt)
            hot = apply("eq", ir.positions(predicted, 1, index.dtype), index)
            share = ir.constant(smooth_alpha / max(classes - 1, 1), predicted.dtype)
            kept = (index >= 0) & (index < classes)
            if use_ignore:
                kept, counted = kept & ~ignored, ir.cast(~ignored, predicted.dtype)
            error = ir.where(kept, predicted - ir.where(hot, 1 - smooth_alpha, share), 0)
        count: Value | int = 1 if soft else max(places, 1)
        if normalization == "batch":
            count = max(rows * places, 1)
        elif normalization == "valid":
            count = apply("maximum", ir.reduce("sum", counted, [0, 2]), 1)
        slope = ir.reshape(error * grad_scale / count, data.shape)
        return [ir.cast(slope * ir.widen(grad) if out_grad else slope, data.dtype), None]

    result = softmax(ir.reshape(data, (rows, classes, places)), axis=1)
    result = ir.custom_gradient(ir.reshape(result, data.shape), [data, label], rule)
    return result if out_grad else ir.loss(result)
