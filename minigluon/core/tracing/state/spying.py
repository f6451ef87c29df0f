"""Learning which attributes code reads and writes, at no cost once the trace has ended.

For the length of one trace, a class gets a `__getattribute__`, a `__setattr__` and a `__delattr__`
that tell a listener, and otherwise do as before. Traces take turns, so they are removed in order.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol

from minigluon.core.tracing.state.places import MISSING


class Listener(Protocol):
    def follows(self, thing: Any, name: str) -> bool:
        """Tell whether to report what the current thread is doing with this attribute."""

    def before_read(self, thing: Any, name: str, caller: FrameType) -> None: ...

    def before_write(self, thing: Any, name: str) -> None: ...

    def after_write(self, thing: Any, name: str) -> None: ...


class Spies:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._replaced: dict[type, dict[str, Any]] = {}

    def place_in(self, cls: type) -> None:
        if cls not in self._replaced:
            spies = {
                "__getattribute__": self._reader(_method(cls, "__getattribute__")),
                "__setattr__": self._writer(_method(cls, "__setattr__")),
                "__delattr__": self._writer(_method(cls, "__delattr__")),
            }
            self._replaced[cls] = {name: vars(cls).get(name, MISSING) for name in spies}
            for name, spy in spies.items():
                type.__setattr__(cls, name, spy)

    def remove(self) -> None:
        while self._replaced:
            cls, methods = self._replaced.popitem()
            for name, method in methods.items():
                if method is not MISSING:
                    type.__setattr__(cls, name, method)
                elif name in vars(cls):
                    type.__delattr__(cls, name)

    def _reader(self, read: Callable[..., Any]) -> Callable[..., Any]:
        listener = self._listener

        def spy(thing: Any, name: str) -> Any:
            if listener.follows(thing, name):
                listener.before_read(thing, name, _caller())
            return read(thing, name)

        return spy

    def _writer(self, write: Callable[..., None]) -> Callable[..., None]:
        listener = self._listener

        def spy(thing: Any, name: str, *value: Any) -> None:
            if not listener.follows(thing, name):
                return write(thing, name, *value)
            listener.before_write(thing, name)
            write(thing, name, *value)
            return listener.after_write(thing, name)

        return spy


def _method(cls: type, name: str) -> Callable[..., Any]:
    """Return what `cls` does now. A subclass may have further bases, which `super` finds."""
    if name in vars(cls):
        return vars(cls)[name]
    return lambda thing, *arguments: getattr(super(cls, thing), name)(*arguments)


def _caller() -> FrameType:
    frame = sys._getframe()
    while frame.f_code.co_filename == __file__ and frame.f_back is not None:
        frame = frame.f_back
    return frame
