"""Checking, in each call, that what a trace read is as it was.

The reads are in order, and each names its holder by a position in a list of things. A few of those
are given, such as the blocks. A check finds the others afresh, so `self.config.sizes` may lead to
another object and another list, if only their contents are equal:

    things[1].config is a Config, and becomes things[2]
    things[2].sizes is a list, and becomes things[3]
    things[3] holds (3, 4)

Most reads find a constant in a given holder. As long as the very same objects lie in all those
places, which a `_Poll` tells quickly, only the remaining reads are checked.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from operator import is_not
from typing import Any, NamedTuple

from minigluon.compiler.sizes import Formula, current_example, formulas_in
from minigluon.core.tracing.state.kinds import CONTAINERS, Kind, kind_of, same_constant
from minigluon.core.tracing.state.places import (
    ATTRIBUTE,
    CLASS_ITEM,
    CONTENTS,
    FIELD,
    ITEM,
    MISSING,
    Access,
    Place,
)

ARGUMENTS = 0  # The position of a call's `(args, kwargs)` among the things.


class Found(NamedTuple):
    """A value that becomes `things[position]`. It must be a `cls`, and be described as before."""

    position: int
    cls: type | None = None  # None admits anything.
    describe: Callable[[Any], Any] | None = None
    description: Any = None


class Again(NamedTuple):
    """A value that must be `things[position]`, which an earlier read found."""

    position: int


class Read(NamedTuple):
    place: Place
    expected: Any  # A constant, a `Found` or an `Again`. For contents, a tuple of those.
    label: str  # What a user would call the place.


class Variable(NamedTuple):
    """A place, with the very object that holds it."""

    holder: Any
    access: Access
    key: Any
    label: str

    def get(self) -> Any:
        return self.access.get(self.holder, self.key)

    def put(self, value: Any) -> None:
        self.access.put(self.holder, self.key, value)

    def holds(self, value: Any) -> bool:
        return same_constant(self.get(), value)


@dataclasses.dataclass
class Mismatch:
    label: str
    is_new_shape: bool = False  # Whether an array in an argument has just another type.
    number: Variable | None = None  # The place, if it has just another `int` or `float`.


def _matches(expected: Any, value: Any, things: list[Any]) -> bool:
    if type(expected) is Found:
        position, cls, describe, description = expected
        things[position] = value
        if cls is not None and type(value) is not cls:
            return False
        return describe is None or describe(value) == description
    if type(expected) is Again:
        return value is things[expected.position]
    return same_constant(expected, value)


def _first_failing(reads: Sequence[Read], things: list[Any]) -> Read | None:
    for read in reads:
        (holder, access, key), expected, _ = read
        value = access.get(things[holder], key)
        if access is not CONTENTS:
            if value is not expected and not _matches(expected, value, things):
                return read
        elif len(value) != len(expected):
            return read
        else:
            for wanted, item in zip(expected, value):
                if item is not wanted and not _matches(wanted, item, things):
                    return read
    return None


class _Poll:
    """The very objects that some reads find now. Each loop here runs in every call of a block."""

    def __init__(self, reads: Sequence[Read], things: list[Any]) -> None:
        self._items: list[tuple[Mapping[str, Any], str, Any]] = []
        self._absent: list[tuple[Mapping[str, Any], str]] = []
        self._attributes: list[tuple[Any, str, Any]] = []
        self._views: list[tuple[Any, list[Any]]] = []  # Each shows contents as they change.
        for (position, access, key), _, _ in reads:
            holder = things[position]
            if access is CONTENTS:
                views = [holder, holder.values()] if isinstance(holder, dict) else [holder]
                self._views += [(view, list(view)) for view in views]
            elif access is ATTRIBUTE:
                self._attributes.append((holder, key, access.get(holder, key)))
            else:
                mapping = holder if access is ITEM else vars(holder)
                if key in mapping:
                    self._items.append((mapping, key, mapping[key]))
                else:
                    self._absent.append((mapping, key))

    def holds(self) -> bool:
        try:
            for mapping, key, value in self._items:
                if mapping[key] is not value:
                    return False
        except KeyError:
            return False
        for mapping, key in self._absent:
            if key in mapping:
                return False
        for holder, key, value in self._attributes:
            if getattr(holder, key, MISSING) is not value:
                return False
        for view, items in self._views:
            if len(view) != len(items) or any(map(is_not, view, items)):
                return False
        return True


class Guards:
    """The `reads` of one trace. `given` has the things that no read finds, and None for the others.
    The last is a spare one, which nothing reads.

    The things at `exclusive` were objects, or were changed, so each must be found only once among
    those and the `shared` ones. `resizable` are the arrays inside the arguments.
    """

    def __init__(
        self,
        reads: Sequence[Read],
        given: list[Any],
        exclusive: Sequence[int],
        shared: Sequence[int],
        resizable: set[int],
    ) -> None:
        self._reads, self._given, self._resizable = reads, given, resizable
        self._exclusive, self._shared = exclusive, shared
        self._flat = _flat_containers(reads, given)
        self._polled: list[Read] = []
        self._others: list[Read] = []
        for read in reads:
            if self._can_poll(read):
                self._polled.append(read)
            else:
                self._others.append(read)
        # The latest poll, with the things that go with it: the given ones and the flat containers.
        self._latest: tuple[_Poll, list[Any]] | None = None
        self._culprit: Read | None = None  # A constant that was wrong last time is likely so again.

    def _can_poll(self, read: Read) -> bool:
        holder, access, _ = read.place
        if access is CONTENTS:
            return holder in self._flat
        if self._given[holder] is None or access not in (ITEM, FIELD, CLASS_ITEM, ATTRIBUTE):
            return False
        return type(read.expected) not in (Found, Again) or read.expected.position in self._flat

    def check(self, args: Any, kwargs: Any) -> list[Any] | Mismatch:
        """Return the things of this call, or what has changed."""
        latest = self._latest
        if self._culprit is not None:
            if _first_failing([self._culprit], self._given):
                return self._mismatch(self._culprit, self._given)
            self._culprit = None
        if latest is None or not latest[0].holds():
            return self._check_all(args, kwargs)
        if not self._others and not self._exclusive:
            return latest[1]
        return self._check(self._others, latest[1], args, kwargs)

    def _check(
        self, reads: Sequence[Read], start: list[Any], args: Any, kwargs: Any
    ) -> list[Any] | Mismatch:
        things = start.copy()
        things[ARGUMENTS] = args, kwargs
        if (failed := _first_failing(reads, things)) is not None:
            return self._mismatch(failed, things)
        if self._exclusive:
            identities = {id(things[position]) for position in self._exclusive}
            others = (id(things[position]) for position in self._shared)
            if len(identities) < len(self._exclusive) or not identities.isdisjoint(others):
                return Mismatch("which objects are one and the same")
        return things

    def _check_all(self, args: Any, kwargs: Any) -> list[Any] | Mismatch:
        self._latest = None
        things = self._check(self._reads, self._given, args, kwargs)
        if isinstance(things, list):
            settled = self._given.copy()
            for position in self._flat:
                settled[position] = things[position]
            poll = _Poll(self._polled, settled)
            if not _first_failing(self._polled, settled.copy()):  # Another thread may have written.
                self._latest = poll, settled
        return things

    def _mismatch(self, read: Read, things: list[Any]) -> Mismatch:
        holder, access, _ = read.place
        expected = read.expected if access is CONTENTS else [read.expected]
        if self._given[holder] is not None and _all_constant(expected):
            self._culprit = read
        for item in expected:
            if type(item) is Found and item.position in self._resizable:
                value = things[item.position]
                if type(value) is item.cls and not _matches(item, value, things):
                    return Mismatch(read.label, is_new_shape=True)
        if type(read.expected) in (int, float) and access in (FIELD, ITEM, CLASS_ITEM, ATTRIBUTE):
            variable = Variable(things[holder], access, read.place.key, read.label)
            if type(variable.get()) is type(read.expected):
                return Mismatch(read.label, number=variable)
        return Mismatch(read.label)

    def freed(self, held: Sequence[tuple[Formula, Variable]]) -> Guards:
        """Return guards that expect no certain value where the trace read a free number.

        One that a variable `held` must be what that holds now. Others came from the arguments.
        """
        anything = len(self._given) - 1
        example = current_example()

        def free(expected: Any) -> Any:
            for number, variable in held:
                if expected is number:
                    return Found(anything, None, variable.holds, True)
            is_atom = type(expected) is not Found and kind_of(expected) is Kind.ATOM
            if is_atom and example and any(x.space is example.space for x in formulas_in(expected)):
                return Found(anything)
            return expected

        reads = []
        for place, expected, label in self._reads:
            is_many = place.access is CONTENTS
            reads.append(
                Read(place, tuple(map(free, expected)) if is_many else free(expected), label)
            )
        return Guards(reads, self._given, self._exclusive, self._shared, self._resizable)


def _all_constant(expected: Sequence[Any]) -> bool:
    return {Found, Again}.isdisjoint(map(type, expected))


def _flat_containers(reads: Sequence[Read], given: list[Any]) -> set[int]:
    """Return the plain containers that lie right in a given holder, and hold only constants."""
    direct, flat = set(), set()
    for (holder, access, _), expected, _ in reads:
        if access is CONTENTS:
            if holder in direct and _all_constant(expected):
                flat.add(holder)
        elif given[holder] is not None and type(expected) is Found and expected.cls in CONTAINERS:
            direct.add(expected.position)
    return flat
