"""Letting a product read 16-bit and 8-bit operands as they are stored, with no widened copy.

>>> from minigluon.base import float32, int8
>>> from minigluon.compiler import ir
>>> x, weight = ir.placeholder((1, 2, 3), float32), ir.placeholder((1, 4, 3), int8)
>>> product = ir.matmul(x, ir.swap_axes(ir.cast(weight, float32), 1, 2))
>>> print(without_widening(Graph((x, weight), (product,))))
graph(x0: float32[1, 2, 3], x1: int8[1, 4, 3]):
    v0: int8[1, 3, 4] = transpose(x1, order=(0, 2, 1))
    v1: float32[1, 2, 4] = matmul(x0, v0)
    return v1

The pass runs before differentiation, so that no such copy is saved for the backward pass either.
"""

from __future__ import annotations

from minigluon.compiler.fuse.edges import Edge
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.graph import rewritten
from minigluon.compiler.ir.primitives import NARROWER


def without_widening(graph: Graph) -> Graph:
    products = [node for node in graph.nodes if node.op == "matmul"]
    chosen = {node for node in products if any(map(_is_widened, node.inputs))}
    return rewritten(graph, chosen, lambda node: node.on(list(map(_as_stored, node.inputs))))


def _is_widened(operand: Value) -> bool:
    base = Edge.of(operand).base
    return base.op == "cast" and base.inputs[0].dtype in NARROWER.get(base.dtype, ())


def _as_stored(operand: Value) -> Value:
    if not _is_widened(operand):
        return operand
    edge = Edge.of(operand)
    return edge.on(edge.base.inputs[0])
