"""Keeping a forked child from inheriting what another thread holds, since that thread is gone.

A lock of one module is made anew there, by `os.register_at_fork`. This one deals with Python's own.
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
