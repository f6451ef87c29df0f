"""Comparing and looking up keys that hold free sizes.

Hashing a size fixes it, since a dict that misses asks no question that could leave a guard. A
`size_dict` asks: two keys are one if they are equal in the example, and are guarded to stay as
they are. So a pass merges just what it would merge on plain integers.

>>> from minigluon.compiler.sizes import Example, Guards, Space, symbol
>>> with Example(Space(sizes=1), (5,)) as example:
...     shapes = distinct([(symbol(0), 3), (8, 3), (symbol(0), 3), (9, 4)])
>>> len(shapes), str(Guards(example))
(3, 'n0 != 8')
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, MutableMapping
from typing import Any, TypeVar

from minigluon.compiler.sizes import polynomials
from minigluon.compiler.sizes.examples import current
from minigluon.compiler.sizes.formulas import Formula, Number, Size, in_example

K = TypeVar("K")
V = TypeVar("V")

_PLAIN = frozenset({int, bytes})
_LEAVES = _PLAIN | {Formula, Number, Size}
_LEAF = object()


def _skeleton(key: Any, leaves: list[Any]) -> Hashable:
    """Return nested tuples without what a formula could equal, which goes into `leaves`."""
    parts: list[Hashable] = []
    for item in key if isinstance(key, tuple) else [key]:
        if type(item) in _LEAVES:
            leaves.append(item)
            parts.append(_LEAF)
        else:
            parts.append(_skeleton(item, leaves) if isinstance(item, tuple) else item)
    return tuple(parts) if isinstance(key, tuple) else parts[0]


def _names(leaves: list[Any]) -> tuple[Hashable, ...]:
    return tuple([x if type(x) in _PLAIN else (x.serial,) for x in leaves])


def identity(key: object) -> Hashable:
    """Return what two keys share if they are equal at all sizes. It notes no guard."""
    leaves: list[Any] = []
    return _skeleton(key, leaves), _names(leaves)


def _are_equal(these: list[Any], those: list[Any]) -> bool:
    """One difference is enough to guard, so look first for one that needs no guard."""
    free = []
    for a, b in zip(these, those):
        if a is b:
            continue
        if isinstance(a, Formula) or isinstance(b, Formula):
            free.append((a, b))
        elif a != b:
            return False
    differing = [(a, b) for a, b in free if in_example(a) != in_example(b)]
    if not differing:
        return all(a == b for a, b in free)
    if any(_always_differ(a, b) for a, b in differing):
        return False
    return bool(differing[0][0] == differing[0][1])


def _always_differ(a: Any, b: Any) -> bool:
    difference = a - b if isinstance(a, int) and isinstance(b, int) else math.nan
    if type(difference) is not Size:
        return type(difference) is int
    space = difference.space
    terms = space.without_common_sizes(difference.terms)
    (low, high), (varying, offset) = space.limits(terms), polynomials.split_constant(terms)
    return low > 0 or high < 0 or offset % polynomials.content(varying) != 0


def equal(a: object, b: object) -> bool:
    """Return `a == b` for nested tuples, with fewer guards than `==` would leave."""
    if current.example is None:
        return a == b
    these: list[Any] = []
    those: list[Any] = []
    return _skeleton(a, these) == _skeleton(b, those) and _are_equal(these, those)


class _Table(MutableMapping[K, V]):
    def __init__(self) -> None:
        self._items: dict[Hashable, tuple[K, V]] = {}  # By the identity of the first equal key.
        self._first: dict[Hashable, Hashable] = {}  # That, by the identity of each key so far.
        self._alike: dict[Hashable, list[tuple[list[Any], Hashable]]] = {}  # By skeleton.

    def _name(self, key: K) -> Hashable:
        leaves: list[Any] = []
        skeleton = _skeleton(key, leaves)
        own = skeleton, _names(leaves)
        if own not in self._first:
            alike = self._alike.setdefault(skeleton, [])
            self._first[own] = next((x for those, x in alike if _are_equal(leaves, those)), own)
            if self._first[own] is own:
                alike.append((leaves, own))
        return self._first[own]

    def __getitem__(self, key: K) -> V:
        return self._items[self._name(key)][1]

    def get(self, key: K, default: Any = None) -> Any:
        return self._items.get(self._name(key), (key, default))[1]

    def __setitem__(self, key: K, value: V) -> None:
        name = self._name(key)
        self._items[name] = self._items.get(name, (key,))[0], value

    def __delitem__(self, key: K) -> None:
        del self._items[self._name(key)]

    def __iter__(self) -> Iterator[K]:
        return (key for key, _ in self._items.values())

    def __len__(self) -> int:
        return len(self._items)


def size_dict() -> MutableMapping[Any, Any]:
    """Return an empty dict whose keys may hold free sizes. Use it in one example only."""
    return {} if current.example is None else _Table()


def distinct(keys: Iterable[K]) -> list[K]:
    """Return the first of each set of equal keys, in order."""
    if current.example is None:
        return list(dict.fromkeys(keys))
    found: _Table[K, None] = _Table()
    for key in keys:
        found[key] = None
    return list(found)
