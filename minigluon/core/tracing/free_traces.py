"""The traces of one function that have free sizes or numbers. Each serves many calls.

Such a trace is an attempt. If a size escapes, as into `range`, it is pinned, and the code is traced
again with a plain integer there. If the code raises, it is traced again with nothing free. So
code never has to be right on a formula in any but the ways that a formula supports.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from minigluon.base import NeedsValues
from minigluon.compiler.ir import Type
from minigluon.compiler.runtime import collector
from minigluon.compiler.runtime.location import user_line
from minigluon.compiler.sizes import Example, Guards
from minigluon.compiler.sizes.patterns import CHANGES_OF_A_NUMBER, History, Pattern, Slots
from minigluon.context import Context
from minigluon.core.tracing.calls import Traced
from minigluon.core.tracing.free_axes import slots_of, with_slots
from minigluon.core.tracing.nesting import CallStructure
from minigluon.core.tracing.state.observer import SETS_UP
from minigluon.core.tracing.state.variables import Variables
from minigluon.core.tracing.trace import Compiled
from minigluon.ops.precision import Policy
from minigluon.support.cache import LeastRecentlyUsed

_MOST_PER_KIND = 32

Mode = tuple[bool, bool, Policy | None, Context]  # Whether it trains, and whether it records.


class FreeTrace(NamedTuple):
    """It serves the calls that have its `pattern`, and pass both its `guards` and the trace's."""

    pattern: Pattern
    guards: Guards
    traced: Traced
    compiled: Compiled

    def at(self, slots: Slots) -> Compiled | None:
        """Return its program for a call, if it has the sizes and numbers for that."""
        values = self.pattern.values_in(slots)
        if values is None or self.traced.trace.stale or not self.guards.hold(values):
            return None
        program = self.compiled.program.at(Example(self.pattern.space, values))
        return self.compiled._replace(program=program)


class Call(NamedTuple):
    """A call, taken apart. Calls of one `kind` differ only in their slots and their `mode`."""

    structure: CallStructure
    types: Sequence[Type]
    kind: Hashable
    slots: Slots
    mode: Mode
    variables: Slots  # The last of the slots.


class FreeTraces:
    def __init__(self) -> None:
        self.variables = Variables(CHANGES_OF_A_NUMBER)
        self.unwatched: dict[str, str] = {}  # Why each variable that was given up is not free.
        self._histories: LeastRecentlyUsed[History] = LeastRecentlyUsed(64)
        self._traces: LeastRecentlyUsed[list[FreeTrace]] = LeastRecentlyUsed(64, len)

    def call_of(self, structure: CallStructure, types: Sequence[Type], mode: Mode) -> Call:
        kind, slots = slots_of(structure, types)
        variables = self.variables.numbers()
        return Call(structure, types, kind, slots + variables, mode, variables)

    def serving(self, call: Call) -> Iterator[tuple[FreeTrace, Compiled]]:
        """Yield the traces that suit a call's slots, the newest first, and their programs there."""
        for free in self._traces.get((call.kind, call.mode, len(call.slots))) or ():
            if (compiled := free.at(call.slots)) is not None:
                yield free, compiled

    def note(self, call: Call, compiles: bool) -> None:
        """Note a call that has been traced, or has a new program from an earlier trace."""
        history = self._histories.get(call.kind)
        if history is None:
            own = call.slots[: len(call.slots) - len(call.variables)]
            sizes = sum(len(kind.shape) for kind in call.types)
            history = self._histories.put(call.kind, History(own, sizes))
        history.note(call.slots)
        history.compiles = compiles

    def attempt(
        self,
        call: Call,
        trace: Callable[[CallStructure, list[Type]], Traced],
        replay: Traced | None,
    ) -> FreeTrace | Exception | None:
        """Return a new free trace, or what stopped it, or None if nothing is to be free.

        If there is a trace to `replay`, it serves all sizes, and the code need not run.
        """
        history = self._histories.get(call.kind)
        while history and (pattern := history.pattern_for(call.slots)):
            values = pattern.values_in(call.slots)
            assert values is not None
            with Example(pattern.space, values, locate=_place) as example:
                structure, types, numbers = with_slots(*call[:2], pattern.free_slots())
                try:
                    if replay is None or len(values) > pattern.space.sizes:
                        with self.variables.holding(numbers) as held:
                            traced = trace(structure, types)
                        traced = traced._replace(guards=traced.guards.freed(held))
                    else:
                        traced = replay
                    if traced.obstacle is not None and traced.obstacle.reason.startswith(SETS_UP):
                        return None  # A plain trace does that. Later calls may be free.
                    if traced.obstacle is not None:
                        return NeedsValues(traced.obstacle.reason)
                    with collector.paused():
                        compiled = traced.trace.compile(types)
                except Exception as error:  # With nothing free, the code raises it again, or works.
                    return error
            if not example.escaped:
                return self._keep(call, FreeTrace(pattern, Guards(example), traced, compiled))
            places = {at: example.escaped.get(number) for at, number in pattern.symbols.items()}
            self._pin(call, {at: f"{x} needs its value" for at, x in places.items() if x})
        return None

    def _keep(self, call: Call, free: FreeTrace) -> FreeTrace:
        key = call.kind, call.mode, len(call.slots)
        valid = [x for x in self._traces.get(key) or () if not x.traced.trace.stale]
        self._traces.put(key, [free, *valid[: _MOST_PER_KIND - 1]])
        return free

    def give_up(self, call: Call, error: Exception) -> None:
        """Note that code which fails on the free slots of `call` works on plain ones."""
        history = self._histories.get(call.kind)
        if history and (pattern := history.pattern_for(call.slots)):
            reason = f"with it free, the code raised {type(error).__name__}: {error}"
            self._pin(call, dict.fromkeys(pattern.symbols, reason))

    def _pin(self, call: Call, reasons: dict[int, str]) -> None:
        if history := self._histories.get(call.kind):
            history.pinned |= reasons
        watched = self.variables.watched
        for position, at in enumerate(range(len(call.slots) - len(watched), len(call.slots))):
            if at in reasons and (variable := watched[position]):
                self.unwatched[variable.label] = reasons[at]
                watched[position] = None

    def reasons_pinned(self, call: Call) -> dict[int, str]:
        """Return the slots that have changed and yet are not free, each with the reason."""
        history = self._histories.get(call.kind)
        return history.pinned if history else {}


def _place() -> str:
    return "{}:{}".format(*user_line())
