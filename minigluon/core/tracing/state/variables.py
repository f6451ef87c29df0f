"""Attributes and variables whose numbers keep changing, such as a temperature.

While the code is traced, such a place holds a free number, so the trace serves its later values.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from minigluon.compiler.sizes import is_free
from minigluon.core.tracing.state.guards import Variable
from minigluon.support.cache import LeastRecentlyUsed

_MOST = 16  # Each is read in every call.


class Variables:
    """A place is watched once it has had so many `changes`."""

    def __init__(self, changes: int) -> None:
        self.watched: list[Variable | None] = []  # One that is given up leaves its position empty.
        self._enough = changes
        self._changes: LeastRecentlyUsed[int] = LeastRecentlyUsed(64)

    def note_change(self, variable: Variable) -> None:
        name: Hashable = id(variable.holder), variable.key
        changes = self._changes.put(name, (self._changes.get(name) or 0) + 1)
        if changes == self._enough and len(self.watched) < _MOST:
            self.watched.append(variable)

    def numbers(self) -> list[float | None]:
        """Return what each place holds now, or None if that is no number."""
        values = [variable and variable.get() for variable in self.watched]
        return [value if type(value) in (int, float) else None for value in values]

    @contextlib.contextmanager
    def holding(self, numbers: Sequence[Any]) -> Iterator[list[tuple[Any, Variable]]]:
        """Put the free ones among `numbers` into their places meanwhile, and yield those pairs."""
        free = [
            (x, variable) for x, variable in zip(numbers, self.watched) if is_free(x) and variable
        ]
        with contextlib.ExitStack() as undoing:
            for number, variable in free:
                undoing.callback(variable.put, variable.get())
                variable.put(number)
            yield free
