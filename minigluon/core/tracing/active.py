"""The trace that is open in this thread: opening one, and what blocks and parameters tell it."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator

from minigluon.core.modes import ActiveTrace, modes
from minigluon.core.tracing.state.observer import Observer
from minigluon.core.tracing.trace import Trace
from minigluon.core.tracing.traced_tape import TracedTape


@contextlib.contextmanager
def tracing(trace: ActiveTrace | None) -> Iterator[None]:
    """Send this thread's operator calls to `trace`."""
    before, modes.trace = modes.trace, trace
    try:
        yield
    finally:
        modes.trace = before


def open_trace() -> Trace:
    """Return this thread's trace, to a caller that knows that there is one."""
    assert isinstance(modes.trace, Trace)
    return modes.trace


def untraced() -> contextlib.AbstractContextManager[None]:
    """Run operators at once, even in the middle of a trace."""
    return tracing(None)


def in_untyped_trace() -> bool:
    """Tell whether this thread is building a graph from `sym.var`."""
    return modes.trace is not None and not modes.trace.typed


_watchers: weakref.WeakKeyDictionary[object, weakref.WeakSet[Trace]] = weakref.WeakKeyDictionary()


def watch(thing: object) -> None:
    """Note that the active trace, if any, holds only while `thing` stays as it is."""
    if modes.trace is not None:
        _watchers.setdefault(thing, weakref.WeakSet()).add(open_trace())


def observer() -> Observer | None:
    """Return what watches the Python state of the active trace, if anything does."""
    return None if modes.trace is None else modes.trace.observer


def traced_tape() -> TracedTape | None:
    """Return the tape of the active trace, if that is one of a call that is to be run."""
    return None if modes.trace is None else modes.trace.tape


def note_read(thing: object, name: str) -> None:
    """Make any active trace guard an attribute that is among the `_bookkeeping` of `thing`."""
    if (active := observer()) is not None:
        active.note_read(thing, name)


def refuse_to_trace(reason: str) -> None:
    """Make a block that is being traced for a call run imperatively."""
    if modes.trace is not None:
        modes.trace.refuse(reason)


def setting_up() -> contextlib.AbstractContextManager[None]:
    """Run code that is needed only once, and whose writes and draws are to stay."""
    active = observer()
    return contextlib.nullcontext() if active is None else active.setting_up()


def invalidate(thing: object) -> None:
    """Make the finished traces that watched `thing` stale, so that their blocks trace again."""
    for trace in list(_watchers.get(thing, ())):
        if trace is not modes.trace:
            trace.stale = True
