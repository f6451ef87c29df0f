"""Attribute paths, such as "body.0.weight": finding those of blocks, and choosing by them."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol, TypeVar

from minigluon.support.arguments import refuse


class _Named(Protocol):
    """A block, which imports this module."""

    @property
    def name(self) -> str: ...


Item = TypeVar("Item")
Block = TypeVar("Block", bound=_Named)


def walk(root: Block) -> Iterator[tuple[str, Block]]:
    """Yield each block of a tree once with its path, level by level. That of the root is ""."""
    found, seen = [("", root)], {id(root)}
    yield "", root
    for path, block in found:  # It grows as it is read.
        # Read past `__getattribute__`, so that a trace which asks gains no guard.
        children = object.__getattribute__(block, "_children")
        is_wrapper = object.__getattribute__(block, "_is_wrapper")
        for name, child in children.items():
            if id(child) not in seen:
                seen.add(id(child))
                found.append((path if is_wrapper else joined(path, name), child))
                yield found[-1]


def joined(*parts: str) -> str:
    """Join the parts of a path, of which some may be empty."""
    return ".".join(filter(None, parts))


class Place(NamedTuple):
    """A block that is being called: "net.body.0 (dense3)", from the outermost block's name on."""

    block: weakref.ref[_Named]
    path: str
    name: str
    inner_paths: dict[int, str]  # Those of its parts that a search has met, by their ids.

    def __str__(self) -> str:
        return self.path if self.path == self.name else f"{self.path} ({self.name})"


def place_of(block: _Named, caller: Place | None) -> Place:
    """Return the place of `block` under `caller`. A slash goes before one that is no part of it."""
    path = block.name
    if caller is not None and (parent := caller.block()) is not None:
        inner = _path_within(parent, block, caller.inner_paths)
        path = f"{caller.path}/{block.name}" if inner is None else joined(caller.path, inner)
    return Place(weakref.ref(block), path, block.name, {})


def _path_within(parent: _Named, block: _Named, known: dict[int, str]) -> str | None:
    """An error asks for one part, and a trace for all. So only a first search stops early."""
    if id(block) not in known:
        is_first = not known
        for path, part in walk(parent):
            known[id(part)] = path
            if is_first and part is block:
                break
    return known.get(id(block))


def pattern_of(owner: object, select: str | None) -> re.Pattern[str]:
    """Return the argument `select` of `owner`, compiled. None matches everything."""
    try:
        return re.compile("" if select is None else select)
    except (re.error, TypeError):
        refuse(owner, "select", "a regular expression such as '.*weight'", select)


def selected(owner: object, items: Mapping[str, Item], select: str | None) -> dict[str, Item]:
    """Return the items whose paths match `select` from their start. It must match one."""
    pattern = pattern_of(owner, select)
    chosen = {path: item for path, item in items.items() if pattern.match(path)}
    if select is not None and not chosen:
        examples = ", ".join(list(items)[:6])
        wanted = f"a regular expression that matches a path from its start ({examples}...)"
        refuse(owner, "select", wanted, select)
    return chosen
