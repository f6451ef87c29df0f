"""A function's call as a row of slots, among which `sizes.patterns` finds what is to be free."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from minigluon.compiler.ir import Type
from minigluon.compiler.sizes.patterns import Slots
from minigluon.core.tracing.nesting import CallStructure, with_numbers


def slots_of(call: CallStructure, types: Sequence[Type]) -> tuple[Hashable, Slots]:
    """Return what calls that differ only in their slots have in common, and a call's slots."""
    slots: Slots = [size for kind in types for size in kind.shape]

    def take(number: float) -> type:
        slots.append(number)
        return type(number)

    return (with_numbers(call, take), *[(len(x.shape), x.dtype) for x in types]), slots


def with_slots(
    call: CallStructure, types: Sequence[Type], slots: Slots
) -> tuple[CallStructure, list[Type], Slots]:
    """Undo `slots_of`, with other slots. Those that are left over come last."""
    rest = iter(slots)
    types = [Type(tuple([next(rest) for _ in shape]), dtype) for shape, dtype in types]
    return with_numbers(call, lambda _: next(rest)), types, list(rest)
