"""Watching arrays, so that what was made from them can be kept until one of them is written.

>>> import numpy as np
>>> weight = np.ones(4)
>>> watch = Watch([weight])
>>> watch.keep([weight * 2])
>>> watch.kept
[array([2., 2., 2., 2.])]
>>> note_write({storage.owner(weight)})  # Every write is announced: see `core.tape`.
>>> watch.kept is None
True

A write is announced before it starts, and nothing tells when it ends. So one by another thread
counts as under way for as long as that thread might be at it, and meanwhile nothing is kept.
Only a thread's latest announcement is remembered, so that one has to name all that it then writes.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Sequence

import numpy as np

from minigluon.compiler.backend import outside, storage
from minigluon.compiler.backend.cpu import native
from minigluon.compiler.backend.devices import Buffer
from minigluon.support import forking

_MOST_KEPT_BYTES = 256 << 20

_lock = forking.module_lock()
_watches: dict[int, set[weakref.ref[Watch]]] = {}  # By `storage.owner`.
_keepers: dict[weakref.ref[Watch], int] = {}  # With the bytes that they keep, the oldest first.
_pins: dict[weakref.ref[Watch], tuple[int, Sequence[np.ndarray]]] = {}  # Each with its number.
_pin_numbers = itertools.count(1)
_latest_writes: dict[int, set[int]] = {}  # The owners in each thread's latest write, by its id.


class Watch:
    """It `is_intact` until one of its `arrays` may have changed. It may follow an `earlier` one."""

    def __init__(self, arrays: Sequence[Buffer], earlier: Watch | None = None) -> None:
        self.arrays, self.is_intact, self.is_pinned = arrays, True, False
        self.kept: list[Buffer] | None = None
        self.writer: int | None = earlier.writer if earlier else None  # The thread that ended it.
        self._owners, self._reference = storage.owners(arrays), weakref.ref(self)
        weakref.finalize(self, _forget, self._reference, self._owners).atexit = False
        with _lock:
            for owner in self._owners:  # First, so that it sees each write that the checks miss.
                _watches.setdefault(owner, set()).add(self._reference)
        if not self._owners.isdisjoint(outside.holders) or self._is_being_written():
            self.end()

    def _is_being_written(self) -> bool:
        """Call this without the lock: listing the threads takes another, and see `_forget`."""
        writes = _latest_writes.copy().items()
        writers = {thread for thread, latest in writes if latest & self._owners}
        writers.add(self.writer or threading.get_ident())
        writers.discard(threading.get_ident())
        return bool(writers) and any(thread.ident in writers for thread in threading.enumerate())

    def keep(self, values: list[Buffer]) -> None:
        """Hold on to what was made from the arrays. Older watches may have to make room."""
        with _lock:
            if not self.is_intact:
                return
            self.kept, size = values, sum(value.nbytes for value in values)
            if size:
                _keepers[self._reference] = size
            for reference in list(_keepers):
                if sum(list(_keepers.values())) <= _MOST_KEPT_BYTES:
                    break
                if oldest := reference():
                    oldest.end()

    def pin(self, arrays: Sequence[np.ndarray]) -> None:
        """Let the CPU's routines keep memos of some of the arrays, or of what is `kept`."""
        with _lock:
            if self.is_intact and not self.is_pinned:
                self.is_pinned, number = True, next(_pin_numbers)
                _pins[self._reference] = number, arrays  # First, so that Ctrl-C cannot lose a pin.
                native.pin(number, arrays)

    def end(self) -> None:
        """Let go of all that was made from the arrays."""
        with _lock:
            self.is_intact, self.kept = False, None
            _forget(self._reference, self._owners)


def _forget(reference: weakref.ref[Watch], owners: set[int]) -> None:
    """The garbage collector may call this at any time, whichever locks its thread holds.

    The watch leaves `_watches` last. If Ctrl-C cuts this short, the next write then does it again.
    """
    with _lock:
        if reference in _pins:
            native.unpin(_pins[reference][0])
            del _pins[reference]
        _keepers.pop(reference, None)
        for owner in owners:
            _watches.get(owner, set()).discard(reference)
            if not _watches.get(owner):
                _watches.pop(owner, None)


def _end_watches_on(owner: int, writer: int | None = None) -> None:
    for reference in list(_watches.get(owner, ())):
        if watch := reference():
            watch.writer = writer or watch.writer
            watch.end()
        else:  # Its finalizer was interrupted, or has not run, as happens while Python exits.
            _forget(reference, {owner})


def note_write(owners: set[int]) -> None:
    """End the watches on memory that is about to be written, given its `storage.owner`s."""
    _latest_writes[threading.get_ident()] = owners
    if not _watches:
        return
    with _lock:
        for owner in owners & _watches.keys():
            _end_watches_on(owner, threading.get_ident())


def empty_cache() -> None:
    """End all watches, to give their memory back."""
    with _lock:
        for owner in list(_watches):
            _end_watches_on(owner)
