"""Making the copy that a product needs of an operand a node of the graph.

No library can read this operand, whose rows have no strides:

>>> def example(x, y):
...     return ir.matmul(ir.reshape(ir.swap_axes(-x, 1, 2), (1, 2, 3)), y)
>>> before = Graph.of(example, (1, 2, 3), (1, 3, 1))
>>> [node.op for node in before.nodes]
['neg', 'transpose', 'reshape', 'matmul']
>>> [node.op for node in with_operands_copied(before, Library()).nodes]
['neg', 'transpose', 'reshape', 'copy', 'matmul']

Nor can cuBLAS read attention heads where a dense layer leaves them.
As a node, the copy fuses with the negation, and it is what the backward pass gets saved.
"""

from __future__ import annotations

from minigluon.compiler import ir
from minigluon.compiler.fuse.edges import Edge
from minigluon.compiler.fuse.library import Library
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.graph import rewritten
from minigluon.compiler.ir.pointwise import kept_copy


def with_operands_copied(graph: Graph, library: Library) -> Graph:
    """Return a graph whose products can read what it computes for them, if that lies dense."""

    def to_copy(product: Value) -> list[Value]:
        return [x for x in product.inputs if _needs_copy(product, x, library)]

    def replace(product: Value) -> Value:
        unsuited = to_copy(product)
        return product.on([_copied(x) if x in unsuited else x for x in product.inputs])

    products = [node for node in graph.nodes if node.op == "matmul" and to_copy(node)]
    # A product that would be copied column by column is better computed the other way round.
    edges = [Edge.of(untransposed(x)) for product in products for x in to_copy(product)]
    if turned := {edge.base for edge in edges if _walks_down_a_product(edge)}:
        graph = rewritten(graph, turned, _transposed_product)
        products = [node for node in graph.nodes if node.op == "matmul" and to_copy(node)]
    return rewritten(graph, set(products), replace)


def _needs_copy(product: Value, operand: Value, library: Library) -> bool:
    edge = Edge.of(operand)
    is_computed = edge.base.kind not in ("input", "generator")
    if not (is_computed and edge.views and 0 < operand.size <= edge.base.size):
        return False
    return not library.suits(product, edge.access(), operand)


def untransposed(operand: Value) -> Value:
    is_swap = operand.op == "transpose" and operand.attrs.order == (0, 2, 1)
    return operand.inputs[0] if is_swap else operand


def _walks_down_a_product(edge: Edge) -> bool:
    if edge.base.op != "matmul" or edge.base.shape[2] == 1:
        return False
    return edge.access().factors[-1][1] == edge.base.shape[2]


def _transposed_product(product: Value) -> Value:
    a, b = (ir.swap_axes(operand, 1, 2) for operand in product.inputs)
    return ir.swap_axes(ir.matmul(b, a, product.dtype), 1, 2)


def _copied(operand: Value) -> Value:
    """Copy the matrices whichever way round keeps their elements in the order that they have."""
    if untransposed(operand) is not operand:
        return ir.swap_axes(_copied(operand.inputs[0]), 1, 2)
    axes = Edge.of(operand).access().split(operand.shape)
    if axes is not None and axes[1] and axes[1][-1][1] == 1:
        return ir.swap_axes(kept_copy(ir.swap_axes(operand, 1, 2)), 1, 2)
    return kept_copy(operand)
