"""The backward-graph builder.

Only values that depend on a requested input get a gradient. No node is made for others. An integer
gets one only if it comes from a requested integer, as those of `mx.np` can be.

The nodes are visited last to first. Each adds up the gradients from its uses, and sends the sum
back through the rules of its primitive. Below, `x2` is the output's gradient.

>>> graph = Graph.of(lambda x, y: ir.apply("exp", x) * y + x, (3,), (3,))
>>> print(graph)
graph(x0: float32[3], x1: float32[3]):
    v0: float32[3] = exp(x0)
    v1: float32[3] = mul(v0, x1)
    v2: float32[3] = add(v1, x0)
    return v2
>>> print(gradient_graph(graph))
graph(x0: float32[3], x1: float32[3], x2: float32[3]):
    v0: float32[3] = exp(x0)
    v1: float32[3] = mul(x2, x1)
    v2: float32[3] = mul(x2, v0)
    v3: float32[3] = mul(v1, v0)
    v4: float32[3] = add(x2, v3)
    return v4, v2
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence

from minigluon.base import FLOATS, INTEGERS
from minigluon.compiler import ir
from minigluon.compiler.grad.loops import loop_gradients
from minigluon.compiler.grad.products import joined_products
from minigluon.compiler.grad.reach import holds_loss, losses_behind
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.finite import checked_gradient
from minigluon.compiler.ir.graph import substitute
from minigluon.compiler.ir.markers import gradient_inputs
from minigluon.compiler.ir.named import graph_of
from minigluon.compiler.ir.rules import rule_for, through_decomposition
from minigluon.compiler.ir.value import Results, number_of
from minigluon.compiler.ir.views import Region, pieces_of


def active_values(graph: Graph, wanted: Sequence[Value]) -> set[Value]:
    """Return the values through which a gradient can flow to one of `wanted`."""
    active = {value for value in wanted if value.dtype in FLOATS or value.dtype in INTEGERS}
    for node in graph.nodes:
        if any(
            value in active and _passes_gradient(node, i) for i, value in enumerate(node.inputs)
        ):
            active.add(node)
    return active


def _passes_gradient(node: Value, position: int) -> bool:
    if node.op == "joint_gradient":
        return position >= len(node.inputs) - len(gradient_inputs(node))
    if node.kind == "call":
        return node.op == "loop"
    if node.kind == "result":
        return node.dtype in FLOATS
    if node.dtype not in FLOATS and not {node.dtype, node.inputs[position].dtype} <= INTEGERS:
        return False
    if node.op == "custom_gradient":
        return position > 0
    return rule_for(node, position) is not None


def gradients(
    graph: Graph,
    heads: Sequence[Value | None],
    wanted: Sequence[Value],
    reached: Sequence[Value] = (),
    finite: str = "",
) -> list[Value | None]:
    """Return the gradient of each of `wanted`, given each output's own. None stands for zero.

    The wanted values may be inputs or nodes.
    Loss operators act if they lie behind an output that has a head, or behind one of `reached`.
    With `finite`, each gradient that leaves an operator is checked: see `ir.finite`.
    """
    active = active_values(graph, wanted)
    parts: dict[Value, list[Value]] = collections.defaultdict(list)
    for output, head in zip(graph.outputs, heads):
        if head is not None and output in active:
            parts[output].append(head)
    items: dict[Value, dict[Value, Value]] = collections.defaultdict(dict)  # By their node.
    losses: set[Value] = set()
    if holds_loss(graph.nodes):
        headed = [output for output, head in zip(graph.outputs, heads) if head is not None]
        losses = losses_behind([*headed, *reached]) & active
    for node in reversed(graph.nodes):
        if node in losses and node not in parts:
            with ir.originating(node.origin):
                parts[node].append(ir.constant(0, node.dtype, node.shape))
        if node.kind == "result" and node in parts:
            items[node.inputs[0]][node] = _total(parts[node])
            continue
        if node not in parts and node not in items:
            continue
        with ir.originating(node.origin):
            sent: Iterable[tuple[Value, Value]]
            if node.op == "loop":
                differentiate = functools.partial(gradients, finite=finite)
                sent = loop_gradients(node, items[node], active, differentiate)
            elif isinstance(node, Results):
                sent = _pass_back_jointly(node, items[node], active)
            else:
                sent = _pass_back(node, _total(parts[node]), active)
            for value, part in sent:
                assert part.type == value.type, f"the gradient of {node.op} has another type"
                if finite and value.origin != node.origin:
                    part = checked_gradient(part, finite)
                parts[value].append(part)
    return [_final(parts[value], finite) if value in parts else None for value in wanted]


def gradient_graph(graph: Graph) -> Graph:
    """Return the graph from the inputs and the outputs' gradients to the inputs' gradients."""
    heads = [ir.placeholder(*output.type) for output in graph.outputs]
    found = gradients(graph, heads, graph.inputs)
    return Graph((*graph.inputs, *heads), tuple(grad for grad in found if grad is not None))


def _final(parts: list[Value], finite: str) -> Value:
    """Return an input's gradient. Checked parts can overflow in a sum that no operator sees."""
    total = _total(parts)
    if finite and len(parts) > 1 and any(part.op == "require" for part in parts):
        with ir.originating(parts[-1].origin):
            return checked_gradient(total, finite)
    return total


def _pass_back(node: Value, grad: Value, active: set[Value]) -> Iterator[tuple[Value, Value]]:
    if node.op == "custom_gradient":
        inputs = node.inputs[1:]
        for value, part in zip(inputs, node.attrs.rule(grad, node, *inputs), strict=True):
            if part is not None and value in active:
                yield value, part
        return
    rules = {i: rule_for(node, i) for i, value in enumerate(node.inputs) if value in active}
    if through_decomposition in rules.values():
        yield from _pass_back_through_decomposition(node, grad, list(rules))
        return
    for position, rule in rules.items():
        if rule:
            yield node.inputs[position], rule(grad, node, *node.inputs)


def _pass_back_through_decomposition(
    node: Value, grad: Value, positions: list[int]
) -> Iterator[tuple[Value, Value]]:
    graph = graph_of(node)
    found = gradients(graph, [grad], [graph.inputs[i] for i in positions])
    parts = {i: part for i, part in zip(positions, found) if part is not None}
    outer = {grad: grad, **dict(zip(graph.inputs, node.inputs))}
    return zip([node.inputs[i] for i in parts], substitute(list(parts.values()), outer))


def _pass_back_jointly(
    node: Results, items: dict[Value, Value], active: set[Value]
) -> Iterator[tuple[Value, Value]]:
    results = [node.result(i) for i in range(len(node.types))]
    grads = []
    for result in results:
        parts = [grad for item, grad in items.items() if item.attrs == result.attrs]
        grads.append(_total(parts) if parts else ir.constant(0, result.dtype, result.shape))
    inputs = gradient_inputs(node)
    for value, part in zip(inputs, node.attrs.rule(grads, results, *inputs), strict=True):
        if part is not None and value in active:
            yield value, part


def _total(parts: list[Value]) -> Value:
    """Add up the gradients of a value's uses, in float32 at least."""
    if len(parts) == 1:
        return parts[0]
    with ir.originating(parts[-1].origin):
        padded = [p for p in parts if p.op == "place" and not number_of(p.inputs[0])]
        pieces = [pair for part in padded for pair in pieces_of(part)]
        if len(padded) > 1 and _disjoint(pieces):  # The slices of a split go back side by side.
            joined = ir.place([p for p, _ in pieces], [r for _, r in pieces], parts[0].shape)
            merged = set(padded)
            parts = [*(part for part in parts if part not in merged), joined]
        parts = joined_products(parts)
        if len(parts) == 1:
            return parts[0]
        return ir.cast(functools.reduce(operator.add, map(ir.widen, parts)), parts[0].dtype)


def _disjoint(pieces: list[tuple[Value, Region]]) -> bool:
    """Tell whether some axis keeps all the pieces apart."""
    for axis in range(pieces[0][0].ndim):
        spans = []
        for piece, region in pieces:
            start, step = region[axis]
            spans.append(sorted((start, start + (piece.shape[axis] - 1) * step)))
        if all(a[1] < b[0] for a, b in itertools.pairwise(sorted(spans))):
            return True
    return False
