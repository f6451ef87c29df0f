"""Named nodes: primitives, such as a convolution, that stand for a graph of plainer ones.

A back end runs such a node if it has a routine for it. Otherwise it gets the node's decomposition,
which also defines the result.
"""

from __future__ import annotations

from collections.abc import Callable

from minigluon.compiler.ir.graph import Graph, rewritten
from minigluon.compiler.ir.rules import PRIMITIVES
from minigluon.compiler.ir.value import Value, placeholder


def is_named(node: Value) -> bool:
    return PRIMITIVES[node.op].decomposition is not None


def decomposed(node: Value) -> Value:
    """Return the value of a named node, from plainer primitives."""
    decomposition = PRIMITIVES[node.op].decomposition
    assert decomposition is not None
    return decomposition(node)


def graph_of(node: Value) -> Graph:
    """Return the decomposition as a graph of its own, with an input for each of the node's."""
    inputs = tuple(placeholder(*value.type) for value in node.inputs)
    return Graph(inputs, (decomposed(node.on(inputs)),))


def decompose(
    graph: Graph,
    keeps: Callable[[Value], bool] = lambda node: False,
    replace: Callable[[Value], Value] = decomposed,
) -> Graph:
    """Return `graph` with `replace(node)` for each named node, but those that it `keeps`.

    The bodies of loops stay as they are.
    """
    chosen = {node for node in graph.nodes if is_named(node) and not keeps(node)}
    return rewritten(graph, chosen, replace)
