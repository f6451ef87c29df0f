"""Keeping a trainer's parameters equal on all ranks. One process never imports this."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigluon import autograd, kvstore
from minigluon.base import MXNetValueError, float64
from minigluon.compiler.sizes import in_example
from minigluon.core.tracing.active import open_trace, refuse_to_trace
from minigluon.core.tracing.effects import Effect, Supplied
from minigluon.gluon.parameter import Parameter
from minigluon.kvstore import collectives, overlap, traced
from minigluon.ndarray import NDArray
from minigluon.support import mpi
from minigluon.support.arguments import refuse

_STEP, _BATCH_SIZE = "Trainer.step", "Trainer.step's batch size"


def connect(store: Any, parameters: list[Parameter]) -> Replicas | None:
    """Return what sums across ranks for a trainer's `kvstore`, or None in a store of one rank."""
    store = kvstore.create(store) if isinstance(store, str) else store
    if not isinstance(store, kvstore.KVStoreBase):
        refuse("Trainer", "kvstore", "a name such as 'dist_sync', a KVStore or None", store)
    if not isinstance(store, kvstore.KVStore):
        return _ThroughStore(parameters, store)
    if store._threshold is not None or store._updater is not None:
        raise MXNetValueError(
            "Trainer: a trainer updates with whole gradients, so its kvstore must have neither "
            "compression nor an optimizer"
        )
    if store.num_workers == 1:
        return None
    share("Trainer", parameters, 0)
    return Replicas(parameters)


def share(what: str, parameters: Sequence[Parameter], root: int) -> None:
    """Refuse models that differ, and spread `root`'s values: now, or when they are made."""
    _take_shapes(what, parameters, root)
    details = [
        f"{each.dtype}{list(each._shape or ())} with grad_req {each.grad_req}"
        + ("" if each._data else ", without values")
        for each in parameters
    ]
    mpi.join().agree(what, details, [each.name for each in parameters])
    _broadcast(what, [each for each in parameters if each._data], root)
    for number, parameter in enumerate(parameters):
        parameter._on_fill = _Hook(_first_values, root, number=number)


class _Hook(functools.partial[None]):
    """A copy of this is None, since a copied or unpickled parameter belongs to no job."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def _take_shapes(what: str, parameters: Sequence[Parameter], root: int) -> None:
    """Finish what is deferred here but has values on `root`, as when it alone has loaded a file."""
    job, mine = mpi.join(), [each._shape if each._data else None for each in parameters]
    job.agree(what)
    for parameter, shape in zip(parameters, job.gather(mine if job.rank == root else None)[root]):
        if shape and parameter._deferred_init and not parameter._data and parameter._admits(shape):
            parameter.shape, parameter._on_fill = shape, None
            parameter._finish_deferred_init()


def _first_values(root: int, parameter: Parameter, array: NDArray, number: int = 0) -> None:
    what = f"the first values of parameter number {number}"
    collectives.broadcast(mpi.join(), what, [array], root, [parameter.name])


def _broadcast(what: str, parameters: Sequence[Parameter], root: int) -> None:
    copies = [each.list_data() for each in parameters]
    firsts, names = [arrays[0] for arrays in copies], [each.name for each in parameters]
    collectives.broadcast(mpi.join(), what, firsts, root, names)
    _spread(copies)


def _spread(copies: Sequence[list[NDArray]]) -> None:
    with autograd.pause():
        for first, *others in copies:
            for other in others:
                first.copyto(other)


class Replicas:
    """A trainer's parameters, of which every rank of the job has a copy."""

    def __init__(self, parameters: list[Parameter]) -> None:
        self._parameters, self._started = parameters, False

    def batch_size(self, mine: float) -> float:
        """Return the mean of the sizes that the ranks give, so that all make the same update."""
        job, total = mpi.join(), np.array([mine], np.float64)
        job.agree(_BATCH_SIZE)
        job.sum(total)
        return float(total[0]) / job.size

    def sum_gradients(self) -> None:
        """Sum over the ranks, once each has summed over its contexts.

        A gradient that is fresh on any rank becomes fresh on all. Its stale copies count as zero.
        All ranks then see the same numbers, so they also skip an overflowed step together.
        """
        if not self._started:  # Values may have been loaded or set since the trainer was made.
            filled = [each for each in self._parameters if each._data]
            _broadcast("the first Trainer.step", filled, 0)
            self._started = True
        trained = self._trained()
        mine = [any(array._fresh_grad for array in each._copies()) for each in trained]
        counts = _count_fresh(mine)
        for parameter, fresh, count in zip(trained, mine, counts):
            if count and not fresh:
                parameter.zero_grad()
                parameter.list_data()[0]._fresh_grad = True
        due = [each for each, count in zip(trained, counts) if count]
        grads = [each.list_grad() for each in due]
        _sum(due, [each[0] for each in grads])
        _spread(grads)

    def _trained(self) -> list[Parameter]:
        return [each for each in self._parameters if each.grad_req != "null" and each._data]

    def trace_sum(self, grads: Sequence[Any]) -> None:
        """Trace `sum_gradients`, given the symbols of all gradients, which are fresh."""
        self._check_traceable()
        trained = self._trained()

        def sum_all(grads: list[NDArray]) -> None:
            _count_fresh([True] * len(trained))
            _sum(trained, grads)

        traced.in_place(_STEP, sum_all, grads)

    def trace_rescale(self, batch_size: float, rescale_for: Callable[[float], float]) -> Any:
        """Return the symbol of `rescale_for(batch_size)`, a function that asks the other ranks."""
        self._check_traceable()
        effect = _BatchSize(batch_size)
        open_trace().tape.add(effect)

        def rescale(mine: Any) -> list[np.ndarray]:
            return [np.full(1, rescale_for(float(mine[0])), float64)]

        return traced.exchange(_BATCH_SIZE, rescale, [effect.supplied])[0]

    def _check_traceable(self) -> None:
        if not self._started:
            open_trace().stale = True
            refuse_to_trace("the first step sends rank 0's parameters to the other ranks")


def _count_fresh(mine: list[bool]) -> np.ndarray:
    """Return on how many ranks each gradient is fresh."""
    job, counts = mpi.join(), np.array(mine, np.int32)
    names = ["The number of trained parameters", "MINIGLUON_OVERLAP"]
    job.agree(_STEP, [len(mine), overlap.setting(job)], names)
    job.sum(counts)
    return counts


def _sum(parameters: list[Parameter], grads: list[NDArray]) -> None:
    """Sum `grads`, which are the parameters' own or, in a compiled step, copies."""
    names = [each.name for each in parameters]
    own = [each.list_grad()[0] for each in parameters]
    collectives.allreduce(mpi.join(), _STEP, grads, names, next_grads=own)


class _BatchSize(Effect):
    """Supplies this rank's batch size, which may be free. It stays on the host."""

    label = "the batch size"

    def __init__(self, size: float) -> None:
        self._size, self.supplied = size, Supplied(np.zeros(1, float64), open_trace().ctx)

    def before(self) -> None:
        self.supplied.supply(np.full(1, in_example(self._size), float64))


class _ThroughStore(Replicas):
    """The same with a store of the user's own, whose keys are the parameters' positions."""

    def __init__(self, parameters: list[Parameter], store: kvstore.KVStoreBase) -> None:
        super().__init__(parameters)
        self._store = store
        self._known: set[int] = set()

    def batch_size(self, mine: float) -> float:
        return mine

    def _check_traceable(self) -> None:
        refuse_to_trace(f"its trainer calls a {type(self._store).__name__}")

    def sum_gradients(self) -> None:
        for key, parameter in enumerate(self._parameters):
            with autograd.pause():
                if parameter._data and key not in self._known:
                    arrays = parameter.list_data()
                    self._store.broadcast(key, arrays[0], arrays)
                    self._known.add(key)
                if parameter._data and parameter.grad_req != "null":
                    grads = parameter.list_grad()
                    self._store.pushpull(key, grads[0], grads, priority=-key)
