"""What a host call with effects can reach: its device, and a place for state until its gradient.

Only arrays pass from a forward graph to a backward one. So a call trades a Python object for an
int64 ticket, which it returns. The object lives as long as the array that holds the ticket.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigluon.base import int64
from minigluon.context import Context


class _Run(threading.local):
    ctx: Context
    kept: list[Any]


_run = _Run()
_tickets = itertools.count()
_by_ticket: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def device() -> Context:
    """Return the context of the graph that is making this call."""
    return _run.ctx


def keep(thing: Any) -> np.ndarray:
    """Return a ticket for `thing`, which must be among this call's results."""
    ticket = next(_tickets)
    _by_ticket[ticket] = thing
    _run.kept.append(thing)
    return np.array([ticket], int64)


def redeem(ticket: np.ndarray) -> Any:
    return _by_ticket[ticket.item()]


def allowing(
    stage: Callable[..., list[np.ndarray]], ctx: Context
) -> Callable[..., list[np.ndarray]]:
    """Return `stage`, made so that its calls can use this module."""

    def run(arrays: Sequence[np.ndarray], into: Any) -> list[np.ndarray]:
        outer, kept = vars(_run).copy(), list[Any]()
        _run.ctx, _run.kept = ctx, kept
        try:
            results = stage(arrays, into)
        finally:
            vars(_run).clear()
            vars(_run).update(outer)
        for result in results:
            if kept and result.dtype == int64:
                weakref.finalize(result, len, kept)  # It holds its arguments until `result` goes.
        return results

    return run
