"""Executables that tell the profiler what ran, and when. They exist only while it runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter_ns
from typing import Any, NamedTuple, Protocol

from minigluon.compiler.backend.context import Context
from minigluon.compiler.backend.cpu import stepwise
from minigluon.compiler.backend.cuda import stepwise as cuda_stepwise
from minigluon.compiler.fuse.kernel import origins_of
from minigluon.compiler.fuse.plan import Plan
from minigluon.compiler.ir import Graph, Origin, Type, Value


class Run(Protocol):
    """What runs a graph. It takes and gives the kind of `Buffer` that its device has."""

    def __call__(self, arrays: Sequence[Any], into: Sequence[Any]) -> list[Any]: ...


class Role(NamedTuple):
    """What kind of program a graph belongs to."""

    imperative: bool = False
    backward: bool = False
    saved: int = 0  # How many of its results, at the end, are only for the backward pass.
    whole: bool = False  # Whether Ctrl-C must wait for its end.


class Work(NamedTuple):
    """What is timed as one: a kernel, a library call, a loop, or a graph that is not compiled."""

    origins: list[Origin]
    role: Role
    ctx: Context
    in_use: int = 0  # The bytes of its graph's results and temporaries.


# Each gets the work, and `perf_counter_ns()` before and after it.
listeners: list[Callable[[Work, int, int], None]] = []


def _tell(work: Work, start: int, end: int) -> None:
    for listener in listeners:
        listener(work, start, end)


def _bytes(values: Iterable[Type | Value]) -> int:
    return sum(math.prod(value.shape) * value.dtype.itemsize for value in values)


def by_step(plan: Plan, role: Role, ctx: Context) -> Run:
    """Return what runs a plan whose kernels are known to compile."""
    works, in_use = [], _bytes(plan.results) + plan.arena_bytes
    for alone in stepwise.one_step_plans(plan):
        origins = dict.fromkeys(origin for leaf in alone.leaves for origin in leaf.origins)
        works.append(Work(list(origins), role, ctx, in_use))

    def ran(position: int, start: int, end: int) -> None:
        _tell(works[position], start, end)

    if not ctx.device.is_host:
        return cuda_stepwise.Executable(plan, ctx.device_id, ran)
    return stepwise.Executable(plan, ran)


def as_one(run: Run, graph: Graph, role: Role, ctx: Context) -> Run:
    """Return `run`, which works on the host, timed as a whole."""
    work = Work(origins_of(graph.nodes), role, ctx, _bytes(graph.outputs))

    def timed(arrays: Sequence[Any], into: Sequence[Any] = ()) -> list[Any]:
        start = perf_counter_ns()
        results = run(arrays, into)
        _tell(work, start, perf_counter_ns())
        return results

    return timed
