"""What the losses have in common: labels that name a class, and weights of 0."""

from __future__ import annotations

import math

from minigluon.base import FLOATS, MXNetError, boolean, int32
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.compiler.sizes import formula
from minigluon.ops import checks
from minigluon.ops.attributes import axis_of
from minigluon.ops.indexing import as_integers, element_at, laid_across, truly_below
from minigluon.ops.registry import operator
from minigluon.ops.roles import Label
from minigluon.ops.softmax import log_softmax


def class_index(label: Value, classes: int, exempt: Value | None = None) -> Value:
    """Return the labels as integers, of which a negative one is padding.

    One past the classes is an error, except where it is `exempt`.
    """
    known = truly_below(label, classes)
    text = "a label is past the last class, {}. Padding has a negative label."
    complaint = formula(str.format, text, classes - 1)
    return ir.require(
        as_integers(label, classes), known if exempt is None else known | exempt, complaint
    )


@operator("_sparse_cross_entropy")
def sparse_cross_entropy(
    data: Value, label: Label, weight: Value | None = None, axis: int = -1
) -> Value:
    """Return minus the log-probability in `data` of each label's class. `axis` stays, with size 1.

    A negative label gives 0. So does one past the classes, if its `weight` is 0.
    """
    axis = axis_of(data, axis)
    label, weightless = laid_across(label, data, axis, "label"), None
    if weight is not None:
        counts = ir.broadcast_to(ir.cast(apply("ne", weight, 0), int32), _shape_with(label, weight))
        extra = counts.ndim - label.ndim
        spread = [i for i in range(counts.ndim) if i < extra or label.shape[i - extra] == 1]
        weightless = ~ir.reshape(ir.reduce("sum", counts, spread), label.shape)
    return 0 - element_at(
        checks.numeric(data), class_index(label, data.shape[axis], weightless), axis
    )


@operator("softmax_cross_entropy", amp="float32")
def softmax_cross_entropy(data: Value, label: Label) -> Value:
    """Return the sum of `-log_softmax(data)[i, label[i]]` over the rows `i` of a matrix.

    A row with a negative label adds 0. A label past the classes is an error.
    """
    checks.shaped(label, checks.with_axes(data, 2).shape[:1], "label")
    losses = sparse_cross_entropy(log_softmax(ir.widen(checks.floating(data))), label)
    return ir.cast(ir.reshape(ir.reduce("sum", losses, [0]), (1,)), data.dtype)


def _shape_with(losses: Value, weight: Value) -> tuple[int, ...]:
    """Return the shape to which losses and their weights broadcast. It is no outer product."""
    shape = ir.broadcast_shapes(losses.shape, weight.shape)
    if math.prod(shape) > max(losses.size, weight.size):
        raise MXNetError(
            f"weights of shape {weight.shape} would each meet several of the losses, which have "
            f"shape {losses.shape}, and each loss several weights. Reshape the weights."
        )
    return shape


@operator("_finite_where_weightless")
def finite_where_weightless(data: Value, weight: Value) -> Value:
    """Return `data`, but 0 where it is not finite and `weight` is 0, so their product is 0."""
    _shape_with(data, weight)
    if data.dtype not in FLOATS:
        return data
    finite = apply("abs", ir.widen(data)) < math.inf
    return ir.where(finite | ir.cast(weight, boolean), data, 0)


@operator("_weighted")
def weighted(data: Value, weight: Value) -> Value:
    """Return `data * weight`, which is 0 where `weight` is, even if `data` is not finite."""
    dtype = ir.common_dtype(data, weight)
    return ir.cast(finite_where_weightless(ir.widen(data), weight) * ir.widen(weight), dtype)
