"""Matrix products."""

from __future__ import annotations

import math
from typing import Any, Literal

from minigluon.base import MXNetError, Shape, float16
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value
from minigluon.ops import checks
from minigluon.ops.attributes import at_least, axis_of
from minigluon.ops.pointwise import scaled
from minigluon.ops.registry import operator
from minigluon.ops.shapes import flatten as flatten_rows
from minigluon.ops.shapes import moveaxis


def _contract(a: Value, b: Value, batch_axes: int = 0) -> Value:
    """Sum over the last axis of `a` and the first of `b` that follows the batch axes."""
    ir.common_dtype(checks.floating(a, "each operand"), b)
    batch, rows, depth = a.shape[:batch_axes], a.shape[batch_axes:-1], a.shape[-1]
    columns = b.shape[batch_axes + 1 :]
    if depth != b.shape[batch_axes]:
        raise MXNetError(
            f"the axes to sum over must have one size, got {depth} and {b.shape[batch_axes]}"
        )
    product = ir.matmul(
        ir.reshape(a, (math.prod(batch), math.prod(rows), depth)),
        ir.reshape(b, (math.prod(batch), depth, math.prod(columns))),
    )
    return ir.reshape(product, (*batch, *rows, *columns))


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
    a = moveaxis(lhs, (0,), (-1,)) if transpose_a else lhs
    return _contract(a, moveaxis(rhs, (-1,), (0,)) if transpose_b else rhs)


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
    a = ir.swap_axes(lhs, lhs.ndim - 2, lhs.ndim - 1) if transpose_a else lhs
    b = ir.swap_axes(rhs, rhs.ndim - 2, rhs.ndim - 1) if transpose_b else rhs
    return _contract(a, b, a.ndim - 2)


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
    data: Type, num_hidden: int | None, no_bias: bool, flatten: bool, **_: Any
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
