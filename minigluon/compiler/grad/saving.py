"""Rematerialization: what a forward pass saves, and what the backward pass computes again.

A backward pass that needs this output gets the sum saved, and repeats the cheap work after it.

>>> from minigluon.compiler import ir
>>> forward = Graph.of(lambda x: ir.apply("exp", x - ir.reduce("sum", x, [1])), (2, 8))
>>> print(forward)
graph(x0: float32[2, 8]):
    v0: float32[2, 1] = reduce(x0, how='sum', axes=(1,))
    v1: float32[2, 8] = broadcast(v0)
    v2: float32[2, 8] = sub(x0, v1)
    v3: float32[2, 8] = exp(v2)
    return v3
>>> to_save(forward, list(forward.outputs), set()) == [forward.nodes[0]]
True
"""

from __future__ import annotations

from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.graph import ancestors
from minigluon.compiler.ir.views import beneath_views
from minigluon.compiler.sizes import decided

# Computing a value again pays while it reads no more than writing and reading it back would.
_MOST_READS = 2
_MOST_COST = 64


def to_save(forward: Graph, needs: list[Value], returned: set[Value]) -> list[Value]:
    """Return the forward values at which `needs` stop computing things again.

    Those are what is in memory anyway, what a reduction, a loop or any call made, and the
    elementwise values that have grown too dear to repeat. A value that combines reductions, as a
    corrected mean does, is saved in their place.
    """
    in_memory = set(returned)
    for node in forward.nodes:
        if node.kind == "library":
            in_memory.update(map(beneath_views, node.inputs))

    # For each value: the values in memory that computing it again would read, and at what cost.
    reads: dict[Value, frozenset[Value]] = {value: frozenset([value]) for value in forward.inputs}
    cost = dict.fromkeys(forward.inputs, 0)
    kept = set()
    for node in forward.nodes:
        inputs = node.inputs[:1] if node.op == "custom_gradient" else node.inputs
        reads[node] = frozenset().union(*(reads[value] for value in inputs))
        cost[node] = node.cost + sum(cost[value] for value in set(inputs))
        if node.kind in ("view", "generator", "call"):
            continue
        if node.kind == "marker" and node.op != "custom_gradient":
            continue
        if node in in_memory or not _is_cheap(node, reads[node], cost[node]):
            kept.add(node)
            reads[node], cost[node] = frozenset([node]), 0

    # The backward pass may ask a forward loop for items that the forward pass had no use for.
    recomputed = ancestors(needs, kept)
    kept.update(node for node in recomputed if node.kind == "result" and node.inputs[0] in reads)
    used = {*needs, *(value for node in ancestors(needs, kept) for value in node.inputs)}
    return sorted(kept & used, key=lambda value: value.serial)


def _is_cheap(node: Value, reads: frozenset[Value], cost: int) -> bool:
    if node.kind != "pointwise" or cost > _MOST_COST:
        return False
    if sum(value.op == "reduce" and value.size == node.size for value in reads) > 1:
        return False
    if len(reads) <= _MOST_READS:
        return True
    oldest_first = sorted(reads, key=lambda value: value.serial)
    return decided(_has_few_large, node.size, *(value.size for value in oldest_first))


def _has_few_large(size: int, *reads: int) -> bool:
    return sum(2 * read > size for read in reads) <= _MOST_READS
