"""Submodules that load when they are first named, which keeps `import minigluon` quick."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any


def submodules(package: str, *names: str, **aliases: str) -> Callable[[str], Any]:
    """Return the `__getattr__` of a package whose submodules `names` load on first use.

    `aliases` gives second names for some of them.
    """

    def load(name: str) -> Any:
        name = aliases.get(name, name)
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return load
