"""What is cheap enough to compute again in each kernel that needs it, rather than to store.

Here the sum only broadcasts two small inputs. The product reads a large one, so it runs once:

>>> graph = Graph.of(lambda row, column, x: (row + column) * x, (1, 8), (8, 1), (8, 8))
>>> [node.op for node in broadcasts_of_inputs(graph, stored=())]
['add']
"""

from __future__ import annotations

from collections.abc import Container

from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.views import beneath_views

CHEAP = 8  # The additions that may be repeated for each element of any value.
_CHEAP_BROADCAST = 16  # Repeating a broadcast also spares a large read, so it may cost more.


def costs_of(graph: Graph) -> dict[Value, int]:
    """Return the additions that compute an element of each value from memory, up to a ceiling."""
    costs = dict.fromkeys(graph.inputs, 0)
    for node in graph.nodes:
        cost = node.cost
        if node.kind in ("pointwise", "view"):
            for value in set(node.inputs):
                cost += costs[value]
        costs[node] = min(cost, _CHEAP_BROADCAST + 1)
    return costs


def broadcasts_of_inputs(graph: Graph, stored: Container[Value]) -> set[Value]:
    """Return the cheap values, such as a mask, that are larger than all that they read."""
    found: set[Value] = set()
    for node, cost in costs_of(graph).items():
        if cost <= _CHEAP_BROADCAST and node.kind == "pointwise" and node not in stored:
            bases = map(beneath_views, node.inputs)
            if all(base in found or _is_small_source(base, node) for base in bases):
                found.add(node)
    return found


def _is_small_source(base: Value, node: Value) -> bool:
    return base.op in ("input", "constant", "iota") and base.size < node.size
