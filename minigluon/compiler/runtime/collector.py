"""Keeping Python's cycle collector out of the passes."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from minigluon.support.forking import at_fork

_is_paused = False


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Collect no cycles for a while.

    A pass makes many objects that live on, and each full collection would walk them all again:
    planning time would grow faster than the graph.
    """
    global _is_paused
    was_running = gc.isenabled()
    try:
        if was_running:
            _is_paused = True
            gc.disable()
        yield
    finally:
        if was_running:
            gc.enable()
            _is_paused = False


def _resume_in_child() -> None:
    """The thread that would end the pause does not live on after a fork."""
    global _is_paused
    if _is_paused:
        gc.enable()
        _is_paused = False


at_fork(after_in_child=_resume_in_child)
