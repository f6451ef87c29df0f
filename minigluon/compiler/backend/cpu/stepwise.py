"""A plan whose steps run in a native call each, so that they can be timed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter_ns

import numpy as np

from minigluon.base import uint8
from minigluon.compiler.backend.cpu import executable, memory
from minigluon.compiler.fuse.plan import Plan


def one_step_plans(plan: Plan) -> list[Plan]:
    """Return a plan for each step, whose inputs are all the buffers of `plan`, in their order."""
    buffers = plan.inputs + len(plan.results) + len(plan.temporaries)
    return [Plan(buffers, [], [], 0, [step]) for step in plan.steps]


class Executable:
    """Runs the same kernels on the same layout as `executable.Executable`.

    After each step, `ran` gets its position and the clock's readings before and after it.
    """

    def __init__(self, plan: Plan, ran: Callable[[int, int, int], None]) -> None:
        self._plan, self._ran = plan, ran
        self._allocators = [memory.allocator(*kind) for kind in plan.results]
        self._steps = [executable.Executable(alone) for alone in one_step_plans(plan)]

    def __call__(
        self, arrays: Sequence[np.ndarray], into: Sequence[np.ndarray | None] = ()
    ) -> list[np.ndarray]:
        given = into or [None] * len(self._allocators)
        results = [new() if x is None else x for new, x in zip(self._allocators, given)]
        arena = memory.empty((self._plan.arena_bytes + 64,), uint8)
        arena = arena[-arena.ctypes.data % 64 :]
        buffers = (*arrays, *results, *(arena[start:] for start in self._plan.temporaries))
        for position, step in enumerate(self._steps):
            start = perf_counter_ns()
            step(buffers)
            self._ran(position, start, perf_counter_ns())
        return results
