"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

from minigluon.base import MXNetError, MXNetValueError, Shape, float16, int8
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value
from minigluon.ops import checks
from minigluon.ops.attributes import at_least, axis_of
from minigluon.ops.pointwise import scaled
from minigluon.ops.registry import operator
from minigluon.ops.roles import AsStored
from minigluon.ops.shapes import flatten as flatten_rows
from minigluon.ops.shapes import moveaxis


def contract(
    a: Value,
    b: Value,
    summed: Sequence[Shape],
    batch: Sequence[Shape] = (),
    multiply: Callable[[Value, Value], Value] = ir.matmul,
) -> Value:
    """Sum products over pairs of axes. The result has `batch`'s pairs, the rest of `a`, of `b`.

    Each pair is an axis of `a` and one of `b`. `multiply` takes (batch, m, k) and (batch, k, n).
    """
    operands, parts = [], []
    for side, x in enumerate((a, b)):
        shared, inner = ([pair[side] for pair in pairs] for pairs in (batch, summed))
        free = [axis for axis in range(x.ndim) if axis not in shared + inner]
        groups = (shared, inner, free) if side else (shared, free, inner)
        sizes = [[x.shape[axis] for axis in group] for group in groups]
        x = ir.transpose(x, [axis for group in groups for axis in group])
        operands.append(ir.reshape(x, list(map(math.prod, sizes))))
        parts.append(sizes)
    (lead, rows, depth), (_, other_depth, columns) = parts
    if depth != other_depth:
        left, right = (" x ".join(map(str, sizes)) for sizes in (depth, other_depth))
        raise MXNetValueError(f"the axes to sum over must match, got {left} and {right}")
    return ir.reshape(multiply(*operands), (*lead, *rows, *columns))


@operator("dot", amp="narrow")
def dot(
    lhs: Value,
    rhs: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: Literal["default", "row_sparse", "csr"] | None = None,
) -> Value:
    """Multiply, and sum over the last axis of `lhs` and the first of `rhs`.

    `transpose_a` sums over the first axis of `lhs` instead, `transpose_b` over the last of `rhs`.
    """
    lhs, rhs = checks.with_an_axis(lhs, "lhs"), checks.with_an_axis(rhs, "rhs")
    ir.common_dtype(checks.floating(lhs, "each operand"), rhs)
    summed = (0 if transpose_a else lhs.ndim - 1, rhs.ndim - 1 if transpose_b else 0)
    return contract(lhs, rhs, [summed])


@operator("batch_dot", amp="narrow")
def batch_dot(
    lhs: Value,
    rhs: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: Literal["default"] | None = None,
) -> Value:
    """Multiply the matrices in the last two axes: (*batch, m, k) by (*batch, k, n)."""
    if min(lhs.ndim, rhs.ndim) < 2 or lhs.shape[:-2] != rhs.shape[:-2]:
        raise MXNetError(f"needs matrices behind equal batch axes, got {lhs} and {rhs}")
    ir.common_dtype(checks.floating(lhs, "each operand"), rhs)
    rows, columns = lhs.ndim - 2, lhs.ndim - 1
    summed = (rows if transpose_a else columns, columns if transpose_b else rows)
    return contract(lhs, rhs, [summed], [(axis, axis) for axis in range(rows)])


@operator("linalg_gemm2", amp="narrow")
def gemm2(
    A: Value,
    B: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    axis: int = -2,
) -> Value:
    """Return `alpha * batch_dot(A, B)`, for matrices whose rows lie along `axis`."""
    checks.with_axes(B, checks.with_axes(A, 2, "A", or_more=True).ndim, "B")
    if axis_of(A, axis) == A.ndim - 1:
        raise MXNetError(f"axis must not be the last, which holds the columns, got {axis}")
    a, b = (moveaxis(x, (axis,), (-2,)) for x in (A, B))
    if alpha != 1 and ir.common_dtype(a, b) == float16:  # It may not hold the product alone.
        a, b = ir.widen(a), ir.widen(b)
    product = moveaxis(batch_dot(a, b, transpose_a, transpose_b), (-2,), (axis,))
    return product if alpha == 1 else ir.cast(scaled(product, alpha), A.dtype)


BIAS = {"bias": lambda s: not s["no_bias"]}


def add_bias(product: Value, bias: Value | None, no_bias: bool, axis: int) -> Value:
    """Add a layer's `bias` along `axis`, unless it has none."""
    checks.switched(bias, "bias", not no_bias, f"no_bias={no_bias}")
    if bias is None:
        return product
    return product + ir.along(
        checks.shaped(bias, (product.shape[axis],), "bias"), axis, product.ndim
    )


def _dense_weights(
    data: Type, num_hidden: int | None, no_bias: bool, flatten: bool, **_: object
) -> dict[str, Shape]:
    units = at_least(1, "num_hidden", num_hidden)
    shape = checks.with_an_axis(data).shape
    weight = (units, math.prod(shape[1:]) if flatten else shape[-1])
    return {"weight": weight} if no_bias else {"weight": weight, "bias": (units,)}


@operator("FullyConnected", weights=_dense_weights, amp="narrow", needs=BIAS)
def fully_connected(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    num_hidden: int | None = None,
    no_bias: bool = False,
    flatten: bool = True,
) -> Value:
    """Return `data @ weight.T + bias`, for a `weight` of shape (num_hidden, inputs).

    The inputs are all axes after the first, or with `flatten=False` the last axis alone.
    """
    checks.shaped(weight, _dense_weights(data.type, num_hidden, True, flatten)["weight"], "weight")
    ir.common_dtype(data, weight)
    product = dot(flatten_rows(data) if flatten else data, weight, transpose_b=True)
    return add_bias(product, bias, no_bias, product.ndim - 1)


@operator("linear", amp="narrow")
def linear(
    data: Value,
    weight: AsStored,
    bias: AsStored | None = None,
    weight_scale: AsStored | None = None,
    num_hidden: int | None = None,
) -> Value:
    """Return `(data @ weight.T) * weight_scale + bias`, for a weight that may be stored narrowly.

    `weight` is (units, inputs), and meets the last axis of `data`. It may have any floating
    dtype, or be int8 with a `weight_scale` for each row. The result has the dtype of `data`.
    `num_hidden` states the units, which a graph without shapes needs in order to be saved.
    """
    checks.with_an_axis(checks.floating(data))
    units = checks.with_axes(weight, 2, "weight").shape[0] if num_hidden is None else num_hidden
    checks.shaped(weight, (units, data.shape[-1]), "weight")
    if weight_scale is None or weight.dtype != int8:
        checks.floating(weight, "a weight that is not int8 with a weight_scale")
    # Before they are scaled, the sums of 8-bit weights could overflow float16.
    x = data if weight_scale is None else ir.widen(data)
    result = dot(x, ir.cast(weight, x.dtype), transpose_b=True)
    if weight_scale is not None:
        result = result * ir.cast(checks.shaped(weight_scale, (units,), "weight_scale"), x.dtype)
    if bias is not None:
        result = result + ir.cast(checks.shaped(bias, (units,), "bias"), x.dtype)
    return ir.cast(result, data.dtype)
