"""Checking that a graph is well formed. The tests do so for every graph that is made; users never.

>>> x = Graph.of(lambda x: x, (3,)).inputs[0]
>>> verify(Graph((x,), (Value("neg", [x], (4,), x.dtype),)))  # doctest: +ELLIPSIS
Traceback (most recent call last):
minigluon.compiler.ir.verify.InvalidGraph: neg(float32[3]) gives float32[3], not float32[4]...
"""

from __future__ import annotations

from minigluon.compiler.ir.graph import Graph
from minigluon.compiler.ir.rules import PRIMITIVES
from minigluon.compiler.ir.value import Results, Value


class InvalidGraph(AssertionError):
    """A pass or an operator has made a graph that breaks the rules of its primitives."""


def verify(graph: Graph) -> None:
    """Raise `InvalidGraph` unless each node, in loops too, follows its inputs and is well typed."""
    defined = set(graph.inputs)
    if len(defined) < len(graph.inputs):
        raise InvalidGraph("the graph takes one input twice")
    if any(value.kind == "call" for value in (*graph.inputs, *graph.outputs)):
        raise InvalidGraph("the graph takes or returns a node with several results")
    for node in graph.nodes:
        if fault := _fault_of(node, defined):
            operands = ", ".join(map(str, node.inputs))
            raise InvalidGraph(f"{node.op}({operands}) {fault}, in {node.origin or 'no operator'}")
        defined.add(node)
    for node in graph.nodes:
        if node.op == "loop":
            verify(graph.body_of(node))


def _fault_of(node: Value, defined: set[Value]) -> str | None:
    if node.op == "input":
        return "is a free value: the graph does not take it"
    if not defined.issuperset(node.inputs):
        return "comes before one of its inputs"
    if any((value.kind == "call") != (node.kind == "result") for value in node.inputs):
        return "mixes up an array and a node with several results"
    try:
        rebuilt = PRIMITIVES[node.op].rebuild(node, *node.inputs)
    except Exception as error:  # Whatever a builder raises, the node is at fault.
        return f"breaks its type rule: {error!r}"
    if _type_of(rebuilt) != _type_of(node):
        return f"gives {rebuilt}, not {node}"
    # A builder may broadcast or cast for its caller, but a node's inputs must fit as they are.
    is_like_the_node = rebuilt.op == node.op and rebuilt not in node.inputs
    if is_like_the_node and [*map(_type_of, rebuilt.inputs)] != [*map(_type_of, node.inputs)]:
        return f"must take {rebuilt.inputs}"
    return None


def _type_of(value: Value) -> object:
    return value.types if isinstance(value, Results) else (value.shape, value.dtype)
