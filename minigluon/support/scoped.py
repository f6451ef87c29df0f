"""Classes of which each thread has a current instance, and whose instances `with` makes current."""

from __future__ import annotations

import threading
from typing import Any


class _Slot(threading.local):
    def __init__(self, default: type) -> None:
        self.value = default()
        self.outer: list[Any] = []


class _HasCurrent(type):
    @property
    def _current(cls) -> _Slot:
        family = next(each for each in cls.__mro__ if Scoped in each.__bases__)
        return _slots.get(family) or _slots.setdefault(family, _Slot(family))

    @property
    def current(cls) -> Any:
        """The instance in force in this thread."""
        return cls._current.value

    @current.setter
    def current(cls, value: Any) -> None:
        cls._current.value = value


_slots: dict[type, _Slot] = {}


class Scoped(metaclass=_HasCurrent):
    """A direct subclass, with its own subclasses, shares one `current`. It starts as `cls()`."""

    def __enter__(self) -> Any:
        slot = type(self)._current
        slot.outer.append(slot.value)
        slot.value = self
        return self

    def __exit__(self, *exception: object) -> None:
        slot = type(self)._current
        slot.value = slot.outer.pop()
