"""`Trainer`: applies an optimizer to parameters, after `backward` has given them gradients."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from minigluon import autograd
from minigluon.base import MXNetError, MXNetValueError
from minigluon.core.internals import place_of, places_in
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.tape import Leaf, Source
from minigluon.core.tracing.active import refuse_to_trace
from minigluon.gluon import traced_updates
from minigluon.gluon.loss_scaler import LossScaler, ScalerState
from minigluon.gluon.parameter import Parameter
from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.ndarray.files import Path, opened
from minigluon.optimizer import Optimizer, Updater, create
from minigluon.optimizer.fused import FusedStep
from minigluon.optimizer.optimizer import UsageError
from minigluon.optimizer.progress import Progress
from minigluon.optimizer.snapshot import Snapshot
from minigluon.support.arguments import compresses, number, refuse

__all__ = ["Trainer"]

_is_fresh = operator.attrgetter("fresh")


class _Copy(NamedTuple):
    """The arrays to update in one copy of the parameters, with their places on the tape."""

    indices: list[int]
    weights: list[NDArray]
    grads: list[NDArray]
    leaves: list[Leaf]

    def add(self, index: int, weight: NDArray) -> None:
        for column, entry in zip(self, (index, weight, weight.grad, place_of(weight))):
            column.append(entry)  # type: ignore[attr-defined]


class Trainer:
    """Updates `params` with `optimizer`: an `Optimizer`, or a name and `optimizer_params`.

    With a built-in optimizer, a step is one native call that passes over each parameter once.
    Trainers may share an optimizer. Each counts its own updates, and its schedule starts where the
    optimizer stood when the trainer was made.

    Where parameters have copies on several contexts, their gradients are summed, unless `kvstore`
    is None. Each context updates its own copy, which `update_on_kvstore` does not change.

    With `kvstore="dist_sync"`, or such a `KVStore`, they are also summed over the ranks of an MPI
    job, which all start from rank 0's values. `step` then takes the size of the whole batch.
    """

    _bookkeeping: frozenset[str] = frozenset()  # To a trace, no other trainer can take its place.
    _by_name = False
    _replicas: Any = None  # What sums across ranks, if there are several.

    def __init__(
        self,
        params: ParameterDict | Mapping[str, Parameter] | Iterable[Parameter],
        optimizer: str | Optimizer,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Mapping[str, Any] | None = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        refuse_to_trace("it makes a Trainer")
        self._sums = kvstore is not None
        if compresses(compression_params):
            raise MXNetValueError(
                f"Trainer: gradients are never compressed, so compression_params must be None "
                f"or of the type 'none', got {compression_params!r}"
            )
        if not isinstance(optimizer_params, (Mapping, type(None))):
            refuse("Trainer", "optimizer_params", "a dict", optimizer_params)
        self._params = _as_parameters(params)
        self._by_name = isinstance(params, (Mapping, ParameterDict))
        self._optimizer = create(optimizer, **(optimizer_params or {}))
        self._progress = Progress(self._optimizer)
        self._optimizer.param_dict = dict(enumerate(self._params))
        self._scale = self._optimizer.rescale_grad
        self._updaters = [Updater(self._optimizer, self._progress)]  # One for each copy.
        self._last_sources: list[Source | None] | None = None
        self._last_due: list[_Copy] = []
        self._amp_loss_scaler: LossScaler | None = None  # It may veto a step. The name is MXNet's.
        self._loaded_loss_scaler: ScalerState | None = None  # For a later `_start_loss_scaling`.
        if kvstore not in ("device", "local", None):
            from minigluon.gluon import replicas

            self._replicas = replicas.connect(kvstore, self._params)

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer, with this trainer's counts."""
        if self._optimizer._progress is not self._progress:
            self._progress.take_turn(self._optimizer)
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        """The optimizer's current rate."""
        return self.optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        """Set the optimizer's rate. This compiles nothing."""
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Update each parameter with its gradient divided by `batch_size`.

        A gradient is stale if `backward` has not written it since the last step. That is an
        error, which changes nothing; with `ignore_stale_grad`, its parameter is skipped.
        """
        if modes.trace is not None:
            traced_updates.update(self, batch_size, ignore_stale_grad, sums=True)
            return
        rescale = self._rescale_for(batch_size)
        copies = self._due(ignore_stale_grad)
        if len(copies) > 1 or self._replicas:
            self.allreduce_grads()
            if self._replicas:  # Another rank may have had a gradient that is stale here.
                copies = self._due(ignore_stale_grad)
        self._apply(copies, rescale)

    def allreduce_grads(self) -> None:
        """Give each context the sum of all contexts' and ranks' gradients, but for stale ones.

        This and then `update` make a `step`, with room between them to clip the gradients.
        """
        if modes.trace is not None:
            traced_updates.allreduce_grads(self)
            return
        if not self._sums:  # Then there are no ranks either.
            return
        for parameter in self._params:
            if parameter._data and len(parameter._data) > 1 and parameter.grad_req != "null":
                arrays, home = parameter.list_data(), parameter.list_ctx()[0]
                fresh = [array for array in arrays if array._fresh_grad] or arrays
                with autograd.pause():
                    parts = (parameter.grad(array.context).as_in_context(home) for array in fresh)
                    total = functools.reduce(operator.add, parts)
                    for grad in parameter.list_grad():
                        if grad is not total:
                            total.copyto(grad)
        if self._replicas:
            self._replicas.sum_gradients()

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Do as `step`, for gradients that `allreduce_grads` has summed already."""
        if modes.trace is not None:
            traced_updates.update(self, batch_size, ignore_stale_grad, sums=False)
            return
        rescale = self._rescale_for(batch_size)
        self._apply(self._due(ignore_stale_grad), rescale)

    def save_states(self, fname: Path) -> None:
        """Write the optimizer's states, counts and settings, and any loss scale, atomically.

        The format is minigluon's own, where MXNet's is a pickle.
        """
        with opened("save_states", fname, write=True) as stream:
            self._snapshot().write(stream)

    def load_states(self, fname: Path) -> None:
        """Continue from `save_states`, with its settings, the learning rate among them.

        Loading runs no code, so this trainer must have been made like the one that saved: with
        the same parameters in the same order, and the same classes of optimizer and scheduler.
        A built-in scheduler may be left out, and comes back. A file that MXNet saved loads too.
        """
        self._restore(*self._read_states(fname))

    def _read_states(self, fname: Path) -> tuple[Snapshot, str]:
        """Return states that are known to fit, and their name for messages."""
        source = f"load_states: '{fname}'"
        with opened("load_states", fname) as stream:
            saved = Snapshot.read(stream, source)
        if saved.from_mxnet and self._by_name:  # MXNet sorts parameters that come in a dict.
            saved.renumber(sorted(range(len(self._params)), key=lambda i: self._params[i].name))
        self._check_fits(saved, source)
        return saved, source

    def _start_loss_scaling(self) -> LossScaler:
        if self._amp_loss_scaler is None:
            self._amp_loss_scaler = LossScaler()
            if self._loaded_loss_scaler is not None:
                self._amp_loss_scaler._resume(self._loaded_loss_scaler)
        return self._amp_loss_scaler

    def _check_may_scale(self) -> None:
        scaler = self._amp_loss_scaler
        if scaler and scaler._unscaled and any(each.grad_req == "add" for each in self._params):
            raise MXNetError(
                "amp.scale_loss: this would add scaled gradients to unscaled ones. With "
                "grad_req='add', call amp.unscale once, after the last backward of the step."
            )

    def _snapshot(self) -> Snapshot:
        snapshot = self._updaters[0]._snapshot(dump_optimizer=True)
        if not self._sums:
            snapshot.further_states = [updater.states for updater in self._updaters[1:]]
        scaler = self._amp_loss_scaler
        snapshot.loss_scaler = scaler._progress() if scaler else self._loaded_loss_scaler
        return snapshot

    def _check_fits(self, saved: Snapshot, source: str) -> None:
        parameters: dict[Any, Parameter] = dict(enumerate(self._params))
        misfits = [
            f"{parameters[index].name} has the shape {parameters[index].shape}, its state {shape}"
            if index in parameters
            else f"there is no parameter number {index}"
            for index, (shape, _) in saved.made_for.items()
            if index not in parameters or not parameters[index]._admits(shape)
        ]
        if misfits:
            raise MXNetError(f"{source} is for other parameters: {'; '.join(misfits)}")
        saved.check_fits(self._optimizer, source)

    def _restore(self, saved: Snapshot, source: str) -> None:
        rescale = self._optimizer.rescale_grad  # A file may hold one step's, over its batch size.
        self._updaters[0]._restore(saved, source)
        self._optimizer.rescale_grad = rescale
        del self._updaters[1:]
        if not self._sums:
            for states in saved.further_states:
                self._updaters.append(updater := Updater(self._optimizer, self._progress))
                updater.states, updater._made_for = states, dict(saved.made_for)
        self._loaded_loss_scaler = saved.loss_scaler
        if self._amp_loss_scaler and saved.loss_scaler:
            self._amp_loss_scaler._resume(saved.loss_scaler)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last_sources": None, "_last_due": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_progress" not in state:  # Release 1801422 also left the last step's scale in place.
            self._progress = self._updaters[0]._progress
            self._optimizer.rescale_grad = self._scale
        self.optimizer.param_dict = dict(enumerate(self._params))

    def _rescale_for(self, batch_size: float) -> float:
        if type(batch_size) is not int:
            batch_size = batch_size.asscalar() if isinstance(batch_size, NDArray) else batch_size
            batch_size = number(self, "batch_size", batch_size)
        if self._replicas:
            batch_size = self._replicas.batch_size(batch_size)
        if not 0 < batch_size < math.inf:
            raise MXNetValueError(f"Trainer: batch_size must be above 0, got {batch_size}")
        return self._scale / batch_size

    def _due(self, ignore_stale_grad: bool) -> list[_Copy]:
        """Return what to update. Usually that is everything, and the same arrays as last time."""
        sources = places_in([each._data for each in self._params])
        if sources == self._last_sources:
            for copy in self._last_due:
                if not all(map(_is_fresh, copy.leaves)):
                    break
            else:
                return self._last_due
        copies, complete = self._find_due(ignore_stale_grad)
        self._last_sources, self._last_due = sources if complete else None, copies
        return copies

    def _find_due(self, ignore_stale_grad: bool) -> tuple[list[_Copy], bool]:
        """Return what to update, and whether that leaves no trainable parameter out."""
        copies: list[_Copy] = []
        complete = True
        for index, parameter in enumerate(self._params):
            if parameter.grad_req == "null":
                continue
            arrays = parameter._copies()
            stale = [array.context for array in arrays if not array._fresh_grad]
            if stale or not arrays:
                excused = arrays and all(x._fresh_grad or _is_unused(place_of(x)) for x in arrays)
                if not ignore_stale_grad and not excused:
                    raise _stale(parameter, f"on {stale[0]}" if stale else "it has no values yet")
                complete = False
            # A sum reaches every copy, and the copies must stay equal.
            summed = self._sums and len(stale) < len(arrays)
            for position, array in enumerate(arrays):
                if position == len(copies):
                    copies.append(_Copy([], [], [], []))
                if summed or array._fresh_grad:
                    copies[position].add(index, array)
        return copies, complete

    def _apply(self, copies: list[_Copy], rescale: float) -> None:
        """Update `copies`. The optimizer has this step's `rescale_grad` only meanwhile."""
        optimizer, scaler = self.optimizer, self._amp_loss_scaler
        own_rescale, optimizer.rescale_grad = optimizer.rescale_grad, rescale
        try:
            if scaler:
                self._update_unless_overflowed(copies, scaler)
            else:
                self._update(copies)
        finally:
            optimizer.rescale_grad = own_rescale
        for copy in copies:
            for leaf in copy.leaves:
                leaf.fresh = False

    def _update_unless_overflowed(self, copies: list[_Copy], scaler: LossScaler) -> None:
        grads = [copy.grads for copy in copies]
        steps = self._repeatable_on_gpus(copies)
        if steps and scaler._leave_to_device(steps, [copy.indices for copy in copies], grads):
            return
        if scaler._admit(self._optimizer, grads):
            self._update(copies)

    def _repeatable_on_gpus(self, copies: list[_Copy]) -> list[FusedStep]:
        """Return each copy's last update, if all ran on GPUs and were for these very arrays."""
        steps = []
        for updater, copy in zip(self._updaters, copies):
            step = updater._step
            if step and not step.ctx.device.is_host:
                states = map(updater.states.get, copy.indices)
                if step.serves(self._optimizer, copy.weights, copy.grads, states):
                    steps.append(step)
        return steps if len(steps) == len(copies) else []

    def _update(self, copies: list[_Copy]) -> None:
        while len(self._updaters) < len(copies):
            self._add_updater()
        for position, (indices, weights, grads, _) in enumerate(copies):
            self._optimizer._set_current_context(position)
            self._updaters[position](indices, grads, weights)

    def _add_updater(self) -> None:
        """Start one more copy where the first stands: after loading, or on a new context."""
        first, counts = self._updaters[0], self._optimizer._all_index_update_counts
        counts[len(self._updaters)] = dict(counts.get(0, {}))
        self._updaters.append(Updater(self._optimizer, self._progress))
        self._updaters[-1].set_states(first.get_states())


def _as_parameters(params: Any) -> list[Parameter]:
    """Return each parameter once, in the given order: names differ from run to run."""
    given = params.values() if isinstance(params, (Mapping, ParameterDict)) else params
    listed = isinstance(given, Iterable) and not hasattr(given, "collect_params")
    parameters: list[Any] = list(given) if listed else [None]
    if not all(isinstance(parameter, Parameter) for parameter in parameters):
        wanted = "a list or dict of Parameters, such as net.collect_params()"
        refuse("Trainer", "params", wanted, params)
    return list(dict.fromkeys(parameters))


def _is_unused(source: Source | None) -> bool:
    """Tell whether a weight went into a hybridized call, but into no result that `backward` met."""
    return isinstance(source, Leaf) and source.unused


def _stale(parameter: Parameter, detail: str) -> UsageError:
    return UsageError(
        f"Trainer: the gradient of {parameter.name!r} ({detail}) has not been updated by backward "
        "since the last step. Compute the loss under autograd.record() and call backward() "
        "first. If the loss does not use this parameter, pass ignore_stale_grad=True."
    )
