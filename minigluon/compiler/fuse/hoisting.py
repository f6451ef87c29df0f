"""Hoisting out of a graph what depends on its parameters alone, so that it can be computed once.

Here `x1` is a parameter, and its square root is the same in every call:

>>> from minigluon.compiler import ir
>>> graph = Graph.of(lambda x, variance: x / ir.apply("sqrt", variance), (8, 512), (512,))
>>> hoisted = hoist(graph, parameters=[1])
>>> print(hoisted.setup)
graph(x0: float32[512]):
    v0: float32[512] = sqrt(x0)
    return v0
>>> print(hoisted.rest)
graph(x0: float32[8, 512], x1: float32[512], x2: float32[512]):
    v0: float32[8, 512] = broadcast(x2)
    v1: float32[8, 512] = div(x0, v0)
    return v1

Neither part is for differentiating.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from minigluon.compiler.ir import Graph, Value, placeholder
from minigluon.compiler.ir.graph import ancestors, substitute
from minigluon.compiler.ir.simplify import simplify
from minigluon.compiler.ir.views import beneath_views
from minigluon.compiler.sizes import formulas_in

_LEAST_WORK = 512  # In additions. Less is not worth a program of its own.
_MOST_BYTES = 256 << 20


class Hoisted(NamedTuple):
    """`setup` reads the inputs at `sources`. `rest` takes all inputs, and then its results."""

    sources: list[int]
    setup: Graph
    rest: Graph


_Sources = dict[Value, frozenset[Value]]  # For each invariant value, the parameters behind it.


def hoist(graph: Graph, parameters: Collection[int]) -> Hoisted | None:
    """Split `graph`, whose inputs at `parameters` seldom change. Return None for a small gain."""
    behind = _invariants(graph, parameters)
    wanted = _worth_keeping(graph, behind)
    if not wanted:
        return None
    # An unrolled loop asks for one value many times, and some values simplify to a mere view.
    simple = simplify(Graph(graph.inputs, tuple(wanted))).outputs
    computed = {old: new for old, new in zip(wanted, simple) if beneath_views(new).inputs}
    stand_ins = {new: placeholder(*new.type) for new in computed.values()}
    needed = set(ancestors(stand_ins))
    if sum(max(x.cost, 1) * x.size for x in needed if x.inputs and x.kind != "view") < _LEAST_WORK:
        return None
    sources = [at for at in parameters if graph.inputs[at] in needed]
    outputs = substitute(graph.outputs, {old: stand_ins[new] for old, new in computed.items()})
    setup = Graph(tuple(graph.inputs[at] for at in sources), tuple(stand_ins))
    return Hoisted(sources, setup, Graph((*graph.inputs, *stand_ins.values()), tuple(outputs)))


def _invariants(graph: Graph, parameters: Collection[int]) -> _Sources:
    behind = {graph.inputs[at]: frozenset([graph.inputs[at]]) for at in parameters}
    for node in graph.nodes:
        if all(x in behind for x in node.inputs) and _may_move(node):
            behind[node] = frozenset().union(*(behind[x] for x in node.inputs))
    return behind


def _may_move(node: Value) -> bool:
    """A check raises in every call, and a host call runs in every call.

    The bounds of a slice may be free in another trace of the same code. Slices stay where they
    are, so that both traces have the same kernels and give the same bits.
    """
    if node.kind in ("call", "result") or node.op in ("require", "overwrite", "slice", "iota"):
        return False
    return not formulas_in((node.shape, node.attrs))


def _operands(node: Value) -> Sequence[Value]:
    """A marker's other inputs only serve its gradient."""
    return node.inputs[:1] if node.kind == "marker" else node.inputs


def _worth_keeping(graph: Graph, behind: _Sources) -> list[Value]:
    """Return the last invariant values that the outputs need, walking back from those.

    One that is larger than its parameters, such as a widened weight, is cheaper to compute again.
    """
    read, kept, total = set(graph.outputs), [], 0
    for node in reversed(graph.nodes):
        if node not in read:
            continue
        if behind.get(node) and node.kind not in ("view", "marker"):
            room = min(sum(map(_bytes_of, behind[node])), _MOST_BYTES - total)
            if 0 < _bytes_of(node) <= room:
                kept.append(node)
                total += _bytes_of(node)
                continue
        read.update(_operands(node))
    return kept[::-1]


def _bytes_of(value: Value) -> int:
    return value.size * value.dtype.itemsize
