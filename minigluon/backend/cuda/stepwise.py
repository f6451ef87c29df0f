"""A plan that waits for the GPU after each step, so that its steps can be timed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter_ns

from minigluon.backend.cpu.stepwise import one_step_plans
from minigluon.backend.cuda import driver, executable
from minigluon.backend.cuda.steps import Steps
from minigluon.fuse.plan import Plan


class _Waiting(Steps):
    def __init__(self, plan: Plan, device: int, ran: Callable[[int, int, int], None]) -> None:
        self._plan, self._device, self._ran = plan, device, ran
        self._each = [Steps(alone, device) for alone in one_step_plans(plan)]

    def run(self, buffers: Sequence[driver.Memory]) -> None:
        if self._plan.temporaries:
            arena = driver.allocate(self._plan.arena_bytes or 1)
            buffers = [*buffers, *(arena + start for start in self._plan.temporaries)]
        driver.synchronize(self._device)
        for position, step in enumerate(self._each):
            start = perf_counter_ns()
            step.run(buffers)
            driver.synchronize(self._device)
            self._ran(position, start, perf_counter_ns())


class Executable(executable.Executable):
    """After each step, `ran` gets its position and the clock's readings before and after it."""

    def __init__(self, plan: Plan, device: int, ran: Callable[[int, int, int], None]) -> None:
        super().__init__(plan, device)
        self._steps = _Waiting(plan, device, ran)
