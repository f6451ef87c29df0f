"""`mx.attribute`: notes for all the symbols that a part of a script makes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from minigluon.support.arguments import refuse
from minigluon.support.scoped import Scoped

__all__ = ["AttrScope"]


class AttrScope(Scoped):
    """While open, gives its keywords to each new symbol. Inner scopes and `attr=` win.

    >>> from minigluon import sym
    >>> with AttrScope(lr_mult="0.1"):
    ...     sym.var("weight").attr("__lr_mult__")
    '0.1'
    """

    def __init__(self, **kwargs: str) -> None:
        for key, value in kwargs.items():
            if not isinstance(value, str):
                refuse(self, key, "a string", value)
        self._own = self._attr = kwargs

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        """Return the scope's notes, with `attr` on top."""
        return {**self._attr, **(attr or {})}

    def __enter__(self) -> Any:
        self._attr = AttrScope.current.get(self._own)
        return super().__enter__()
