"""`mx.name`: who names the symbols and blocks that the user does not."""

from __future__ import annotations

from minigluon.support.scoped import Scoped

__all__ = ["NameManager", "Prefix"]


class NameManager(Scoped):
    """Numbers the nameless: "relu0", "relu1". Inside `with NameManager():` counts start afresh."""

    def __init__(self) -> None:
        self._counter: dict[str, int] = {}

    def get(self, name: str | None, hint: str) -> str:
        """Return `name` or, without one, `hint` and its next number."""
        if name:
            return name
        number = self._counter.get(hint, 0)
        self._counter[hint] = number + 1
        return f"{hint}{number}"


class Prefix(NameManager):
    """Puts `prefix` before the name of each operator call, given or not.

    >>> from minigluon import sym
    >>> with Prefix("stage1_"):
    ...     sym.relu(sym.var("x")).name
    'stage1_relu0'
    """

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)
