"""Attributes that lag behind a device, and catch up when they are used."""

from __future__ import annotations

from typing import Any


class Settled:
    """An attribute whose owner may have work `_pending` on a device that will change it.

    Reading or assigning first calls the owner's `_settle`, which waits for that work, brings the
    attributes up to date and clears `_pending`. The value lies in the owner's `__dict__`.
    """

    def __set_name__(self, kind: type, name: str) -> None:
        self._name = name

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        if owner is None:
            return self
        if owner._pending:
            owner._settle()
        try:
            return owner.__dict__[self._name]
        except KeyError:
            raise AttributeError(f"{type(owner).__name__} has no {self._name} yet") from None

    def __set__(self, owner: Any, value: Any) -> None:
        if owner._pending:
            owner._settle()
        owner.__dict__[self._name] = value
