"""A plan as calls into CUDA, whose arguments are packed once.

Each pointer of each step has an entry in one table. A run adds the entries' offsets to the
addresses of their buffers, all at once, and each launch then reads its parameters from the table.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from minigluon.base import int64
from minigluon.compiler.backend.cuda import compiler, cublas, cudnn, driver, faults, queues
from minigluon.compiler.backend.cuda.library import AnyWork, work_of
from minigluon.compiler.backend.cuda.queues import Queue
from minigluon.compiler.codegen.cuda.source import FAULT, VECTOR_BYTES, Launch, Work, parts_of
from minigluon.compiler.fuse.arena import ALIGNMENT
from minigluon.compiler.fuse.plan import (
    Kernel,
    LibraryCall,
    Plan,
    Pointer,
    Repeat,
    Repeats,
    parts_ending_with,
)

Call = Callable[[Queue], None]
Leaf = Kernel | LibraryCall
_MOST_VARIANTS = 16


def padded(size: int) -> int:
    return parts_of(size, ALIGNMENT) * ALIGNMENT


def tasks_of(plan: Plan) -> list[Leaf | Repeat]:
    """Return the steps, with loops that may run side by side each on its own."""
    tasks: list[Leaf | Repeat] = []
    for step in plan.steps:
        tasks += step.loops if isinstance(step, Repeats) else [step]
    return tasks


def works_of(plan: Plan, aligned: Sequence[bool], device: int) -> Iterator[tuple[Leaf, AnyWork]]:
    """Yield each leaf with its work, given which inputs and results are aligned for vectors."""

    def is_aligned(pointer: Pointer, stride: int = 0) -> bool:
        starts_aligned = pointer.buffer >= len(aligned) or aligned[pointer.buffer]
        moves = pointer.offset * pointer.dtype.itemsize, stride * pointer.dtype.itemsize
        return starts_aligned and all(move % VECTOR_BYTES == 0 for move in moves)

    written: dict[Hashable, AnyWork] = {}  # Equal layers share the work.
    for task in tasks_of(plan):
        if isinstance(task, Repeat):
            inside = [is_aligned(x.pointer, x.stride) for x in task.bindings[:-1]]
            yield from works_of(task.body, inside, device)
            continue
        flags = list(map(is_aligned, task.pointers))
        key = (task.form, *flags) if isinstance(task, Kernel) and not task.checks else id(task)
        if key not in written:
            written[key] = work_of(task, flags, device)
        yield task, written[key]


class Task(NamedTuple):
    """A step, or one loop, ready to start."""

    step: Leaf | Repeat
    calls: list[Call]
    launches: int  # How many calls into CUDA that makes.
    scratch_bytes: int
    handles: set[Callable[[Queue], object]]  # What makes those that it needs of a queue.


class _Code(NamedTuple):
    works: Mapping[int, AnyWork]  # By the `id` of the leaf.
    functions: Mapping[str, Mapping[str, compiler.Function]]


class Sequencer:
    """A plan's tasks. Their buffers are its inputs and results, its arena, scratch and the flag."""

    def __init__(self, plan: Plan, code: _Code) -> None:
        self._plan, self._code = plan, code
        self._arena = plan.inputs + len(plan.results)
        steps = tasks_of(plan)
        entries = [self._entries_of(step) for step in steps]
        everything = np.array([*itertools.chain(*entries)], int64).reshape(-1, 2)
        self._buffers, self._offsets = everything.T.copy()
        self._table = np.zeros(len(everything), int64)
        starts = list(itertools.accumulate(map(len, entries), initial=0))
        self.tasks = [
            self._task(step, self._table[start:stop])
            for step, (start, stop) in zip(steps, itertools.pairwise(starts))
        ]
        self.calls = [call for task in self.tasks for call in task.calls]
        self.launches = sum(task.launches for task in self.tasks)
        self.scratch_bytes = max((task.scratch_bytes for task in self.tasks), default=0)

    def point_at(self, addresses: Sequence[int] | np.ndarray) -> None:
        np.add(np.array(addresses, int64)[self._buffers], self._offsets, self._table)

    def run(self, addresses: Sequence[int] | np.ndarray, queue: Queue) -> None:
        self.point_at(addresses)
        for call in self.calls:
            call(queue)

    def run_in_parts(
        self,
        addresses: Sequence[int],
        queue: Queue,
        watched: Sequence[int],
        done: Callable[[int], None],
    ) -> None:
        """Do as `run`. Call `done` with each `watched` buffer once its last use has started."""
        self.point_at(addresses)
        used = [[pointer.buffer for pointer in task.step.pointers] for task in self.tasks]
        for steps, finished in parts_ending_with(watched, used):
            for step in steps:
                for call in self.tasks[step].calls:
                    call(queue)
            for buffer in finished:
                done(buffer)

    def _entries_of(self, step: Leaf | Repeat) -> list[tuple[int, int]]:
        """Return the (buffer, byte) of a step's pointers, of its scratch memory and of the flag."""
        entries = []
        for buffer, offset, dtype in step.pointers:
            if buffer < self._arena:
                entries.append((buffer, offset * dtype.itemsize))
            else:
                start = self._plan.temporaries[buffer - self._arena]
                entries.append((self._arena, start + offset * dtype.itemsize))
        sizes = [0] if isinstance(step, Repeat) else self._code.works[id(step)].scratch
        starts = list(itertools.accumulate(map(padded, sizes), initial=0))[:-1]
        return [*entries, *((self._arena + 1, start) for start in starts), (self._arena + 2, 0)]

    def _task(self, step: Leaf | Repeat, table: np.ndarray) -> Task:
        if isinstance(step, Repeat):
            return _loop(step, Sequencer(step.body, self._code), table)
        work = self._code.works[id(step)]
        scratch = sum(map(padded, work.scratch))
        if isinstance(work, Work):
            functions = self._code.functions
            calls = [_launch(x, functions[x.source][x.entry], table) for x in work.launches]
            return Task(step, calls, len(calls), scratch, set())
        if isinstance(work, cublas.Product):
            return Task(step, [_product(work, table[:-1])], 1, scratch, {Queue.blas})
        return Task(step, [_convolution(work, table[:-1])], 1, scratch, {Queue.dnn})


def _launch(launch: Launch, function: compiler.Function, table: np.ndarray) -> Call:
    widths = [8] * len(launch.pointers) + [len(launch.arguments)]
    if widths != function.widths:  # CUDA would launch it anyway, on garbage.
        raise AssertionError(f"{launch.entry} takes bytes {function.widths}, not {widths}")
    numbers, first = ctypes.create_string_buffer(launch.arguments), table.ctypes.data
    places = [first + 8 * (number % len(table)) for number in launch.pointers]  # `FAULT` is last.
    parameters = (ctypes.c_void_p * len(widths))(*places, ctypes.addressof(numbers))
    start, handle = driver.raw_launcher(), function.handle.ptr
    address, blocks, threads = ctypes.addressof(parameters), launch.blocks, launch.threads

    # CUDA gets only the bare `address`, so `alive` holds on to all that lies behind it.
    def call(queue: Queue, alive: object = (table, numbers, parameters)) -> None:
        start(handle, blocks, 1, 1, threads, 1, 1, 0, queue.stream, address, 0)

    return call


def _product(work: cublas.Product, table: np.ndarray) -> Call:
    return lambda queue: work.run(queue.blas(), table.tolist())


def _convolution(work: cudnn.Convolution, table: np.ndarray) -> Call:
    return lambda queue: work.run(queue.dnn(), table.tolist(), queue.device, queue.stream)


def _loop(loop: Repeat, body: Sequencer, table: np.ndarray) -> Task:
    """The table has the bindings, then any guard, then scratch and the flag."""
    count = len(loop.bindings)
    strides = np.array([*(x.stride * x.pointer.dtype.itemsize for x in loop.bindings), 0, 0], int64)
    alternates = np.array([*(x.alternates for x in loop.bindings), False, False])
    onward, to_and_fro = np.where(alternates, 0, strides), np.where(alternates, strides, 0)
    moves = onward + to_and_fro, onward - to_and_fro  # After an even step, and after an odd one.

    def call(queue: Queue) -> None:
        if loop.guard and not driver.read_byte(int(table[count])):
            return
        addresses = np.concatenate([table[:count], table[-2:]])
        for step in range(loop.times):
            body.run(addresses, queue)
            addresses += moves[step % 2]

    handles = set().union(*(task.handles for task in body.tasks))
    return Task(loop, [call], loop.times * body.launches, body.scratch_bytes, handles)


class Steps:
    """A plan, compiled for `device` and for inputs and results that are `aligned` or not."""

    def __init__(self, plan: Plan, aligned: Sequence[bool], device: int) -> None:
        self.plan, self.device = plan, device
        self.works = list(works_of(plan, aligned, device))
        launches = [x for _, work in self.works if isinstance(work, Work) for x in work.launches]
        functions = compiler.load([launch.source for launch in launches], device)
        by_leaf = {id(leaf): work for leaf, work in self.works}
        self.sequencer = Sequencer(plan, _Code(by_leaf, functions))
        self.arena_bytes = padded(plan.arena_bytes)
        self.has_checks = any(FAULT in launch.pointers for launch in launches)

    def buffers(self, addresses: Sequence[int], arena: int, scratch: int) -> list[int]:
        flag = faults.flag(self.device).ptr if self.has_checks else 0
        return [*addresses, arena, scratch, flag]

    def run(
        self,
        addresses: Sequence[int],
        queue: Queue,
        start: Callable[[Sequence[int], Queue], None] | None = None,
    ) -> None:
        """Start every step on the inputs and results at `addresses`, inside `driver.using`.

        Temporaries go back to the pool at once: whatever gets them next is later in the stream.
        `start` stands in for the sequencer's `run`.
        """
        size = self.arena_bytes + self.sequencer.scratch_bytes
        memory = driver.allocate(size) if size else None
        arena = 0 if memory is None else memory.ptr
        (start or self.sequencer.run)(
            self.buffers(addresses, arena, arena + self.arena_bytes), queue
        )
        if self.has_checks:
            faults.note_launch(self.device)


class Variants:
    """A plan's `Steps` for each set of misaligned buffers, compiled on first use."""

    def __init__(self, plan: Plan, device: int) -> None:
        self._plan, self._device = plan, device
        self._variants: dict[tuple[int, ...], Steps] = {}

    def steps_for(self, addresses: Sequence[int]) -> Steps:
        misaligned = tuple([i for i, address in enumerate(addresses) if address % VECTOR_BYTES])
        steps = self._variants.get(misaligned)
        if steps is None:
            count = self._plan.inputs + len(self._plan.results)
            if len(self._variants) >= _MOST_VARIANTS:  # One more then serves all further sets.
                misaligned = tuple(range(count))
            aligned = [position not in misaligned for position in range(count)]
            steps = self._variants.get(misaligned) or Steps(self._plan, aligned, self._device)
            self._variants[misaligned] = steps
        return steps

    def run(self, addresses: Sequence[int]) -> None:
        self.steps_for(addresses).run(addresses, queues.current(self._device))
