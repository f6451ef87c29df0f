"""Running long attention for a block of queries at a time, so that its memory is linear.

Its two products and the work between them move into a loop, which here takes 2,048 queries in each
step:

>>> def attend(queries, keys, values):
...     scores = ir.matmul(queries, keys)
...     return ir.matmul(scores / ir.reduce("sum", scores, [2]), values)
>>> before = Graph.of(attend, (1, 16384, 64), (1, 64, 16384), (1, 16384, 64))
>>> (loop,) = (node.attrs for node in in_blocks_of_queries(before).nodes if node.op == "loop")
>>> [str(node) for node in before.nodes if node.op == "matmul"]
['float32[1, 16384, 16384]', 'float32[1, 16384, 64]']
>>> loop.length, [str(node) for node in loop.body.nodes if node.op == "matmul"]
(8, ['float32[1, 2048, 16384]', 'float32[1, 2048, 64]'])

The pass runs before differentiation. The loop saves nothing, and its gradient computes each block's
scores again. Dropout draws the same bits as without the loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from minigluon.compiler import ir
from minigluon.compiler.fuse.attention import by_rows, is_attention, region
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.graph import rewritten
from minigluon.compiler.ir.loop import Loop, stacked

_MOST_BYTES = 512 << 20  # Of scores that are held whole, which is faster.
_BLOCK_BYTES = 128 << 20
_FEWEST_ROWS = 128  # In a block, to keep its products efficient.
_KEYS_FOR_EACH_FEATURE = 4  # With fewer it is no attention, or its scores are no great cost.


def in_blocks_of_queries(graph: Graph) -> Graph:
    products = [node for node in graph.nodes if node.op == "matmul" and _is_long(node)]
    chosen = {node for node in products if is_attention(node, graph)}
    return rewritten(graph, chosen, _looped)


def _is_long(product: Value) -> bool:
    weights, values = product.inputs
    _, queries, keys = weights.shape
    is_large = weights.size * weights.dtype.itemsize > _MOST_BYTES
    return is_large and queries > _FEWEST_ROWS and keys >= _KEYS_FOR_EACH_FEATURE * values.shape[2]


def _looped(product: Value) -> Value:
    weights = product.inputs[0]
    queries = weights.shape[1]
    row_bytes = weights.size // queries * weights.dtype.itemsize
    rows = max(1, _BLOCK_BYTES // row_bytes // _FEWEST_ROWS) * _FEWEST_ROWS
    steps, rest = divmod(queries, rows)
    spans = [(0, steps, rows), (steps * rows, 1, rest)]
    parts = [_Blocks(*span).of(product) for span in spans if span[1] and span[2]]
    return ir.concatenate(parts, 1)


class _Blocks:
    """A loop over so many `steps` of so many `rows`, from the row `start`."""

    def __init__(self, start: int, steps: int, rows: int) -> None:
        self.start, self.steps, self.rows = start, steps, rows
        # The body's placeholders, and the outer values that they stand for.
        self.slices: dict[Value, Value] = {}
        self.constants: dict[Value, Value] = {}

    def of(self, product: Value) -> Value:
        weights, values = product.inputs
        blocks: dict[Value, Value] = {}
        for node in region(weights):
            with ir.originating(node.origin):
                blocks[node] = self._block_of(node, blocks.__getitem__)
        result = ir.matmul(blocks[weights], self._constant(values))
        slices, constants = tuple(self.slices), tuple(self.constants)
        loop = Loop((), slices, constants, (), (result,), self.steps, recomputed=True)
        node = loop.node([*self.slices.values(), *self.constants.values()])
        batch, _, features = product.shape
        in_order = ir.swap_axes(stacked(node, result), 0, 1)
        return ir.reshape(in_order, (batch, self.steps * self.rows, features))

    def _block_of(self, node: Value, block_of: Callable[[Value], Value]) -> Value:
        shape, inputs = (*node.shape[:-2], self.rows, node.shape[-1]), by_rows(node)
        if inputs:
            return node.on(list(map(block_of, inputs)), shape)
        if inputs is not None:  # It is the same in each row.
            return ir.broadcast_to(self._constant(node.inputs[0]), shape)
        if node.op == "matmul":
            return ir.matmul(self._slice(node.inputs[0]), self._constant(node.inputs[1]))
        if node.op == "random":
            numbers = self._slice(ir.positions(node, node.ndim - 2))
            return ir.gather(node.on([self._constant(node.inputs[0])]), numbers, node.ndim - 2)
        return self._slice(node)

    def _constant(self, value: Value) -> Value:
        if value.op == "constant":
            return value
        self.constants[stand_in := ir.placeholder(*value.type)] = value
        return stand_in

    def _slice(self, value: Value) -> Value:
        *lead, _, length = value.shape
        part = slice(self.start, self.start + self.steps * self.rows)
        blocks = ir.reshape(
            ir.slice_along(value, len(lead), part), (math.prod(lead), self.steps, self.rows, length)
        )
        shape = (*lead, self.rows, length)
        stand_in = ir.placeholder(shape, value.dtype)
        self.slices[stand_in] = ir.reshape(ir.swap_axes(blocks, 0, 1), (self.steps, *shape))
        return stand_in
