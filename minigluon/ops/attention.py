"""The two products of multi-head attention, on projections that lie interleaved in one array.

A projection is (time, batch, heads * parts * width): for each head in turn, its query, key and
value in self-attention, or its key and value in attention over an encoder's output.
Scores and attention weights are (batch * heads, queries, keys).
"""

from __future__ import annotations

from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops import checks
from minigluon.ops.attributes import at_least
from minigluon.ops.pointwise import div_sqrt_dim
from minigluon.ops.registry import operator


def _parts(projection: Value, name: str, heads: int, count: int) -> list[Value]:
    """Return the `count` interleaved parts, each as a view of (batch * heads, time, width)."""
    steps, batch, channels = checks.with_axes(checks.floating(projection, name), 3, name).shape
    width, rest = divmod(channels, at_least(1, "heads", heads) * count)
    if rest or not width:
        raise MXNetError(
            f"the last axis of {name} must be a positive multiple of {heads * count} "
            f"({count} for each of {heads} heads), got {projection}"
        )
    by_head = ir.swap_axes(ir.reshape(projection, (steps, batch * heads, count * width)), 0, 1)
    return [ir.slice_along(by_head, 2, slice(i * width, (i + 1) * width)) for i in range(count)]


def _scores(queries: Value, keys: Value) -> Value:
    # Scaling first keeps a product in range that float16 could not hold unscaled.
    return ir.matmul(div_sqrt_dim(queries), ir.swap_axes(keys, 1, 2))


def _mixed(attention: Value, values: Value, heads: int) -> Value:
    rows, keys, width = values.shape
    queries = checks.with_axes(attention, 3, "attention").shape[1]
    mixed = ir.matmul(checks.shaped(attention, (rows, queries, keys), "attention"), values)
    return ir.reshape(ir.swap_axes(mixed, 0, 1), (queries, rows // heads, heads * width))


@operator("contrib.interleaved_matmul_selfatt_qk", amp="narrow")
def self_attention_scores(queries_keys_values: Value, heads: int) -> Value:
    """Return `query @ key.T / sqrt(width)` for each head, as (batch * heads, time, time).

    `queries_keys_values` is (time, batch, heads * 3 * width).
    """
    queries, keys, _ = _parts(queries_keys_values, "queries_keys_values", heads, 3)
    return _scores(queries, keys)


@operator("contrib.interleaved_matmul_selfatt_valatt", amp="narrow")
def self_attention_mix(queries_keys_values: Value, attention: Value, heads: int) -> Value:
    """Return `attention @ value` for each head, as (time, batch, heads * width)."""
    return _mixed(attention, _parts(queries_keys_values, "queries_keys_values", heads, 3)[2], heads)


@operator("contrib.interleaved_matmul_encdec_qk", amp="narrow")
def cross_attention_scores(queries: Value, keys_values: Value, heads: int) -> Value:
    """Return `query @ key.T / sqrt(width)` for each head, as (batch * heads, queries, keys).

    `queries` is (queries, batch, heads * width) and `keys_values` (keys, batch, heads * 2 * width).
    """
    (by_head,) = _parts(queries, "queries", heads, 1)
    keys, _ = _parts(keys_values, "keys_values", heads, 2)
    _, batch, channels = queries.shape
    checks.shaped(keys_values, (keys.shape[1], batch, 2 * channels), "keys_values")
    return _scores(by_head, keys)


@operator("contrib.interleaved_matmul_encdec_valatt", amp="narrow")
def cross_attention_mix(keys_values: Value, attention: Value, heads: int) -> Value:
    """Return `attention @ value` for each head, as (queries, batch, heads * width)."""
    return _mixed(attention, _parts(keys_values, "keys_values", heads, 2)[1], heads)
