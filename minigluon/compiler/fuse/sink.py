"""Moving views toward the inputs, so that they become index arithmetic on a kernel's loads.

>>> from minigluon.compiler import ir
>>> print(before := Graph.of(lambda x: ir.swap_axes(-x, 0, 1), (2, 3)))
graph(x0: float32[2, 3]):
    v0: float32[2, 3] = neg(x0)
    v1: float32[3, 2] = transpose(v0, order=(1, 0))
    return v1
>>> print(sink_views(before, across_operators=True))
graph(x0: float32[2, 3]):
    v0: float32[3, 2] = transpose(x0, order=(1, 0))
    v1: float32[3, 2] = neg(v0)
    return v1
"""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, MutableMapping
from typing import NamedTuple

from minigluon.base import Shape
from minigluon.compiler.fuse.edges import Edge, is_row_reduction, reads_memory
from minigluon.compiler.fuse.rematerialize import CHEAP, costs_of
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.simplify import simplify
from minigluon.compiler.ir.views import beneath_views
from minigluon.compiler.sizes import size_dict

_MOST_CHAINS = 8  # With these two, the graph grows by a bounded factor.
_LONGEST_CHAIN = 8


class _View(NamedTuple):
    """A view that is not yet on any value."""

    op: str
    attrs: Hashable
    shape: Shape

    @staticmethod
    def of(node: Value) -> _View:
        return _View(node.op, node.attrs, node.shape)


_Chain = tuple[_View, ...]  # Innermost first. The empty chain stands for the value itself.


def sink_views(graph: Graph, across_operators: bool) -> Graph:
    """Return a graph in which a view of an elementwise value is, where it pays, computed from
    views of that value's inputs. A view that stays on a computed value will be read from memory."""
    sinker = _Sinker(across_operators)
    sinker.ask(graph)
    return simplify(sinker.build(graph))


class _Sinker:
    """Walks back to `ask` through which views each value is wanted, then forward to `build` it.

    Views sink through the nodes in `sunk`, which are built once for each chain. Any other node is
    built once, and the chains go on top of it.
    """

    def __init__(self, across_operators: bool) -> None:
        self.across_operators = across_operators
        self.wanted: dict[Value, MutableMapping[_Chain, None]] = collections.defaultdict(size_dict)
        self.sunk: set[Value] = set()
        self.built: MutableMapping[tuple[Value, _Chain], Value] = size_dict()

    def ask(self, graph: Graph) -> None:
        costs, epilogues = costs_of(graph), _epilogues_of_rows(graph)
        for output in graph.outputs:
            self.wanted[output][()] = None
        for node in reversed(graph.nodes):
            chains = list(self.wanted[node])
            if _pays(node, chains, costs[node], node in epilogues):
                self.sunk.add(node)
                chains = [_below(node, chain) for chain in chains]
            else:
                chains = [()]
            for position, value in enumerate(node.inputs):
                if self._keeps_its_views(node, position):
                    self.wanted[beneath_views(value)][()] = None
                else:
                    self.wanted[value].update([(chain, None) for chain in chains])

    def _keeps_its_views(self, node: Value, position: int) -> bool:
        """Tell whether an operand comes from memory anyway, so that sinking would gain nothing."""
        if reads_memory(node, position) or (node.kind == "view" and node not in self.sunk):
            return True
        if self.across_operators:
            return False
        return beneath_views(node.inputs[position]).origin != node.origin

    def build(self, graph: Graph) -> Graph:
        for node in (*graph.inputs, *graph.nodes):
            if node in self.sunk:
                for chain in self.wanted[node]:
                    self.built[node, chain] = self._on_views(node, chain)
            elif self.wanted[node]:
                inputs = self._operands(node, ())
                plain = node if inputs == node.inputs else node.on(inputs)
                for chain in self.wanted[node]:
                    self.built[node, chain] = _viewed(plain, chain, node)
        return Graph(graph.inputs, tuple(self.built[output, ()] for output in graph.outputs))

    def _on_views(self, node: Value, chain: _Chain) -> Value:
        """Return what a sunk node gives through `chain`, computed from views of its inputs."""
        below = _below(node, chain)
        inputs = self._operands(node, below)
        if node.kind == "pointwise":
            return node.on(inputs, inputs[0].shape)
        return inputs[0] if below else node.on(inputs)

    def _operands(self, node: Value, chain: _Chain) -> tuple[Value, ...]:
        operands = []
        for position, value in enumerate(node.inputs):
            if not self._keeps_its_views(node, position):
                operands.append(self.built[value, chain])
                continue
            base, views = Edge.of(value)
            if chain or self.built[base, ()] is not base:
                value = _viewed(self.built[base, ()], (*map(_View.of, views), *chain), value)
            operands.append(value)
        return tuple(operands)


def _epilogues_of_rows(graph: Graph) -> set[Value]:
    """Return the values that follow from a reduction over rows, and can share its kernel."""
    found: set[Value] = set()
    for node in graph.nodes:
        stays_in_rows = node.kind == "pointwise" or node.op in ("reshape", "broadcast")
        if is_row_reduction(node) or (stays_in_rows and not found.isdisjoint(node.inputs)):
            found.add(node)
    return found


def _pays(node: Value, chains: list[_Chain], cost: int, is_epilogue: bool) -> bool:
    """Tell whether to sink `chains` through `node`, which then computes their elements anew."""
    if len(chains) > _MOST_CHAINS:
        return False
    if node.kind == "view":
        return all(len(chain) < _LONGEST_CHAIN for chain in chains)
    if node.kind != "pointwise" or is_epilogue:
        return False
    elements = sum(math.prod(chain[-1].shape) if chain else node.size for chain in chains)
    return cost <= CHEAP or elements <= node.size or node.size == 1


def _below(node: Value, chain: _Chain) -> _Chain:
    """Return how a node's inputs are wanted. A last reshape is free in a kernel, so it stays."""
    if node.kind != "view" or (node.op == "reshape" and not chain):
        return chain
    return (_View.of(node), *chain)


def _viewed(value: Value, chain: _Chain, like: Value) -> Value:
    for op, attrs, shape in chain:
        value = Value(op, (value,), shape, value.dtype, attrs, like.origin)
    return value
