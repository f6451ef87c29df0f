"""Running long attention for a block of queries at a time, so that its memory is linear.

Its two products and the work between them move into a loop, which here takes 1,024 queries in each
step:

>>> def attend(queries, keys, values):
...     scores = ir.matmul(queries, keys)
...     return ir.matmul(scores / ir.reduce("sum", scores, [2]), values)
>>> before = Graph.of(attend, (1, 16384, 64), (1, 64, 16384), (1, 16384, 64))
>>> (loop,) = (node.attrs for node in in_blocks_of_queries(before).nodes if node.op == "loop")
>>> [str(node) for node in before.nodes if node.op == "matmul"]
['float32[1, 16384, 16384]', 'float32[1, 16384, 64]']
>>> loop.length, [str(node) for node in loop.body.nodes if node.op == "matmul"]
(16, ['float32[1, 1024, 16384]', 'float32[1, 1024, 64]'])

The pass runs before differentiation. The loop saves nothing, and its gradient computes each block's
scores again. Dropout draws the same bits as without the loop.
"""

from __future__ import annotations

import dataclasses
import math
import weakref
from collections.abc import Callable, Hashable

from minigluon.compiler import ir
from minigluon.compiler.fuse.attention import by_rows, is_attention, region
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.attention import operands_of
from minigluon.compiler.ir.graph import rewritten, with_bodies
from minigluon.compiler.ir.loop import Loop, final, stacked
from minigluon.compiler.ir.named import decompose
from minigluon.compiler.sizes import identity

# Holding the scores is faster, but each layer saves two copies, and backward makes two more.
_MOST_SCORES = 1 << 25
_SCORES_IN_A_BLOCK = 1 << 24
_FEWEST_ROWS = 128  # In a block, to keep its products efficient.
_KEYS_FOR_EACH_FEATURE = 4  # With fewer it is no attention, or its scores are no great cost.

_loops: weakref.WeakValueDictionary[Hashable, Loop] = weakref.WeakValueDictionary()


def in_blocks_of_queries(graph: Graph) -> Graph:
    graph = _inside_loops(graph)
    graph = decompose(graph, keeps=lambda node: node.op != "attention")
    products = [node for node in graph.nodes if node.op == "matmul" and _is_long(node)]
    chosen = {node for node in products if is_attention(node, graph)}
    return rewritten(graph, chosen, _looped)


def _is_long(node: Value) -> bool:
    """Tell whether an attention, or a product that may end one, has too many scores."""
    values = operands_of(node).value if node.op == "attention" else node.inputs[1]
    (batch, queries, features), keys = node.shape, values.shape[1]
    is_large = batch * queries * keys > _MOST_SCORES
    return is_large and queries > _FEWEST_ROWS and keys >= _KEYS_FOR_EACH_FEATURE * features


def _inside_loops(graph: Graph) -> Graph:
    """Run the pass on the bodies of loops, branches and recomputed blocks."""

    def may_change(loop: Value) -> bool:
        return any(x.op in ("attention", "matmul") and _is_long(x) for x in with_bodies([loop]))

    bodies = {x: graph.body_of(x) for x in graph.nodes if x.op == "loop" and may_change(x)}
    blocked = {node: in_blocks_of_queries(body) for node, body in bodies.items()}
    if all(blocked[node] is body for node, body in bodies.items()):
        return graph
    new = {value: value for value in graph.inputs}
    for node in graph.nodes:
        inputs = [new[value] for value in node.inputs]
        if node in blocked:
            with ir.originating(node.origin):
                new[node] = _with_body(node.attrs, blocked[node]).node(inputs)
                new |= _items_of(new[node], node.attrs, graph.users[node])
        elif node not in new:
            new[node] = node.on(inputs)
    return Graph(graph.inputs, tuple(new[output] for output in graph.outputs))


def _with_body(loop: Loop, body: Graph) -> Loop:
    count = len(loop.carries)
    nexts, outputs = body.outputs[:count], body.outputs[count:]
    return _interned(dataclasses.replace(loop, nexts=nexts, outputs=outputs))


def _items_of(node: Value, old: Loop, items: list[Value]) -> dict[Value, Value]:
    """Return the item of `node` for each of the `old` loop's. Its outputs are the stacked ones."""
    carries, outputs = dict(zip(old.carries, node.attrs.carries)), iter(node.attrs.outputs)
    return {
        item: stacked(node, next(outputs))
        if item.attrs.kind == "stacked"
        else final(node, carries[item.attrs.value])
        for item in items
    }


def _interned(loop: Loop) -> Loop:
    """Return one object for equal loops, so that they are common subexpressions.

    A hybridized step runs this pass twice on its forward part, which must still run only once.
    """
    values = (*loop.inputs, *loop.body.nodes)
    number = {value: i for i, value in enumerate(values)}
    body = tuple((x.op, x.attrs, *map(number.get, x.inputs)) for x in values)
    types = tuple(x.type for x in values if x.kind != "call")
    origins = tuple(node.origin for node in loop.body.nodes if node.inputs)
    flags = loop.length, loop.reverse, loop.guarded, loop.recomputed
    roles = len(loop.carries), len(loop.slices)
    key = flags, roles, body, types, origins, tuple(map(number.get, loop.body.outputs))
    return _loops.setdefault(identity(key), loop)


def _looped(product: Value) -> Value:
    weights = product.inputs[0]
    queries = weights.shape[1]
    rows = max(1, _SCORES_IN_A_BLOCK // (weights.size // queries) // _FEWEST_ROWS) * _FEWEST_ROWS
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
        loop = _interned(Loop((), slices, constants, (), (result,), self.steps, recomputed=True))
        node = loop.node([*self.slices.values(), *self.constants.values()])
        batch, _, features = product.shape
        in_order = ir.swap_axes(stacked(node, *loop.outputs), 0, 1)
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
