"""Steps under a loss scale that a GPU takes or skips by itself, while the host runs ahead.

The host cannot know how many steps were skipped, yet the schedule and Adam's corrections follow the
count of those that were taken. So it sends a table with a row for each count that is possible, and
the device picks one. At the third step since the host last looked, after one skip:

    taken so far    rate           Adam's factor
    0               schedule(n+1)  factor(n+1)
    1               schedule(n+2)  factor(n+2)     <- the device takes this row
    2               schedule(n+3)  factor(n+3)     <- the one row that this step adds

The optimizer's own Python fills the rows, so the numbers are those of a step that waits.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon import lr_scheduler
from minigluon import ndarray as nd
from minigluon import optimizer as optimizers
from minigluon.base import DType, float64, int32
from minigluon.compiler import ir
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.ir import Value
from minigluon.compiler.runtime.program import Program
from minigluon.context import Context
from minigluon.core.internals import buffer_of
from minigluon.ndarray import NDArray
from minigluon.ops import registry
from minigluon.optimizer.fused import FusedStep, Names
from minigluon.optimizer.optimizer import Index
from minigluon.support import config

# Powers of two, so that scaling and unscaling round nothing.
LARGEST_SCALE, SMALLEST_SCALE = 2.0**24, 2.0**-8
MOST_STEPS = 256  # Then the host looks, which bounds the table and the delay of a warning.

# The numbers of these depend on the count alone, and can be asked ahead. A subclass's may not.
_OPTIMIZERS = frozenset(
    {
        optimizers.SGD, optimizers.ccSGD, optimizers.NAG, optimizers.Signum, optimizers.DCASGD,
        optimizers.Adam, optimizers.AdamW, optimizers.Adamax, optimizers.Nadam, optimizers.LAMB,
        optimizers.AdaGrad, optimizers.contrib.GroupAdaGrad, optimizers.AdaDelta,
        optimizers.RMSProp, optimizers.FTML, optimizers.Ftrl,
    }
)  # fmt: skip
_SCHEDULERS = frozenset(
    {
        type(None), lr_scheduler.FactorScheduler, lr_scheduler.MultiFactorScheduler,
        lr_scheduler.PolyScheduler, lr_scheduler.CosineScheduler,
    }
)  # fmt: skip

# Places in a row. The device puts the first two in front of what the table has.
_ADMITTED, _RESCALE, _ONE, _RATE, _FIRST_FACTOR = range(5)


class Tally(NamedTuple):
    """What the device keeps from step to step, as one float64 vector."""

    scale: Any
    good_steps: Any  # In a row, since the scale last changed.
    taken: Any
    skipped_at_smallest_scale: Any


def can_run(optimizer: Any) -> bool:
    """Tell whether the steps of `optimizer` can be left to the device."""
    is_known = type(optimizer) in _OPTIMIZERS and type(optimizer.lr_scheduler) in _SCHEDULERS
    return is_known and not config.settings.finite


def count_alike(optimizer: Any, indices: Sequence[Sequence[Index]]) -> bool:
    """Tell whether all copies update the same weights at the same counts, so one table serves."""
    counts = optimizer._all_index_update_counts
    return all(each == indices[0] and counts[at] == counts[0] for at, each in enumerate(indices))


def _assumptions(step: FusedStep) -> tuple[Any, ...]:
    """Return what the rows of a table depend on. The first two counts stand for all."""
    optimizer = step.optimizer
    schedule = type(optimizer.lr_scheduler), getattr(optimizer.lr_scheduler, "__dict__", None)
    return schedule, optimizer._factors(1), optimizer._factors(2), list(step.settings())


class DeviceSteps:
    """Up to `MOST_STEPS` repetitions of `steps`, which update the weights called `indices`."""

    def __init__(
        self, steps: list[FusedStep], indices: Sequence[Index], scale: float, good_steps: int
    ) -> None:
        self.optimizer = optimizer = steps[0].optimizer
        self._steps, self._indices, self._ctx = steps, indices, steps[0].ctx
        self._assumed = copy.deepcopy(_assumptions(steps[0]))
        self._tally = nd.array(Tally(scale, good_steps, 0, 0), self._ctx, float64)
        self.started = 0

        counts = [optimizer._all_index_update_counts[0][index] for index in indices]
        self._num_update, self._counts = optimizer.num_update, sorted(set(counts))
        factors = list(optimizer._factors(1))
        self._table = np.ones((MOST_STEPS, 2 + len(factors) * len(self._counts)))

        # Each number of the update is one from the host, times two entries of the row.
        starts = [_FIRST_FACTOR + len(factors) * self._counts.index(count) for count in counts]
        places = {name: [start + at for start in starts] for at, name in enumerate(factors)}
        ones = [_ONE] * len(indices)
        own = {name: (ones, places[name]) for name in factors if name != "lr"}
        own |= {"lr": ([_RATE] * len(indices), places.get("lr", ones)), "wd": (ones, ones)}
        settings = dict.fromkeys(steps[0].settings(), _ONE)
        settings |= {"rescale_grad": _RESCALE, "admitted": _ADMITTED}
        self.names = Names(tuple(own), tuple(settings))
        shared = np.array([list(settings.values()), [_ONE] * len(settings)])
        self._places = np.concatenate([*map(np.array, own.values()), shared], axis=1, dtype=int32)

    @property
    def scale(self) -> NDArray:
        """The loss scale for the next step, in an array without axes that never changes."""
        return NDArray(buffer_of(self._tally)[0, ...], self._ctx)

    def serves(self, steps: list[FusedStep]) -> bool:
        """Tell whether one more step can follow, with the table as it stands."""
        same = steps == self._steps and _assumptions(steps[0]) == self._assumed
        return same and self.started < MOST_STEPS

    def start(
        self, grads: Sequence[Sequence[NDArray]], carried: NDArray | float, growth_interval: int
    ) -> None:
        """Start one step. `grads`, by copy, hold the factor `carried`."""
        ctx = self._ctx
        verdicts = (nd.multi_all_finite(*each).as_in_context(ctx) for each in grads)
        finite = buffer_of(functools.reduce(operator.mul, verdicts))
        inputs = [finite, *self.next_inputs(carried, growth_interval, self.optimizer.rescale_grad)]
        types = tuple(ir.Type(each.shape, each.dtype) for each in inputs)
        tally, numbers = _program(types, self._steps[0].dtype_of_numbers, ctx).run(inputs)
        for step in self._steps:
            there = numbers if step.ctx == ctx else step.ctx.device.copy_of(numbers)
            step.apply_with(self.names, there)
        self.note_started(tally)

    def next_inputs(
        self, carried: NDArray | float, growth_interval: int, rescale_grad: float
    ) -> list[Buffer]:
        """Return what `scaled_step` takes for one more step, after the verdict."""
        optimizer = self.optimizer
        self._add_row()
        settings = self._steps[0].settings() | {"rescale_grad": 1}
        factors = [1.0] * (len(self._indices) * (len(self.names.own) - 2))
        rates = optimizer._scaled(1.0, self._indices, "lr_mult")
        given = [*factors, *rates, *optimizer._get_wds(self._indices), *settings.values(), 1]
        return [
            buffer_of(self._tally),
            buffer_of(carried) if isinstance(carried, NDArray) else np.array(carried, float64),
            np.array([rescale_grad, growth_interval], float64),
            self._table,
            np.array(given, float64),
            self._places,
        ]

    def note_started(self, tally: Buffer) -> None:
        """Count a step that has been started, and that will leave `tally`."""
        self._tally, self.started = NDArray(tally, self._ctx), self.started + 1

    def _add_row(self) -> None:
        optimizer, updates = self.optimizer, self.started + 1
        rate, factors = _RATE - _ONE, _FIRST_FACTOR - _ONE
        if optimizer.lr_scheduler is None:
            self._table[:, rate] = optimizer.lr  # It may be set anew for each step.
        else:
            self._table[self.started, rate] = optimizer.lr_scheduler(self._num_after(updates))
        self._table[self.started, factors:] = [
            x for count in self._counts for x in optimizer._factors(count + updates).values()
        ]

    def _num_after(self, updates: int) -> int:
        return max(self._num_update, self._counts[-1] + updates + self.optimizer._schedule_lead)

    def finish(self) -> Tally:
        """Wait for the device, and give the optimizer the counts of the steps that were taken."""
        scale, *counts = self._tally.asnumpy().tolist()
        tally, optimizer = Tally(scale, *map(int, counts)), self.optimizer
        del optimizer._pending
        for position in range(len(self._steps)):
            for index in self._indices:
                optimizer._all_index_update_counts[position][index] += tally.taken
        if tally.taken:
            optimizer.num_update = self._num_after(tally.taken)
        return tally


def _adapted(old: Tally, finite: Value, growth_interval: Value) -> Tally:
    """Do on the device what `LossScaler._adapt` does on the host."""
    good_steps = ir.where(finite, old.good_steps + 1, 0)
    grows = finite & (good_steps >= growth_interval)
    raised = ir.where(grows, ir.apply("minimum", old.scale * 2, LARGEST_SCALE), old.scale)
    lowered = ir.apply("maximum", old.scale / 2, SMALLEST_SCALE)
    is_stuck = ~finite & (old.scale <= SMALLEST_SCALE)
    return Tally(
        ir.where(finite, raised, lowered),
        ir.where(grows, 0, good_steps),
        old.taken + ir.cast(finite, float64),
        old.skipped_at_smallest_scale + ir.cast(is_stuck, float64),
    )


@registry.operator("np._scaled_step", amp="never", outputs=2)
def scaled_step(*arrays: Value, numbers_dtype: DType) -> list[Value]:
    """Return the new tally, and the numbers of the update. See `DeviceSteps.next_inputs`."""
    verdict, tally, carried, settings, table, given, places = arrays
    with ir.originating(ir.Origin("the loss scale")):
        old, finite = Tally(*_entries(tally)), verdict > 0
        rescale, growth_interval = _entries(settings)
        picked = ir.gather(table, ir.reshape(ir.cast(old.taken, int32), (1, 1)), 0)
        parts = [ir.cast(finite, float64), rescale / carried, ir.reshape(picked, (picked.size,))]
        row = ir.concatenate(parts, 0)
        first, second = (ir.gather(row, ir.reshape(at, given.shape), 0) for at in _entries(places))
        numbers = ir.cast(given * first * second, numbers_dtype)
        return [ir.concatenate(_adapted(old, finite, growth_interval), 0), numbers]


@functools.lru_cache(maxsize=64)
def _program(types: tuple[ir.Type, ...], dtype: DType, ctx: Context) -> Program:
    inputs = tuple(ir.placeholder(*kind) for kind in types)
    return Program(ir.Graph(inputs, tuple(scaled_step(*inputs, numbers_dtype=dtype))), ctx)


def _entries(x: Value) -> list[Value]:
    return [ir.slice_along(x, 0, slice(at, at + 1)) for at in range(x.shape[0])]
