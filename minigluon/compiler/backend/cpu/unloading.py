"""Unloading the libraries that nothing uses, since a process may have only so many mappings.

Whatever holds a function's address also holds its library, as a `Function` does. So a library that
Python has freed cannot be running. Its handle then waits here for the next load: the collector may
run at any point of any thread, where calling the system's loader would not be safe.
"""

from __future__ import annotations

import _ctypes
import collections
import ctypes
import gc
import threading
import weakref
from pathlib import Path

from minigluon.support.forking import at_fork

COLLECT_EVERY = 1024  # So many further libraries. Each has about 5 mappings, of Linux's 65,530.

_open: dict[weakref.ref[ctypes.CDLL], int] = {}  # The handle of each library.
_freed: collections.deque[weakref.ref[ctypes.CDLL]] = collections.deque()
_collect_at = COLLECT_EVERY

# A child that was forked in the middle of the loader's work would find its tables half changed.
_lock = threading.RLock()
at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Function(int):
    """The address of a function. It keeps its library loaded."""

    library: object


def function_at(address: int, library: object) -> Function:
    function = Function(address)
    function.library = library
    return function


def load(path: Path) -> ctypes.CDLL:
    """Return a library that stays loaded for as long as this object lives."""
    with _lock:
        library = ctypes.CDLL(str(path))
        _open[weakref.ref(library, _freed.append)] = library._handle
    return library


def unload_unused() -> None:
    """Unload what has been freed. Plans may lie in cycles, so now and then it collects those."""
    global _collect_at
    is_due = len(_open) - len(_freed) >= _collect_at
    if is_due:
        gc.collect()
    with _lock:
        while _freed:
            _ctypes.dlclose(_open.pop(_freed.popleft()))
        if is_due or len(_open) + COLLECT_EVERY < _collect_at:
            _collect_at = len(_open) + COLLECT_EVERY
