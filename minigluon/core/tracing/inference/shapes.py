"""The shapes in a graph, from those of a few of its variables.

Operators have no shape rule but their expansion, so each unknown size is a free one (see
`unknowns`), and a result's size is known if it comes out as a plain integer. Where an operator
demands a size for an unknown one, or meets a known size beside it, that size is learned, and the
pass starts again.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from minigluon.base import DType, MXNetError, Shape, float32
from minigluon.compiler.ir import Type
from minigluon.compiler.sizes import Size, fixed, is_free, mapped
from minigluon.core.tracing.annotations import declared_shape, is_declared_scalar, is_exact
from minigluon.core.tracing.graph import Node, Output, copied, is_open_filler, ordered
from minigluon.core.tracing.inference.dtypes import infer_dtypes, result_types
from minigluon.core.tracing.inference.unknowns import Unknowns
from minigluon.ops.extended.custom import definition_of

Source = str | Node  # What has a shape of its own: a variable, by name, or a filler.
Place = tuple[Source, int]  # One axis of a source.


def infer_shapes(
    nodes: Sequence[Node], given: Mapping[str, Shape], dtypes: Mapping[str, DType] | None = None
) -> dict[Output, Shape]:
    """Return the shapes that follow from those `given` by name, with 0 for an unknown size."""
    given = mapped(fixed, dict(given))  # Traced code may ask, with free sizes of its own.
    solver = _Solver(nodes, given, infer_dtypes(nodes, dtypes or {}))
    solver.solve()
    return {output: solver.shape_of(output) for output in solver.types}


def dtypes_of_a_run(nodes: Sequence[Node], dtypes: Mapping[Output, DType]) -> dict[Output, DType]:
    """Return the dtypes that the operators give, as far as the variables declare their shapes.

    Some depend on sizes: `argmax` of a long float16 vector is float32.
    """
    if any(node.op is None and Output(node, 0) not in dtypes for node in nodes):
        return {}
    solver = _Solver(nodes, {}, dtypes)
    try:
        solver.solve()
    except MXNetError:  # Shapes that do not fit are for `infer_shapes` to report.
        return {}
    return {output: kind.dtype for output, kind in solver.types.items()}


def infer_numpy_shapes(
    nodes: Sequence[Node], given: Mapping[str, Any], classic: Mapping[str, Shape]
) -> dict[Output, Shape]:
    """Do as `infer_shapes` on `classic`, but with -1 for an unknown size, as `given` has."""
    shapes = infer_shapes(nodes, classic)
    found = {x: tuple(size or -1 for size in shape) for x, shape in shapes.items()}
    dtypes = infer_dtypes(nodes, {})
    for node in nodes:  # What follows from empty arrays, and from those without axes.
        if node.op is None and is_exact(given.get(node.name)):
            found[Output(node, 0)] = tuple(given[node.name])
        elif node.op is None and node.name not in given and is_declared_scalar(node):
            found[Output(node, 0)] = ()
        elif node.op and not all(is_exact(found.get(x)) for x in node.outputs):
            needed = [found.get(x) for x in node.inputs.values()] or [node.attributes.get("shape")]
            if all(map(is_exact, needed)):
                types = {
                    key: Type(found[x], dtypes.get(x, float32)) for key, x in node.inputs.items()
                }
                found.update(zip(node.outputs, (x.shape for x in result_types(node, types))))
    return found


def settled(shape: Shape | None) -> bool:
    """Tell whether an inferred shape is known in full."""
    return bool(shape and all(shape))


class _Learned(Exception):
    """Something is now known about a source that the pass has already left behind."""


class _Solver:
    def __init__(
        self, nodes: Sequence[Node], given: Mapping[str, Shape], dtypes: Mapping[Output, DType]
    ) -> None:
        self.nodes, self.dtypes = nodes, dtypes
        self.shapes: dict[Source, Shape] = {}
        self.equal: dict[Place, Place] = {}  # Unknown sizes that turned out to be one.
        self.consumers = Counter(_source(x.node) for node in nodes for x in node.inputs.values())
        for node in nodes:
            if node.op is None:
                known = self.shapes.get(node.name)
                self.shapes[node.name] = given.get(node.name) or known or declared_shape(node)
            elif is_open_filler(node):
                self.shapes[node] = tuple(max(size, 0) for size in node.attributes["shape"])

    def solve(self) -> None:
        while True:
            with contextlib.suppress(_Learned):
                return self.run()

    def run(self) -> None:
        """Give a type to each output that can have one, or raise `_Learned`."""
        self.unknowns = Unknowns(avoiding={n for shape in self.shapes.values() for n in shape})
        self.places: dict[int, Place] = {}  # By the serial of the symbol that stands for each.
        self.symbols: dict[Place, int] = {}
        self.beside_one: list[int] = []
        self.types: dict[Output, Type] = {}
        with self.unknowns.example:
            self._walk()

    def _walk(self) -> None:
        for node in self.nodes:
            if _source(node) in self.shapes:
                self._add_source(node)
            else:
                self._add_operator(node)
        for size in self.beside_one:  # It could have broadcast, but nothing else decides it.
            if (place := self._place_of(size)) and isinstance(place[0], Node):
                self._learn(size, 1)

    def _place_of(self, size: int) -> Place | None:
        """Return the axis of a source that has just this unknown size, if there is one."""
        return self.places.get(size.serial) if isinstance(size, Size) else None

    def shape_of(self, output: Output) -> Shape:
        return _known(self.types[output].shape)

    def _add_source(self, node: Node) -> None:
        if shape := self.shapes[_source(node)]:
            output, dtype = Output(node, 0), self.dtypes.get(Output(node, 0), float32)
            sizes = tuple(self._size((_source(node), axis)) for axis in range(len(shape)))
            self.types[output] = Type(sizes, dtype)

    def _size(self, place: Place) -> int:
        while not self.shapes[place[0]][place[1]] and place in self.equal:
            place = self.equal[place]
        if size := self.shapes[place[0]][place[1]]:
            return size
        if place not in self.symbols:
            self.symbols[place] = unknown = self.unknowns.new()
            self.places[unknown.serial] = place
        return self.symbols[place]

    def _add_operator(self, node: Node) -> None:
        for key, shape in self._expected_shapes(node).items():
            if key in node.inputs:
                self._expect(node.inputs[key], shape)
        if not all(output in self.types for output in node.inputs.values()):
            return
        inputs = {key: self.types[output] for key, output in node.inputs.items()}
        is_known = all(_is_known(kind.shape) for kind in inputs.values())
        if not is_known and _is_elementwise(node):
            self._align([kind.shape for kind in inputs.values()])
        elif not is_known and node.op and node.op.name == "where":
            ndim = max(len(kind.shape) for kind in inputs.values())  # A condition may choose rows.
            self._align([kind.shape for kind in inputs.values() if len(kind.shape) == ndim])
        expand = functools.partial(result_types, node, inputs)
        try:
            self.types.update(zip(node.outputs, self.unknowns.result_of(expand)))
        except MXNetError as error:
            if is_known:
                raise type(error)(f"{error}\n  at the node {node.name!r}") from None
            for unknown, size in self.unknowns.demands_of(expand):
                self._learn(unknown, size)

    def _expected_shapes(self, node: Node) -> Mapping[str, Shape]:
        """Return what the inputs that have a shape say about the others."""
        assert node.op is not None
        if node.bodies:
            return self._expected_by_bodies(node)
        if node.op.name == "Custom":
            return self._expected_by_user(node)
        known = [x for x in node.inputs.values() if x in self.types]
        if _is_elementwise(node) and known:
            unknown = [key for key, x in node.inputs.items() if x not in self.types]
            return dict.fromkeys(unknown, self.shape_of(known[0]))
        if node.op.name == "where" and (
            like := [x for x in known if x != node.inputs["condition"]]
        ):
            unknown = [key for key, x in node.inputs.items() if x not in self.types]
            return dict.fromkeys(unknown, self.shape_of(like[0]))
        data = next(iter(node.inputs.values()), None)
        if node.op.name.startswith("Sequence") and data in known:
            batch = 1 - node.op.settings(node.attributes)["axis"]
            return {"sequence_length": self.shape_of(data)[batch : batch + 1]}
        if node.op.weights is None or data is None or data not in self.types:
            return {}
        settings = node.op.settings(node.attributes)
        try:
            rule = functools.partial(node.op.weights, self.types[data], **settings)
            shapes = self.unknowns.result_of(rule)
        except MXNetError as error:
            if not _is_known(self.types[data].shape):
                return {}
            raise MXNetError(f"{node.op.name}: {error}\n  at the node {node.name!r}") from None
        return {key: _known(shape) for key, shape in shapes.items()}

    def _expected_by_user(self, node: Node) -> dict[str, Shape]:
        """Return what a `Custom` operator's own rule makes of the shapes that are known."""
        definition = definition_of(node.attributes)
        arguments = [node.inputs[key] for key in definition.arguments if key in node.inputs]
        given = [self.types[x].shape if x in self.types else () for x in arguments]
        try:  # The user's rule gets plain integers.
            shapes = self.unknowns.result_of(lambda: definition.shapes(mapped(fixed, given))[0])
        except MXNetError:  # It needs more shapes. With all of them, expanding it will complain.
            return {}
        return {key: _known(shape) for key, shape in zip(node.inputs, shapes) if shape}

    def _expected_by_bodies(self, node: Node) -> dict[str, Shape]:
        """Return what the bodies of a loop or a branch make of the shapes of its inputs."""
        shapes = {
            key: self.shape_of(x) if x in self.types else () for key, x in node.inputs.items()
        }
        if all(map(settled, shapes.values())):
            return {}
        rows = list(shapes)[: node.attributes.get("data", 0)]
        steps = max((shapes[key][0] for key in rows if shapes[key]), default=0)
        shapes |= {key: shapes[key][1:] or (1,) for key in rows if shapes[key]}
        for body in node.bodies:
            keys = list(shapes)[len(shapes) - len(body.inputs) :]
            own = {x: Output(Node(key), 0) for x, key in zip(body.inputs, keys)}
            new = copied(body.nodes, own)
            ends = [new[x] for x in body.outputs]
            dtypes = {key: self.dtypes.get(node.inputs[key], float32) for key in keys}
            found = infer_shapes(ordered([*own.values(), *ends]), shapes, dtypes)
            shapes |= {x.name: found[x] for x in own.values() if x in found}
            if body is node.bodies[-1]:  # A state keeps its shape.
                states = keys[len(rows) :][: node.attributes.get("states", 0)]
                pairs = zip(reversed(states), reversed(ends))
                shapes |= {key: found[x] for key, x in pairs if x in found and not shapes[key]}
        shapes |= {key: (steps, *shapes[key]) for key in rows if shapes[key]}
        known_rows = [key for key in rows if node.inputs[key] in self.types]
        return {key: shape for key, shape in shapes.items() if shape and key not in known_rows}

    def _expect(self, output: Output, shape: Shape) -> None:
        """Fill in the unknown sizes of the sources behind `output`."""
        pending, seen = [output], set()
        while pending:
            behind = pending.pop()
            if behind in seen or (behind in self.types and settled(self.shape_of(behind))):
                continue
            seen.add(behind)
            node = behind.node
            if node.op is None or not self._keeps_shape(node, len(shape)):
                self._expect_of(node, shape, direct=behind is output)
            elif len(node.inputs) == 1 or not any(x in self.types for x in node.inputs.values()):
                pending += node.inputs.values()

    def _keeps_shape(self, node: Node, ndim: int) -> bool:
        """Tell whether the inputs of `node` have the shape of its result, at any sizes."""
        assert node.op is not None
        if node.op.weights or node.bodies or node.op.name.startswith("broadcast_"):
            return False
        if len(node.inputs) != 1:
            return _is_elementwise(node)
        ((key, x),) = node.inputs.items()
        for rank in (ndim, ndim + 1):
            unknowns = Unknowns(avoiding=(), smallest=True)
            with unknowns.example:
                kind = Type(tuple(unknowns.new() for _ in range(rank)), self.dtypes.get(x, float32))
                try:
                    results = result_types(node, {key: kind})
                except MXNetError:
                    return False
                if any(result.shape != kind.shape for result in results):
                    return False
        return True

    def _expect_of(self, node: Node, shape: Shape, direct: bool) -> None:
        if node.op is not None and node.op.name == "_rnn_param_concat":
            self._share_out(node, math.prod(shape))
        old = self.shapes.get(_source(node))
        if old is None or (old and len(old) != len(shape)):
            return
        new = tuple(n or m for n, m in zip(old, shape)) if old else shape
        if new != old:
            self.shapes[_source(node)] = new
            self._add_source(node)
            if self.consumers[_source(node)] > 1 or not direct:
                raise _Learned

    def _share_out(self, node: Node, total: int) -> None:
        """Learn the input size of a recurrent layer, whose joined weights have `total` elements."""
        if not all(part in self.types for part in node.inputs.values()):
            return
        joined = sum(self.types[part].shape[0] for part in node.inputs.values())
        if solution := self.unknowns.solve_alike(joined - total):
            self._learn(*solution)

    def _align(self, shapes: list[Shape]) -> None:
        """Learn the sizes that face known ones in an elementwise operator."""
        for sizes in zip(*(shape[::-1] for shape in shapes)):
            for size, other in itertools.permutations(sizes, 2):
                if size is other or not self._place_of(size):
                    continue
                if other == 1:
                    self.beside_one.append(size)
                else:
                    self._learn(size, other)

    def _learn(self, unknown: int, size: int) -> None:
        """Note what an unknown size is, if it is that of a source, and `size` can be noted."""
        place, other = self._place_of(unknown), self._place_of(size)
        if place is None or (is_free(size) and other is None):
            return
        if other is not None:
            self.equal[place] = other
        else:
            shape, axis = self.shapes[place[0]], place[1]
            self.shapes[place[0]] = (*shape[:axis], size, *shape[axis + 1 :])
        raise _Learned


def _known(shape: Shape) -> Shape:
    return tuple(0 if is_free(size) else size for size in shape)


def _is_known(shape: Shape) -> bool:
    return not any(map(is_free, shape))


def _source(node: Node) -> Source:
    return node.name if node.op is None else node


def _is_elementwise(node: Node) -> bool:
    assert node.op is not None
    return node.op.is_binary or (node.op.elementwise and node.op.variadic)
