"""Why a block was traced or planned again. A miss in the cache leaves a note, read on demand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from minigluon.compiler.ir import Type
from minigluon.context import Context
from minigluon.core.tracing.nesting import CallStructure, unflatten_call
from minigluon.ops.precision import Policy


class Miss(NamedTuple):
    """A call for which there was no program."""

    call: CallStructure
    types: list[Type]
    ctx: Context
    training: bool
    recording: bool
    policy: Policy | None
    line: tuple[str, int]
    traced: bool  # Whether the Python code ran. Otherwise its graph only got a new plan.
    reads_types: bool
    state: str  # The attribute or variable that had changed, if one had.


def reasons(misses: Sequence[Miss]) -> list[str]:
    """Say for each miss but the first how it differs from the most similar one before it."""
    found = []
    for position, miss in enumerate(misses[1:], 1):
        changes = min((list(_changes(x, miss)) for x in reversed(misses[:position])), key=len)
        if miss.state:
            changes.append(f"{miss.state} had changed")
        why = "; ".join(changes) or (
            "a block or parameter in it was changed, or its program had left the cache"
        )
        if miss.traced and miss.reads_types and any(x.startswith("input") for x in changes):
            why += "; the code reads a shape or dtype"
        what = "traced" if miss.traced else "planned"
        found.append(f"{what} again at {miss.line[0]}:{miss.line[1]}: {why}")
    return found


def _changes(old: Miss, new: Miss) -> Iterator[str]:
    if old.call != new.call:
        yield f"the arguments were {_shown(old)}, and are {_shown(new)}"
    for position, (before, now) in enumerate(zip(old.types, new.types)):
        if before != now:
            yield f"input {position} was {before}, and is {now}"
    for name in ("ctx", "training", "recording"):
        if getattr(old, name) != getattr(new, name):
            yield f"{name} was {getattr(old, name)}, and is {getattr(new, name)}"
    if old.policy != new.policy:
        yield "the mixed-precision policy changed"


class _Array:
    def __init__(self, text: str = "array") -> None:
        self._text = text

    def as_np_ndarray(self) -> _Array:
        return _Array("np.ndarray")

    def __repr__(self) -> str:
        return self._text


def _shown(miss: Miss) -> str:
    args, kwargs = unflatten_call(miss.call, iter(_Array, None))
    parts = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
    return f"({', '.join(parts):.200})"
