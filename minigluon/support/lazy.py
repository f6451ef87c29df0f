"""Submodules that load when they are first named, which keeps `import minigluon` quick."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minigluon.support import homes, left_out


def submodules(package: str, *names: str, **aliases: str) -> Callable[[str], Any]:
    """Return the `__getattr__` of a package whose submodules `names` load on first use.

    `aliases` gives second names for some of them, or as "submodule:name" for their members.
    """

    def load(name: str) -> Any:
        name, _, member = aliases.get(name, name).partition(":")
        if name not in names:
            raise absent(package, name)
        module = importlib.import_module(f"{package}.{name}")
        return getattr(module, member) if member else module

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
        raise absent(module, name)

    return find


def absent(module: str, name: str) -> AttributeError:
    """Return the error for a name that `module` lacks."""
    note = left_out.note(f"{module}.{name}")
    return AttributeError(f"module {homes.public_name(module)!r} has no attribute {name!r}{note}")
