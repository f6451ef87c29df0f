"""Which symbols of a trace would share memory, were they arrays.

A symbol is a value, so a write reaches that symbol alone. Where that would show, the trace is
refused, rather than giving another answer than imperative code.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from minigluon.base import MXNetError, Shape
from minigluon.compiler.runtime.location import user_line
from minigluon.core.tracing.tracer import Tracer
from minigluon.ops.subscript import Key, Span


class _Member(NamedTuple):
    """A symbol, and how it was taken from its `base`: by a `key` or, with None, as a whole."""

    symbol: Tracer
    base: _Member | None
    key: Key | None
    family: list[_Member]


def _identity(symbol: Tracer) -> int:
    return id(vars(symbol))  # A symbol has this in common with its twin of `mx.np`.


class Sharing:
    """The views that a trace has taken, and the symbols that a write has left behind."""

    def __init__(self) -> None:
        self._members: dict[int, _Member] = {}
        self._outdated: dict[int, str] = {}  # With the place of the write.

    def note_view(self, view: Tracer, base: Tracer, key: Key | None = None) -> None:
        if _identity(view) not in self._members:
            parent = self._members.get(_identity(base)) or self._enter(base, None, None)
            self._enter(view, parent, key)

    def _enter(self, symbol: Tracer, base: _Member | None, key: Key | None) -> _Member:
        member = _Member(symbol, base, key, base.family if base else [])
        member.family.append(member)
        self._members[_identity(symbol)] = member
        return member

    def note_write(self, target: Tracer) -> None:
        """Note that all of `target` has new contents."""
        if (written := self._members.get(_identity(target))) is None:
            return
        self._outdated.pop(_identity(target), None)
        extents = _extents(written.family)
        memory, start, stop = extents[id(written)]
        place = "{}:{}".format(*user_line())
        for member in written.family:
            other, begin, end = extents[id(member)]
            if member is not written and other == memory and max(start, begin) < min(stop, end):
                self._outdated[_identity(member.symbol)] = place

    def check_current(self, symbol: Tracer) -> None:
        """Refuse a symbol that, as an array, would have seen a write."""
        if place := self._outdated.get(_identity(symbol)):
            raise MXNetError(
                f"{place} writes to memory that {symbol!r} shares through reshape, indexing or "
                "detach, and a hybridized block cannot pass a write on between views. Make a "
                "new array (y = y + 1), or write to a .copy()."
            )


def _extents(family: list[_Member]) -> dict[int, tuple[int, int, int]]:
    """Return the memory that each member would lie in, and where it starts and stops there."""
    extents: dict[int, tuple[int, int, int]] = {}
    for member in family:
        base, key = member.base, member.key
        offset: int | None = 0
        if base is not None and key is not None:  # Other sizes trace again, but leave no mark.
            offset = _offset(base.symbol._without_sizes().shape, key)
        memory, start = id(member), 0
        if base is not None and offset is not None:
            memory, start = extents[id(base)][0], extents[id(base)][1] + offset
        extents[id(member)] = memory, start, start + math.prod(member.symbol._peek().shape)
    return extents


def _offset(shape: Shape, key: Key) -> int | None:
    """Return where the part `key` starts, or None if it has gaps, so that indexing copies it."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    whole = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides)  # Never read.
    index = [slice(*item) if isinstance(item, Span) else item for item in key]
    part = whole[tuple(index if Ellipsis in index else [*index, ...])]
    return part.ctypes.data - whole.ctypes.data if part.flags.c_contiguous else None
