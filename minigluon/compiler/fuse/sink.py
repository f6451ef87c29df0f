"""Moving views toward the inputs, so that they become index arithmetic on a kernel's loads."""

from __future__ import annotations

import collections
import math
from typing import Any

from minigluon.base import Shape
from minigluon.compiler.fuse.edges import Edge, is_row_reduction, reads_memory
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.simplify import simplify
from minigluon.compiler.ir.views import beneath_views

# The views through which a value is wanted, innermost first, each as (op, attrs, shape).
Chain = tuple[tuple[str, tuple[Any, ...], Shape], ...]

_CHEAP = 8  # The additions that may be repeated for each element of each view of a value.
_MOST_CHAINS = 8  # With these two, the graph grows by a bounded factor.
_LONGEST_CHAIN = 8


def sink_views(graph: Graph, across_operators: bool) -> Graph:
    """Return a graph in which a view of an elementwise value is, where it pays, computed from
    views of that value's inputs. A view that stays on a computed value will be read from memory."""
    cost, after_rows = _survey(graph)
    wanted: dict[Value, dict[Chain, None]] = collections.defaultdict(dict)
    for output in graph.outputs:
        wanted[output][()] = None
    sunk: set[Value] = set()
    pinned: set[tuple[Value, int]] = set()
    for node in reversed(graph.nodes):
        chains = list(wanted[node])
        if node.kind == "view":
            if len(chains) <= _MOST_CHAINS and all(len(c) < _LONGEST_CHAIN for c in chains):
                sunk.add(node)
        elif (
            node.kind == "pointwise" and node not in after_rows and _pays(node, chains, cost[node])
        ):
            sunk.add(node)
        for position, value in enumerate(node.inputs):
            fusable = across_operators or _one_call(node, value)
            stays_a_view = node.kind == "view" and node not in sunk
            if reads_memory(node, position) or not fusable or stays_a_view:
                pinned.add((node, position))
                wanted[beneath_views(value)][()] = None
            elif node in sunk:
                wanted[value].update(dict.fromkeys(_below(node, chain) for chain in chains))
            else:
                wanted[value][()] = None

    new: dict[tuple[Value, Chain], Value] = {}

    def operand(node: Value, position: int, chain: Chain) -> Value:
        value = node.inputs[position]
        if (node, position) not in pinned:
            return new[value, chain]
        edge = Edge.of(value)
        if not chain and new[edge.base, ()] is edge.base:
            return value
        return _viewed(new[edge.base, ()], (*map(_link, edge.views), *chain), value)

    for node in (*graph.inputs, *graph.nodes):
        if node not in sunk and wanted[node]:
            inputs = [operand(node, i, ()) for i in range(len(node.inputs))]
            plain = node if tuple(inputs) == node.inputs else node.on(inputs)
        for chain in wanted[node]:
            if node not in sunk:
                new[node, chain] = _viewed(plain, chain, node)
            elif node.kind == "view":
                below = operand(node, 0, _below(node, chain))
                new[node, chain] = below if _below(node, chain) else node.on([below])
            else:
                inputs = [operand(node, i, chain) for i in range(len(node.inputs))]
                new[node, chain] = node.on(inputs, inputs[0].shape)
    return simplify(Graph(graph.inputs, tuple(new[output, ()] for output in graph.outputs)))


def _survey(graph: Graph) -> tuple[dict[Value, int], set[Value]]:
    """Return the cost of computing each value from memory, and the values that follow from a row
    reduction. Those stay as they are, to share its kernel."""
    cost: dict[Value, int] = collections.defaultdict(int)
    after_rows: set[Value] = set()
    for node in graph.nodes:
        if node.kind == "pointwise" or node.kind == "view":
            cost[node] = min(node.cost + sum(cost[x] for x in set(node.inputs)), _CHEAP + 1)
            stays_in_rows = node.kind == "pointwise" or node.op in ("reshape", "broadcast")
            if stays_in_rows and not after_rows.isdisjoint(node.inputs):
                after_rows.add(node)
        elif is_row_reduction(node):
            after_rows.add(node)
        else:
            cost[node] = node.cost
    return cost, after_rows


def _pays(node: Value, chains: list[Chain], cost: int) -> bool:
    if len(chains) > _MOST_CHAINS:
        return False
    elements = sum(math.prod(chain[-1][2]) if chain else node.size for chain in chains)
    return elements <= node.size or cost <= _CHEAP or node.size == 1


def _one_call(node: Value, operand: Value) -> bool:
    return beneath_views(operand).origin == node.origin


def _link(view: Value) -> tuple[str, tuple[Any, ...], Shape]:
    return view.op, view.attrs, view.shape


def _below(node: Value, chain: Chain) -> Chain:
    """Return how a node's inputs are wanted. A last reshape is free in a kernel, so it stays."""
    if node.kind != "view" or (node.op == "reshape" and not chain):
        return chain
    return (_link(node), *chain)


def _viewed(value: Value, chain: Chain, like: Value) -> Value:
    for op, attrs, shape in chain:
        value = Value(op, (value,), shape, value.dtype, attrs, like.origin)
    return value
