"""`Trainer.step` and loss scaling inside a trace.

The update is the operator that a plain step runs, here on the symbols of the gradients. All its
numbers are one input. What a plain step does in Python, such as counting and asking the schedule,
is an `Effect`, which fills that input before each run. So the trainer's state stays where it
always is, and traced steps, plain steps and checkpoints may follow each other in any order.

With several ranks, the batch size and the gradients pass through host calls (`kvstore.traced`). The
program then learns `rescale_grad` as it runs, and puts it in place of the one in that input.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minigluon import autograd
from minigluon.base import MXNetError, float64
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.sizes import in_example, is_free
from minigluon.context import Context
from minigluon.core.dispatch import invoke
from minigluon.core.internals import buffer_of
from minigluon.core.methods import Array
from minigluon.core.ndarray import NDArray
from minigluon.core.tracing.active import open_trace, traced_tape, untraced, watch
from minigluon.core.tracing.effects import Effect, Supplied
from minigluon.core.tracing.state.observer import Observer
from minigluon.core.tracing.state.places import FIELD
from minigluon.core.tracing.traced_tape import TracedTape
from minigluon.gluon import device_steps, loss_scaler
from minigluon.gluon.loss_scaler import LossScaler
from minigluon.gluon.utils import widened
from minigluon.optimizer.fused import FusedStep
from minigluon.support.arguments import number
from minigluon.support.config import settings

if TYPE_CHECKING:
    from minigluon.gluon.trainer import Trainer

_SETTABLE = ("lr", "wd")  # The optimizer's attributes that traced code may assign to before a step.


def _join_trace(trainer: Trainer) -> tuple[TracedTape, Observer]:
    tape, observer = traced_tape(), open_trace().observer
    if tape is None or observer is None:
        raise MXNetError("Trainer: a graph that is exported or bound cannot hold a training step")
    observer.watch(trainer, "the trainer")
    return tape, observer


def _check_one_copy(trainer: Trainer) -> None:
    """Give the trace up unless this process has one copy of the parameters."""
    tape, observer = _join_trace(trainer)
    with observer.paused():
        for parameter in trainer._params:
            watch(parameter)
            if len(parameter._copies()) > 1:
                tape.refuse(f"{parameter.name} has copies on several contexts")


def _replicas_of(trainer: Trainer) -> Any:
    with _join_trace(trainer)[1].paused():
        return trainer._replicas


def allreduce_grads(trainer: Trainer) -> None:
    """Trace `Trainer.allreduce_grads`."""
    _check_one_copy(trainer)
    if (replicas := _replicas_of(trainer)) is None:
        return
    tape, observer = _join_trace(trainer)
    indices, weights = _due(trainer, tape, observer, ignore_stale_grad=True)
    with observer.paused():
        for index, parameter in enumerate(trainer._params):
            if parameter.grad_req != "null" and index not in indices:
                # Then only the run would tell which weights are to be updated.
                tape.refuse(f"backward has not reached {parameter.name}, but may on another rank")
        replicas.trace_sum([weight.grad for weight in weights])


def update(trainer: Trainer, batch_size: Any, ignore_stale_grad: bool, sums: bool) -> None:
    """Trace `Trainer.update` or, if it `sums`, `Trainer.step`."""
    _check_one_copy(trainer)
    tape, observer = _join_trace(trainer)
    if isinstance(batch_size, Array):
        tape.refuse("the batch size of Trainer.step is an array")
    if not (is_free(batch_size) and isinstance(batch_size, int)):
        batch_size = number(trainer, "batch_size", batch_size)
        # An integer is quicker to check in each step.
        batch_size = int(batch_size) if batch_size % 1 == 0 else batch_size
    if not 0 < batch_size < math.inf:  # The plain step raises, after what comes before it.
        open_trace().stale = True
        tape.refuse("the batch size of Trainer.step is not above 0")
    indices, weights = _due(trainer, tape, observer, ignore_stale_grad)
    rescale = None
    if replicas := _replicas_of(trainer):
        with observer.paused():
            rescale = replicas.trace_rescale(batch_size, trainer._rescale_for)
        if sums:
            trainer.allreduce_grads()
    assigned = _settings_assigned(trainer, tape, observer)
    with observer.paused(), autograd.pause():
        scaler = trainer._amp_loss_scaler
        if settings.finite:
            open_trace().stale = True  # No guard would see the switch go off.
            tape.refuse("MINIGLUON_CHECK_FINITE checks each update")
        if not indices:
            tape.refuse("Trainer.step has no gradient to apply")
        step = _fused_step(trainer, tape, indices, weights)
        grads = [weight.grad for weight in weights]
        if scaler is None:
            kind: type[_Update] = _Update
        else:
            _check_scale_is_known(scaler, tape)
            kind = _ScaledOnDevice if _can_leave_to_device(step, indices) else _ScaledOnHost
        with untraced():  # It may wait for a GPU's earlier steps.
            effect = kind(trainer, step, indices, batch_size, rescale, assigned)
        tape.add(effect, effect.trace(grads))
    for weight in weights:
        tape.mark_used(weight)


def _due(
    trainer: Trainer, tape: TracedTape, observer: Observer, ignore_stale_grad: bool
) -> tuple[list[int], list[NDArray]]:
    """Return the weights whose gradients are fresh, and their indices."""
    indices, weights = [], []
    for index, parameter in enumerate(trainer._params):
        observer.watch(parameter, parameter.name)
        if parameter.grad_req == "null":
            continue
        arrays = parameter.list_data() if parameter._data else []
        is_fresh, is_unused = tape.flags_of(arrays[0]) if arrays else (False, False)
        if is_fresh:
            indices.append(index)
            weights.append(arrays[0])
        elif not ignore_stale_grad and not is_unused:
            tape.refuse(f"backward has not reached {parameter.name} before Trainer.step")
    return indices, weights


def _settings_assigned(trainer: Trainer, tape: TracedTape, observer: Observer) -> dict[str, Any]:
    """Return what the code has set in the optimizer so far. A replay would do that too late."""
    with observer.paused():
        optimizer, assigned = trainer._optimizer, {}
        parts = optimizer, optimizer.lr_scheduler, optimizer.lr_mult, optimizer.wd_mult
        used = set(map(id, (trainer, trainer._amp_loss_scaler, *parts, *trainer._params)))
        for place, value in observer.ledger.changes():
            holder = observer.ledger.things[place.holder]
            is_setting = holder is optimizer and place.access is FIELD and place.key in _SETTABLE
            if is_setting and not isinstance(value, Array):
                assigned[place.key] = value
            elif id(holder) in used:
                tape.refuse(f"it changes {observer.ledger.labels[place.holder]} before a step")
    return assigned


def _fused_step(
    trainer: Trainer, tape: TracedTape, indices: list[int], weights: list[NDArray]
) -> FusedStep:
    updater, trace = trainer._updaters[0], open_trace()
    watch(updater)
    if not updater.states.keys() >= set(indices) and any(map(trace.has_written, weights)):
        trace.stale = True
        tape.refuse("the optimizer's first states follow from weights that the code has written")
    with untraced():
        step = updater._fused_step(indices, [weight.grad for weight in weights], weights)
    if step is None:
        tape.refuse(f"{type(updater.optimizer).__name__} updates each weight in Python")
    return step


class _Update(Effect):
    """The Python side of a step that `step` would make of the weights called `indices`.

    With several ranks, `rescale` is the symbol of what `Trainer._rescale_for` gives.
    """

    label = "the trainer's states or settings"

    def __init__(
        self,
        trainer: Trainer,
        step: FusedStep,
        indices: list[int],
        batch_size: float,
        rescale: Any,
        assigned: dict[str, Any],
    ) -> None:
        self._trainer, self._step, self._indices = trainer, step, indices
        self._batch_size, self._rescale, self._assigned = batch_size, rescale, assigned
        self.scaler = trainer._amp_loss_scaler
        self._optimizer = trainer.optimizer
        self._optimizer._set_current_context(0)
        self._names = step.names(indices)
        self._states = list(map(trainer._updaters[0].states.get, indices))
        self._uncounted: Sequence[Any] = ()

    def trace(self, grads: list[Array]) -> Sequence[Any]:
        """Trace the update, and return the symbols that `after` needs."""
        self._trace_with(grads, {} if self._rescale is None else {"rescale_grad": self._rescale})
        return ()

    def _trace_with(self, grads: list[Array], computed: dict[str, Any]) -> None:
        """What the program has `computed` follows the supplied numbers, and overrules them."""
        count, dtype = self._names.count_for(len(self._indices)), self._step.dtype_of_numbers
        numbers = self._numbers = Supplied(np.zeros(count, dtype), self._step.ctx)
        if computed:
            numbers = invoke(
                "concat", numbers, *(x.astype(dtype) for x in computed.values()), dim=0
            )
        names = self._names._replace(shared=(*self._names.shared, *computed))
        self._step.trace(names, numbers, grads)

    def holds(self) -> bool:
        trainer, step = self._trainer, self._step
        states = map(trainer._updaters[0].states.get, self._indices)
        return (
            trainer._amp_loss_scaler is self.scaler
            and trainer._optimizer is self._optimizer
            and all(map(operator.is_, states, self._states))
            and step.switches == step.current_switches()
            and tuple(step.settings()) == self._names.shared
            and not settings.finite
        )

    def before(self) -> None:
        self._count_and_supply(self._begin())

    def _begin(self) -> float:
        """Give the optimizer this trainer's counts, and return the step's `rescale_grad`."""
        optimizer = self._trainer.optimizer
        for name, value in self._assigned.items():  # Each may be a free number.
            setattr(optimizer, name, number(optimizer, name, in_example(value)))
        optimizer._set_current_context(0)
        if self._rescale is not None:
            return 1.0  # The program has the real one.
        return self._trainer._rescale_for(in_example(self._batch_size))

    def _count_and_supply(self, rescale: float) -> None:
        self._uncounted = self._optimizer._count_for_now(self._indices)
        try:
            self._numbers.supply(self._step.numbers(self._indices, rescale))
        except Exception:  # The schedule is the user's code.
            self.undo()
            raise

    def undo(self) -> None:
        self._trainer.optimizer._take_count_back(self._indices, self._uncounted)


def _can_leave_to_device(step: FusedStep, indices: list[int]) -> bool:
    if step.ctx.device.is_host or not device_steps.can_run(step.optimizer):
        return False
    counts = step.optimizer._all_index_update_counts[0]
    return len({counts.get(index, step.optimizer.begin_num_update) for index in indices}) == 1


class _ScaledOnHost(_Update):
    """The program skips the update if a gradient has overflowed. Then the count is taken back."""

    scaler: LossScaler

    def trace(self, grads: list[Array]) -> Sequence[Any]:
        if "spread" in self._names.own:
            open_trace().refuse("a step that is skipped must draw no noise")
        finite = invoke("multi_all_finite", *grads)
        computed = {"admitted": finite}
        self._carried = Supplied(np.ones(1, float64), self._step.ctx)
        if self._rescale is not None:
            computed["rescale_grad"] = self._rescale / self._carried
        self._trace_with(grads, computed)
        return [finite]

    def before(self) -> None:
        self.scaler._settle()
        rescale, carried = self._begin(), self.scaler._take_carried()
        if self._rescale is not None:
            self._carried.supply(np.full(1, carried, float64))
        self._count_and_supply(rescale / carried)

    def after(self, reported: Sequence[NDArray]) -> None:
        finite = bool(reported[0])
        if not finite:
            self.undo()
        self.scaler._adapt(finite)


class _ScaledOnDevice(_Update):
    """A GPU keeps the count and the scale itself, so that nothing waits: see `device_steps`."""

    scaler: LossScaler

    def trace(self, grads: list[Array]) -> Sequence[Any]:
        with untraced():
            example = device_steps.DeviceSteps([self._step], self._indices, 1.0, 0)
            buffers = example.next_inputs(1.0, 1, 1.0)
        self._inputs = [Supplied(buffer, self._step.ctx) for buffer in buffers]
        finite = invoke("multi_all_finite", *grads)
        dtype = self._step.dtype_of_numbers
        inputs: list[Any] = list(self._inputs)
        if self._rescale is not None:  # The third holds `rescale_grad` and the growth interval.
            interval = invoke("slice_axis", inputs[2], axis=0, begin=1, end=2)
            inputs[2] = invoke("concat", self._rescale, interval, dim=0)
        tally, numbers = invoke("np._scaled_step", finite, *inputs, numbers_dtype=dtype)
        self._step.trace(example.names, numbers, grads)
        return [tally]

    def holds(self) -> bool:
        return super().holds() and _can_leave_to_device(self._step, self._indices)

    def before(self) -> None:
        rescale, scaler = self._begin(), self.scaler
        pending = scaler._pending_for([self._step], [self._indices])
        assert pending is not None
        buffers = pending.next_inputs(scaler._take_carried(), scaler.growth_interval, rescale)
        for supplied, buffer in zip(self._inputs, buffers):
            supplied.supply(buffer)

    def undo(self) -> None:
        """Nothing is counted before `after`."""

    def after(self, reported: Sequence[NDArray]) -> None:
        assert self.scaler._pending is not None
        self.scaler._pending.note_started(buffer_of(reported[0]))


def _check_scale_is_known(scaler: LossScaler, tape: TracedTape) -> None:
    if any(isinstance(x, _Update) and x.scaler is scaler for x in tape.effects):
        tape.refuse("it uses a loss scale again after a step, which may have changed it")


class _Factor(Effect):
    """Supplies the factor that `scale_loss` puts into the gradients, or `unscale` takes out."""

    label = "the loss scale"

    def __init__(self, trainer: Trainer, ctx: Context, scales: bool) -> None:
        self._trainer, self._scaler, self._scales = trainer, trainer._amp_loss_scaler, scales
        self.factor = Supplied(np.ones((), float64), ctx)

    def holds(self) -> bool:
        return self._trainer._amp_loss_scaler is self._scaler

    def before(self) -> None:
        assert self._scaler is not None
        if self._scales:
            self._trainer._check_may_scale()
        factor = self._scaler._put_in() if self._scales else self._scaler._take_out()
        self.factor.supply(_as_buffer(1.0 if factor is None else factor))


def _as_buffer(factor: NDArray | float) -> Buffer:
    return buffer_of(factor) if isinstance(factor, NDArray) else np.array(factor, float64)


def _traced_factor(trainer: Trainer, scales: bool) -> Any:
    tape, observer = _join_trace(trainer)
    with observer.paused():
        assert trainer._amp_loss_scaler is not None
        _check_scale_is_known(trainer._amp_loss_scaler, tape)
        effect = _Factor(trainer, open_trace().ctx, scales)
    tape.add(effect)
    return open_trace().symbol_for(effect.factor)


def scaled(trainer: Trainer, losses: Sequence[Any]) -> list[Any]:
    """Trace `amp.scale_loss`."""
    scale = _traced_factor(trainer, scales=True)
    return [loss * loss_scaler.like(loss, scale) for loss in map(widened, losses)]


def unscale(trainer: Trainer) -> None:
    """Trace `amp.unscale`."""
    _check_one_copy(trainer)
    with autograd.pause():
        factor = (1 / _traced_factor(trainer, scales=False)).astype("float32").reshape(1)
        grads = [grad for parameter in trainer._params for grad in parameter._gradients()]
        loss_scaler.multiply([grad.as_nd_ndarray() for grad in grads], factor)
