"""What a host call with effects can reach: its device, its operands, and a place for state.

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
from minigluon.compiler.backend.context import Context


class _Run(threading.local):
    ctx: Context
    kept: list[object]
    operands: list[np.ndarray]


_run = _Run()
_tickets = itertools.count()
_by_ticket: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()


def device() -> Context:
    """Return the context of the graph that is making this call."""
    return _run.ctx


def operands() -> list[np.ndarray]:
    """Return the very memory of this call's operands, on the device. In a loop there is none."""
    return _run.operands


def keep(thing: object) -> np.ndarray:
    """Return a ticket for `thing`, which must be among this call's results."""
    ticket = next(_tickets)
    _by_ticket[ticket] = thing
    _run.kept.append(thing)
    return np.array([ticket], int64)


def redeem(ticket: np.ndarray) -> Any:
    return _by_ticket[ticket.item()]


def allowing(
    stage: Callable[..., list[np.ndarray]], ctx: Context, positions: Sequence[int]
) -> Callable[..., list[np.ndarray]]:
    """Return `stage`, made so that its calls can use this module.

    If it is just one call, `positions` has the places of that call's operands among its inputs.
    """

    def run(arrays: Sequence[np.ndarray], into: Sequence[None]) -> list[np.ndarray]:
        outer, kept = vars(_run).copy(), list[object]()
        _run.ctx, _run.kept, _run.operands = ctx, kept, [arrays[at] for at in positions]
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
