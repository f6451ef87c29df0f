"""A Python function that is traced once for each kind of call, and then runs as a program.

This is what `hybridize()` gives a block. A call looks for a program by its arguments' types and the
modes, and checks that program's guards: is the Python state that the code read still the same? On
a miss it takes a trace with free sizes (see `free_traces`) at the call's own. If there is none, it
compiles an earlier trace for the new types or traces the code again, with what has changed free.

>>> from types import SimpleNamespace
>>> from minigluon import nd
>>> settings = SimpleNamespace(gain=2)
>>> def scale(x, settings):
...     print("tracing")
...     return x * settings.gain
>>> cache = TraceCache()
>>> def call(x):
...     return cache.run("scale", scale, (x, settings), {}).asnumpy().tolist()
>>> call(nd.ones(2))
tracing
[2.0, 2.0]
>>> call(nd.ones(3))  # A program for all sizes, from the same trace.
[2.0, 2.0, 2.0]
>>> settings.gain = 5
>>> call(nd.ones(2))  # A guard fails.
tracing
[5.0, 5.0]
"""

from __future__ import annotations

import collections
import contextlib
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from minigluon.base import DType, MXNetError, MXNetValueError, NeedsValues, Shape, Untraceable
from minigluon.compiler.backend import storage
from minigluon.compiler.ir import Type
from minigluon.compiler.runtime import collector
from minigluon.compiler.runtime.location import user_line
from minigluon.compiler.sizes.patterns import spelling
from minigluon.context import Context, current_context
from minigluon.core import dispatch, recording, views
from minigluon.core.modes import mode_key, modes
from minigluon.core.ndarray import NDArray
from minigluon.core.programs import ArrayProgram
from minigluon.core.tape import source_of, write_refused
from minigluon.core.tracing import calls
from minigluon.core.tracing.backoff import Backoff
from minigluon.core.tracing.calls import Traced
from minigluon.core.tracing.effects import Repeat
from minigluon.core.tracing.free_traces import Call, FreeTrace, FreeTraces
from minigluon.core.tracing.nesting import CallStructure, flatten_call
from minigluon.core.tracing.offsets import too_late
from minigluon.core.tracing.retraces import Miss
from minigluon.core.tracing.state.generators import is_only_thread
from minigluon.core.tracing.state.guards import Mismatch
from minigluon.core.tracing.state.observer import DRAWS
from minigluon.core.tracing.state.rebuilding import first_array_in
from minigluon.core.tracing.trace import Compiled, Namespaces, Trace
from minigluon.core.tracing.tracer import Tracer
from minigluon.ops.subscript import CutShort
from minigluon.support.cache import LeastRecentlyUsed

NOT_COMPILED = object()  # A function may return anything, None included.

_STATES_PER_CALL = 8
_MOST_RESIZED = 32

Function = Callable[..., Any]
Args = Sequence[Any]
# The last call's nesting, the shape, dtype and context of each array, and its other objects.
_Latest = tuple[CallStructure, list[tuple[Shape, DType, Context]], list[Any]]


class _Entry(NamedTuple):
    traced: Traced
    compiled: Compiled | None = None  # None with an obstacle, or if it serves all types.
    variable: Sequence[int] = ()  # Where among its captured arrays are those that guards find.


_Entries = LeastRecentlyUsed[list[_Entry]]  # Under each key, the newest first.


class _Request(NamedTuple):
    """A call that has no program yet."""

    who: str
    function: Function
    args: Args
    kwargs: dict[str, Any]
    call: CallStructure
    arrays: list[NDArray]
    objects: list[Any]
    insist: bool


class _Passing(Untraceable):
    """An obstacle that may be gone in the next call, as when the code fills a cache."""


def _check_apart(who: str, inputs: list[NDArray], assigned: list[int]) -> None:
    """Refuse a write that another input would see: a program reads all before it writes any."""
    data = [array._data for array in inputs]
    if len(storage.owners(data)) == len(data):
        return
    sharing = collections.defaultdict(list)  # The positions of the inputs in each allocation.
    for at, array in enumerate(data):
        sharing[storage.owner(array)].append(at)
    for at in assigned:
        others = [data[other] for other in sharing[storage.owner(data[at])] if other != at]
        if any(storage.overlap(data[at], other) for other in others):
            raise MXNetError(
                f"{who}: writes to a {inputs[at]._type} that shares memory with another of its "
                "arguments or parameters, which a hybridized block cannot follow. Pass a .copy()."
            )


def _search(entries: list[_Entry], request: _Request) -> tuple[_Entry, list[Any]] | Mismatch | None:
    """Return the entry that serves a call and its things, or else why the newest one does not."""
    mismatches = []
    for entry in _valid(entries):
        things = entry.traced.check(request.args, request.kwargs, request.arrays)
        if isinstance(things, list):
            return entry, things
        mismatches.append(things)
    return mismatches[0] if mismatches else None


def _valid(entries: list[_Entry]) -> list[_Entry]:
    return [entry for entry in entries if not entry.traced.trace.stale]


def _keep(cache: _Entries, key: Hashable, entry: _Entry, change: Mismatch | None) -> None:
    entries = [entry, *_valid(cache.get(key) or [])]
    if change is None or not change.is_new_shape:
        del entries[_STATES_PER_CALL:]
    while len(entries) > 1 and _mebibytes(entries) > cache.limit:
        entries.pop()
    cache.put(key, entries)


def _mebibytes(entries: list[_Entry]) -> int:
    return sum(1 if x.compiled is None else x.compiled.program.mebibytes for x in entries)


def _compile(traced: Traced, types: Sequence[Type]) -> Compiled:
    with collector.paused():
        return traced.trace.compile(types)


def _entry_of(traced: Traced, compiled: Compiled | None) -> _Entry:
    if compiled is None:
        return _Entry(traced)
    captured = enumerate(compiled.captured, len(compiled.positions))
    return _Entry(traced, compiled, [at for at, array in captured if isinstance(array, int)])


def _with_numbers(key: Hashable, variables: Sequence[float | None]) -> Hashable:
    """Return the key of a call's program. Guards do not check the numbers that may be free."""
    return (key, *map(spelling, variables)) if variables else key


def _context_of(who: str, contexts: list[Context], objects: list[Any]) -> Context:
    if not contexts and (array := first_array_in(objects)) is not None:
        contexts = [array._ctx]
    return dispatch.common_context(who, {f"input {i}": ctx for i, ctx in enumerate(contexts)})


class TraceCache:
    """The traces and programs of one function. Copying or pickling it gives an empty one.

    A key holds what is known of a call from its arguments and the modes. Under one key there is an
    entry for each Python state that the function has met, and guards tell which one applies.
    """

    # Users' code expects more than these. Its cache is the subclass in `symbol.compiled`.
    symbol_type: type[Tracer] = Tracer
    namespaces: Namespaces = ()
    frames_to_user = 5  # From `attempt`, for its warning.

    def __init__(self) -> None:
        self._traces: _Entries = LeastRecentlyUsed(16, len)  # Each serves all types.
        self._programs: _Entries = LeastRecentlyUsed(256, _mebibytes)
        self.free = FreeTraces()
        self._variables = self.free.variables.watched
        self._resized: dict[Hashable, None] = {}  # The keys of its programs, the oldest first.
        self._backoff, self._has_warned = Backoff(), False
        self.owner: object = None  # The block whose state the guards look at.
        self.latest: _Latest | None = None
        self.misses: collections.deque[Miss] = collections.deque(maxlen=32)  # For `explain`.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def attempt(
        self, who: str, function: Function, args: Args, kwargs: dict[str, Any], insist: bool = False
    ) -> Any:
        """Do as `run`, or return `NOT_COMPILED` if the caller is to run the function imperatively.

        The first time, it says so.
        """
        try:
            return self.run(who, function, args, kwargs, insist)
        except NeedsValues as error:
            reason = "" if isinstance(error, _Passing | CutShort) else str(error)
        self.note(args, kwargs)
        if reason and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{who} runs imperatively, though its hybridized children stay compiled: {reason}",
                stacklevel=self.frames_to_user,
            )
        return NOT_COMPILED

    def run(
        self, who: str, function: Function, args: Args, kwargs: dict[str, Any], insist: bool = True
    ) -> Any:
        """Return `function(*args, **kwargs)`, or raise `NeedsValues` before anything has happened.

        Without `insist`, it raises that too where it would have to trace in nearly every call.
        """
        traced, compiled, inputs, things, repeat = self._prepare(
            who, function, args, kwargs, insist
        )
        if compiled.offsets is not None:
            compiled.offsets.run(compiled.program, inputs)
        try:
            if traced.effects is None:
                arrays = recording.run(compiled.program, inputs)
            else:
                arrays = traced.effects.run(compiled.program, inputs, things, repeat)
        except CutShort as error:
            raise too_late(compiled.program, error) or error from None
        if compiled.written:
            first = len(traced.trace.outputs) + len(traced.trace.kept)
            for position, contents in zip(compiled.written, arrays[first:]):
                inputs[position]._adopt_source(contents._source)
        outcome = traced.outcome
        assert outcome is not None
        if outcome.writes:
            with calls.turn:  # A trace in another thread would take them for its own.
                return outcome.finish(things, arrays, compiled.program.sizes)
        return (
            arrays[0]
            if outcome.is_one_array
            else outcome.finish(things, arrays, compiled.program.sizes)
        )

    def prepare(
        self, who: str, function: Function, args: Args, kwargs: dict[str, Any]
    ) -> tuple[ArrayProgram, list[NDArray]]:
        """Return the program for this call and its inputs, and run nothing."""
        _, compiled, inputs, *_ = self._prepare(who, function, args, kwargs, True)
        return compiled.program, inputs

    def _prepare(
        self, who: str, function: Function, args: Args, kwargs: dict[str, Any], insist: bool
    ) -> tuple[Traced, Compiled, list[NDArray], list[Any], Repeat | None]:
        call, arrays, objects = flatten_call(args, kwargs)
        try:
            key: tuple[Any, ...] = (call, mode_key(), modes.recording)
            types = []
            for array in arrays:
                data = array._data
                types.append((data.shape, data.dtype, array._ctx))
            key += tuple(types) if arrays else (current_context(),)
            whole = _with_numbers(key, self.free.variables.numbers()) if self._variables else key
            entries = self._programs.get(whole) or []
        except (TypeError, AttributeError):
            got = ", ".join(type(x).__name__ for x in (*args, *kwargs.values()))
            raise MXNetValueError(
                f"{who}: a hybridized block takes NDArrays, hashable constants, and lists, tuples, "
                f"dicts and objects that hold those, got ({got}). "
                "Convert NumPy data with nd.array()."
            ) from None
        for entry in entries:
            things = entry.traced.check(args, kwargs, arrays)
            if type(things) is list and not entry.traced.trace.stale:
                self._backoff.hits += 1
                break
        else:
            with calls.turn:
                request = _Request(who, function, args, kwargs, call, arrays, objects, insist)
                entry, things = self._new_entry(key, request)
        traced, compiled, variable = entry
        if compiled is None:
            assert traced.obstacle is not None
            raise traced.obstacle.error(traced.obstacle.reason)
        self.latest = call, types, objects
        if len(arrays) > len(compiled.positions):
            arrays = [arrays[at] for at in compiled.positions]
        inputs = arrays + compiled.captured
        for at in variable:
            inputs[at] = things[inputs[at]]
        repeat = None
        if traced.effects is not None:
            repeat = traced.effects.repeat_for(compiled.program, inputs)
        if compiled.assigned:
            if repeat is None:
                _check_apart(who, inputs, compiled.assigned)
            for position in compiled.written:
                if (source := source_of(inputs[position])) is not None and not source.written:
                    raise write_refused(inputs[position], who)
                views.refuse_if_in_a_leaf(inputs[position], who)
        return traced, compiled, inputs, things, repeat

    def call_of(self, args: Args, kwargs: dict[str, Any]) -> Call:
        """Return a call in the form in which `free` looks it up."""
        return self._call_of("explain", *flatten_call(args, kwargs))

    def _call_of(
        self, who: str, structure: CallStructure, arrays: list[NDArray], objects: list[Any]
    ) -> Call:
        ctx = _context_of(who, [array._ctx for array in arrays], objects)
        training, policy = mode_key()
        mode = training, modes.recording, policy, ctx
        return self.free.call_of(structure, [array._type for array in arrays], mode)

    def _new_entry(self, of_arguments: Hashable, request: _Request) -> tuple[_Entry, list[Any]]:
        """Make the program for a call, from an earlier trace if one serves."""
        call = self._call_of(request.who, request.call, request.arrays, request.objects)
        key = _with_numbers(of_arguments, call.variables)
        change = _search(self._programs.get(key) or [], request)
        if isinstance(change, tuple):  # Another thread has made it meanwhile.
            return change
        for free, compiled in self.free.serving(call):
            things = free.traced.check(request.args, request.kwargs, request.arrays)
            if isinstance(things, list):
                self._backoff.hits += 1
                return self._keep_resized(key, _entry_of(free.traced, compiled)), things
            change = change or things
        known = _search(self._traces.get((request.call, call.mode)) or [], request)
        replay = known[0].traced if isinstance(known, tuple) else None
        if not isinstance(known, tuple):
            change = change or known
        if change is not None and change.number is not None:
            self.free.variables.note_change(change.number)
            call = self.free.call_of(request.call, call.types, call.mode)
            key = _with_numbers(of_arguments, call.variables)
        if replay is None and self._backoff.skips() and not request.insist:
            raise Untraceable(self._backoff.reason)
        entry, things = self._compile_for(key, request, call, replay, change)
        traced = entry.traced
        self.free.note(call, compiles=traced.obstacle is None)
        is_new = traced is not replay
        reads_types, changed = traced.trace.reads_types, change.label if change else ""
        types, mode, ctx = list(call.types), call.mode[:-1], call.mode[-1]
        self.misses.append(
            Miss(request.call, types, ctx, *mode, user_line(), is_new, reads_types, changed)
        )
        if is_new and traced.obstacle and traced.obstacle.error is Untraceable:
            raise _Passing(traced.obstacle.reason)  # Only a call that meets it again warns.
        return entry, things

    def _compile_for(
        self,
        key: Hashable,
        request: _Request,
        call: Call,
        replay: Traced | None,
        change: Mismatch | None,
    ) -> tuple[_Entry, list[Any]]:
        """Make and keep a program: with what has changed free, or else for this call alone."""

        def trace(structure: CallStructure, types: Sequence[Type]) -> Traced:
            new = Trace(types, call.mode[-1], self.symbol_type, self.namespaces)
            return calls.trace_to_run(
                new, request.function, structure, request.arrays, request.objects
            )

        free = self.free.attempt(call, trace, replay)
        if isinstance(free, FreeTrace):
            things = self._things_for(free.traced, request, change, free.traced is not replay)
            return self._keep_resized(key, _entry_of(free.traced, free.at(call.slots))), things
        traced, compiled = replay, None
        if replay is not None and not replay.obstacle:
            with contextlib.suppress(MXNetError):  # The code itself then raises it, at its line.
                compiled = _compile(replay, call.types)
        if traced is None or (compiled is None and not traced.obstacle):
            traced = trace(request.call, call.types)
        things = self._things_for(traced, request, change, traced is not replay)
        if traced is not replay and not traced.trace.reads_types:
            _keep(self._traces, (request.call, call.mode), _Entry(traced), change)
        if not traced.obstacle:
            compiled = compiled or _compile(traced, call.types)
            if free is not None:
                self.free.give_up(call, free)
        entry = _entry_of(traced, compiled)
        _keep(self._programs, key, entry, change)
        return entry, things

    def _keep_resized(self, key: Hashable, entry: _Entry) -> _Entry:
        """Keep a free trace's program at one call's sizes. It is cheap to make, so few are kept."""
        self._resized[key] = None
        if len(self._resized) > _MOST_RESIZED:
            self._programs.discard(oldest := next(iter(self._resized)))
            del self._resized[oldest]
        _keep(self._programs, key, entry, None)
        return entry

    def _things_for(
        self, traced: Traced, request: _Request, change: Mismatch | None, is_new: bool
    ) -> list[Any]:
        """Return what a trace's guards find in this call. Of a new trace, note its likely use."""
        things = traced.check(request.args, request.kwargs, request.arrays)
        if isinstance(things, Mismatch):  # As when one list is both an argument and an attribute.
            self._backoff.note_retrace(f"{things.label} is not what it was in the trace")
            raise _Passing(self._backoff.reason)
        if not is_new:
            return things
        if traced.obstacle:
            self._backoff.note_retrace(traced.obstacle.reason)
            if traced.obstacle.reason.startswith(DRAWS) and not is_only_thread():
                raise _Passing(DRAWS)  # Another thread may have drawn, so trace again next time.
        elif traced.trace.stale:
            self._backoff.note_retrace("it initializes parameters in call after call")
        elif change is not None and not change.is_new_shape:
            self._backoff.note_retrace(f"{change.label} changes from call to call")
        return things

    def note(self, args: Args, kwargs: dict[str, Any]) -> None:
        """Remember a call that runs without a trace, for `trace_latest`."""
        call, arrays, objects = flatten_call(args, kwargs)
        self.latest = call, [(*x._type, x._ctx) for x in arrays], objects

    def trace_latest(self, function: Function, types: Sequence[Type] = ()) -> Trace | None:
        """Return a new trace of the last call in the current modes, or None before any call.

        Its arrays may be given other `types`.
        """
        if self.latest is None:
            return None
        call, kinds, objects = self.latest
        ctx = _context_of("export", [kind[2] for kind in kinds[:1]], objects)
        trace = Trace([Type(*kind[:2]) for kind in kinds], ctx, self.symbol_type)
        return calls.trace_to_read(trace, function, call, objects, types)
