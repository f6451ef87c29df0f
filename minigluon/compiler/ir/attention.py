"""Attention as a named node, and its gradient as another. A routine need not hold their scores.

    scores  = (scale * query) @ key.T + bias      query is (batch, rows, width)
    weights = dropout(softmax(scores, hidden))    key is (batch, keys, width)
    result  = weights @ value                     value is (batch, keys, value_width)

The heads are part of the batch. Heads that share their keys are one item of it, and the `rows` are
then the queries of each such head in turn.

>>> from minigluon.compiler.ir.named import Graph, decompose
>>> graph = Graph.of(lambda q, k, v: attention(Operands(q, k, v), Attending()), *[(2, 5, 3)] * 3)
>>> [(node.op, node) for node in graph.nodes]
[('attention', float32[2, 5, 3])]
>>> [node for node in decompose(graph).nodes if node.op == "matmul"]
[float32[2, 5, 5], float32[2, 5, 3]]
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from minigluon.base import boolean, computing_dtype, int32
from minigluon.compiler.ir.composites import concatenate, positions, slice_along, swap_axes, widen
from minigluon.compiler.ir.generators import iota, random_bits
from minigluon.compiler.ir.pointwise import apply
from minigluon.compiler.ir.primitives import matmul
from minigluon.compiler.ir.rules import PRIMITIVES, Primitive, Rule, through_decomposition
from minigluon.compiler.ir.softmax import SoftmaxRule, masked_softmax
from minigluon.compiler.ir.value import Value, broadcast_to, cast, common_dtype, where
from minigluon.compiler.ir.views import reshape

ATTENTIONS = frozenset({"attention", "attention_gradient"})


class Operands(NamedTuple):
    query: Value
    key: Value
    value: Value
    # These two are (batch, rows, keys), and usually broadcast views.
    bias: Value | None = None  # Of the dtype that the others compute in.
    mask: Value | None = None  # Of bools. It hides the keys where it is false.
    offset: Value | None = None  # An int32: where the first query lies among the keys of a cache.
    seed: Value | None = None  # The key of dropout's random bits.


class Dropout(NamedTuple):
    draw: int
    threshold: int  # A weight is kept if its random bits lie above this,
    gain: float  # and is then multiplied by this.


class Attending(NamedTuple):
    """How to attend. It is a node's `attrs`."""

    scale: float = 1.0
    causal: bool = False  # Whether query `i` sees no key after `offset + i`.
    heads: int = 1  # That share each item's keys.
    # The score of a hidden key. With None, such keys are left out of the softmax, as are those with
    # a bias of -inf, and a row that has no key left gives zeros.
    fill: float | None = None
    dropout: Dropout | None = None
    given: tuple[str, ...] = ()  # The builder names the node's operands here.


def attention(x: Operands, how: Attending) -> Value:
    """Return the (batch, rows, value_width) mixtures of values.

    With an `offset`, the values past the last query count as zeros, whatever the cache holds there.
    """
    (batch, rows, width), (_, keys, value_width) = x.query.shape, x.value.shape
    dtype = common_dtype(x.query, x.key, x.value)
    assert x.key.shape == (batch, keys, width) and x.value.shape[0] == batch
    assert x.bias is None or x.bias.type == ((batch, rows, keys), computing_dtype(dtype))
    assert x.mask is None or x.mask.type == ((batch, rows, keys), boolean)
    assert x.offset is None or (how.causal and x.offset.type == ((), int32))
    assert (x.seed is None) == (how.dropout is None) and not (how.causal and how.fill is not None)
    if not (x.query.size and x.key.size and x.value.size):  # No routine takes an empty operand.
        return _attend(x, how)
    given = {name: value for name, value in x._asdict().items() if value is not None}
    how = how._replace(given=tuple(given))
    return Value("attention", list(given.values()), (batch, rows, value_width), dtype, how)


def operands_of(node: Value) -> Operands:
    return Operands(**dict(zip(node.attrs.given, node.inputs)))


def _attention_gradient(how: Attending, *inputs: Value) -> Value:
    """Return the gradients of the query, the key and the value, flat and joined.

    The inputs are those of the attention, and then its result's gradient.
    """
    size = sum(value.size for value in inputs[:3])
    return Value("attention_gradient", inputs, (size,), inputs[0].dtype, how)


def _gradient(y: Value, position: int) -> Rule | None:
    def part_of_all(g: Value, y: Value, *inputs: Value) -> Value:
        start = sum(value.size for value in inputs[:position])
        part = slice(start, start + inputs[position].size)
        flat = slice_along(_attention_gradient(y.attrs, *inputs, g), 0, part)
        return reshape(flat, inputs[position].shape)

    if position < 3:
        return part_of_all
    # The gradient of a bias is as large as the scores, so no routine could do without those.
    return through_decomposition if y.attrs.given[position] == "bias" else None


# Decompositions


def _visible(x: Operands, how: Attending) -> Value | None:
    """Tell which scores count, ready to broadcast. Return None if all do."""
    rows, keys = x.query.shape[1], x.key.shape[1]
    conditions = []
    if how.causal:
        queries = rows // how.heads
        places = reshape(broadcast_to(iota(queries, int32), (how.heads, queries)), (1, rows, 1))
        ahead = reshape(iota(keys, int32), (1, 1, keys)) - places
        conditions.append(ahead <= (0 if x.offset is None else x.offset))
    if x.mask is not None:
        conditions.append(x.mask)
    if x.bias is not None and how.fill is None:
        conditions.append(apply("ne", x.bias, -math.inf))
    return functools.reduce(operator.and_, conditions) if conditions else None


def _scaled(x: Value, how: Attending) -> Value:
    return cast(widen(x) * how.scale, x.dtype)


def _weights(x: Operands, how: Attending, visible: Value | None) -> Value:
    # Scaling first keeps a product in range that float16 could not hold unscaled.
    scores = widen(matmul(_scaled(x.query, how), swap_axes(x.key, 1, 2)))
    if x.bias is not None:
        scores = scores + x.bias
    if visible is None or how.fill is None:
        return masked_softmax(scores, 2, visible)
    return masked_softmax(where(visible, scores, how.fill), 2)


def _dropped(weights: Value, x: Operands, how: Attending) -> Value:
    if x.seed is None or how.dropout is None:
        return weights
    draw, threshold, gain = how.dropout
    return where(random_bits(x.seed, draw, weights.shape) > threshold, weights * gain, 0)


def _within_reach(values: Value, x: Operands, how: Attending) -> Value:
    """Clear the part of a cache that lies past the last query."""
    if x.offset is None:
        return values
    queries = x.query.shape[1] // how.heads
    return where(positions(values, 1, int32) - queries < x.offset, values, 0)


def _attend(x: Operands, how: Attending) -> Value:
    weights = _dropped(_weights(x, how, _visible(x, how)), x, how)
    return matmul(cast(weights, x.value.dtype), _within_reach(x.value, x, how))


def _gradients(x: Operands, how: Attending, g: Value) -> Sequence[Value]:
    """Return what differentiating `_attend` gives for the query, the key and the value."""
    visible = _visible(x, how)
    weights = _weights(x, how, visible)
    dropped = cast(_dropped(weights, x, how), g.dtype)
    of_value = _within_reach(matmul(swap_axes(dropped, 1, 2), g), x, how)

    of_weights = _dropped(widen(matmul(g, swap_axes(x.value, 1, 2))), x, how)
    if visible is not None and how.fill is None:
        of_weights = where(visible, of_weights, 0)
    (of_scores,) = SoftmaxRule(axis=2, is_masked=False)(of_weights, weights)
    if visible is not None:
        of_scores = where(visible, of_scores, 0)
    of_scores = cast(of_scores, g.dtype)
    of_key = matmul(swap_axes(of_scores, 1, 2), _scaled(x.query, how))
    return _scaled(matmul(of_scores, x.key), how), of_key, of_value


def _joined_gradients(y: Value) -> Value:
    gradients = _gradients(operands_of(y), y.attrs, y.inputs[-1])
    return concatenate([reshape(gradient, (gradient.size,)) for gradient in gradients], 0)


PRIMITIVES["attention"] = Primitive(
    "library",
    rebuild=lambda y, *inputs: attention(operands_of(y.on(inputs)), y.attrs),
    grads=_gradient,
    decomposition=lambda y: _attend(operands_of(y), y.attrs),
)
PRIMITIVES["attention_gradient"] = Primitive(
    "library",
    rebuild=lambda y, *inputs: _attention_gradient(y.attrs, *inputs),
    grads=lambda y, position: through_decomposition,
    decomposition=_joined_gradients,
)
