"""A plan that waits for the GPU after each step, so that its steps can be timed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter_ns

from minigluon.compiler.backend.cpu.stepwise import one_step_plans
from minigluon.compiler.backend.cuda import driver, executable
from minigluon.compiler.backend.cuda.array import Argument
from minigluon.compiler.backend.cuda.queues import Queue
from minigluon.compiler.backend.cuda.steps import Variants
from minigluon.compiler.fuse.plan import Plan


class Executable(executable.Executable):
    """After each step, `ran` gets its position and the clock's readings before and after it."""

    def __init__(self, plan: Plan, device: int, ran: Callable[[int, int, int], None]) -> None:
        super().__init__(plan, device)
        self._ran = ran
        self._each = [Variants(alone, device) for alone in one_step_plans(plan)]

    def _start(self, addresses: list[int], arrays: Sequence[Argument], queue: Queue) -> None:
        arena = driver.allocate(self.plan.arena_bytes)
        addresses = [*addresses, *(arena.ptr + start for start in self.plan.temporaries)]
        each = [variants.steps_for(addresses) for variants in self._each]
        driver.synchronize(self._device)
        for position, steps in enumerate(each):
            start = perf_counter_ns()
            steps.run(addresses, queue)
            driver.synchronize(self._device)
            self._ran(position, start, perf_counter_ns())
