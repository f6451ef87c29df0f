"""Runs a table of compiled steps in one call to runtime.c, which owns the threads and scratch."""

from __future__ import annotations

import ctypes
import dataclasses
import operator
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon.base import uint8
from minigluon.compiler.backend.cpu import compiler, memory
from minigluon.compiler.backend.cpu.memory import OutOfMemoryError
from minigluon.compiler.fuse.plan import Repeat, parts_ending_with
from minigluon.compiler.sizes import formula
from minigluon.support.config import settings

SOURCE = '#include "runtime.c"\n'  # Load it beside the first kernels, and it compiles with them.

_OUT_OF_MEMORY, _NOT_PLAIN_ARRAYS, _INTERRUPTED = -1, -2, -3
_WORD_MASK = 2**64 - 1
_MOST_ARRAYS_ON_STACK = 1 << 14
_LIGHT_WORK = 1 << 22  # A step of a loop that costs less gains little from several threads.


@dataclasses.dataclass(frozen=True)
class Blank:
    """In a template, the address of a "body" or a "function", or where some "args" start."""

    kind: str
    number: int


class Step(NamedTuple):
    """One call of a compiled `step` function."""

    function: int
    operands: Sequence[tuple[int, int]]  # (buffer, byte offset); an offset may be negative.
    args: Sequence[int] | Blank
    writes_state: bool = False  # Ctrl-C then waits for the step's end.
    has_epilogue: bool = False  # Whether it may run the next step itself, block by block.


def _object_layout() -> list[int] | None:
    """Return runtime.c's `object_layout`, or None if samples show that it is wrong here."""
    if sys.implementation.name != "cpython":
        return None
    header = object.__basicsize__
    type_at, items_at = header - ctypes.sizeof(ctypes.c_void_p), tuple.__basicsize__

    def field(holder: object, at: int) -> int:
        return ctypes.c_size_t.from_address(id(holder) + at).value

    samples = (np.zeros(3), np.zeros((4, 5), np.int8)[::-1, 2:])
    found = [field(samples, type_at), field(samples, header), field(samples, items_at)]
    expected = [id(tuple), len(samples), id(samples[0])]
    for sample in samples:
        found += [field(sample, type_at), field(sample, header)]
        expected += [id(np.ndarray), sample.ctypes.data]
    layout = [type_at, header, items_at, header, id(tuple), id(np.ndarray)]
    return layout if found == expected else None


class _Runtime:
    """runtime.c's entry points. Each releases the GIL while it runs."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library, self.threads = library, 0
        library.mg_run.restype = library.mg_run_arrays.restype = ctypes.c_int64
        library.mg_run_arrays.argtypes = (ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
        library.mg_memo_bytes.restype = ctypes.c_size_t
        library.mg_pin.argtypes = (ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
        library.mg_unpin.argtypes = (ctypes.c_int64,)
        library.mg_run_part.restype = ctypes.c_int64
        address, number = ctypes.c_void_p, ctypes.c_int64
        library.mg_run_part.argtypes = (address, number, number, address, address)
        self.layout = _object_layout()
        if self.layout:
            library.mg_set_layout((ctypes.c_int64 * len(self.layout))(*self.layout))

    def follow_settings(self) -> None:
        self.threads = settings.threads
        self.library.mg_set_threads(min(self.threads, 1 << 30))


_loaded: list[_Runtime] = []  # The first entry serves the process, so that there is one pool.


def _runtime() -> _Runtime:
    if not _loaded:
        (library,) = compiler.load_libraries([SOURCE])
        if isinstance(library, compiler.CompileError):
            raise library
        _loaded.append(_Runtime(library))
    return _loaded[0]


def pin(number: int, arrays: Sequence[np.ndarray]) -> None:
    """Let routines keep memos of row-major `arrays` (memos.h), under a new positive `number`.

    Until `unpin`, the arrays must live and must not change.
    """
    if _loaded:  # If not, no routine has run.
        bounds = np.array([(x.ctypes.data, x.ctypes.data + x.nbytes) for x in arrays], np.uintp)
        _runtime().library.mg_pin(number, bounds.ctypes.data, len(arrays))


def unpin(number: int) -> None:
    """Drop the memos of a pin, if it exists."""
    if _loaded:
        _runtime().library.mg_unpin(number)


def memo_bytes() -> int:
    """Return how much memory the memos take."""
    return int(_runtime().library.mg_memo_bytes())


def lay_out(
    steps: Sequence[Step], external: int, temporaries: Sequence[int], arena_bytes: int
) -> list[int]:
    """Return the words of a table, as table.h reads them.

    Buffers 0 to `external` - 1 are the arrays given to `run`. Buffer `external + i` lies at byte
    `temporaries[i]` of an arena of `arena_bytes`, which belongs to the running thread and is
    aligned to 64 bytes.
    """
    most_operands = max((len(step.operands) for step in steps), default=0)
    words: list[Any] = [len(steps), external, arena_bytes, most_operands]
    end_of_records = len(words) + sum(5 + 2 * len(step.operands) for step in steps)
    all_args: list[int] = []
    starts: dict[int, int] = {}  # Of each list of args, by its `id`.
    for function, operands, args, writes_state, has_epilogue in steps:
        if not isinstance(args, Blank) and id(args) not in starts:
            starts[id(args)] = end_of_records + len(all_args)
            all_args += args
        words += function, writes_state, has_epilogue, len(operands), starts.get(id(args), args)
        for buffer, offset in operands:
            if buffer < external:
                words += buffer, offset
            else:
                words += -1, temporaries[buffer - external] + offset
    return words + all_args


def _needs_of(words: list[int]) -> tuple[list[list[int]], int]:
    """Read back the buffers that each step of a table uses, and the bytes of its arena.

    Those of a step with an epilogue count as the epilogue's, since the two may run as one.
    """
    (steps, _, arena_bytes, _), at = words[:4], 4
    used: list[list[int]] = [[] for _ in range(steps)]
    for step in range(steps):
        _, _, has_epilogue, operands, _ = words[at : at + 5]
        first, at = at + 5, at + 5 + 2 * operands
        used[step + has_epilogue] += words[first:at:2]
    return used, arena_bytes


class Table:
    """Steps that run in order, on the caller's arrays and on temporaries. See `lay_out`.

    What its words point to is `held`: the bodies of its loops, and its functions, which keep their
    libraries loaded. Several threads may run one table at once.
    """

    __slots__ = ("_external", "_held", "_run_arrays", "_runtime", "_words", "address")

    def __init__(self, words: np.ndarray, external: int, held: Sequence[object]) -> None:
        self._words, self._held = words, held
        self.address = self._words.ctypes.data
        self._external = external
        self._runtime = _runtime()
        self._run_arrays: Callable[[int, object, bool], int] = lambda *_: _NOT_PLAIN_ARRAYS
        if self._runtime.layout and external <= _MOST_ARRAYS_ON_STACK:
            self._run_arrays = self._runtime.library.mg_run_arrays

    @staticmethod
    def of(
        steps: Sequence[Step],
        external: int,
        temporaries: Sequence[int],
        arena_bytes: int,
        bodies: Sequence[Table] = (),
    ) -> Table:
        words = lay_out(steps, external, temporaries, arena_bytes)
        held = [*bodies, *(step.function for step in steps)]
        return Table(np.array([int(x) & _WORD_MASK for x in words], np.uint64), external, held)

    def run(
        self, arrays: tuple[np.ndarray, ...], stoppable: bool = False
    ) -> tuple[int, int] | None:
        """Run the steps. Stop at the first that reports a fault, and return (its index, code)."""
        if self._runtime.threads != settings.threads:
            self._runtime.follow_settings()
        outcome = self._run_arrays(self.address, arrays, stoppable)
        if outcome == _NOT_PLAIN_ARRAYS:
            outcome = self._run_portably(arrays, stoppable)
        return self._fault(outcome) if outcome else None

    def run_in_parts(
        self, arrays: Sequence[np.ndarray], watched: Sequence[int], done: Callable[[int], None]
    ) -> tuple[int, int] | None:
        """Do as `run`. Call `done` with each of the `watched` buffers after its last use."""
        self._runtime.follow_settings()
        used, arena_bytes = _needs_of(self._words.view(np.int64).tolist())
        arena = memory.empty((arena_bytes + 64,), uint8)
        start = arena.ctypes.data + -arena.ctypes.data % 64
        buffers = (ctypes.c_void_p * len(arrays))(*(each.ctypes.data for each in arrays))
        run = self._runtime.library.mg_run_part
        for steps, finished in parts_ending_with(watched, used):
            if outcome := run(self.address, steps.start, steps.stop, buffers, start):
                return self._fault(outcome)
            for buffer in finished:
                done(buffer)
        return None

    def _fault(self, outcome: int) -> tuple[int, int]:
        if outcome == _OUT_OF_MEMORY:
            raise OutOfMemoryError("out of memory for temporary values. Use smaller arrays.")
        if outcome == _INTERRUPTED:  # Python's own handler has most likely raised it already.
            raise KeyboardInterrupt
        code, step = divmod(outcome, int(self._words[0]))
        return step, code

    def run_until_interrupted(self, arrays: tuple[np.ndarray, ...]) -> tuple[int, int] | None:
        """Like `run`, but end early if Ctrl-C is going to raise KeyboardInterrupt here."""
        in_main = threading.current_thread() is threading.main_thread()
        return self.run(
            arrays, in_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )

    def _run_portably(self, arrays: Sequence[np.ndarray], stoppable: bool) -> int:
        assert len(arrays) == self._external
        buffers = (ctypes.c_void_p * len(arrays))(*(each.ctypes.data for each in arrays))
        return self._runtime.library.mg_run(ctypes.c_void_p(self.address), buffers, stoppable)


def loops(repeats: Sequence[Repeat], bodies: Sequence[int]) -> tuple[int, list[int]]:
    """Return the function and the args of the step that runs `repeats`, as loops.h reads them.

    `bodies` are the addresses of their tables.
    """
    args = [len(repeats), formula(operator.lt, repeats[0].body.work, _LIGHT_WORK)]
    for repeat, body in zip(repeats, bodies):
        args += body, repeat.times, repeat.guard is not None, len(repeat.bindings)
        for pointer, stride, alternates in repeat.bindings:
            args += stride * pointer.dtype.itemsize, 1 if alternates else -1
    return ctypes.c_void_p.from_buffer(_runtime().library.mg_run_loops).value or 0, args
