"""Softmax and its relatives."""

from __future__ import annotations

import math
from typing import Literal

from minigluon.base import DType, MXNetError, computing_dtype, float64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.compiler.ir.softmax import masked_softmax, shifted
from minigluon.ops import checks
from minigluon.ops.attributes import axes_of, axis_of
from minigluon.ops.indexing import as_integers
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index


def _logits(data: Value, temperature: float | None, dtype: DType | None) -> tuple[Value, DType]:
    """Return the scaled data in the dtype to compute in, and the result's dtype."""
    dtype = checks.floating(data).dtype if dtype is None else checks.floating_dtype(dtype)
    x = ir.cast(data, float64 if data.dtype == float64 else computing_dtype(dtype))
    if temperature == 0:
        raise MXNetError("temperature must not be 0")
    return (x if temperature is None or temperature == 1 else x * (1 / temperature)), dtype


def _log_softmax(x: Value, axis: int) -> Value:
    def rule(grad: Value, y: Value, x: Value) -> list[Value]:
        total = ir.reduce("sum", grad, [axis])
        # A row of padding may be all -inf, and so NaN here. With no gradient, it passes none on.
        return [grad - apply("exp", ir.where(~total & apply("ne", y, y), 0, y)) * total]

    low = shifted(x, axis)
    result = low - apply("log", ir.reduce("sum", apply("exp", low), [axis]))
    return ir.custom_gradient(result, [x], rule)


def _refuse_length(use_length: bool) -> None:
    if use_length:
        raise MXNetError("use_length must be False: only softmax takes lengths")


@operator("softmax", method=True, amp="float32", needs={"length": lambda s: s["use_length"]})
def softmax(
    data: Value,
    length: Index | None = None,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool = False,
) -> Value:
    """Return `exp(data / temperature)`, scaled to sum to 1 along `axis`.

    With `use_length`, only the first `length` elements of each row count, and the rest give 0.
    `length` has the shape of `data` without `axis`.
    """
    axis, valid = axis_of(data, axis), None
    checks.switched(length, "length", use_length, f"use_length={use_length}")
    if length is not None:
        before, after = data.shape[:axis], data.shape[axis + 1 :]
        checks.shaped(length, before + after, "length")
        ends = ir.reshape(as_integers(length, data.shape[axis]), (*before, 1, *after))
        valid = ir.positions(data, axis, ends.dtype) < ends
    x, dtype = _logits(data, temperature, dtype)
    return ir.cast(masked_softmax(x, axis, valid), dtype)


@operator("log_softmax", method=True, amp="float32")
def log_softmax(
    data: Value,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool = False,
) -> Value:
    """Return the logarithm of `softmax`, which stays finite where that rounds to 0."""
    _refuse_length(use_length)
    x, dtype = _logits(data, temperature, dtype)
    return ir.cast(_log_softmax(x, axis_of(data, axis)), dtype)


@operator("softmin", method=True, amp="float32")
def softmin(
    data: Value,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool = False,
) -> Value:
    """Return `softmax(-data)`."""
    _refuse_length(use_length)
    x, dtype = _logits(data, temperature, dtype)
    return ir.cast(masked_softmax(-x, axis_of(data, axis)), dtype)


@operator("SoftmaxActivation", amp="float32")
def softmax_activation(data: Value, mode: Literal["instance", "channel"] = "instance") -> Value:
    """Return the softmax along the last axis, or in mode "channel" along axis 1."""
    return softmax(checks.with_axes(data, 2, or_more=True), axis=1 if mode == "channel" else -1)


@operator("logsumexp", method=True, amp="float32", numpy=True)
def logsumexp(data: Value, axis: tuple[int, ...] | None = None, keepdims: bool = False) -> Value:
    """Return `log(sum(exp(data)))` over `axis`, by default over all axes, without overflow."""

    def rule(grad: Value, y: Value, x: Value) -> list[Value]:
        nothing = apply("eq", y, -math.inf)  # Such a row passes no gradient on, rather than NaN.
        return [grad * apply("exp", x - ir.where(nothing, 0, y))]

    x = ir.widen(checks.floating(data))
    axes = axes_of(x, axis) if axis else range(x.ndim)
    largest = ir.reduce("max", x, axes) if x.size else ir.constant(0, x.dtype)
    shift = ir.where(apply("abs", largest) < math.inf, largest, 0)
    result = apply("log", ir.reduce("sum", apply("exp", x - shift), axes)) + shift
    shape = [n for i, n in enumerate(result.shape) if keepdims or i not in axes]
    return ir.cast(ir.reshape(ir.custom_gradient(result, [x], rule), shape), data.dtype)
