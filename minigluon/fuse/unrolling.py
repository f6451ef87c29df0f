"""A loop as steps: the plan of its body, repeated on other memory for each step."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from minigluon.fuse.kernel import Location
from minigluon.fuse.plan import Guard, Kernel, Operand, Plan, Pointer, Step
from minigluon.ir import Value
from minigluon.ir.access import Access


class Carry(NamedTuple):
    """A carry starts in one buffer and goes back and forth with a second. It ends in a third."""

    first: int
    second: int
    last: int


class Stream(NamedTuple):
    """What the body sees of an outer value: at step `t`, `access` from `start + t * stride` on."""

    buffer: int
    start: int
    stride: int
    access: Access

    @staticmethod
    def fixed(location: Location) -> Stream:
        buffer, access = location
        return Stream(buffer, access.offset, 0, access._replace(offset=0))


def has_steps(sequence: Value, access: Access) -> bool:
    """Tell whether the steps of a sequence lie one stride apart."""
    axes = access.split((sequence.shape[0], math.prod(sequence.shape[1:])))
    return access.through is None and axes is not None and len(axes[0]) <= 1


def stepping(sequence: Value, location: Location) -> Stream:
    axes = (
        location.access.split((sequence.shape[0], sequence.size // sequence.shape[0]))
        if sequence.size
        else None
    )
    along, within = axes or ((), ())
    stride = along[0][1] if along else 0
    return Stream(location.buffer, location.access.offset, stride, Access.of(within))


def unrolled(
    body: Plan, order: range, carries: Sequence[Carry], streams: Sequence[Stream], arena: int
) -> list[Step]:
    """Return every step of a loop. `streams` are the body's other inputs and results."""
    steps, reads = [], body.inputs - len(carries)
    for count, t in enumerate(order):
        now = [(carry[count % 2], 0) for carry in carries]
        then = [(carry.last if t == order[-1] else carry[1 - count % 2], 0) for carry in carries]
        others = [(stream.buffer, stream.start + t * stream.stride) for stream in streams]
        steps += _relocated(body, [*now, *others[:reads], *then, *others[reads:]], arena)
    return steps


def _relocated(body: Plan, places: Sequence[tuple[int, int]], arena: int) -> list[Step]:
    """Return the steps of `body` inside an outer plan.

    `places` gives each of its inputs and results an outer (buffer, element). Its temporaries lie
    in the outer buffer `arena`.
    """

    def moved(pointer: Pointer) -> Pointer:
        if pointer.buffer < len(places):
            buffer, offset = places[pointer.buffer]
        else:
            buffer = arena
            offset = body.temporaries[pointer.buffer - len(places)] // pointer.dtype.itemsize
        return Pointer(buffer, pointer.offset + offset, pointer.dtype)

    def operand_at(pointer: Pointer, operand: Operand) -> Operand:
        return Operand(pointer.buffer, operand.access._replace(offset=pointer.offset), *operand[2:])

    steps: list[Step] = []
    for step in body.steps:
        pointers = [moved(pointer) for pointer in step.pointers]
        if isinstance(step, Kernel):
            steps.append(dataclasses.replace(step, pointers=pointers))
        elif isinstance(step, Guard):
            steps.append(Guard(pointers[0], step.skip))
        else:
            *inputs, result = map(operand_at, pointers, (*step.inputs, step.result))
            steps.append(dataclasses.replace(step, inputs=inputs, result=result))
    return steps
