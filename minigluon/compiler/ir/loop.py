"""Regions: a body that runs for each step of a sequence, or only under a condition.

One primitive, `loop`, holds the body. Its results are `item`s, each of which names a value of the
body. Any of those values can be asked for later, which is how gradients save what they need.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from minigluon.base import MXNetError, boolean
from minigluon.compiler.ir.graph import Graph, ancestors, substitute
from minigluon.compiler.ir.rules import PRIMITIVES, Primitive
from minigluon.compiler.ir.value import Results, Type, Value, cast, constant, placeholder
from minigluon.compiler.ir.views import reshape
from minigluon.compiler.sizes import distinct
from minigluon.support.cache import cached_property

MOST_STEPS = 1_000_000

Body = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


@dataclasses.dataclass(frozen=True, eq=False)
class Loop:
    """A body over its own placeholders. The `loop` node has an input for each, in this order, and
    then, if it is `guarded`, a bool: when that is false nothing runs, and all items are zero."""

    carries: tuple[Value, ...]
    slices: tuple[Value, ...]  # Each is one step of a sequence, along axis 0.
    constants: tuple[Value, ...]
    nexts: tuple[Value, ...]  # What each carry holds in the next step.
    outputs: tuple[Value, ...]
    length: int
    reverse: bool = False
    guarded: bool = False
    recomputed: bool = False  # Its gradient saves nothing, and runs the body again.

    def __str__(self) -> str:
        flags = [f", {x}=True" for x in ("reverse", "guarded", "recomputed") if getattr(self, x)]
        counts = f"length={self.length}, carries={len(self.carries)}, slices={len(self.slices)}"
        return counts + "".join(flags)

    @property
    def inputs(self) -> tuple[Value, ...]:
        return (*self.carries, *self.slices, *self.constants)

    @cached_property
    def body(self) -> Graph:
        return Graph(self.inputs, (*self.nexts, *self.outputs))

    @property
    def steps(self) -> range:
        return range(self.length)[:: -1 if self.reverse else 1]

    def node(self, inputs: Sequence[Value]) -> Value:
        """Return the node that runs this loop on `inputs`."""
        expected = [
            *(carry.type for carry in self.carries),
            *map(self._stack_type, self.slices),
            *(value.type for value in self.constants),
        ]
        if self.guarded:
            expected.append(Type((), boolean))
        assert [x.type for x in inputs] == expected, f"the body takes {expected}, not {inputs}"
        finals = [value.type for value in self.nexts]
        assert finals == expected[: len(self.carries)], "a step changes the type of a carry"
        return Results("loop", inputs, [*finals, *map(self._stack_type, self.outputs)], self)

    def _stack_type(self, value: Value) -> Type:
        return Type((self.length, *value.shape), value.dtype)

    def carries_behind(self, items: Iterable[Value]) -> list[int]:
        """Return the positions of the carries that `items` depend on, in any step."""
        position = {carry: i for i, carry in enumerate(self.carries)}
        pending, seen = [item.attrs.value for item in items], set[Value]()
        while pending:
            found = ancestors(pending, seen)
            seen.update(found)
            pending = [self.nexts[position[value]] for value in found if value in position]
        return [i for i, carry in enumerate(self.carries) if carry in seen]

    def body_for(self, items: Sequence[Value]) -> tuple[Graph, list[int]]:
        """Return the graph of one step, and which carries it keeps.

        It takes those carries, the slices and the constants. It returns the next carries, then
        one step of each stacked item.
        """
        kept = self.carries_behind(items)
        inputs = (*(self.carries[i] for i in kept), *self.slices, *self.constants)
        stacked = [item.attrs.value for item in items if item.attrs.kind == "stacked"]
        return Graph(inputs, (*(self.nexts[i] for i in kept), *stacked)), kept


class Item(NamedTuple):
    kind: Literal["stacked", "final"]
    value: Value  # Of the body.


def _item(node: Value, item: Item) -> Value:
    assert item.kind == "stacked" or item.value in node.attrs.carries, "only a carry is final"
    steps = (node.attrs.length,) if item.kind == "stacked" else ()
    return Value("item", (node,), (*steps, *item.value.shape), item.value.dtype, item)


PRIMITIVES["loop"] = Primitive("call", rebuild=lambda y, *inputs: y.attrs.node(inputs))
PRIMITIVES["item"] = Primitive(
    "result", rebuild=lambda y, loop: _item(loop, y.attrs), numpy=lambda y, arrays: arrays[y.attrs]
)


def stacked(node: Value, value: Value) -> Value:
    """Return the body's `value` in every step, along a new axis 0, in the sequences' order."""
    loop = node.attrs
    shape = (loop.length, *value.shape)
    source = value.inputs[0] if value.op == "reshape" else value
    if source in loop.slices and not loop.guarded:
        return reshape(node.inputs[loop.inputs.index(source)], shape)
    return reshape(_item(node, Item("stacked", source)), shape)


def final(node: Value, carry: Value) -> Value:
    """Return what `carry` holds after the last step."""
    return _item(node, Item("final", carry))


def scan(
    body: Body,
    carries: Sequence[Value],
    sequences: Sequence[Value],
    reverse: bool = False,
    length: int | None = None,
) -> tuple[list[Value], list[Value]]:
    """Run `body(carries, slices) -> (next carries, outputs)` along axis 0 of the sequences.

    Return the last carries and the stacked outputs. The body is called once, on placeholders. It
    may use outer values, and what it computes from those alone runs once, before the loop.
    """
    given = [length, *(sequence.shape[0] for sequence in sequences)]
    lengths = distinct(size for size in given if size is not None)
    if len(lengths) != 1:
        raise MXNetError(f"sequences must have one length along axis 0, got {list(sequences)}")
    steps = lengths[0]
    if steps > MOST_STEPS:
        raise MXNetError(f"a loop has at most {MOST_STEPS:,} steps, got {steps:,}")
    states = [placeholder(*carry.type) for carry in carries]
    slices = [placeholder(sequence.shape[1:], sequence.dtype) for sequence in sequences]
    nexts, outputs = body(list(states), list(slices))
    if [value.type for value in nexts] != [value.type for value in states]:
        raise MXNetError(f"a step must keep its states' types, {states}, but returns {list(nexts)}")
    if steps == 0:
        return list(carries), [constant(0, y.dtype, (0, *y.shape)) for y in outputs]

    outer = _outer_values([*nexts, *outputs], [*states, *slices])
    stand_ins = {value: placeholder(*value.type) for value in outer}
    inside = substitute([*nexts, *outputs], stand_ins)
    nexts, outputs = tuple(inside[: len(states)]), tuple(inside[len(states) :])
    loop = Loop(
        tuple(states), tuple(slices), tuple(stand_ins.values()), nexts, outputs, steps, reverse
    )
    node = loop.node([*carries, *sequences, *outer])
    return [final(node, state) for state in states], [stacked(node, y) for y in outputs]


def _outer_values(results: Sequence[Value], own: Sequence[Value]) -> list[Value]:
    """Return the values that the body uses but that follow from none of its `own` inputs."""
    first = min((value.serial for value in own), default=0)
    inside, used = set(own), dict.fromkeys(results)
    for value in ancestors(results, _OlderThan(first)):
        if not inside.isdisjoint(value.inputs):
            inside.add(value)
            used.update(dict.fromkeys(value.inputs))
    outer: dict[Value, None] = {}
    for value in used:
        # These views cost nothing inside. A slice stays outside, and with it the padding that its
        # gradient needs.
        base = value
        while base.op in ("reshape", "transpose", "broadcast"):
            base = base.inputs[0]
        if value not in inside and base.op != "constant":
            outer[base] = None
    return list(outer)


@dataclasses.dataclass
class _OlderThan:
    serial: int

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and value.serial < self.serial


def region(
    body: Callable[[list[Value]], Sequence[Value]],
    inputs: Sequence[Value],
    guard: Value | None = None,
    recomputed: bool = False,
) -> list[Value]:
    """Return `body(inputs)`, which must use no other values, as a region of its own.

    With a `guard` of one element it runs only if that is not zero, and otherwise gives zeros.
    If it is `recomputed`, the backward pass runs it again rather than save what it computed.
    """
    slices = tuple(placeholder(*value.type) for value in inputs)
    outputs = tuple(body(list(slices)))
    loop = Loop((), slices, (), (), outputs, 1, False, guard is not None, recomputed)
    guards = [] if guard is None else [reshape(cast(guard, boolean), ())]
    node = loop.node([*(reshape(value, (1, *value.shape)) for value in inputs), *guards])
    return [reshape(stacked(node, output), output.shape) for output in outputs]
