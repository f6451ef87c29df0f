"""Tracing one call of a Python function: from its arguments to a graph, guards and an outcome."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from minigluon.base import NeedsValues
from minigluon.compiler.ir import Type
from minigluon.core.methods import Array
from minigluon.core.ndarray import NDArray
from minigluon.core.tracing.active import tracing
from minigluon.core.tracing.effects import Effects
from minigluon.core.tracing.nesting import CallStructure, flatten, unflatten_call
from minigluon.core.tracing.state.guards import Guards, Mismatch
from minigluon.core.tracing.state.observer import Observer
from minigluon.core.tracing.state.outcome import Outcome
from minigluon.core.tracing.state.rebuilding import Call, Recipes
from minigluon.core.tracing.trace import Trace
from minigluon.core.tracing.traced_tape import TracedTape
from minigluon.support import forking

# One trace at a time: meanwhile blocks set up their parameters, and attributes hold symbols.
turn = forking.module_lock()


class Obstacle(NamedTuple):
    """Why code cannot be replayed. The error itself would keep the call's frames alive."""

    error: type[NeedsValues]
    reason: str


class Traced(NamedTuple):
    """It serves each call that passes the `guards`. With an `obstacle`, they run imperatively."""

    trace: Trace
    guards: Guards
    outcome: Outcome | None
    obstacle: Obstacle | None = None
    effects: Effects | None = None  # If it took gradients or made an update.

    def check(self, args: Any, kwargs: Any, arrays: list[NDArray]) -> list[Any] | Mismatch:
        """Return the things of a call, or what has changed."""
        things = self.guards.check(args, kwargs)
        if self.effects is None or type(things) is not list:
            return things
        return self.effects.check(things, arrays)


@contextlib.contextmanager
def observed(trace: Trace, observer: Observer) -> Iterator[None]:
    """Trace the `with` block, and afterwards undo what it did to Python state."""
    with turn:
        trace.observer = observer
        try:
            with tracing(trace), trace.ctx:
                observer.start()
                yield
        finally:
            trace.observer = None
            observer.stop()
            observer.undo()


@contextlib.contextmanager
def _keeping_writes_before_an_error(trace: Trace, observer: Observer) -> Iterator[None]:
    """If the code raises after a write, have it run imperatively, where that write stays."""
    try:
        yield
    except NeedsValues:
        raise
    except Exception as error:
        with observer.paused():
            has_written = bool(observer.ledger.changes() or trace.overwritten())
        if has_written:
            trace.stale = True  # The error may be this call's alone.
            observer.refuse(f"it changes state, and then raises {type(error).__name__}: {error}")
        raise


def trace_to_run(
    trace: Trace,
    function: Callable[..., Any],
    call: CallStructure,
    arrays: list[NDArray],
    objects: list[Any],
) -> Traced:
    """Record a call in the new `trace`, to be replayed."""
    args, kwargs = unflatten_call(call, iter(trace.arguments), iter(objects))
    observer = Observer(args, kwargs, strict=True)
    ledger = observer.ledger
    tape = trace.tape = TracedTape(trace, arrays)
    try:
        with observed(trace, observer):
            with _keeping_writes_before_an_error(trace, observer):
                result = function(*args, **kwargs)
            with observer.paused():
                changes = observer.changes()
                guards = ledger.guards(changes)
                outcome = Outcome(trace, ledger, result, changes)
                effects = tape.finish(found := ledger.found_positions())
                traced = Traced(trace, guards, outcome, None, effects)
    except NeedsValues as error:
        guards, obstacle = ledger.guards([]), Obstacle(type(error), str(error))
        effects = tape.give_up(found := ledger.found_positions())
        traced = Traced(trace, guards, None, obstacle, effects)
    finally:
        trace.tape = None
    trace.release(found)
    return traced


def trace_to_read(
    trace: Trace,
    function: Callable[..., Any],
    call: CallStructure,
    objects: list[Any],
    types: Sequence[Type] = (),
) -> Trace:
    """Trace a call for its graph alone.

    Each array in the arguments is an input, those in objects too, and each in the result an output.
    `types` replace the inputs' own.
    """
    args, kwargs = unflatten_call(call, iter(trace.arguments), iter(objects))
    if objects or types:
        recipes = Recipes()
        make = recipes.describe((args, kwargs))
        trace = Trace(types or [x._peek() for x in recipes.arrays], trace.ctx, trace.symbol_type)
        args, kwargs = make(Call([], trace.arguments, {}))
    observer, results = Observer(args, kwargs, strict=False), Recipes()
    with observed(trace, observer):
        result = function(*args, **kwargs)
        with observer.paused():
            results.describe(result)
            trace.outputs = [trace.symbol_for(array)._output for array in results.arrays]
            replaced: list[Array] = []
            flatten(observer.ledger.replaced(observer.changes()), replaced)
            gone = set(map(id, replaced))
            trace.replaced = [x for x, array in trace.captured_by_node.items() if id(array) in gone]
            trace.has_drawn = observer.has_drawn()
    return trace
