"""Splitting a differentiated graph in two: what forward saves, and what backward computes again."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon import ir
from minigluon.grad.backward import active_values, gradients
from minigluon.ir import Graph, Value
from minigluon.ir.graph import ancestors, substitute
from minigluon.ir.pointwise import cost_of
from minigluon.ir.primitives import ELEMENTWISE, GENERATORS, LIBRARY, VIEWS
from minigluon.ir.simplify import Simplifier

# Computing a value again pays while it reads no more than writing and reading it back would.
_MOST_READS = 2
_MOST_COST = 64


class Split:
    """The forward and backward graphs of `graph`, for the gradients of its `wanted` inputs.

    `forward` returns the graph's outputs and then the extra values to save. A backward graph
    takes the graph's inputs, the saved values, and the gradients of the outputs that have one.
    """

    def __init__(self, graph: Graph, wanted: Sequence[Value], results: int) -> None:
        self._graph, self._wanted = graph, wanted
        self._simplified = Simplifier(graph.inputs)
        active = active_values(graph, wanted)
        # Outputs past `results` are state updates.
        self.differentiable = tuple(output in active for output in graph.outputs[:results])
        self._heads = [ir.placeholder(*output.type) for output in graph.outputs[:results]]
        self._gradients: dict[tuple[bool, ...], list[Value | None]] = {}

        outputs = self._simplified(graph.outputs)
        needs = [grad for grad in self._gradients_for(self.differentiable) if grad is not None]
        position = {_unreshaped(output): i for i, output in enumerate(outputs[:results])}
        needed = _to_save(Graph(graph.inputs, tuple(outputs)), needs, set(position))
        extra = [value for value in needed if value not in position]
        position.update((value, results + i) for i, value in enumerate(extra))
        self.forward = Graph(graph.inputs, (*outputs[:results], *extra, *outputs[results:]))
        self.saved = [position[value] for value in needed]  # Positions among forward's outputs.

    def _gradients_for(self, given: tuple[bool, ...]) -> list[Value | None]:
        if given not in self._gradients:
            heads = [head if has else None for head, has in zip(self._heads, given)]
            grads = gradients(self._graph, heads, self._wanted)
            simple = iter(self._simplified([grad for grad in grads if grad is not None]))
            self._gradients[given] = [None if grad is None else next(simple) for grad in grads]
        return self._gradients[given]

    def backward(self, given: tuple[bool, ...]) -> tuple[Graph, list[int]]:
        """Return the graph for the `given` heads, and which of the wanted inputs it serves."""
        saved = [self.forward.outputs[position] for position in self.saved]
        stand_ins = [ir.placeholder(*value.type) for value in saved]
        replacements = {
            _unreshaped(value): ir.reshape(stand_in, _unreshaped(value).shape)
            for value, stand_in in zip(saved, stand_ins)
        }
        grads = {i: g for i, g in enumerate(self._gradients_for(given)) if g is not None}
        heads = [head for head, has in zip(self._heads, given) if has]
        inputs = (*self._graph.inputs, *stand_ins, *heads)
        return Graph(inputs, tuple(substitute(list(grads.values()), replacements))), list(grads)

    def differentiable_backward(self, given: tuple[bool, ...]) -> tuple[Graph, list[int]]:
        """Like `backward`, but from the inputs and heads alone, so that it can be differentiated."""
        heads = [head if has else None for head, has in zip(self._heads, given)]
        found = enumerate(gradients(self._graph, heads, self._wanted))
        grads = {i: grad for i, grad in found if grad is not None}
        inputs = (*self._graph.inputs, *(head for head in heads if head is not None))
        return Graph(inputs, tuple(grads.values())), list(grads)


def _unreshaped(value: Value) -> Value:
    return value.inputs[0] if value.op == "reshape" else value


def _to_save(forward: Graph, needs: list[Value], returned: set[Value]) -> list[Value]:
    """Return the forward values at which the backward graph stops computing things again."""
    in_memory = {
        value for value in returned if value.op not in GENERATORS and value.op not in VIEWS
    }
    for node in forward.nodes:
        if node.op in LIBRARY:
            for operand in node.inputs:
                while operand.op in VIEWS:
                    operand = operand.inputs[0]
                if operand.op not in GENERATORS:
                    in_memory.add(operand)

    # For each value: the values in memory that computing it again would read, and at what cost.
    reads: dict[Value, frozenset[Value]] = {value: frozenset([value]) for value in forward.inputs}
    cost = dict.fromkeys(forward.inputs, 0)
    kept = set()
    for node in forward.nodes:
        reads[node] = frozenset().union(*(reads[value] for value in node.inputs))
        cost[node] = cost_of(node) + sum(cost[value] for value in set(node.inputs))
        if node.op in VIEWS or node.op in GENERATORS:
            continue
        large_reads = sum(2 * value.size > node.size for value in reads[node])
        cheap = node.op in ELEMENTWISE and large_reads <= _MOST_READS and cost[node] <= _MOST_COST
        if node in in_memory or not cheap:
            kept.add(node)
            reads[node], cost[node] = frozenset([node]), 0

    used = {value for node in ancestors(needs, kept) for value in node.inputs}
    return [node for node in forward.nodes if node in kept and (node in used or node in needs)]
