"""Forms for the operators of `ops.transformer`."""

from __future__ import annotations

import functools
import math

from minigluon.base import boolean, int64
from minigluon.onnx.builder import Builder, Tensor
from minigluon.onnx.forms import Call, form


def _for_each_query_head(g: Builder, x: Tensor, query: Tensor) -> Tensor:
    """Repeat each head of keys or values for its group."""
    heads = g.size(query, 1)
    return g.Gather(x, g.Div(g.count_to(heads), g.Div(heads, g.size(x, 1))), axis=1)


@form("attention")
def _attention(g: Builder, c: Call) -> Tensor:
    key, value = c.key, c.value
    if c.key.traced[1] != c.query.traced[1]:
        key, value = (_for_each_query_head(g, x, c.query) for x in (key, value))
    if c.scale is None:
        query = g.Div(c.query, g.Sqrt(g.cast(g.size(c.query, 3), c.query.dtype)))
    else:
        query = g.Mul(c.query, c.scale)
    scores, conditions = g.MatMul(query, g.Transpose(key, perm=[0, 1, 3, 2])), []
    if c.bias:
        scores = g.Add(scores, g.cast(c.bias, scores.dtype))
        conditions.append(g.Not(g.Equal(c.bias, -math.inf)))
    if c.mask:
        conditions.append(g.Unsqueeze(g.cast(c.mask, boolean), [1, 2]))
    if c.causal:
        places = g.count_to(g.size(c.query, 2), 2, 4)
        if c.offset:
            places = g.Add(places, g.cast(c.offset, int64))
        conditions.append(g.LessOrEqual(g.count_to(g.size(c.key, 2), 3, 4), places))
    if not conditions:
        return g.MatMul(g.Softmax(scores, axis=-1), value)
    visible = functools.reduce(g.And, conditions)
    weights = g.Softmax(g.Where(visible, scores, -math.inf), axis=-1)
    return g.MatMul(g.Where(visible, weights, 0), value)


@form("rotary_embedding")
def _rotary_embedding(g: Builder, c: Call) -> Tensor:
    half = g.Div(g.size(c.data, -1), 2)
    first, second = g.cut(c.data, -1, None, half), g.cut(c.data, -1, half, None)
    cos, sin = (g.cast(x, c.data.dtype) for x in (g.Cos(c.angles), g.Sin(c.angles)))
    return g.Concat(
        g.Sub(g.Mul(first, cos), g.Mul(second, sin)),
        g.Add(g.Mul(second, cos), g.Mul(first, sin)),
        axis=-1,
    )


@form("update_slice")
def _update_slice(g: Builder, c: Call) -> Tensor:
    start = g.Reshape(g.cast(c.offset, int64), [1])
    before = g.cut(c.data, c.axis, None, start)
    after = g.cut(c.data, c.axis, g.Add(start, g.size(c.update, c.axis)), None)
    return g.Concat(before, g.cast(c.update, c.data.dtype), after, axis=c.axis)
