"""Finding attention in code that was written with products and a softmax.

Attention is a product, then work on each row of the scores, then a product with those rows. A GPU
runs any such work in a loop (attention_blocks.py). For the CPU, the usual forms become one node:

>>> from minigluon.compiler.ir.softmax import masked_softmax
>>> def attend(queries, keys, values, bias):
...     scores = ir.matmul(queries, keys) / 8 + bias
...     return ir.matmul(masked_softmax(scores, 2), values)
>>> before = Graph.of(attend, (2, 512, 64), (2, 64, 512), (2, 512, 64), (512,))
>>> node = with_attention_named(before).outputs[0]
>>> node.op, node.attrs.given, node.attrs.scale
('attention', ('query', 'key', 'value', 'bias'), 0.125)

Those forms are in float32, and have these steps in this order: a bias and a mask through `where`,
or else the softmax's lengths; the softmax; and dropout. All but the softmax are optional, and
constant factors may come anywhere before it.
"""

from __future__ import annotations

import math

import numpy as np

from minigluon.base import DType, float32
from minigluon.compiler import ir
from minigluon.compiler.fuse.edges import Edge
from minigluon.compiler.fuse.library import PLAIN
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.attention import Attending, Dropout, Operands, attention
from minigluon.compiler.ir.graph import rewritten
from minigluon.compiler.ir.pointwise import folded
from minigluon.compiler.ir.softmax import SoftmaxRule
from minigluon.compiler.sizes import formula

_DEEPEST = 6  # How far to look beneath an operand, whose ancestors may be the whole network.


def by_rows(node: Value) -> tuple[Value, ...] | None:
    """Return the inputs of which some rows give the same rows of `node`, if that is how it works.

    Rows lie along the last axis but one.
    """
    last = node.ndim - 1
    if node.kind == "pointwise" or node.op == "stop_gradient":
        return node.inputs
    if node.op == "custom_gradient" and node.attrs.along == last:
        return node.inputs
    if node.op == "reduce" and node.attrs.axes == (last,):
        return node.inputs
    if node.op == "reshape" and node.inputs[0].shape[-2:] == node.shape[-2:]:
        return node.inputs
    if node.op == "broadcast":
        return node.inputs if node.inputs[0].shape[-2:-1] == node.shape[-2:-1] else ()
    return None


def region(weights: Value) -> list[Value]:
    """Return the values that lead to `weights` row by row, and those that they start from."""
    found, pending = {weights}, [weights]
    while pending:
        for value in set(by_rows(pending.pop()) or ()) - found:
            found.add(value)
            pending.append(value)
    return sorted(found, key=lambda value: value.serial)


def _scored(weights: Value) -> set[Value]:
    """Return the part of the region that comes from a product."""
    scored: set[Value] = set()
    for node in region(weights):
        if node.op == "matmul" or not scored.isdisjoint(by_rows(node) or ()):
            scored.add(node)
    return scored


def is_attention(product: Value, graph: Graph) -> bool:
    """Tell whether the left operand is normalized scores, which nothing else needs."""
    scored = _scored(product.inputs[0])
    users = {user for node in scored for user in graph.users[node]}
    is_private = users <= {*scored, product} and scored.isdisjoint(graph.outputs)
    normalizes = any(node.op == "reduce" for node in scored)
    return normalizes and is_private and product.inputs[1] not in scored


# The usual forms


def with_attention_named(graph: Graph) -> Graph:
    """Return a graph with a named node for each usual attention that the CPU's routine takes."""
    products = [node for node in graph.nodes if node.op == "matmul"]
    usual = [node for node in products if PLAIN.has_routine(_as_one_node(node))]
    return rewritten(graph, {node for node in usual if is_attention(node, graph)}, _as_one_node)


def _as_one_node(product: Value) -> Value:
    """Read the steps from the last to the first. Return `product` if one of them does not fit."""
    weights, values = product.inputs
    form = _Form(weights)
    form.read_dropout()
    if not (form.read_softmax() and form.read_scores()):
        return product
    queries, keys = form.rest.inputs
    if not queries.dtype == keys.dtype == values.dtype == weights.dtype == float32:
        return product
    bias, mask = (
        None if x is None else ir.reshape(_on_fewest_elements(x), weights.shape)
        for x in (form.bias, form.mask)
    )
    operands = Operands(queries, ir.swap_axes(keys, 1, 2), values, bias, mask, seed=form.seed)
    return attention(operands, Attending(form.scale, fill=form.fill, dropout=form.dropout))


class _Form:
    """What has been read of the steps so far. `rest` is the value that those steps start from."""

    def __init__(self, weights: Value) -> None:
        self.weights, self.rest = weights, _unwrapped(weights)
        self.scale = 1.0
        self.fill: float | None = -math.inf
        self.bias: Value | None = None
        self.mask: Value | None = None
        self.seed: Value | None = None
        self.dropout: Dropout | None = None

    def read_dropout(self) -> None:
        """Read `where(threshold < bits, rest * gain, 0)`, if it is there."""
        if self.rest.op != "where":
            return
        kept, scaled, zero = self.rest.inputs
        if (kept.op, scaled.op) != ("lt", "mul") or kept.inputs[1].op != "random":
            return
        threshold, bits, gain = _number(kept.inputs[0]), kept.inputs[1], _number(scaled.inputs[1])
        if threshold is not None and gain is not None and _number(zero) == 0:
            self.seed, self.rest = bits.inputs[0], _unwrapped(scaled.inputs[0])
            self.dropout = Dropout(bits.attrs.draw, int(threshold), float(gain))

    def read_softmax(self) -> bool:
        """Read what `masked_softmax` makes."""
        marker = self.rest.inputs[1] if self.rest.op == "where" else self.rest
        rule = marker.attrs.rule if marker.op == "custom_gradient" else None
        if not isinstance(rule, SoftmaxRule) or rule.axis != marker.ndim - 1:
            return False
        if rule.is_masked != (marker is not self.rest):
            return False
        self.rest = marker.inputs[1]
        if rule.is_masked:
            self.mask, self.rest, _ = self.rest.inputs
            self.fill = None
        return True

    def read_scores(self) -> bool:
        """Read the factors, a mask and a bias, down to the first product."""
        scored = _scored(self.weights)
        while (step := _unwrapped(self.rest)).op != "matmul":
            places = [i for i, value in enumerate(step.inputs) if value in scored]
            if len(places) != 1 or not self._read_step(step, places[0]):
                return False
            self.rest = step.inputs[places[0]]
        self.rest = step
        return 1e-30 < abs(self.scale) < 1e30

    def _read_step(self, step: Value, place: int) -> bool:
        """Read a step whose input at `place` holds the scores."""
        if step.op == "mul" or (step.op, place) == ("div", 0):
            if not (factor := _number(step.inputs[1 - place])):
                return False
            self.scale *= factor if step.op == "mul" else 1 / factor
            return True
        if self.bias is not None or self.fill is None:
            return False
        if step.op == "add" or (step.op, place) == ("sub", 0):
            bias = step.inputs[1 - place] if step.op == "add" else -step.inputs[1]
            self.bias = bias * self.scale
            return True
        if step.op == "where" and place > 0 and self.mask is None:
            if (fill := _number(step.inputs[3 - place])) is None:
                return False
            self.mask = step.inputs[0] if place == 1 else ~step.inputs[0]
            self.fill = fill * self.scale
            return True
        return False


def _unwrapped(value: Value) -> Value:
    """Return what lies beneath copies, and reshapes that keep the rows."""
    while value.op in ("copy", "reshape") and by_rows(value):
        value = value.inputs[0]
    return value


def _number(value: Value) -> float | None:
    """Return the number that `value` holds everywhere, if that follows from constants."""
    bits = _bits(value, _DEEPEST)
    return None if bits is None else formula(_item, bits, value.dtype)


def _item(bits: bytes, dtype: DType) -> float:
    return np.frombuffer(bits, dtype)[0].item()


def _bits(value: Value, depth: int) -> bytes | None:
    base = Edge.of(value).base
    if base.op == "constant":
        return base.attrs.bits
    if base.kind != "pointwise" or base.op == "require" or not depth:
        return None
    operands = []
    for operand in base.inputs:
        operands.append(_bits(operand, depth - 1))
        if operands[-1] is None:
            return None
    return formula(folded, base.op, base.dtype, tuple(x.dtype for x in base.inputs), *operands)


def _on_fewest_elements(value: Value, depth: int = _DEEPEST) -> Value:
    """Move work on a mask beneath its broadcast, so that it needs less memory than the scores."""
    edge = Edge.of(value)
    if edge.base.kind != "pointwise" or not depth:
        return value
    numbers = list(map(_number, edge.base.inputs))
    varying = [x for x, number in zip(edge.base.inputs, numbers) if number is None]
    if len(varying) != 1:
        return value
    inner = Edge.of(_on_fewest_elements(varying[0], depth - 1))
    if inner.base.size >= edge.base.size:
        return value
    operands = [
        inner.base if number is None else ir.constant(number, x.dtype, inner.base.shape)
        for x, number in zip(edge.base.inputs, numbers)
    ]
    return edge.on(inner.on(edge.base.on(operands, inner.base.shape)))
