"""Keeping Python's cycle collector out of the passes."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Collect no cycles for a while.

    A pass makes many objects that live on, and each full collection would walk them all again:
    planning time would grow faster than the graph.
    """
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
