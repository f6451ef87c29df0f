"""The places that one trace has read or written, with what they held before."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any

from minigluon.core.methods import Array
from minigluon.core.tracing.state.bytecode import Use
from minigluon.core.tracing.state.guards import ARGUMENTS, Again, Found, Guards, Read
from minigluon.core.tracing.state.kinds import (
    CONTAINERS,
    Kind,
    has_plain_fields,
    is_passed_as_it_is,
    kind_of,
)
from minigluon.core.tracing.state.places import (
    BYTES,
    CONTENTS,
    END,
    FIELD,
    FIELD_NAMES,
    ITEM,
    MISSING,
    SIZE,
    Place,
    is_only_read,
    settings_of,
)

Change = tuple[Place, Any]  # With its new value.

# Comparing more than this in each call would take many milliseconds.
_MOST_BYTES, _MOST_ITEMS = 16 << 20, 250_000

_DESCRIBERS: dict[Kind, Callable[[Any], Any]] = {
    Kind.ARRAY: operator.attrgetter("_type", "_ctx"),
    Kind.CONTAINER: settings_of,
}


class Ledger:
    """`look_into(position)` is called once for each object, function and the like that turns up.

    That work waits in a queue until `catch_up`, since state may nest deeper than Python's stack.
    """

    def __init__(
        self,
        args: Any,
        kwargs: Any,
        look_into: Callable[[int], None],
        refuse: Callable[[str], None],
    ) -> None:
        self.things: list[Any] = []
        self.labels: list[str] = []
        self.given: set[int] = set()  # The things that are the same in every call.
        self.in_arguments = {ARGUMENTS}
        self.assignments = 0
        self.stored_names: set[str] = set()  # Those that the text of the code assigns to.
        self._look_into, self._refuse = look_into, refuse
        self._positions: dict[int, int] = {}  # By the id of a thing.
        self._held: set[int] = set()
        self._reads: list[Read] = []
        self._before: dict[Place, Any] = {}
        self._read: set[Place] = set()
        self._assigned: set[Place] = set()
        self._variables: set[Place] = set()
        self._field_names: dict[int, set[str]] = {}
        self._waiting: collections.deque[Callable[[], None]] = collections.deque()
        self._add((args, kwargs), "an argument")
        self.read(Place(ARGUMENTS, CONTENTS))

    def catch_up(self) -> None:
        while self._waiting:
            self._waiting.popleft()()

    # Things

    def position_of(self, thing: Any) -> int | None:
        return self._positions.get(id(thing))

    def _add(self, thing: Any, label: str) -> int:
        self._positions[id(thing)] = len(self.things)
        self.things.append(thing)
        self.labels.append(label)
        return len(self.things) - 1

    def give(self, holder: Any, label: str) -> int:
        """Return the position of a holder that is the same in every call."""
        position = self.position_of(holder)
        if position is None:
            self.given.add(position := self._add(holder, label))
        elif position not in self.given:  # A module's dict, which the code has as a container too.
            self.hold(holder, label)
        return position

    def hold(self, thing: Any, label: str) -> None:
        """Look into something that the code gets from no known place, or from a constant."""
        kind = kind_of(thing)
        if kind is Kind.ATOM or thing is MISSING or id(thing) in self._held:
            return
        self._held.add(id(thing))
        if kind is Kind.UNIQUE:
            self._waiting.append(functools.partial(self._look_into, self.give(thing, label)))
        else:
            self.read(Place(self.give([thing], label), CONTENTS))

    # Reads

    def _current(self, place: Place) -> Any:
        return place.access.get(self.things[place.holder], place.key)

    def _label(self, place: Place) -> str:
        holder = self.labels[place.holder]
        if place.access is ITEM:
            return f"the global {place.key}"
        return holder if place.key in (None, "cell_contents") else f"{holder}.{place.key}"

    def touch(self, place: Place) -> Any:
        """Return what `place` held at the start. From now on, a change of it is noticed."""
        if place not in self._before:
            self._before[place] = MISSING if self._is_new_field(place) else self._current(place)
        return self._before[place]

    def _is_new_field(self, place: Place) -> bool:
        """Tell whether the code has put this field into a `__dict__` that it was given."""
        names = self._field_names.get(place.holder)
        return place.access is FIELD and names is not None and place.key not in names

    def touch_variable(self, place: Place) -> Any:
        """Do as `touch` for a global or the like, which other threads may well assign to."""
        self._variables.add(place)
        return self.touch(place)

    def read(self, place: Place, use: Use = Use.WHOLE) -> None:
        """Guard what `place` held at the start, unless the code has put something else there."""
        value = self.touch(place)
        if place not in self._read and place not in self._assigned:
            self._read.add(place)
            label, in_arguments = self._label(place), place.holder in self.in_arguments
            if place.access is CONTENTS:
                expected = tuple(self._expect(item, label, in_arguments) for item in value)
            else:
                expected = self._expect(value, label, in_arguments, use)
            self._reads.append(Read(place, expected, label))
        elif place in self._read and (position := self.position_of(value)) is not None:
            self._read_inside(position, use)  # An earlier use may have needed less.

    def _read_inside(self, position: int, use: Use) -> None:
        thing = self.things[position]
        kind = kind_of(thing)
        if kind is Kind.CONTAINER:
            self.touch(Place(position, CONTENTS))
            if use is Use.WHOLE or type(thing) not in CONTAINERS:
                self._read_later(Place(position, CONTENTS), len(thing) > _MOST_ITEMS)
            elif use is Use.SIZE:
                self._read_later(Place(position, SIZE))
        elif kind is Kind.BUFFER:
            self._read_later(Place(position, SIZE))
            if use is not Use.SIZE:
                size = getattr(thing, "nbytes", 0)
                has_objects = getattr(getattr(thing, "dtype", None), "hasobject", False)
                self._read_later(Place(position, BYTES), size > _MOST_BYTES or has_objects)

    def _read_later(self, place: Place, is_too_costly: bool = False) -> None:
        if is_too_costly:
            reason = f"{self._label(place)} holds too much to compare in each call"
            self._waiting.append(functools.partial(self._refuse, reason))
        elif place not in self._read:
            self._waiting.append(functools.partial(self.read, place))

    def read_all_fields(self, position: int) -> None:
        """Guard an object whose `__dict__` the code has, and may write to."""
        thing = self.things[position]
        if position not in self._field_names:
            self._field_names[position] = set(vars(thing))
            places = [Place(position, FIELD, name) for name in vars(thing)]
            names = tuple(x.key for x in places if self._before.get(x) is not MISSING)
            self._reads.append(Read(Place(position, FIELD_NAMES), names, self.labels[position]))
        for name in list(vars(thing)):
            if name not in getattr(type(thing), "_bookkeeping", ()):
                self.read(Place(position, FIELD, name))

    def _expect(self, value: Any, label: str, in_arguments: bool, use: Use = Use.WHOLE) -> Any:
        """Return what a guard is to expect in the place of `value`."""
        kind = kind_of(value)
        is_traced = isinstance(value, Array) and getattr(value, "_trace", None) is not None
        is_input = in_arguments and is_traced
        if kind is Kind.ATOM:
            return value
        if kind is Kind.UNIQUE and not is_input:
            self.hold(value, label)
            return value
        known = self.position_of(value)
        position = self._add(value, label) if known is None else known
        self._read_inside(position, use)
        if known is not None:
            return Again(position)
        if in_arguments:
            self.in_arguments.add(position)
        if is_input:
            return Found(position)  # Its type is part of the call's key.
        if has_plain_fields(type(value)):
            self._waiting.append(functools.partial(self._look_into, position))
        describe = _DESCRIBERS.get(kind)
        return Found(position, type(value), describe, describe(value) if describe else None)

    # Writes

    def note_assigned(self, place: Place) -> None:
        self._assigned.add(place)
        self.assignments += 1

    def assigned_values(self) -> list[Any]:
        return [self._current(place) for place in self._before if place in self._assigned]

    def changes(self) -> list[Change]:
        """Return the writes so far. Of a list that was not read, only the new items count."""
        for position, names in self._field_names.items():
            for name in vars(self.things[position]).keys() - names:
                self.touch(Place(position, FIELD, name))
        changes: list[Change] = []
        for place, old in self._before.items():
            new = self._current(place)
            if is_only_read(place):
                continue
            if place.access is BYTES:
                if new != old:
                    changes.append((place, new))
            elif place.access is CONTENTS:
                kept = len(new) >= len(old) and all(map(operator.is_, old, new))
                if kept and len(new) > len(old) and place not in self._read:
                    changes.append((Place(place.holder, END), new[len(old) :]))
                elif not kept or len(new) > len(old):
                    changes.append((place, new))
            elif place in self._assigned or (new is not old and self._may_be_ours(place)):
                changes.append((place, new))
        return changes

    def _may_be_ours(self, place: Place) -> bool:
        if place not in self._variables:
            return True
        name = self.labels[place.holder] if place.key == "cell_contents" else place.key
        return name in self.stored_names or "setattr" in self.stored_names

    def undo(self) -> None:
        for place, _ in self.changes():
            place = Place(place.holder, CONTENTS) if place.access is END else place
            place.access.put(self.things[place.holder], place.key, self._before[place])

    # The outcome

    def needs_arguments(self, changes: list[Change]) -> bool:
        """Tell whether a call must look into its arguments, beyond what its key says."""
        inside = (type(self.things[position]) for position in self.in_arguments)
        return bool(changes) or any(map(is_passed_as_it_is, inside))

    def guards(self, changes: list[Change]) -> Guards:
        reads = self._reads
        if not self.needs_arguments(changes):
            reads = [read for read in reads if read.place.holder not in self.in_arguments]
        changed = {place.holder for place, _ in changes}
        exclusive, shared, resizable = [], [], set()
        for position in _found_by(reads):
            thing = self.things[position]
            kind = kind_of(thing)
            if kind is Kind.OBJECT or position in changed:
                exclusive.append(position)
            elif kind is Kind.CONTAINER and not isinstance(thing, tuple):
                shared.append(position)
            elif kind is Kind.ARRAY and position in self.in_arguments:
                resizable.add(position)
        if not changed.intersection(exclusive):
            shared = []
        if len(exclusive) + len(shared) < 2:
            exclusive = []
        given = [x if at in self.given else None for at, x in enumerate(self.things)]
        return Guards(reads, [*given, None], exclusive, shared, resizable)

    def found_positions(self) -> dict[int, int]:
        """Return the position of each thing that guards find, by its id."""
        return {key: at for key, at in self._positions.items() if at not in self.given}

    def replaced(self, changes: list[Change]) -> list[Any]:
        """Return what the code read from places that it then gave other values."""
        gone: list[Any] = []
        for place, new in changes:
            if place.access is CONTENTS:
                staying = set(map(id, new))
                gone += [item for item in self._before[place] if id(item) not in staying]
            elif place in self._read and self._before[place] is not new:
                gone.append(self._before[place])
        return gone


def _found_by(reads: list[Read]) -> list[int]:
    positions = []
    for place, expected, _ in reads:
        items = expected if place.access is CONTENTS else [expected]
        positions += [item.position for item in items if type(item) is Found]
    return positions
