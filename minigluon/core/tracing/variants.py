"""Keeping several traces of one kind of call, each for other Python state, and not too many."""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import Generic, TypeVar

from minigluon.core.modes import modes

T = TypeVar("T")


class Variants(Generic[T]):
    """A few entries for each key, and `limit` in all. Only `put` needs a lock among threads."""

    def __init__(self, limit: int) -> None:
        self._limit, self._count = limit, 0
        self._entries: dict[Hashable, list[T]] = {}
        self._recent: collections.deque[Hashable] = collections.deque(maxlen=limit)

    def get(self, key: Hashable) -> list[T]:
        """Return the entries of `key`, the newest first."""
        if 2 * self._count > self._limit:  # The order matters little while there is room.
            self._recent.append(key)
        return self._entries.get(key, [])

    def put(self, key: Hashable, entries: list[T]) -> None:
        """Replace the entries of `key`, and drop the oldest of the least recently used keys."""
        while self._recent:
            if (used := self._recent.popleft()) in self._entries:
                self._entries[used] = self._entries.pop(used)
        self._count += len(entries) - len(self._entries.pop(key, []))
        self._entries[key] = entries
        while self._count > self._limit:
            oldest = next(iter(self._entries))
            self._entries[oldest] = self._entries[oldest][:-1]
            self._count -= 1
            if not self._entries[oldest]:
                del self._entries[oldest]


class Backoff:
    """Decides when tracing is not worth it, because state changes again and again.

    After 8 such traces with few calls between them, the next 16 calls that need a trace get none,
    then the next 32, and so on up to 1,024. A trace that lasts puts an end to it. State that
    changes only in training does not hold up prediction.
    """

    def __init__(self) -> None:
        self.hits = 0  # Calls that a trace served, since the last of those traces.
        self.reason = ""  # For that trace.
        self._streak = self._calls_to_skip = 0
        self._in_training: set[bool] = set()

    def skips(self) -> bool:
        """Tell whether a call that has no trace is to go without."""
        if self.hits >= 16:
            self._streak = self._calls_to_skip = 0
        if self._calls_to_skip == 0 or modes.training not in self._in_training:
            return False
        self._calls_to_skip -= 1
        return True

    def note_retrace(self, reason: str) -> None:
        self._streak, self.hits, self.reason = self._streak + 1, 0, reason
        self._in_training.add(modes.training)
        if self._streak >= 8:
            self._calls_to_skip = 16 << min(self._streak - 8, 6)
