"""Keeping a forked child from inheriting what another thread holds, since that thread is gone.

That goes for our locks, and for those that Python holds while it imports.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading
import time
from collections.abc import Callable

_LATE_IMPORTS = {"minigluon", "numpy", "scipy", "PIL", *sys.stdlib_module_names}
_MOST_SECONDS = 10  # The other thread may be waiting for an import of this one.


def at_fork(**hooks: Callable[[], object]) -> None:
    """Do as `os.register_at_fork`, on the systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def module_lock() -> threading.RLock:
    """Return a re-entrant lock that a forked child finds free, unless its own thread holds it."""
    lock = threading.RLock()

    def free() -> None:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # type: ignore[attr-defined]  # As `logging` does.

    at_fork(after_in_child=free)
    return lock


def _another_thread_imports() -> bool:
    for name, reference in dict(importlib._bootstrap._module_locks).items():  # type: ignore[attr-defined]
        owner = getattr(reference(), "owner", None)
        if owner not in (None, threading.get_ident()) and name.partition(".")[0] in _LATE_IMPORTS:
            return True
    return False


def _let_imports_finish() -> None:
    """Python locks a module while it loads. A child that imported it too would wait for ever."""
    deadline = time.monotonic() + _MOST_SECONDS
    while _another_thread_imports() and time.monotonic() < deadline:
        time.sleep(0.001)


at_fork(before=_let_imports_finish)
