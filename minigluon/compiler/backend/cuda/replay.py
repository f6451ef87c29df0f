"""Deciding when a plan runs as a CUDA graph, which starts all its steps with one call.

A graph holds addresses, so it is captured when a call's addresses have been seen before. In a
training loop most repeat: parameters stay, and the pool gives the same blocks again. Buffers that
keep moving, such as each new batch, are *staged*: the graph works on a fixed place in the arena,
and one launch copies all such inputs there, and another the results back. Where those copies would
cost more than the graph saves, the GPU has work enough to hide plain launches.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from minigluon.compiler.backend.cuda import driver, faults, graphs, transfers
from minigluon.compiler.backend.cuda.array import Argument, DeviceArray
from minigluon.compiler.backend.cuda.branches import written_by
from minigluon.compiler.backend.cuda.queues import Queue
from minigluon.compiler.backend.cuda.steps import Steps, padded, tasks_of
from minigluon.compiler.codegen.cuda.source import VECTOR_BYTES
from minigluon.compiler.fuse.plan import Plan, Repeat
from minigluon.support.cache import cached_property

_FEWEST_LAUNCHES = 5
# After so many calls without a graph, the buffers that moved in the last few are staged.
_PATIENCE = 6
_SETTLING = 2  # The first of those calls, whose addresses may differ for other reasons.
# What may be staged for each launch saved. The GPU copies it faster than the host launches.
_STAGED_BYTES = 1 << 20
# Capturing is slow, so after the first few, each capture must be earned by replays.
_FREE_CAPTURES, _REPLAYS_FOR_A_CAPTURE = 8, 16
_tokens = itertools.count()


def pays_off(steps: Steps) -> bool:
    launches = steps.sequencer.launches
    return _FEWEST_LAUNCHES <= launches <= graphs.MOST_LAUNCHES and not _has_guard(steps.plan)


def _has_guard(plan: Plan) -> bool:
    """Tell whether the host must read a condition on the way."""
    loops = [task for task in tasks_of(plan) if isinstance(task, Repeat)]
    return any(loop.guard or _has_guard(loop.body) for loop in loops)


class _Staged(NamedTuple):
    position: int
    offset: int  # In the arena.
    size: int

    def place(self, arena: int, addresses: Sequence[int]) -> int:
        """Return the fixed place. It is aligned as the buffer is, so the same kernels serve."""
        return arena + self.offset + addresses[self.position] % VECTOR_BYTES


class Replay:
    """Runs `steps`, as a graph where it can."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._token = next(_tokens)  # Names this plan's graphs, until other buffers are staged.
        plan, tasks = steps.plan, tasks_of(steps.plan)
        used = {pointer.buffer for task in tasks for pointer in task.pointers}
        self._used = sorted(buffer for buffer in used if buffer < plan.inputs + len(plan.results))
        self._written = set().union(*map(written_by, tasks))
        self._misses: list[tuple[int, ...]] = []  # The addresses of calls that had no graph.
        self._inputs: list[_Staged] = []
        self._results: list[_Staged] = []
        self._staging_bytes = self._captures = self._replays = 0

    def run(self, addresses: list[int], arrays: Sequence[Argument], queue: Queue) -> None:
        """Start the plan on `arrays`, its inputs and results, which lie at `addresses`."""
        own = addresses.copy()
        for position, _, _ in (*self._inputs, *self._results):
            own[position] %= VECTOR_BYTES  # That is all that is left of where it lies.
        key = tuple(map(own.__getitem__, self._used))
        recorder = graphs.recorder_of(queue)
        captured = recorder.find((self._token, key))
        if captured is None:
            may_capture = self._captures < _FREE_CAPTURES + self._replays // _REPLAYS_FOR_A_CAPTURE
            if may_capture and key in self._misses:
                captured = self._capture((self._token, key), own, arrays, recorder)
            self._misses.append(key)
        if captured is None:
            self._steps.run(addresses, queue)
        else:
            self._replay(captured, addresses, queue)
        if len(self._misses) >= _PATIENCE:
            self._stage_what_moves(arrays)

    def _replay(self, captured: graphs.Captured, addresses: list[int], queue: Queue) -> None:
        self._replays += 1
        arena = captured.arena.ptr
        if self._inputs:
            copies = [
                (x.place(arena, addresses), addresses[x.position], x.size) for x in self._inputs
            ]
            transfers.copy(copies, queue.device, queue.stream)
        captured.graph.launch(queue.stream)
        if self._results:
            copies = [
                (addresses[x.position], x.place(arena, addresses), x.size) for x in self._results
            ]
            transfers.copy(copies, queue.device, queue.stream)
        if self._steps.has_checks:
            faults.note_launch(queue.device)

    def _capture(
        self, key: Hashable, own: list[int], arrays: Sequence[Argument], recorder: graphs.Recorder
    ) -> graphs.Captured | None:
        self._captures += 1
        layout = self._layout if self._lie_apart(arrays) else graphs.Layout(self._steps, 1)
        try:
            arena = recorder.arena(self._layout.bytes + self._staging_bytes)
            addresses = own.copy()
            for staged in (*self._inputs, *self._results):
                addresses[staged.position] = staged.place(arena.ptr, own)
            return recorder.capture(key, self._steps, layout, addresses, arena)
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, MemoryError) or driver.lacks_memory(error):
                return None  # Plain launches need less.
            raise

    @cached_property
    def _layout(self) -> graphs.Layout:
        return graphs.Layout(self._steps, graphs.BRANCHES)

    def _lie_apart(self, arrays: Sequence[Argument]) -> bool:
        """Tell whether no buffer that is written shares memory with another."""
        spans = [
            (array.span(), position in self._written)
            for position in self._used
            if isinstance(array := arrays[position], DeviceArray)
        ]
        end_of_any = end_of_written = 0
        for span, is_written in sorted(spans, key=lambda pair: pair[0].start):
            if span and span.start < (end_of_any if is_written else end_of_written):
                return False
            end_of_any = max(end_of_any, span.stop)
            if is_written:
                end_of_written = max(end_of_written, span.stop)
        return True

    def _stage_what_moves(self, arrays: Sequence[Argument]) -> None:
        """Stage the buffers that moved between the last misses, smallest first, while it pays."""
        histories = zip(self._used, zip(*self._misses[_SETTLING:]))
        moved = [i for i, history in histories if len(set(history)) > 1]
        self._misses = []
        staged = {position for position, _, _ in (*self._inputs, *self._results)}
        inputs, budget = self._steps.plan.inputs, self._steps.sequencer.launches * _STAGED_BYTES
        for position in sorted(set(moved) - staged, key=lambda position: arrays[position].nbytes):
            array, is_input = arrays[position], position < inputs
            if not _is_one_block(array) or (is_input and position in self._written):
                continue
            if self._staging_bytes + array.nbytes > budget:
                break
            entry = _Staged(position, self._layout.bytes + self._staging_bytes, array.nbytes)
            (self._inputs if is_input else self._results).append(entry)
            self._staging_bytes += padded(array.nbytes + VECTOR_BYTES)
            self._token, self._captures = next(_tokens), 0


def _is_one_block(array: Argument) -> bool:
    """Tell whether an array fills the memory from its address on, in whatever order."""
    if not isinstance(array, DeviceArray) or not array.size:
        return False
    return array.span() == range(array.memory.ptr, array.memory.ptr + array.nbytes)
