"""Caches that take no lock, which a forked child could inherit from another thread."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class LeastRecentlyUsed(Generic[T]):
    """Keeps the `limit` entries that were used last. Threads may share it. A copy is empty.

    With `weigh`, an entry counts as that many when it is put, such as its bytes. The latest entry
    stays, however much it weighs.

    >>> cache = LeastRecentlyUsed(2)
    >>> cache.put("a", 1), cache.put("b", 2), cache.get("a"), cache.put("c", 3), cache.get("b")
    (1, 2, 1, 3, None)
    """

    def __init__(self, limit: int, weigh: Callable[[T], int] | None = None) -> None:
        self.limit, self._weigh = limit, weigh
        self._entries: collections.OrderedDict[Hashable, T] = collections.OrderedDict()
        self._weights: dict[Hashable, int] = {}
        self._total = 0
        # Until it is half full the order matters little, so a lookup is just the dict's.
        self.get: Callable[[Hashable], T | None] = self._entries.get

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.limit, self._weigh)

    def clear(self) -> None:
        self._entries.clear()
        self._weights, self._total = {}, 0

    def discard(self, key: Hashable) -> None:
        self._entries.pop(key, None)
        self._forget_weight(key)

    def put(self, key: Hashable, entry: T) -> T:
        self._entries[key] = entry
        _get_and_renew(self._entries, key)
        if self._weigh is not None:
            self._forget_weight(key)
            self._weights[key] = weight = self._weigh(entry)
            self._total += weight
        if 2 * self._load() > self.limit:
            self.get = functools.partial(_get_and_renew, self._entries)
        with contextlib.suppress(KeyError):  # Another thread has emptied it.
            while self._load() > self.limit and len(self._entries) > 1:
                self._forget_weight(self._entries.popitem(last=False)[0])
        if len(self._entries) == 1:  # Threads that put one key at once may have miscounted.
            self._total = sum(list(self._weights.values()))
        return entry

    def _forget_weight(self, key: Hashable) -> None:
        weight = self._weights.pop(key, 0)
        self._total -= weight

    def _load(self) -> int:
        return len(self._entries) if self._weigh is None else self._total


def _get_and_renew(entries: collections.OrderedDict[Hashable, T], key: Hashable) -> T | None:
    try:
        entries.move_to_end(key)
    except KeyError:
        return None
    return entries.get(key)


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
