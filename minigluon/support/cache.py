"""Caches that take no lock, which a forked child could inherit from another thread."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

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


class cached_property(Generic[T]):
    """As in `functools`, which before Python 3.12 has one lock for all instances of a class.

    Threads that ask at once may each compute the value, and all get the first that is stored.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
