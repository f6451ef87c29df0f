"""`Checkpoint`: all that a training run needs to go on as if it had never stopped, in one file."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from minigluon import autograd
from minigluon.base import MXNetError
from minigluon.context import Context
from minigluon.core import streams
from minigluon.core.internals import buffer_of, type_of
from minigluon.core.tracing.active import refuse_to_trace
from minigluon.formats.reading import damaged
from minigluon.gluon.block import Block
from minigluon.gluon.data import positions
from minigluon.gluon.loading import load_arrays
from minigluon.gluon.parameter import Parameter
from minigluon.gluon.trainer import Trainer
from minigluon.ndarray import NDArray
from minigluon.ndarray.files import Path, opened
from minigluon.optimizer import state_format
from minigluon.optimizer.snapshot import Snapshot
from minigluon.support import mpi
from minigluon.support.arguments import refuse

__all__ = ["Checkpoint"]

_TWISTER_WORDS = 624
_DAMAGE = (AttributeError, LookupError, MXNetError, OverflowError, TypeError, ValueError)


class Checkpoint:
    """Saves and restores `parts`, with the random generators.

    Parts are blocks, trainers, samplers, `DataLoader`s and `NDArrayIter`s. That covers parameters,
    gradients that accumulate, optimizers, schedules, loss scales, what a sampler carries from one
    pass to the next, and the global generators of `mx.random`, `np.random` and `random`.

    >>> import tempfile
    >>> from minigluon import gluon
    >>> net = gluon.nn.Dense(2, in_units=3)
    >>> net.initialize()
    >>> checkpoint = gluon.Checkpoint(net, gluon.Trainer(net.collect_params(), "adam"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     checkpoint.save(f"{folder}/run.checkpoint", epoch=7)
    ...     checkpoint.load(f"{folder}/run.checkpoint")
    {'epoch': 7}
    """

    def __init__(self, *parts: Any) -> None:
        for part in parts:
            if not (isinstance(part, Block | Trainer) or positions.has_position(part)):
                refuse(
                    self, "each part", "a Block, Trainer, Sampler, DataLoader or NDArrayIter", part
                )
        self._blocks = [part for part in parts if isinstance(part, Block)]
        self._trainers = [part for part in parts if isinstance(part, Trainer)]
        self._sources = [part for part in parts if not isinstance(part, Block | Trainer)]

    def save(self, fname: Path, /, **notes: Any) -> None:
        """Write the file atomically. `notes` are numbers, strings, NDArrays or containers."""
        loose = {key: x for key, x in self._loose_parameters().items() if x._data}
        content = {
            "parameters": {key: _entry_for(x) for key, x in (self._parameters() | loose).items()},
            "trainers": [trainer._snapshot().as_tree() for trainer in self._trainers],
            "samplers": [(type(x).__name__, positions.position_of(x)) for x in self._sources],
            "rank": _rank(),
            "random": _random_states(),
            "notes": notes,
        }
        with opened("Checkpoint.save", fname, write=True) as stream:
            state_format.write(stream, content, "checkpoint")

    def load(self, fname: Path) -> dict[str, Any]:
        """Restore everything and return the notes or, if anything does not fit, change nothing.

        The parts must be built as they were for saving, and given in the same order.
        """
        refuse_to_trace("it loads a checkpoint")
        source = f"Checkpoint.load: '{fname}'"
        with opened("Checkpoint.load", fname) as stream:
            content = state_format.read(stream, source, "checkpoint")
        try:
            entries = {key: _checked(**entry) for key, entry in content["parameters"].items()}
            snapshots = [Snapshot.from_tree(tree, "a trainer") for tree in content["trainers"]]
            restore_random, notes = _random_restorer(**content["random"]), dict(content["notes"])
        except _DAMAGE as error:
            raise damaged(source, f"{error!r:.200}") from None
        if len(snapshots) != len(self._trainers):
            raise MXNetError(
                f"{source} holds {len(snapshots)} trainer(s), but {len(self._trainers)} were given"
            )
        for trainer, snapshot in zip(self._trainers, snapshots):
            trainer._check_fits(snapshot, source)
        assignments = self._assignments(content, source)

        loose = self._loose_parameters()
        parameters = self._parameters() | loose
        firsts = {key: values[0] for key, (values, _) in entries.items()}
        load_arrays(firsts, [parameters], f"'{fname}'", optional=loose.keys())
        for key in parameters.keys() & entries.keys():
            _restore_copies(parameters[key], *entries[key])
        for trainer, snapshot in zip(self._trainers, snapshots):
            trainer._restore(snapshot, source)
        for assign in assignments:
            assign()
        restore_random()
        return notes

    def _assignments(self, content: Any, source: str) -> list[positions.Assignment]:
        """Return what restores the samplers. Version 1 has none, and a load may do without."""
        if "samplers" not in content or not self._sources:
            return []
        assignments: list[positions.Assignment] = []
        try:
            saved = [name for name, _ in content["samplers"]]
            given = [type(each).__name__ for each in self._sources]
            if saved != given:
                raise ValueError(f"it holds {saved}, but {given} were given")
            for each, (_, position) in zip(self._sources, content["samplers"]):
                assignments += positions.assignments(each, position, content["rank"] == _rank())
        except _DAMAGE as error:
            raise MXNetError(f"{source} does not fit the samplers: {error!s:.300}") from None
        return assignments

    def _parameters(self) -> dict[str, Parameter]:
        """Return each parameter once, under a key that does not depend on automatic names."""
        keys: dict[Parameter, str] = {}
        for number, block in enumerate(self._blocks):
            for path, parameter in block._collect_params_with_prefix(str(number)).items():
                keys.setdefault(parameter, path)
            for parameter in (x for part in block._walk() for x in part.params.values()):
                keys.setdefault(parameter, f"{number}.#{len(keys)}")
        for trainer in self._trainers:
            for parameter in trainer._params:
                keys.setdefault(parameter, f"#{len(keys)}")
        return {key: parameter for parameter, key in keys.items()}

    def _loose_parameters(self) -> dict[str, Parameter]:
        """Return the further ones in the blocks' lists and dicts, which version 1 lacks."""
        known = set(self._parameters().values())
        return {
            f"{number}.{key}": parameter
            for number, block in enumerate(self._blocks)
            for key, parameter in block._loose_parameters().items()
            if parameter not in known
        }


def _rank() -> int:
    job = mpi.joined()
    return job.rank if job else 0


def _entry_for(parameter: Parameter) -> dict[str, Any]:
    """Keep each context's copy, since running statistics differ between them."""
    values = parameter.list_data()
    grads = parameter.list_grad() if parameter.grad_req == "add" else []
    return {"shape": values[0].shape, "values": values, "grads": grads}


def _checked(shape: Any, values: Any, grads: Any) -> tuple[list[NDArray], list[NDArray]]:
    if not values or len({type_of(x) for x in (*values, *grads)}) != 1:
        raise ValueError("the copies of a parameter differ")
    # The format gives a scalar one axis.
    values, grads = (
        [NDArray(buffer_of(x).reshape(shape), x.ctx) for x in xs] for xs in (values, grads)
    )
    return values, grads


def _restore_copies(parameter: Parameter, values: list[NDArray], grads: list[NDArray]) -> None:
    pairs = list(zip(values[1:], parameter.list_data()[1:]))
    if parameter.grad_req == "add":
        parameter.zero_grad()
        pairs += zip(grads, parameter.list_grad())
    with autograd.pause():
        for saved, array in pairs:
            saved.copyto(array)


def _random_states() -> dict[str, Any]:
    twister: Any = np.random.get_state(legacy=False)
    if twister["bit_generator"] != "MT19937":
        raise MXNetError(
            f"Checkpoint.save: np.random must have its usual generator, MT19937, but has "
            f"{twister['bit_generator']}"
        )
    words, position = twister["state"]["key"].tolist(), twister["state"]["pos"]
    return {
        "ours": {
            ctx and (ctx.device_type, ctx.device_id): stream
            for ctx, stream in streams.positions().items()
        },
        "numpy": (words, position, twister["has_gauss"], twister["gauss"]),
        "python": random.getstate(),
    }


def _random_restorer(ours: Any, numpy: Any, python: Any) -> Callable[[], None]:
    """Try the saved states on spare generators, and return what gives them to the real ones."""
    places = {place and Context(*place): (seed, at) for place, (seed, at) in ours.items()}
    numbers = [number for stream in places.values() for number in stream]
    if None not in places or not all(type(n) is int and 0 <= n < 2**64 for n in numbers):
        raise ValueError("a random stream is out of range")
    words, position, *gauss = numpy
    if len(words) != _TWISTER_WORDS or not 0 <= position <= _TWISTER_WORDS:
        raise ValueError("NumPy's generator is out of range")  # NumPy would read past its end.
    twister: Any = ("MT19937", np.array(words, np.uint32), position, *gauss)
    np.random.RandomState(0).set_state(twister)
    random.Random(0).setstate(python)

    def restore() -> None:
        streams.resume(places)
        np.random.set_state(twister)
        random.setstate(python)

    return restore
