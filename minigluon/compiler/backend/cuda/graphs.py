"""Capturing a plan as a CUDA graph, and keeping the graphs and the arena of each stream."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

from minigluon.compiler.backend.cuda import branches, driver
from minigluon.compiler.backend.cuda.queues import Queue
from minigluon.compiler.backend.cuda.steps import Steps

BRANCHES = 4
MOST_LAUNCHES = 100_000  # In all the graphs of a stream, and so in one.


class Layout:
    """Which branch runs each task, and where each branch has its scratch memory."""

    def __init__(self, steps: Steps, count: int) -> None:
        tasks = steps.sequencer.tasks
        self.placements = branches.place(steps.plan, [task.step for task in tasks], count)
        self.scratch, self.bytes = [], steps.arena_bytes
        for branch in range(count):
            own = [task for task, at in zip(tasks, self.placements) if at.branch == branch]
            self.scratch.append(self.bytes)
            self.bytes += max((task.scratch_bytes for task in own), default=0)


class Captured(NamedTuple):
    graph: driver.Graph
    arena: driver.Memory
    launches: int


class Recorder:
    """The graphs that run on one stream. They take turns there, and so can share one arena.

    A graph keeps its arena alive. It is found by all the other addresses that it uses, so one whose
    memory is gone never runs.
    """

    def __init__(self, device: int) -> None:
        self._streams = [driver.new_stream() for _ in range(BRANCHES)]
        self._queues = [Queue(device, stream.ptr) for stream in self._streams]
        self._graphs: collections.OrderedDict[Hashable, Captured] = collections.OrderedDict()
        self._launches = 0
        self._arena: driver.Memory | None = None
        self._arena_bytes = 0

    def release(self) -> None:
        """Drop the graphs and the arena. Work that has started is not disturbed."""
        self._graphs.clear()
        self._arena, self._arena_bytes, self._launches = None, 0, 0

    def arena(self, size: int) -> driver.Memory:
        """Return memory of at least `size` bytes, which stays where it is until more is needed."""
        if self._arena is None or size > self._arena_bytes:
            self.release()
            self._arena, self._arena_bytes = driver.allocate(max(size, 1)), size
        return self._arena

    def find(self, key: Hashable) -> Captured | None:
        found = self._graphs.get(key)
        if found is not None:
            self._graphs.move_to_end(key)
        return found

    def capture(
        self,
        key: Hashable,
        steps: Steps,
        layout: Layout,
        addresses: list[int],
        arena: driver.Memory,
    ) -> Captured | None:
        """Record the steps without running them. Return None if another thread spoiled that."""
        for task, placement in zip(steps.sequencer.tasks, layout.placements):
            for make_handle in task.handles:  # That cannot be captured.
                make_handle(self._queues[placement.branch])
        buffers = [steps.buffers(addresses, arena.ptr, arena.ptr + at) for at in layout.scratch]
        graph = driver.capture(self._streams[0], lambda: self._record(steps, layout, buffers))
        if graph is None:
            return None
        captured = self._graphs[key] = Captured(graph, arena, steps.sequencer.launches)
        self._launches += captured.launches
        while self._launches > MOST_LAUNCHES:
            self._launches -= self._graphs.popitem(last=False)[1].launches
        return captured

    def _record(self, steps: Steps, layout: Layout, buffers: list[list[int]]) -> None:
        first, streams = self._streams[0], self._streams
        others = [streams[branch] for branch in {at.branch for at in layout.placements} - {0}]
        start = driver.mark(first)
        for stream in others:
            stream.wait_event(start)
        awaited = {position for at in layout.placements for position in at.waits}
        events: dict[int, Any] = {}
        for position, (branch, waits) in enumerate(layout.placements):
            for earlier in waits:
                streams[branch].wait_event(events[earlier])
            steps.sequencer.point_at(buffers[branch])
            for call in steps.sequencer.tasks[position].calls:
                call(self._queues[branch])
            if position in awaited:
                events[position] = driver.mark(streams[branch])
        for stream in others:
            first.wait_event(driver.mark(stream))


_recorders: weakref.WeakKeyDictionary[Queue, Recorder] = weakref.WeakKeyDictionary()


def recorder_of(queue: Queue) -> Recorder:
    recorder = _recorders.get(queue)
    if recorder is None:
        recorder = _recorders[queue] = Recorder(queue.device)
    return recorder


def _release(device: int) -> None:
    for queue, recorder in list(_recorders.items()):
        if queue.device == device:
            recorder.release()


driver.releasers.append(_release)
