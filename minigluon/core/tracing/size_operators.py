"""Calls whose attributes hold free sizes, rewritten with operators that read them from arrays.

Files hold no formulas. But a *ruler*, an array with an axis of that size, can stand for one:

    zeros((n0, 4))       broadcast_like(zeros((1, 4)), data, lhs_axes=0, rhs_axes=0)
    x / n0               x / shape_array(data)[0]
    table[:n1]           slice_like(table, a ruler of n1)
    x.reshape((n0, 8))   x.reshape((0, 8)), if x has n0 rows
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from minigluon.base import float32, float64, int32, int64
from minigluon.compiler.ir import Type
from minigluon.compiler.sizes import Formula, Size, formulas_in, identity, in_example, is_free
from minigluon.core.tracing.graph import Node, Output
from minigluon.core.tracing.trace import Trace
from minigluon.ops.registry import OPERATORS
from minigluon.ops.subscript import ARRAY, Span, spell_out

Ruler = tuple[Output, int]  # An array, and its axis.

_ARITHMETIC: dict[Any, str] = {
    operator.add: "add",
    operator.sub: "subtract",
    operator.mul: "multiply",
    operator.truediv: "divide",
    operator.mod: "modulo",
    operator.pow: "power",
}


class NoForm(Exception):
    """No operator can take these free sizes from an array."""


def formulas_of(node: Node) -> list[Formula]:
    """Return the formulas in a call, and in the calls of its bodies."""
    found = formulas_in([*node.arguments.values(), *node.attributes.values()])
    return found + [x for body in node.bodies for inner in body.nodes for x in formulas_of(inner)]


class Rewriter:
    """`sources` has the axis of an input for each symbol. `nodes` gathers the new calls."""

    def __init__(self, trace: Trace, sources: Sequence[Ruler]) -> None:
        self.nodes: list[Node] = []
        self._expansion, self._sources = trace.expansion, sources
        self._numbers: dict[int, Output] = {}
        self._node = Node("")

    def rewrite(self, node: Node) -> None:
        """Add `node`, after changing it so that it holds no formula. Or raise `NoForm`."""
        if formulas_of(node):
            assert node.op is not None
            self._node, first_new = node, len(self.nodes)
            form = _FORMS.get(node.op.name) or _FORMS.get(node.op.namesake)
            form = form or (Rewriter._binary if node.op.is_binary else None)
            if form is None or form(self, node).node is not self.nodes[-1]:
                raise NoForm
            last = self.nodes.pop()
            node.op, node.arguments, node.attributes = last.op, last.arguments, last.attributes
            if any(map(formulas_of, (node, *self.nodes[first_new:]))):
                raise NoForm
        self.nodes.append(node)

    def _type(self, output: Output) -> Type:
        return self._expansion.values[output].type

    def _call(self, name: str, /, *args: Output | float, **kwargs: Any) -> Output:
        op, like = OPERATORS[name], self._node
        arguments, attributes = op.bind(args, kwargs)
        node = Node(f"{like.name}_size{len(self.nodes)}", op, arguments, attributes, like.origin)
        self._expansion.add(node)
        self.nodes.append(node)
        return Output(node, 0)

    # Sizes as axes

    def _ruler(self, size: Any) -> Ruler:
        if not is_free(size):
            return self._call("zeros", shape=(size,)), 0
        if type(size) is not Size:
            raise NoForm
        if size.function is operator.floordiv and not is_free(step := size.operands[1]):
            whole = self._filled([size.operands[0]])
            return self._call("slice", whole, begin=(step - 1,), end=(None,), step=(step,)), 0
        if size.function is not None:
            raise NoForm
        if size.operands:
            return self._sources[size.operands[0]]
        terms, less = [], 0
        for monomial, coefficient in size.terms:
            if coefficient > 0:
                product = self._filled([coefficient, *map(size.space.formulas.get, monomial)])
                terms.append(self._call("Reshape", product, shape=(-1,)))
            elif monomial:
                raise NoForm
            else:
                less = -coefficient
        total = terms[0] if len(terms) == 1 else self._call("Concat", *terms, dim=0)
        return self._call("slice_axis", total, axis=0, begin=less, end=None) if less else total, 0

    def _stretched(self, x: Output, shape: Sequence[Any]) -> Output:
        """Repeat the axes of `x` that have size 1, to the free sizes of `shape`."""
        for axis, size in enumerate(shape):
            if is_free(size) and self._type(x).shape[axis] == 1:
                ruler, its = self._ruler(size)
                x = self._call("broadcast_like", x, ruler, lhs_axes=(axis,), rhs_axes=(its,))
        return x

    def _filled(self, shape: Sequence[Any], number: float = 0, dtype: Any = float32) -> Output:
        plain = tuple(1 if is_free(size) else size for size in shape)
        return self._stretched(self._call("full", shape=plain, val=number, dtype=dtype), shape)

    # Sizes as numbers

    def _number(self, x: Any) -> Output | float:
        """Return a formula as a float64 array of one element, which holds any size exactly."""
        if is_free(x) and x.serial not in self._numbers:
            self._numbers[x.serial] = self._computed(x)
        return self._numbers[x.serial] if is_free(x) else x

    def _computed(self, x: Any) -> Output:
        if x.function is operator.floordiv:
            return self._call("floor", self._call("divide", *map(self._number, x.operands)))
        if x.function in _ARITHMETIC:
            return self._call(_ARITHMETIC[x.function], *map(self._number, x.operands))
        if x.function is not None:
            raise NoForm
        if x.operands:
            source, axis = self._sources[x.operands[0]]
            shape = self._call("Cast", self._call("shape_array", source), dtype=float64)
            return self._call("slice_axis", shape, axis=0, begin=axis, end=axis + 1)
        terms = []
        for monomial, coefficient in x.terms:
            factors = [self._number(x.space.formulas[serial]) for serial in monomial]
            terms.append(self._folded("multiply", [*factors, coefficient]))
        return self._folded("add", terms)

    def _folded(self, name: str, operands: list[Any]) -> Any:
        return functools.reduce(functools.partial(self._call, name), operands)

    def _counted(self, length: Any, start: Any, step: Any, dtype: Any) -> Output:
        steps = self._call("contrib.arange_like", self._filled([length], dtype=float64))
        scaled = self._call("multiply", steps, self._number(step))
        return self._call("Cast", self._call("add", scaled, self._number(start)), dtype=dtype)

    # Forms

    def _binary(self, node: Node) -> Output:
        assert node.op is not None
        ((shape, dtype),) = (self._type(x) for x in node.inputs.values())
        operands = []
        for x in node.arguments.values():
            if is_free(x):
                exact = (float32, float64, int32, int64) if type(x) is Size else (float32, float64)
                if dtype not in exact or not shape:
                    raise NoForm
                x = self._call("Cast", self._number(x), dtype=dtype)
            operands.append(x)
        return self._call(node.op.name, *operands)

    def _reshape(self, node: Node) -> Output:
        (data,), new = node.inputs.values(), self._type(Output(node, 0)).shape
        old, codes = self._type(data).shape, list(new)
        for axis, size in enumerate(new[: len(old)]):
            if is_free(size) and identity(size) == identity(old[axis]):
                codes[axis] = 0
        if sum(map(is_free, codes)) > 1:
            return self._call("reshape_like", data, self._filled(new))
        return self._call("Reshape", data, shape=[-1 if is_free(code) else code for code in codes])

    def _filler(self, node: Node) -> Output:
        assert node.op is not None
        number = node.attributes.get("val", int(node.op.namesake == "ones"))
        shape, dtype = self._type(Output(node, 0))
        return self._filled(shape, number, dtype)

    def _broadcast(self, node: Node) -> Output:
        (x,), shape = node.inputs.values(), self._type(Output(node, 0)).shape
        plain = [0 if is_free(size) else size for size in shape]
        for _ in range(len(shape) - len(self._type(x).shape)):
            x = self._call("expand_dims", x, axis=0)
        return self._stretched(self._call("broadcast_to", x, shape=plain), shape)

    def _arange(self, node: Node) -> Output:
        assert node.op is not None
        settings, ((length,), dtype) = (
            node.op.settings(node.attributes),
            self._type(Output(node, 0)),
        )
        if settings["repeat"] != 1:
            raise NoForm
        start = 0 if settings["stop"] is None else settings["start"]
        return self._counted(length, start, settings["step"], dtype)

    def _span(self, x: Output, axis: int, span: Span) -> Output:
        start, stop = span.start or 0, self._type(x).shape[axis] if span.stop is None else span.stop
        if span.step not in (None, 1) or min(in_example(start), in_example(stop)) < 0:
            raise NoForm
        if is_free(start) or start:
            places = self._counted(stop - start, start, 1, int64)
            return self._call("take", x, places, axis=axis, mode="raise")
        ruler = self._filled([1] * axis + [stop])
        return self._call("slice_like", x, ruler, axes=(axis,))

    def _slice_axis(self, node: Node) -> Output:
        (x,), given = node.inputs.values(), node.attributes
        axis = given["axis"] % len(self._type(x).shape)
        return self._span(x, axis, Span(given["begin"], given["end"]))

    def _subscript(self, node: Node) -> Output:
        assert node.op is not None
        x, *indices = node.inputs.values()
        key = spell_out(node.attributes["key"], self._type(x).shape)
        if indices or ARRAY in [item for item in key if isinstance(item, str)]:
            raise NoForm
        for axis, at in enumerate(at for at, item in enumerate(key) if item is not None):
            if isinstance(key[at], Span) and formulas_in(key[at]):
                x, key[at] = self._span(x, axis, key[at]), Span()
            elif is_free(key[at]):
                x, key[at] = self._span(x, axis, Span(key[at], key[at] + 1)), 0
        return self._call(node.op.name, x, key=tuple(key))


_FORMS: dict[str, Callable[[Rewriter, Node], Output]] = {
    "Reshape": Rewriter._reshape,
    "np.reshape": Rewriter._reshape,
    "zeros": Rewriter._filler,
    "ones": Rewriter._filler,
    "full": Rewriter._filler,
    "broadcast_to": Rewriter._broadcast,
    "broadcast_axis": Rewriter._broadcast,
    "arange": Rewriter._arange,
    "slice_axis": Rewriter._slice_axis,
    "_subscript": Rewriter._subscript,
}
