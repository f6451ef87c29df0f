"""Folding constants, merging equal nodes and shortening view chains.

No result changes, but for the rounding of small powers, which become products.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from minigluon.base import FLOATS
from minigluon.compiler.ir.graph import Graph, Merger, ancestors
from minigluon.compiler.ir.pointwise import POINTWISE, numpy_form
from minigluon.compiler.ir.primitives import LIBRARY, MARKERS, VIEWS, place, reshape, transpose
from minigluon.compiler.ir.value import Value, broadcast_to, constant, number_of, originating


def simplify(graph: Graph) -> Graph:
    """Return a graph with no gradient markers, no equal nodes, and no work on empty arrays."""
    return Graph(graph.inputs, tuple(Simplifier(graph.inputs)(graph.outputs)))


class Simplifier:
    """Simplifies values of the same inputs. Over all its calls, equal values come out identical."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        self._done = {value: value for value in inputs}
        self._merger = Merger()

    def __call__(self, values: Sequence[Value]) -> list[Value]:
        done = self._done
        for node in ancestors(values, done):
            inputs = tuple(map(done.__getitem__, node.inputs))
            with originating(node.origin):
                simpler = _simpler(node, inputs)
            if simpler is None:
                simpler = node if inputs == node.inputs else node.on(inputs)
            done[node] = self._unique(simpler)
        return [done[value] for value in values]

    def _unique(self, value: Value) -> Value:
        """Return the one value that is built like this one. A rule nests only a few new nodes."""
        if value.op == "input" or self._done.get(value) is value:
            return value
        found = self._merger.on(value, tuple(map(self._unique, value.inputs)))
        self._done[found] = found
        return found


def uniform_number(value: Value) -> np.ndarray | None:
    """Return the number that `value` holds everywhere, if it is a constant or its broadcast."""
    source = value.inputs[0] if value.op == "broadcast" else value
    return number_of(source) if source.op == "constant" else None


def _simpler(node: Value, inputs: Sequence[Value]) -> Value | None:
    if node.op in MARKERS or (node.op == "copy" and not node.attrs):
        return inputs[0]
    if node.op == "input":
        return node
    if node.op == "item" and inputs[0].op == "joint_gradient":
        return inputs[0].inputs[node.attrs[1]]
    if node.size == 0 or (node.op in LIBRARY and inputs[0].size == 0):
        return constant(0, node.dtype, node.shape)
    if node.op in VIEWS:
        return _simpler_view(node, inputs[0])
    if node.op == "place":
        return _simpler_place(node, inputs[0], inputs[1:])
    if node.op == "cast" or node.op in POINTWISE:
        return _simpler_pointwise(node, inputs)
    return None


def _simpler_view(view: Value, x: Value) -> Value | None:
    if view.op == "broadcast" and x.op == "constant" and view.shape:
        return None
    if (number := uniform_number(x)) is not None:
        return constant(number, view.dtype, view.shape)
    if view.op == "slice" and x.op == "place":
        for piece, region in zip(x.inputs[1:], x.attrs):
            if (region, piece.shape) == (view.attrs, view.shape):
                return piece
    if view.op == x.op == "transpose":
        return transpose(x.inputs[0], [x.attrs[axis] for axis in view.attrs])
    if view.op == x.op == "broadcast":
        return broadcast_to(x.inputs[0], view.shape)
    moved = [axis for axis in view.attrs if x.shape[axis] > 1] if view.op == "transpose" else []
    keeps_order = view.op in ("reshape", "broadcast", "transpose") and moved == sorted(moved)
    if keeps_order and view.size == x.size:
        return reshape(x.inputs[0] if x.op == "reshape" else x, view.shape)
    return None


def _simpler_place(node: Value, fill: Value, pieces: Sequence[Value]) -> Value | None:
    kept = [(piece, region) for piece, region in zip(pieces, node.attrs) if piece.size]
    if not kept:
        return broadcast_to(fill, node.shape)
    if kept[0][0].shape == node.shape and all(part == (0, 1) for part in kept[0][1]):
        return kept[0][0]
    if len(kept) < len(pieces):
        return place([p for p, _ in kept], [r for _, r in kept], node.shape, number_of(fill).item())
    return None


def _simpler_pointwise(node: Value, inputs: Sequence[Value]) -> Value | None:
    numbers = list(map(uniform_number, inputs))
    if numbers[0] is not None and all(number is not None for number in numbers):
        with np.errstate(all="ignore"):
            return constant(numpy_form(node)(*numbers), node.dtype, node.shape)
    x, first, last = inputs[0], numbers[0], numbers[-1]
    if node.op == "where" and first is not None:
        return inputs[1 if first else 2]
    if first is None and last is None:
        return None
    if node.op == "mul" and first == 1:
        return inputs[1]
    if node.op in ("mul", "div", "pow") and last == 1:
        return x
    if node.op == "pow" and last == 2:
        return x * x
    if node.op == "pow" and last == 3:
        return x * x * x
    if node.op == "pow" and x.dtype in FLOATS and last == -1:
        return 1 / x
    return None
