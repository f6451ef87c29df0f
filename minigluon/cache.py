"""A bounded cache."""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class LeastRecentlyUsed(Generic[T]):
    """Keeps the `limit` entries that were used last. Threads may share it without a lock."""

    def __init__(self, limit: int) -> None:
        self._limit, self._crowded = limit, False
        self._entries: collections.OrderedDict[Hashable, T] = collections.OrderedDict()

    def get(self, key: Hashable) -> T | None:
        found = self._entries.get(key)
        # Hashing the key again is not free, and the order matters little while there is room.
        if self._crowded and found is not None:
            self._entries[key] = self._entries.pop(key, found)
        return found

    def clear(self) -> None:
        self._entries.clear()

    def put(self, key: Hashable, entry: T) -> T:
        self._entries[key] = entry
        self._crowded = 2 * len(self._entries) > self._limit
        if len(self._entries) > self._limit:
            self._entries.popitem(last=False)
        return entry
