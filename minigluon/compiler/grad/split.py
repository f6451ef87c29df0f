"""Splitting a differentiated graph into a forward graph and backward graphs.

Here the forward graph also returns the product, and the backward graph takes it as `x2`.

>>> graph = Graph.of(lambda a, b: ir.apply("sin", ir.matmul(a, b)), (1, 2, 3), (1, 3, 4))
>>> split = Split(graph, wanted=graph.inputs[:1], results=1)
>>> print(split.forward)
graph(x0: float32[1, 2, 3], x1: float32[1, 3, 4]):
    v0: float32[1, 2, 4] = matmul(x0, x1)
    v1: float32[1, 2, 4] = sin(v0)
    return v1, v0
>>> print(split.backward(given=(True,), reached=())[0])
graph(x0: float32[1, 2, 3], x1: float32[1, 3, 4], x2: float32[1, 2, 4], x3: float32[1, 2, 4]):
    v0: float32[1, 2, 4] = cos(x2)
    v1: float32[1, 2, 4] = mul(x3, v0)
    v2: float32[1, 4, 3] = transpose(x1, order=(0, 2, 1))
    v3: float32[1, 2, 3] = matmul(v1, v2)
    return v3
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from minigluon.compiler import ir
from minigluon.compiler.grad.backward import active_values, gradients
from minigluon.compiler.grad.reach import holds_loss
from minigluon.compiler.grad.saving import to_save
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.graph import substitute
from minigluon.compiler.ir.simplify import Simplifier

Flags = tuple[bool, ...]  # One for each output.


class Split:
    """The forward and backward graphs of `graph`, for the gradients of its `wanted` inputs.

    `forward` returns the graph's outputs and then the extra values to save. A backward graph
    takes the graph's inputs, the saved values, and the gradients of the outputs that have one.

    `given` says of each output whether it has one. `reached` says whether the backward pass gets
    to it at all, which matters only if the graph `holds_loss`, and is otherwise empty.
    """

    def __init__(
        self, graph: Graph, wanted: Sequence[Value], results: int, finite: str = ""
    ) -> None:
        self._graph, self._wanted, self._finite = graph, wanted, finite
        self._simplified = Simplifier(graph.inputs)
        active = active_values(graph, wanted)
        # Outputs past `results` are state updates.
        self.differentiable = tuple(output in active for output in graph.outputs[:results])
        self._heads = [ir.placeholder(*output.type) for output in graph.outputs[:results]]
        self.holds_loss = holds_loss(active)

        outputs = self._simplified(graph.outputs)
        everywhere = (True,) * results if self.holds_loss else ()
        grads = self._simple_gradients(self.differentiable, everywhere, self._simplified)
        self._simplified.retire()  # A block keeps a split for each class of sizes.
        self._usual = (self.differentiable, everywhere), grads
        needs = [grad for grad in grads if grad is not None]
        # Of several outputs that are one value, the oldest is saved, in whatever order they come.
        youngest_first = sorted(range(results), key=lambda i: -outputs[i].serial)
        position = {_unreshaped(outputs[i]): i for i in youngest_first}
        needed = to_save(Graph(graph.inputs, tuple(outputs)), needs, set(position))
        extra = [value for value in needed if value not in position]
        position.update((value, results + i) for i, value in enumerate(extra))
        self.forward = Graph(graph.inputs, (*outputs[:results], *extra, *outputs[results:]))
        self.saved = [position[value] for value in needed]  # Positions among forward's outputs.

    def _differentiate(self, given: Flags, reached: Flags) -> list[Value | None]:
        heads = [head if has else None for head, has in zip(self._heads, given)]
        outputs = list(itertools.compress(self._graph.outputs, reached))
        return gradients(self._graph, heads, self._wanted, outputs, self._finite)

    def _gradients_for(self, given: Flags, reached: Flags) -> list[Value | None]:
        if (given, reached) == self._usual[0]:
            return self._usual[1]
        # On a branch, since what it merges at these sizes may differ at others.
        return self._simple_gradients(given, reached, self._simplified.branch())

    def _simple_gradients(
        self, given: Flags, reached: Flags, simplified: Simplifier
    ) -> list[Value | None]:
        grads = self._differentiate(given, reached)
        simple = iter(simplified([grad for grad in grads if grad is not None]))
        return [None if grad is None else next(simple) for grad in grads]

    def backward(self, given: Flags, reached: Flags) -> tuple[Graph, list[int]]:
        """Return the graph for the `given` heads, and which of the wanted inputs it serves."""
        saved = [self.forward.outputs[position] for position in self.saved]
        stand_ins = [ir.placeholder(*value.type) for value in saved]
        replacements = {
            _unreshaped(value): ir.reshape(stand_in, _unreshaped(value).shape)
            for value, stand_in in zip(saved, stand_ins)
        }
        grads = {i: g for i, g in enumerate(self._gradients_for(given, reached)) if g is not None}
        inputs = (*self._graph.inputs, *stand_ins, *itertools.compress(self._heads, given))
        return Graph(inputs, tuple(substitute(list(grads.values()), replacements))), list(grads)

    def differentiable_backward(self, given: Flags, reached: Flags) -> tuple[Graph, list[int]]:
        """Like `backward`, but from the inputs and heads alone, so that it differentiates too."""
        grads = {i: g for i, g in enumerate(self._differentiate(given, reached)) if g is not None}
        inputs = (*self._graph.inputs, *itertools.compress(self._heads, given))
        return Graph(inputs, tuple(grads.values())), list(grads)


def _unreshaped(value: Value) -> Value:
    return value.inputs[0] if value.op == "reshape" else value
