"""Constant folding, common subexpression elimination, and shorter chains of views.

No result changes, but for the rounding of small powers, which become products.

>>> from minigluon.compiler.ir import apply, stop_gradient
>>> graph = Graph.of(lambda x: apply("pow", x, 2) + stop_gradient(x * 1) * x, (3,))
>>> print(graph)
graph(x0: float32[3]):
    v0: float32[3] = pow(x0, 2.0)
    v1: float32[3] = mul(x0, 1.0)
    v2: float32[3] = stop_gradient(v1)
    v3: float32[3] = mul(v2, x0)
    v4: float32[3] = add(v0, v3)
    return v4
>>> print(simplify(graph))
graph(x0: float32[3]):
    v0: float32[3] = mul(x0, x0)
    v1: float32[3] = add(v0, v0)
    return v1
"""

from __future__ import annotations

from collections.abc import Hashable, MutableMapping, Sequence

from minigluon.base import FLOATS
from minigluon.compiler.ir.graph import Graph, ancestors
from minigluon.compiler.ir.pointwise import folded
from minigluon.compiler.ir.value import (
    Value,
    broadcast_to,
    constant,
    constant_of,
    holds_number,
    number_of,
    originating,
    uniform_constant,
)
from minigluon.compiler.ir.views import pieces_of, place, reshape, transpose
from minigluon.compiler.sizes import equal, formula, size_dict


def simplify(graph: Graph) -> Graph:
    """Return a graph with no gradient markers, no equal nodes, and no work on empty arrays."""
    return Graph(graph.inputs, tuple(Simplifier(graph.inputs)(graph.outputs)))


class Simplifier:
    """Simplifies values of the same inputs. Over all its calls, equal values come out identical.

    Without `rewrites` it only merges common subexpressions, which keeps all derivatives.
    """

    def __init__(self, inputs: Sequence[Value] = (), rewrites: bool = True) -> None:
        self._done = {value: value for value in inputs}
        self._by_structure: MutableMapping[Hashable, Value] = size_dict()
        self._distinct: list[Value] = []  # The values of that table.
        self._rewrites = rewrites

    def branch(self) -> Simplifier:
        """Return a simplifier that goes on from here, and leaves this one as it is."""
        twin = Simplifier(rewrites=self._rewrites)
        twin._done = dict(self._done)
        for value in self._distinct:
            twin._by_structure[_structure(value, value.inputs)] = value
        twin._distinct = self._distinct.copy()
        return twin

    def retire(self) -> None:
        """Free most of its memory. From now on it serves only to `branch`."""
        del self._by_structure

    def __call__(self, values: Sequence[Value]) -> list[Value]:
        done = self._done
        for node in ancestors(values, done):
            inputs = tuple(map(done.__getitem__, node.inputs))
            simpler = None
            if self._rewrites:
                with originating(node.origin):
                    simpler = _simpler(node, inputs)
            done[node] = self._merged(node, inputs) if simpler is None else self._adopted(simpler)
        return [done[value] for value in values]

    def _merged(self, node: Value, inputs: tuple[Value, ...]) -> Value:
        """Like `node.on(inputs)`, but with the same value for equal requests."""
        if node.op == "input":
            return node
        structure = _structure(node, inputs)
        found = self._by_structure.get(structure)
        if found is None:
            found = node if inputs == node.inputs else node.on(inputs)
            self._by_structure[structure] = self._done[found] = found
            self._distinct.append(found)
        return found

    def _adopted(self, value: Value) -> Value:
        """Merge what a rewrite has made. That nests only a few new nodes, so recursion is safe."""
        if self._done.get(value) is value:
            return value
        return self._merged(value, tuple(map(self._adopted, value.inputs)))


def _structure(node: Value, inputs: tuple[Value, ...]) -> Hashable:
    call = node.op, inputs, node.attrs
    return call if node.kind == "call" else (call, node.shape, node.dtype)


def _simpler(node: Value, inputs: Sequence[Value]) -> Value | None:
    if node.kind == "marker" or (node.op == "copy" and not node.attrs):
        return inputs[0]
    if node.kind in ("input", "call"):
        return None
    if node.op == "result" and inputs[0].op == "joint_gradient":
        return inputs[0].inputs[node.attrs.position]
    if node.size == 0 or (node.kind == "library" and inputs[0].size == 0):
        return constant(0, node.dtype, node.shape)
    if node.kind == "view":
        return _simpler_view(node, inputs[0])
    if node.op == "place":
        return _simpler_place(node, inputs[0], inputs[1:])
    if node.op == "overwrite":
        return _simpler_overwrite(node, inputs[0], inputs[1], inputs[2:])
    if node.kind == "pointwise" and node.op != "require":
        return _simpler_pointwise(node, inputs)
    return None


def _simpler_view(view: Value, x: Value) -> Value | None:
    if view.op == "broadcast" and x.op == "constant" and view.shape:
        return None
    if (number := uniform_constant(x)) is not None:
        return constant_of(number.attrs.bits, view.dtype, view.shape)
    if view.op == "slice" and x.op == "place":
        for piece, region in pieces_of(x):
            if equal((region, piece.shape), (view.attrs.region, view.shape)):
                return piece
    if view.op == x.op == "transpose":
        return transpose(x.inputs[0], [x.attrs.order[axis] for axis in view.attrs.order])
    if view.op == x.op == "broadcast":
        return broadcast_to(x.inputs[0], view.shape)
    keeps_order = view.op in ("reshape", "broadcast")
    if view.op == "transpose":
        moved = [axis for axis in view.attrs.order if x.shape[axis] > 1]
        keeps_order = moved == sorted(moved)
    if keeps_order and view.size == x.size:
        return reshape(x.inputs[0] if x.op == "reshape" else x, view.shape)
    return None


def _simpler_place(node: Value, fill: Value, pieces: Sequence[Value]) -> Value | None:
    kept = [(piece, region) for piece, region in zip(pieces, node.attrs.regions) if piece.size]
    if not kept:
        return broadcast_to(fill, node.shape)
    if kept[0][0].shape == node.shape and all(part == (0, 1) for part in kept[0][1]):
        return kept[0][0]
    if len(kept) < len(pieces):
        return place([p for p, _ in kept], [r for _, r in kept], node.shape, number_of(fill).item())
    return None


def _simpler_overwrite(
    node: Value, whole: Value, piece: Value, shift: Sequence[Value]
) -> Value | None:
    if not piece.size:
        return whole
    if whole.op == "overwrite" and (whole.attrs, *whole.inputs[2:]) == (node.attrs, *shift):
        return node.on([whole.inputs[0], piece, *shift])  # The earlier piece is gone.
    return None


def _simpler_pointwise(node: Value, inputs: Sequence[Value]) -> Value | None:
    numbers = list(map(uniform_constant, inputs))
    if None not in numbers:
        dtypes = tuple(value.dtype for value in inputs)
        operands = [number.attrs.bits for number in numbers if number is not None]
        bits = formula(folded, node.op, node.dtype, dtypes, *operands)
        return constant_of(bits, node.dtype, node.shape)
    x, first, last = inputs[0], numbers[0], numbers[-1]
    if node.op == "where" and first is not None:
        return inputs[2 if holds_number(first, 0) else 1]
    if node.op == "mul" and first is not None and holds_number(first, 1):
        return inputs[1]
    if last is None:
        return None
    if node.op in ("mul", "div", "pow") and holds_number(last, 1):
        return x
    if node.op == "pow" and holds_number(last, 2):
        return x * x
    if node.op == "pow" and holds_number(last, 3):
        return x * x * x
    if node.op == "pow" and x.dtype in FLOATS and holds_number(last, -1):
        return 1 / x
    return None
