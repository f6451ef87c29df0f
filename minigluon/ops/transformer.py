"""Scaled dot-product attention, rotary positions, and the write that fills a cache.

Queries, keys and values are (batch, heads, length, width).
"""

from __future__ import annotations

import math

from minigluon.base import MXNetError, boolean, computing_dtype, int32
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.compiler.ir import attention as node
from minigluon.compiler.ir.writes import overwrite, row_major_strides
from minigluon.ops import checks
from minigluon.ops.activations import keeping
from minigluon.ops.attributes import axis_of
from minigluon.ops.indexing import checked_offset
from minigluon.ops.registry import operator
from minigluon.ops.roles import AsStored, Index
from minigluon.ops.scope import Scope


def _check_heads(query: Value, key: Value, value: Value) -> None:
    for name, x in (("query", query), ("key", key), ("value", value)):
        checks.with_axes(checks.floating(x, name), 4, name)
    ir.common_dtype(query, key, value)
    batch, heads, _, width = query.shape
    _, key_heads, keys, _ = key.shape
    if not key_heads or heads % key_heads:
        raise MXNetError(f"the heads of key must divide the {heads} of query, got {key}")
    checks.shaped(key, (batch, key_heads, keys, width), "key")
    checks.shaped(value, (batch, key_heads, keys, value.shape[3]), "value")


@operator("attention", amp="narrow", trains=lambda s: s["dropout"] > 0)
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Index | None = None,
    bias: AsStored | None = None,
    offset: Index | None = None,
    causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
    *,
    scope: Scope,
) -> Value:
    """Return `softmax(scale * query @ key.T + bias) @ value` for each head.

    `query` is (batch, heads, queries, width), and `key` and `value` are (batch, key_heads, keys,
    width). With fewer key heads, each serves a group of neighbouring query heads. `scale` is
    `1 / sqrt(width)` by default. In training, `dropout` drops that share of the weights.

    A key is hidden where `mask`, (batch, keys), is 0, and where `bias`, which broadcasts to
    (batch, heads, queries, keys), is `-inf`. With `causal`, query `i` sees no key after
    `offset + i`; `offset` holds one integer, and is 0 by default. A query that sees none gives 0.
    """
    _check_heads(query, key, value)
    if offset is not None and not causal:
        raise MXNetError("offset must be left out with causal=False")
    batch, heads, queries, width = query.shape
    _, key_heads, keys, value_width = value.shape
    # The queries of a group are the rows of one product, so no key is repeated.
    products, rows = batch * key_heads, heads // key_heads * queries
    if scale is None:
        scale = 1 / math.sqrt(max(width, 1))

    def for_each_score(x: Value) -> Value:
        return ir.reshape(ir.broadcast_to(x, (batch, heads, queries, keys)), (products, rows, keys))

    if mask is not None:
        mask = ir.cast(checks.shaped(mask, (batch, keys), "mask"), boolean)
        mask = for_each_score(ir.reshape(mask, (batch, 1, 1, keys)))
    if bias is not None:
        bias = for_each_score(ir.cast(checks.floating(bias, "bias"), computing_dtype(query.dtype)))
    if offset is not None:
        offset = ir.reshape(ir.cast(checks.shaped(offset, (), "offset"), int32), ())
    threshold, gain = keeping(dropout, "dropout")
    dropping = None
    if dropout and scope.training:
        dropping = node.Dropout(scope.next_draw(), threshold, gain)

    operands = node.Operands(
        ir.reshape(query, (products, rows, width)),
        ir.reshape(key, (products, keys, width)),
        ir.reshape(value, (products, keys, value_width)),
        bias,
        mask,
        offset,
        seed=None if dropping is None else scope.key,
    )
    how = node.Attending(scale, causal, max(heads // key_heads, 1), dropout=dropping)
    return ir.reshape(node.attention(operands, how), (batch, heads, queries, value_width))


@operator("rotary_embedding")
def rotary_embedding(data: Value, angles: AsStored) -> Value:
    """Turn each pair `(data[..., i], data[..., i + width / 2])` by `angles[..., i]`.

    `angles` broadcasts to the shape of half of `data`, and may have a wider dtype.
    """
    x = ir.widen(checks.with_an_axis(checks.floating(data)))
    last, (half, odd) = x.ndim - 1, divmod(x.shape[-1], 2)
    if odd:
        raise MXNetError(f"the last axis of data must have an even size, got {data}")
    first = ir.slice_along(x, last, slice(None, half))
    second = ir.slice_along(x, last, slice(half, None))
    angles = ir.widen(checks.floating(angles, "angles"))
    cos = ir.broadcast_to(ir.cast(apply("cos", angles), x.dtype), first.shape)
    sin = ir.broadcast_to(ir.cast(apply("sin", angles), x.dtype), first.shape)
    turned = [first * cos - second * sin, second * cos + first * sin]
    return ir.cast(ir.concatenate(turned, last), data.dtype)


@operator("update_slice", amp="unchanged")
def update_slice(data: Value, update: AsStored, offset: Index, axis: int = 0) -> Value:
    """Return `data` with `update` in its place from `offset` on, along `axis`.

    `offset` holds one integer, so a new one needs no new trace. An update that does not fit is
    an error. It is converted to the dtype of `data`.
    """
    axis = axis_of(data, axis)
    length = checks.with_axes(update, data.ndim, "update").shape[axis]
    checks.shaped(update, (*data.shape[:axis], length, *data.shape[axis + 1 :]), "update")
    start = checked_offset(offset, length, data.shape[axis])
    if not update.size:
        return apply("copy", data)
    box = [*[slice(None)] * axis, slice(length)]
    return overwrite(
        data, box, ir.cast(update, data.dtype), start * row_major_strides(data.shape)[axis]
    )
