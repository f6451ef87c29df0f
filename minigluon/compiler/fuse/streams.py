"""How a loop's body sees outer memory, which moves on with each step."""

from __future__ import annotations

import math
from typing import NamedTuple

from minigluon.compiler.fuse.kernel import Location
from minigluon.compiler.fuse.plan import Binding, Pointer
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.access import Access


class Stream(NamedTuple):
    """A buffer of the body: where it starts in each step, and how its value lies from there."""

    binding: Binding
    access: Access


def fixed(value: Value, location: Location) -> Stream:
    buffer, access = location
    return Stream(Binding(Pointer(buffer, access.offset, value.dtype)), access._replace(offset=0))


def has_steps(sequence: Value, access: Access) -> bool:
    """Tell whether the steps of a sequence lie one stride apart."""
    axes = access.split((sequence.shape[0], math.prod(sequence.shape[1:])))
    return access.through is None and axes is not None and len(axes[0]) <= 1


def stepping(sequence: Value, location: Location, reverse: bool) -> Stream:
    (buffer, access), length = location, sequence.shape[0]
    axes = access.split((length, sequence.size // length)) if sequence.size else None
    along, within = axes or ((), ())
    stride = along[0][1] if along else 0
    start = Pointer(buffer, access.offset + (length - 1) * stride * reverse, sequence.dtype)
    return Stream(Binding(start, -stride if reverse else stride), Access.of(within))


class Carry(NamedTuple):
    """A value that goes back and forth between the two halves of a buffer."""

    value: Value
    buffer: int

    def after(self, steps: int) -> Location:
        size = self.value.size
        return Location(self.buffer, Access.of([(size, 1)], steps % 2 * size))

    @property
    def read(self) -> Stream:
        start = Pointer(self.buffer, 0, self.value.dtype)
        return Stream(Binding(start, self.value.size, True), Access.dense(self.value.size))

    @property
    def written(self) -> Binding:
        size = self.value.size
        return Binding(Pointer(self.buffer, size, self.value.dtype), -size, True)
