"""The steps of loops, and how a body sees outer memory, which moves on with each step."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, MutableMapping, Sequence
from typing import NamedTuple

from minigluon.base import boolean, uint8
from minigluon.compiler import ir
from minigluon.compiler.fuse.builder import PlanBuilder
from minigluon.compiler.fuse.calls import MANY_USES
from minigluon.compiler.fuse.outputs import operand_layouts
from minigluon.compiler.fuse.plan import Binding, Location, Plan, Pointer, Repeat, Repeats
from minigluon.compiler.fuse.segment import Group
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.simplify import simplify
from minigluon.compiler.sizes import size_dict

_PlanBody = Callable[[Graph, Sequence[Access]], Plan]


def add_loops(plan: PlanBuilder, groups: list[Group], plan_body: _PlanBody) -> dict[Group, Repeat]:
    """Add loops that do not depend on each other. Those of equal work form one step."""
    repeats: dict[Group, Repeat] = {}
    finals: dict[Value, Location] = {}
    alike: MutableMapping[int, list[Repeat]] = size_dict()
    for group in groups:
        repeat, own_finals = _prepare(plan, group.nodes[0], plan_body)
        repeats[group] = repeat
        finals |= own_finals
        alike.setdefault(repeat.times * repeat.body.work, []).append(repeat)
    plan.steps += map(Repeats, alike.values())
    for item, location in finals.items():
        stand_in = ir.placeholder(*item.type)
        plan.locations[stand_in] = location
        with ir.originating(item.origin):
            plan.copy(stand_in, plan.destination(item))
    return repeats


def _prepare(
    plan: PlanBuilder, node: Value, plan_body: _PlanBody
) -> tuple[Repeat, dict[Value, Location]]:
    """Add the steps that come before a loop. Return it, and where its final carries will lie."""
    loop, items = node.attrs, plan.graph.users[node]
    graph, kept = loop.body_for(items)
    outer = dict(zip(loop.inputs, node.inputs))

    carries = {}
    for value in (loop.carries[position] for position in kept):
        halves = plan.temporary(ir.placeholder((2, value.size), value.dtype))
        carries[value] = _Carry(value, halves.buffer)
        plan.copy(outer[value], carries[value].after(0))
    reads = [carry.read for carry in carries.values()]
    for value in loop.slices:
        location = plan.in_memory(outer[value], functools.partial(_has_steps, outer[value]))
        reads.append(_stepping(outer[value], location, loop.reverse))
    graph = simplify(graph)
    layouts = operand_layouts(graph) if loop.length >= MANY_USES else {}
    reads += [_invariant(plan, outer[value], layouts.get(value)) for value in loop.constants]

    body = plan_body(graph, [stream.access for stream in reads])
    scratch = plan.temporary(ir.placeholder((body.arena_bytes,), uint8)).buffer
    stacks = [item for item in items if item.attrs.kind == "stacked"]
    bindings = [
        *(stream.binding for stream in reads),
        *(carry.written for carry in carries.values()),
        *(_stepping(item, plan.destination(item), loop.reverse).binding for item in stacks),
        Binding(Pointer(scratch, 0, uint8)),
    ]
    guard = None
    if loop.guarded:
        for item in stacks:
            plan.fill(item, ir.constant(0, item.dtype))
        buffer, access = plan.in_memory(node.inputs[-1], lambda access: access.through is None)
        guard = Pointer(buffer, access.offset, boolean)
    finals = {x: carries[x.attrs.value].after(loop.length) for x in items if x not in stacks}
    return Repeat(body, loop.length, bindings, guard), finals


class _Stream(NamedTuple):
    """A buffer of the body: where it starts in each step, and how its value lies from there."""

    binding: Binding
    access: Access


def _invariant(plan: PlanBuilder, value: Value, layout: Access | None) -> _Stream:
    """Return a value that every step reads, after copying it into `layout` if there is one."""
    location = plan.in_memory(value, lambda access: access.through is None)
    if layout and layout != location.access._replace(offset=0):
        location = plan.temporary(value, layout)
        plan.copy(value, location)
    buffer, access = location
    return _Stream(Binding(Pointer(buffer, access.offset, value.dtype)), access._replace(offset=0))


def _has_steps(sequence: Value, access: Access) -> bool:
    """Tell whether the steps of a sequence lie one stride apart."""
    axes = access.split((sequence.shape[0], math.prod(sequence.shape[1:])))
    return access.through is None and axes is not None and len(axes[0]) <= 1


def _stepping(sequence: Value, location: Location, reverse: bool) -> _Stream:
    (buffer, access), length = location, sequence.shape[0]
    axes = access.split((length, sequence.size // length)) if sequence.size else None
    along, within = axes or ((), ())
    stride = along[0][1] if along else 0
    offset = access.offset
    if reverse:
        offset, stride = offset + (length - 1) * stride, -stride
    return _Stream(Binding(Pointer(buffer, offset, sequence.dtype), stride), Access.of(within))


class _Carry(NamedTuple):
    """A value that goes back and forth between the two halves of a buffer."""

    value: Value
    buffer: int

    def after(self, steps: int) -> Location:
        size = self.value.size
        return Location(self.buffer, Access.of([(size, 1)], steps % 2 * size))

    @property
    def read(self) -> _Stream:
        start = Pointer(self.buffer, 0, self.value.dtype)
        return _Stream(Binding(start, self.value.size, True), Access.dense(self.value.size))

    @property
    def written(self) -> Binding:
        size = self.value.size
        return Binding(Pointer(self.buffer, size, self.value.dtype), -size, True)
