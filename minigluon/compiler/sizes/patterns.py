"""Finding which sizes and numbers of a series of calls are to be free. Users mark nothing.

A call is a row of *slots*: the sizes of its arrays, the Python numbers among its arguments, and
those in attributes that keep changing. The first call is traced as it is. In later ones, the slots
that have changed become symbols, and sizes that change together share one:

>>> history = History([8, 20, 64, 8, 20], sizes=5)  # Data (8, 20, 64), and a mask (8, 20).
>>> pattern = history.pattern_for([8, 31, 64, 8, 31])
>>> pattern.symbols
{1: 0, 4: 0}
>>> pattern.values_in([8, 77, 64, 8, 77]), pattern.values_in([4, 77, 64, 4, 77])
((77,), None)

Sizes 0 and 1 vanish and broadcast in ways of their own, so they are never free.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from minigluon.compiler.sizes.examples import Space, Values
from minigluon.compiler.sizes.formulas import symbol

Slots = list[Any]

CHANGES_OF_A_NUMBER = 2  # Before it is free. One that has had just two values may be a switch.
_LIMIT = 2**63


def spelling(slot: float | None) -> Hashable:
    return slot if type(slot) is int else repr(slot)  # 0.0 is not -0.0, and NaN is itself.


class Pattern:
    """The slots of one trace: `symbols` has a symbol for some, and the others are as in `slots`."""

    def __init__(self, slots: Slots, symbols: dict[int, int], sizes: int) -> None:
        self.symbols, self._slots = symbols, slots
        self._plain = [(at, spelling(x)) for at, x in enumerate(slots) if at not in symbols]
        first = {number: at for at, number in reversed(symbols.items())}
        self._sources = [first[number] for number in range(len(first))]  # A slot for each symbol.
        self.space = Space(sizes=sum(at < sizes for at in self._sources))

    def values_in(self, slots: Slots) -> Values | None:
        """Return the symbols' values in a call, or None if it does not have this pattern."""
        values = tuple([slots[at] for at in self._sources])
        fits = (
            all(type(slots[at]) is type(self._slots[at]) for at in self._sources)
            and all(abs(value) < _LIMIT for value in values)
            and all(size >= 2 for size in values[: self.space.sizes])
            and all(slots[at] == values[number] for at, number in self.symbols.items())
            and all(spelling(slots[at]) == text for at, text in self._plain)
        )
        return values if fits else None

    def free_slots(self) -> Slots:
        """Return the slots, with the current example's symbols among them."""
        slots = list(self._slots)
        for at, number in self.symbols.items():
            slots[at] = symbol(number)
        return slots


class History:
    """What has changed among calls that differ only in their slots. The first `sizes` are sizes."""

    def __init__(self, slots: Slots, sizes: int) -> None:
        self._first, self._latest, self._sizes = slots, slots, sizes
        self._changes = [0] * len(slots)
        self.pinned: dict[int, str] = {}  # The slots whose values the code needs, and why.
        self.compiles = True  # Whether the latest trace could run. If not, no free one would.

    def note(self, slots: Slots) -> None:
        self._changes, self._latest = self._changes_with(slots), slots

    def _changes_with(self, slots: Slots) -> list[int]:
        """Further slots are attributes, which are only added once they have changed enough."""
        counted = zip(self._changes, self._latest, slots)
        changes = [count + (spelling(before) != spelling(now)) for count, before, now in counted]
        return changes + [CHANGES_OF_A_NUMBER] * (len(slots) - len(changes))

    def pattern_for(self, slots: Slots) -> Pattern | None:
        """Return the pattern in which to trace a call, or None if nothing in it is to be free."""
        symbols: dict[int, int] = {}
        courses: dict[Hashable, int] = {}
        for at, (slot, changes) in enumerate(zip(slots, self._changes_with(slots))):
            if slot is None or at in self.pinned:
                continue
            if at < self._sizes and changes and slot >= 2:
                symbols[at] = courses.setdefault((self._first[at], slot), len(courses))
            elif at >= self._sizes and changes >= CHANGES_OF_A_NUMBER and abs(slot) < _LIMIT:
                symbols[at] = courses.setdefault(at, len(courses))
        return Pattern(slots, symbols, self._sizes) if symbols and self.compiles else None
