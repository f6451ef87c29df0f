"""A Python function that is traced once for each kind of call, and then runs as a program."""

from __future__ import annotations

import collections
import operator
import os
import threading
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from minigluon.backend import storage
from minigluon.base import MXNetError, MXNetValueError, NeedsValues
from minigluon.cache import LeastRecentlyUsed
from minigluon.context import Context, current_context
from minigluon.ir import Type
from minigluon.ndarray import dispatch, recording
from minigluon.ndarray.methods import Array
from minigluon.ndarray.modes import modes
from minigluon.ndarray.ndarray import NDArray
from minigluon.ndarray.tape import source_of
from minigluon.ops import precision
from minigluon.runtime import collector
from minigluon.runtime.location import user_line
from minigluon.runtime.program import Program
from minigluon.symbol.nesting import Structure, flatten, unflatten
from minigluon.symbol.retraces import Miss
from minigluon.symbol.trace import Compiled, Trace, tracing

# One trace at a time: blocks set up their parameters while they are traced.
_tracing = threading.RLock()
if hasattr(os, "register_at_fork"):  # The thread that holds it does not live on in a child.
    os.register_at_fork(after_in_child=lambda: globals().update(_tracing=threading.RLock()))


_kind = operator.attrgetter("_data.shape", "_data.dtype", "_ctx")

Prepared = tuple[Program, list[NDArray], Structure]


class _Traced(NamedTuple):
    trace: Trace
    results: Structure


def _is_group(result: Array) -> bool:
    return len(getattr(result, "_heads", ())) > 1


def _trace(function: Callable[..., Any], call: Any, types: list[Type], ctx: Context) -> _Traced:
    trace = Trace(types, ctx)
    symbols = iter(trace.arguments)
    args = unflatten(call[0], symbols)
    kwargs = unflatten(call[1], symbols) if call[1] else {}
    results: list[Array] = []
    with tracing(trace), ctx:
        nesting = flatten(function(*args, **kwargs), results)
        if any(map(_is_group, results)):  # A group of symbols comes out as a list of arrays.
            opened = [list(x) if _is_group(x) else x for x in results]
            nesting = flatten(unflatten(nesting, iter(opened)), results := [])
        traced = _Traced(trace, nesting)
        trace.outputs = [trace.symbol_for(result)._output for result in results]
    return traced


def _check_apart(who: str, inputs: list[NDArray], assigned: list[int]) -> None:
    """Refuse a write that another input would see: a program reads all before it writes any."""
    data = [array._data for array in inputs]
    if len(set(map(storage.owner, data))) == len(data):
        return
    for at in assigned:
        if any(storage.overlap(data[at], other) for other in data[:at] + data[at + 1 :]):
            raise MXNetError(
                f"{who}: writes to a {inputs[at]._type} that shares memory with another of its "
                "arguments or parameters, which a hybridized block cannot follow. Pass a .copy()."
            )


class TraceCache:
    """The traces and programs of one function. Copying or pickling it gives an empty one."""

    def __init__(self) -> None:
        self._traces: LeastRecentlyUsed[_Traced] = LeastRecentlyUsed(16)  # Each serves all types.
        self._programs: LeastRecentlyUsed[tuple[_Traced, Compiled]] = LeastRecentlyUsed(256)
        self._obstacle = ""  # Why the function cannot be traced, once that is known.
        self.latest: tuple[Any, ...] | None = None  # The nesting and the types of the last call.
        self.misses: collections.deque[Miss] = collections.deque(maxlen=32)  # For `explain`.

    def __reduce__(self) -> tuple[Any, ...]:
        return TraceCache, ()

    def run(self, who: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        program, inputs, results = self.prepare(who, function, args, kwargs)
        arrays = recording.run(program, inputs)
        return arrays[0] if results is None else unflatten(results, iter(arrays))

    def prepare(
        self, who: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Prepared:
        """Return the program for this call, its inputs, and how its results nest."""
        arrays: list[NDArray] = []
        call = (flatten(args, arrays), flatten(kwargs, arrays) if kwargs else None)
        try:
            types = list(map(_kind, arrays))
            key = (call, modes.training, modes.recording, precision.current.policy, *types)
            found = self._programs.get(key)
        except (TypeError, AttributeError):
            got = ", ".join(type(x).__name__ for x in (*args, *kwargs.values()))
            raise MXNetValueError(
                f"{who}: a hybridized block takes NDArrays, hashable constants, and lists, tuples "
                f"and dicts of those, got ({got}). Convert NumPy data with nd.array()."
            ) from None
        if found is None or found[0].trace.stale:
            with _tracing:
                found = self._programs.put(key, self._compile(who, function, call, arrays))
        self.latest = call, types
        traced, (program, positions, captured, written, assigned) = found
        inputs = [*map(arrays.__getitem__, positions), *captured]
        for position in written:
            if source_of(inputs[position]) is not None:
                raise recording.write_refused(inputs[position], who)
        if assigned:
            _check_apart(who, inputs, assigned)
        return program, inputs, traced.results

    def give_up(self, who: str, error: NeedsValues) -> None:
        """Trace no more, and say so once. The caller runs the function imperatively."""
        if not self._obstacle:
            self._obstacle = str(error)
            warnings.warn(
                f"{who} runs imperatively, though its hybridized children stay compiled: {error}",
                stacklevel=6,
            )

    def note(self, args: Any, kwargs: dict[str, Any]) -> None:
        """Remember a call that runs without a trace, for `trace_latest`."""
        arrays: list[NDArray] = []
        call = (flatten(args, arrays), flatten(kwargs, arrays))
        self.latest = call, [(*x._type, x._ctx) for x in arrays]

    def trace_latest(self, function: Callable[..., Any]) -> Trace | None:
        """Return a new trace of the last call in the current modes, or None before any call."""
        if self.latest is None:
            return None
        call, types = self.latest
        ctx = types[0][2] if types else current_context()
        with _tracing:
            return _trace(function, call, [Type(*kind[:2]) for kind in types], ctx).trace

    def _compile(
        self, who: str, function: Callable[..., Any], call: Any, arrays: list[NDArray]
    ) -> tuple[_Traced, Compiled]:
        if self._obstacle:
            raise NeedsValues(self._obstacle)
        ctx = dispatch.common_context(who, {f"input {i}": x._ctx for i, x in enumerate(arrays)})
        types = [array._type for array in arrays]
        key: Hashable = (call, modes.training, modes.recording, precision.current.policy, ctx)
        traced = known = self._traces.get(key)
        if traced is None or traced.trace.stale:
            traced = _trace(function, call, types, ctx)
            if not traced.trace.reads_types:
                self._traces.put(key, traced)
        with collector.paused():
            compiled = traced.trace.compile(types)
        mode = modes.training, modes.recording, precision.current.policy
        how = traced is not known, traced.trace.reads_types
        self.misses.append(Miss(call, types, ctx, *mode, user_line(), *how))
        return traced, compiled
