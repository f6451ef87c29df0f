"""Passing a recorded write on to the other arrays that lie in the same memory.

    a = nd.zeros((2, 2))
    row = a[0]
    row[1] = y  # `a` now holds `y` too, so the gradient of `a.sum()` must reach `y`.

Each array has its own place on the tape. So arrays that are views of one another form a family,
and after a recorded write, each member that it touched is recorded again: as its old self with
that part replaced. What `detach` returns starts a family of its own.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from minigluon.base import int64
from minigluon.compiler.backend import storage
from minigluon.compiler.backend.devices import Buffer
from minigluon.core.stored import StoredArray
from minigluon.core.tape import Leaf, source_of, write_refused


class Family:
    """An array and its views. It keeps none of them alive."""

    __slots__ = ("_limit", "_members")

    def __init__(self, first: StoredArray) -> None:
        self._members, self._limit = [weakref.ref(first)], 16

    def add(self, view: StoredArray) -> None:
        self._members.append(weakref.ref(view))
        if len(self._members) > self._limit:
            self._members = list(map(weakref.ref, self.living()))
            self._limit = 2 * len(self._members) + 16

    def living(self) -> list[StoredArray]:
        return [array for member in self._members if (array := member()) is not None]


def joined(view: Any, base: StoredArray) -> Any:
    """Put `view` in the family of `base`, and return it."""
    if base._family is None:
        base._family = Family(base)
    view._family, view._is_mask = base._family, base._is_mask
    view._family.add(view)
    return view


def _overlapping(target: StoredArray) -> list[StoredArray]:
    members = [] if target._family is None else target._family.living()
    return [x for x in members if x is not target and storage.overlap(x._data, target._data)]


def refuse_if_in_a_leaf(target: StoredArray, who: str) -> None:
    """Refuse to put a recorded value in the memory of an array that has a `grad`."""
    for other in _overlapping(target):
        if isinstance(other._source, Leaf):
            raise write_refused(other, who)


def pass_on_write(target: StoredArray) -> None:
    """Give the arrays that share memory with `target`, which was just written, new sources."""
    for other in _overlapping(target):
        if isinstance(other._source, Leaf) or not (source_of(other) or source_of(target)):
            continue
        _, in_other, in_target = np.intersect1d(
            _addresses(other._data), _addresses(target._data), return_indices=True
        )
        if not in_other.size:
            continue
        flat = target.as_nd_ndarray().reshape(-1)
        written = flat.take(target._constant(in_target))
        if other.ndim:
            index = np.unravel_index(in_other, other.shape)
            other._source = other._with_part_replaced(index, written)._source
        else:
            other._source = written.as_np_ndarray().reshape(())._source
        if other._source is not None:
            other._source.written = True


def _addresses(data: Buffer) -> np.ndarray:
    """Return where each element lies, in row-major order."""
    addresses = np.array([storage.address(data)], int64)
    for size, stride in zip(data.shape, data.strides):
        addresses = np.add.outer(addresses, np.arange(size) * stride).ravel()
    return addresses
