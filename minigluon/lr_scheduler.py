"""Learning-rate schedules: functions from the count of updates, which starts at 1, to a rate.

Unlike MXNet's, they keep no state. The rate depends on the count alone, in any order of calls,
and `base_lr` stays what it was set to.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence

from minigluon.base import MXNetValueError
from minigluon.support.arguments import choice, number

__all__ = [
    "CosineScheduler",
    "FactorScheduler",
    "LRScheduler",
    "MultiFactorScheduler",
    "PolyScheduler",
]


class LRScheduler:
    """The base of schedules; a subclass defines `__call__(num_update)`.

    Before update `warmup_steps`, the rate climbs from `warmup_begin_lr` to `base_lr` ("linear"),
    or stays at `warmup_begin_lr` ("constant"). An optimizer's `learning_rate` replaces `base_lr`.
    """

    def __init__(
        self,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        self.base_lr = number(self, "base_lr", base_lr, 0)
        self.warmup_steps = number(self, "warmup_steps", warmup_steps, 0)
        self.warmup_begin_lr = number(self, "warmup_begin_lr", warmup_begin_lr, 0, base_lr)
        self.warmup_mode = choice(self, "warmup_mode", warmup_mode, ("linear", "constant"))

    def get_warmup_lr(self, num_update: int) -> float:
        """Return the rate for an update before `warmup_steps`."""
        if self.warmup_mode == "constant":
            return self.warmup_begin_lr
        climb = self.base_lr - self.warmup_begin_lr
        return self.warmup_begin_lr + climb * num_update / self.warmup_steps

    def __call__(self, num_update: int) -> float:
        """Return the rate for update number `num_update`."""
        if num_update < self.warmup_steps:
            return self.get_warmup_lr(num_update)
        return self._after_warmup(num_update)

    def _after_warmup(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, num_update)")


class FactorScheduler(LRScheduler):
    """Multiply the rate by `factor` after every `step` updates, down to `stop_factor_lr`.

    >>> schedule = FactorScheduler(step=2, factor=0.5, base_lr=1)
    >>> [schedule(update) for update in range(1, 6)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """

    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.step = number(self, "step", step, 1)
        self.factor = number(self, "factor", factor, 0, 1)
        self.stop_factor_lr = number(self, "stop_factor_lr", stop_factor_lr)

    def _after_warmup(self, num_update: int) -> float:
        drops = math.ceil(num_update / self.step) - 1
        if drops <= 0:
            return self.base_lr
        return max(self.base_lr * self.factor**drops, self.stop_factor_lr)


class MultiFactorScheduler(LRScheduler):
    """Multiply the rate by `factor` after each of the updates listed in `step`."""

    def __init__(
        self,
        step: Sequence[int],
        factor: float = 1,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if not isinstance(step, Iterable):
            raise MXNetValueError(f"MultiFactorScheduler: step must be a list, got {step!r}")
        self.step = [number(self, "each step", update, 1) for update in step]
        if any(earlier >= later for earlier, later in itertools.pairwise(self.step)):
            raise MXNetValueError(f"MultiFactorScheduler: step must increase, got {step!r}")
        self.factor = number(self, "factor", factor, 0, 1)

    def _after_warmup(self, num_update: int) -> float:
        return self.base_lr * self.factor ** bisect.bisect_left(self.step, num_update)


class Annealing(LRScheduler):
    """A curve from `base_lr`, at the end of the warm-up, to `final_lr`, from `max_update` on."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.max_update = number(self, "max_update", max_update, 1)
        self.final_lr = number(self, "final_lr", final_lr)

    def _after_warmup(self, num_update: int) -> float:
        if num_update >= self.max_update:
            return self.final_lr
        progress = (num_update - self.warmup_steps) / (self.max_update - self.warmup_steps)
        return self.final_lr + (self.base_lr - self.final_lr) * self._height(progress)

    def _height(self, progress: float) -> float:
        raise NotImplementedError


class PolyScheduler(Annealing):
    """`final_lr + (base_lr - final_lr) * (1 - t)**pwr`, where t reaches 1 at `max_update`."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.power = number(self, "pwr", pwr, 0)

    def _height(self, progress: float) -> float:
        return (1 - progress) ** self.power


class CosineScheduler(Annealing):
    """`final_lr + (base_lr - final_lr) * (1 + cos(pi t)) / 2`; t reaches 1 at `max_update`."""

    def _height(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2
