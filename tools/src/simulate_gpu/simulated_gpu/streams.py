"""Streams and CUDA graphs. Work runs at once, unless its stream is being captured."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from simulated_gpu import Fault, machine, memory

Work = Callable[[], None]
_numbers = itertools.count(0x1000)


class Graph:
    """Pieces of work, each with the earlier ones that it waits for."""

    def __init__(self) -> None:
        self.device = machine.current()
        self.nodes: list[tuple[Work, frozenset[int]]] = []
        # What the next work on each stream of the capture waits for.
        self.frontiers: dict[int, frozenset[int]] = {}

    def run(self) -> None:
        """Run the newest work that is ready first, so that a missing dependency shows."""
        if machine.current() != self.device:
            raise Fault(f"a graph of device {self.device} runs on device {machine.current()}")
        done: set[int] = set()
        pending = list(range(len(self.nodes)))
        while pending:
            node = pending[-1]
            work, needs = self.nodes[node]
            if node not in done and not needs <= done:
                pending += sorted(needs - done)
                continue
            pending.pop()
            if node not in done:
                work()
                done.add(node)


_capturing: dict[int, Graph] = {}  # By stream.
graphs: dict[int, Graph] = {}


def new_handle() -> int:
    return next(_numbers)


def submit(stream: int, kind: str, work: Work) -> None:
    """Run `work`, or record it. `kind` is what `machine.counts` counts it as."""
    graph = _capturing.get(stream)
    if graph is None:
        machine.counts[kind] += 1
        if memory.is_watched:
            work()
        return
    graph.nodes.append((work, graph.frontiers[stream]))
    graph.frontiers[stream] = frozenset([len(graph.nodes) - 1])


def skips(stream: int, kind: str) -> bool:
    """Count work and tell to drop it, at the least cost, if the machine is idle."""
    if memory.is_watched:
        return False
    if stream not in _capturing:
        machine.counts[kind] += 1
    return True


def refuse_in_capture(what: str) -> None:
    if _capturing:
        raise Fault(f"{what} during a capture, which a graph would not repeat")


def begin_capture(stream: int) -> None:
    if not stream or stream in _capturing:
        raise Fault("a capture needs a stream of its own")
    _capturing[stream] = Graph()
    _capturing[stream].frontiers[stream] = frozenset()


def end_capture(stream: int) -> int:
    graph = _capturing[stream]
    for member in graph.frontiers:
        del _capturing[member]
    awaited = graph.frontiers[stream].union(*(needs for _, needs in graph.nodes))
    if len(awaited) != len(graph.nodes):
        raise Fault("a capture ended before all of its streams were joined")
    handle = new_handle()
    graphs[handle] = graph
    return handle


def mark(stream: int) -> tuple[Graph, frozenset[int]] | None:
    graph = _capturing.get(stream)
    return None if graph is None else (graph, graph.frontiers[stream])


def wait(stream: int, marked: tuple[Graph, frozenset[int]] | None) -> None:
    if marked is None:
        refuse_in_capture("a wait for work outside the graph")
        return
    graph, frontier = marked
    _capturing[stream] = graph
    graph.frontiers[stream] = graph.frontiers.get(stream, frozenset()) | frontier
