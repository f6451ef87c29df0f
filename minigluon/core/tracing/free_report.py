"""What is free in the trace that serves a call, and what has changed and yet is not, in words."""

from __future__ import annotations

from minigluon.compiler.sizes import Example, describe
from minigluon.core.tracing.free_axes import with_slots
from minigluon.core.tracing.free_traces import Call, FreeTrace, FreeTraces


def _names(call: Call, traces: FreeTraces) -> list[str]:
    """Return what to call each slot."""
    names = [
        f"axis {axis} of input {position}"
        for position, kind in enumerate(call.types)
        for axis in range(len(kind.shape))
    ]
    watched = traces.variables.watched
    numbers = len(call.slots) - len(names) - len(watched)
    names += [f"number {position} among the arguments" for position in range(numbers)]
    return names + [variable.label if variable else "" for variable in watched]


def what_is_free(call: Call, traces: FreeTraces, free: FreeTrace) -> list[str]:
    pattern = free.pattern
    with Example(pattern.space, pattern.values_in(call.slots) or ()):
        _, types, _ = with_slots(call.structure, call.types, pattern.free_slots())
    lines = []
    for position, (shape, dtype) in enumerate(types):
        if any(type(size) is not int for size in shape):
            lines.append(f"input {position} is {dtype.name}[{', '.join(map(describe, shape))}]")
    names, sizes = _names(call, traces), sum(len(kind.shape) for kind in types)
    lines += [f"{names[at]} is n{number}" for at, number in pattern.symbols.items() if at >= sizes]
    if free.guards.conditions:
        lines.append(f"the trace holds while {free.guards}")
    return lines


def what_is_pinned(call: Call, traces: FreeTraces) -> list[str]:
    names = _names(call, traces)
    reasons = {names[at]: why for at, why in traces.reasons_pinned(call).items() if names[at]}
    return [f"{name} is not free: {why}" for name, why in (reasons | traces.unwatched).items()]
