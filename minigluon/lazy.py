"""Submodules that load when they are first named, which keeps `import minigluon` quick."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Mapping, Sequence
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


def borrowing(module: str, own: Sequence[str], places: Mapping[str, str]) -> Callable[[str], Any]:
    """Return the `__getattr__` of a module that also offers names from elsewhere, on first use.

    A place is "module" or "module:name". `import *` gives `own` and the places that are installed.
    """

    def find(name: str) -> Any:
        if name == "__all__":
            return [*own, *(n for n in places if hasattr(importlib.import_module(module), n))]
        if name in places:
            source, _, member = places[name].partition(":")
            with contextlib.suppress(ImportError):
                found = importlib.import_module(source)
                return getattr(found, member) if member else found
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find
