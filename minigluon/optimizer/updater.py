"""`Updater`: an optimizer together with the states of the weights that it updates."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

from minigluon import autograd
from minigluon.base import MXNetError, MXNetValueError, Shape
from minigluon.context import Context
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.tracing.active import invalidate, refuse_to_trace
from minigluon.optimizer.fused import BY_HAND, FusedOptimizer, FusedStep, check_pair
from minigluon.optimizer.optimizer import Index, Layout, Optimizer
from minigluon.optimizer.progress import Progress
from minigluon.optimizer.refitting import refitted
from minigluon.optimizer.snapshot import Snapshot


class Updater:
    """Applies `optimizer`, and keeps `states` by index.

    A state is made when its index is first seen. If it no longer fits, as after a cast of its
    weight, it is converted. Each updater has its own counts, unless it is given another's
    `progress`.
    """

    def __init__(self, optimizer: Optimizer, progress: Progress | None = None) -> None:
        if not isinstance(optimizer, Optimizer):
            raise MXNetValueError(f"Updater: optimizer must be an Optimizer, got {optimizer!r}")
        self.optimizer = optimizer
        self._progress = progress or Progress(optimizer)
        self.states: dict[Index, Any] = {}
        self._made_for: dict[Index, tuple[Shape, Layout]] = {}
        self._step: FusedStep | None = None

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        """Update one weight, or, given three lists, several."""
        if modes.trace is not None:
            modes.trace.refuse(BY_HAND)
        if not isinstance(index, (list, tuple)):
            index, grad, weight = [index], [grad], [weight]
        optimizer, step = self.optimizer, self._step
        if optimizer._progress is not self._progress:
            self._progress.take_turn(optimizer)
        if step is not None and step.serves(optimizer, weight, grad, map(self.states.get, index)):
            step.run(index)
            return
        if not len(index) == len(grad) == len(weight):
            raise MXNetValueError(
                f"Updater: got {len(index)} indices, {len(grad)} gradients, {len(weight)} weights"
            )
        for pair in zip(weight, grad):
            check_pair(optimizer, *pair)
        if not all(w.stype == g.stype == "default" for w, g in zip(weight, grad)):
            self._with_sparse(index, grad, weight)
            return
        with autograd.pause():
            if (step := self._fused_step(index, grad, weight)) is not None:
                step.run(index)
            else:
                for arguments in zip(index, weight, grad, map(self.states.get, index)):
                    optimizer.update_multi_precision(*arguments)

    def _fused_step(
        self, indices: Sequence[Index], grads: Sequence[NDArray], weights: Sequence[NDArray]
    ) -> FusedStep | None:
        """Get dense weights' states ready. Return what updates all at once, if anything can."""
        optimizer, step = self.optimizer, self._step
        self._progress.take_turn(optimizer)
        if step and step.serves(optimizer, weights, grads, map(self.states.get, indices)):
            return step
        self._step = None
        states = [self._state_for(*pair) for pair in zip(indices, weights)]
        together = len({each.context for each in weights}) == 1
        if together and isinstance(optimizer, FusedOptimizer) and optimizer._is_unaltered():
            self._step = FusedStep(optimizer, weights, grads, states)
        return self._step

    def _with_sparse(self, *columns: Any) -> None:
        """Update what is sparse one by one, and the rest together."""
        optimizer, dense = self.optimizer, []
        for index, grad, weight in zip(*columns):
            if weight.stype == grad.stype == "default":
                dense.append((index, grad, weight))
                continue
            with autograd.pause():
                arguments = index, weight, grad, self._state_for(index, weight)
                if isinstance(optimizer, FusedOptimizer) and optimizer._is_unaltered():
                    optimizer._update_sparse(*arguments, masters=True)
                else:
                    optimizer.update_multi_precision(*arguments)
        if dense:
            self(*zip(*dense))

    def sync_state_context(self, state: Any, context: Context) -> Any:
        """Return `state` with its arrays on `context`."""
        if isinstance(state, NDArray):
            keeps = state.stype == "default" or not isinstance(self.optimizer, FusedOptimizer)
            return (state if keeps else state.tostype("default")).as_in_context(context)
        if type(state) in (list, tuple):
            return type(state)(self.sync_state_context(part, context) for part in state)
        if type(state) is dict:
            return {key: self.sync_state_context(part, context) for key, part in state.items()}
        return state

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """Return the states and their counts as bytes; `dump_optimizer` adds the settings.

        The format is minigluon's own, where MXNet's is a pickle.
        """
        stream = io.BytesIO()
        self._snapshot(dump_optimizer).write(stream)
        return stream.getvalue()

    def set_states(self, states: bytes) -> None:
        """Take over what `get_states` returned for such an optimizer, here or in MXNet."""
        if not isinstance(states, (bytes, bytearray, memoryview)):
            raise MXNetValueError(f"set_states: states must be bytes, got {type(states).__name__}")
        source = "set_states: the buffer"
        self._restore(Snapshot.read(io.BytesIO(states), source), source)

    def _state_for(self, index: Index, weight: NDArray) -> Any:
        wanted = weight.shape, self.optimizer._state_layout(weight)
        made_for = self._made_for.get(index, wanted)
        if index in self.states and made_for[0] != weight.shape:
            raise MXNetError(
                f"{type(self.optimizer).__name__}: the state of weight {index!r} has the shape "
                f"{made_for[0]}, but the weight has {weight.shape}. Is it another model's state?"
            )
        if index in self.states and made_for[1] in (wanted[1], {}):  # MXNet saves no layout.
            self.states[index] = self.sync_state_context(self.states[index], weight.context)
        elif self.states.get(index) is not None:
            self.states[index] = refitted(
                self.optimizer, index, weight, self.states[index], made_for[1]
            )
        else:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        self._made_for[index] = wanted
        return self.states[index]

    def _snapshot(self, dump_optimizer: bool) -> Snapshot:
        refuse_to_trace("it saves an optimizer's states")
        self._progress.take_turn(self.optimizer)
        return Snapshot.of(self.optimizer, self.states, self._made_for, dump_optimizer)

    def _restore(self, saved: Snapshot, source: str) -> None:
        refuse_to_trace("it loads an optimizer's states")
        invalidate(self)
        self._progress.take_turn(self.optimizer)
        saved.apply_to(self.optimizer, source)
        self.states, self._made_for, self._step = saved.states, saved.made_for, None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_step": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_progress" not in state:  # Release 1801422 kept the counts in the optimizer alone.
            self._progress = self.optimizer._progress or Progress(self.optimizer)


def get_updater(optimizer: Optimizer) -> Updater:
    """Return an `Updater` for `optimizer`."""
    return Updater(optimizer)
