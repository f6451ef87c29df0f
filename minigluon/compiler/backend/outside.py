"""Which memory another library can write at any time, without our seeing it."""

from __future__ import annotations

import weakref
from typing import Any

# By the `storage.owner` of the memory, the objects that share it while they live.
holders: dict[int, dict[int, weakref.ref[Any]]] = {}


def share(owner: int, holder: Any) -> None:
    """Note that the memory of `owner` is open to others for as long as `holder` lives."""
    key, table = id(holder), holders  # The callback may run after the module has gone.

    def forget(_: object) -> None:
        table.get(owner, {}).pop(key, None)
        if not table.get(owner):
            table.pop(owner, None)

    table.setdefault(owner, {})[key] = weakref.ref(holder, forget)
