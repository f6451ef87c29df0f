"""`KVStore`: arrays under keys, which take the sums that are pushed to them."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any

from minigluon import autograd
from minigluon import ndarray as nd
from minigluon.base import MXNetError, MXNetValueError
from minigluon.core.tracing.active import refuse_to_trace
from minigluon.kvstore import collectives
from minigluon.kvstore.base import KVStoreBase
from minigluon.ndarray import NDArray
from minigluon.ndarray.files import Path, opened
from minigluon.optimizer import Updater
from minigluon.support import mpi
from minigluon.support.arguments import choice, number, refuse

Key = int | str

_LOCAL = "local device nccl local_update_cpu local_allreduce_cpu local_allreduce_device"
_ACROSS_RANKS = "dist dist_sync dist_device_sync dist_sync_device"
_USES_A_STORE = "it calls a KVStore"


class _NameTypeError(MXNetError, TypeError):
    """MXNet raises `TypeError` here."""


def create(name: str = "local") -> Any:
    """Return a new store: "local" or "device" for one process, "dist_sync" for an MPI job.

    The name of a class that `KVStoreBase.register` was given makes one of those.
    """
    if not isinstance(name, str):
        raise _NameTypeError(f"kv.create: name must be a string, got {name!r:.100}")
    if name.lower() in KVStoreBase.kv_registry:
        return KVStoreBase.kv_registry[name.lower()]()
    return KVStore(name.lower())


class KVStore(KVStoreBase):
    """Arrays under keys, which are all integers or all strings. Make one with `create`.

    A call takes a key with an array or a list of them, or a list of keys with one such entry each.
    In a job, every rank holds the whole store, and all make the same `init` and `push` calls.
    Calls run in order, so `priority` changes nothing.

    >>> store, out = create("local"), nd.zeros(2)
    >>> store.init("w", nd.zeros(2))
    >>> store.pushpull("w", [nd.ones(2), nd.array([2, 3])], out)
    >>> out.asnumpy().tolist()
    [3.0, 4.0]
    """

    def __init__(self, name: str = "local") -> None:
        self._type = choice("kvstore", "the name", name, f"{_LOCAL} {_ACROSS_RANKS}".split())
        self._job = mpi.join() if name in _ACROSS_RANKS.split() else None
        self._values: dict[Key, NDArray] = {}
        self._updater: Callable[..., Any] | None = None
        self._threshold: float | None = None
        self._residuals: dict[tuple[Key, int], NDArray] = {}

    @property
    def type(self) -> str:
        return self._type

    @property
    def rank(self) -> int:
        return self._job.rank if self._job else 0

    @property
    def num_workers(self) -> int:
        return self._job.size if self._job else 1

    def is_capable(self, capability: str) -> bool:
        choice("is_capable", "capability", str(capability).lower(), (self.OPTIMIZER,))
        return True

    def init(self, key: Any, value: Any) -> None:
        """Give new keys a copy of `value`: in a job, of rank 0's."""
        groups = _grouped("init", key, value)
        for name, arrays in groups.items():
            if name in self._values or len(arrays) > 1:
                raise MXNetError(f"init: the key {name!r} can be initialized only once")
        if len({isinstance(name, str) for name in (*groups, *self._values)}) > 1:
            raise MXNetError(f"init: keys must be all integers or all strings, got {key!r:.100}")
        with autograd.pause():
            copies = {name: array.copy() for name, (array,) in groups.items()}
        if self._job:
            what = f"KVStore.init of {list(copies)}"
            collectives.broadcast(self._job, what, list(copies.values()), 0, _titles(copies))
        self._values.update(copies)

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Sum `value` over its list and the ranks. The sum replaces the stored array.

        After `set_optimizer`, the sum is a gradient that updates it instead.
        """
        groups = self._known("push", key, value, "value")
        with autograd.pause():
            totals = {name: self._total(name, arrays) for name, arrays in groups.items()}
            if self._job:
                what = f"KVStore.push to {list(totals)}"
                collectives.allreduce(self._job, what, list(totals.values()), _titles(totals))
            for name, total in totals.items():
                if self._updater is None:
                    self._values[name] = total
                else:
                    self._updater(name, total, self._values[name])

    def pull(
        self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = False
    ) -> None:
        """Copy the stored arrays to `out`. Under `ignore_sparse`, a sparse `out` is left alone."""
        groups = self._known("pull", key, out, "out")
        with autograd.pause():
            for name, arrays in groups.items():
                for array in arrays:
                    if array.stype == "default" or not ignore_sparse:
                        self._values[name].copyto(array)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Do `push`, then `pull` to `out`, or back to `value`."""
        out = value if out is None else out
        self._known("pushpull", key, out, "out")
        self.push(key, value)
        self.pull(key, out)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Do `init`, then `pull`."""
        _grouped("broadcast", key, out, "out")
        self.init(key, value)
        self.pull(key, out)

    def row_sparse_pull(
        self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None
    ) -> None:
        """Copy the rows `row_ids` to the row-sparse `out`. They may repeat, in any order.

        `row_ids` is one array for all of `out`, or has an array for each of its arrays.
        """
        who = "row_sparse_pull"
        self._known(who, key, out, "out")
        pairs, ids = _pairs(who, key, out, "out"), _flat(who, "row_ids", row_ids)
        if len(ids) not in (1, len(pairs)):
            refuse(who, "row_ids", f"one array or {len(pairs)}", len(ids))
        for _, array in pairs:
            if array.stype != "row_sparse":
                raise MXNetError(f"{who}: out must be row_sparse, got {array.stype!r}. Use pull.")
        with autograd.pause():
            for (name, array), rows in zip(pairs, ids * len(pairs)):
                stored = self._values[name]
                wanted = sorted(set(map(int, rows.asnumpy().flat)))
                if wanted and not 0 <= wanted[0] <= wanted[-1] < len(stored):
                    refuse(who, "row_ids", f"from 0 to {len(stored) - 1}", wanted)
                _only_rows(stored, nd.array(wanted, stored.context, "int64")).copyto(array)

    def set_gradient_compression(self, compression_params: Mapping[str, Any]) -> None:
        """Round what is pushed to 0 or ±"threshold", and carry the rest to the next push.

        The "type" is "2bit". This gives MXNet's numbers, but messages keep their size.
        """
        who = "set_gradient_compression"
        given = compression_params
        if not isinstance(given, Mapping) or not set(given) <= {"type", "threshold"}:
            refuse(who, "compression_params", "a dict with 'type' and 'threshold'", given)
        choice(who, "type", given.get("type"), ("2bit",))
        self._threshold = number(who, "threshold", given.get("threshold", 0.5), low=1e-38)

    def set_optimizer(self, optimizer: Any) -> None:
        """Make `push` update the stored arrays with `optimizer`. In a job, every rank calls it."""
        self._set_updater(Updater(optimizer))

    def save_optimizer_states(self, fname: Path, dump_optimizer: bool = False) -> None:
        """Write the optimizer's states atomically; with `dump_optimizer`, its settings too."""
        states = self._optimizing("save_optimizer_states").get_states(dump_optimizer)
        with opened("save_optimizer_states", fname, write=True) as stream:
            stream.write(states)

    def load_optimizer_states(self, fname: Path) -> None:
        """Continue from `save_optimizer_states`, after `set_optimizer` with the same class."""
        updater = self._optimizing("load_optimizer_states")
        with opened("load_optimizer_states", fname) as stream:
            updater.set_states(stream.read())

    def _set_updater(self, updater: Callable[..., Any]) -> None:
        """Make `push` call `updater(key, total, stored)`. MXNet's tutorials use this name."""
        self._updater = updater

    def _barrier(self) -> None:
        refuse_to_trace(_USES_A_STORE)
        if self._job:
            self._job.agree("a barrier")

    def _optimizing(self, who: str) -> Updater:
        if not isinstance(self._updater, Updater):
            raise MXNetError(f"{who}: this store has no optimizer. Call set_optimizer first.")
        return self._updater

    def _known(self, who: str, key: Any, given: Any, title: str) -> dict[Key, list[NDArray]]:
        groups = _grouped(who, key, given, title)
        for name, arrays in groups.items():
            if name not in self._values:
                raise MXNetError(f"{who}: the key {name!r} is not in the store. Call init first.")
            for array in arrays:
                if array.shape != self._values[name].shape:
                    raise MXNetValueError(
                        f"{who}: the key {name!r} has the shape {self._values[name].shape}, "
                        f"but {title} has {array.shape}"
                    )
        return groups

    def _total(self, name: Key, arrays: list[NDArray]) -> NDArray:
        """Return the sum of `arrays` as a new array, beside the stored one."""
        parts = [array.as_in_context(self._values[name].context) for array in arrays]
        if self._threshold is not None:
            parts = [self._rounded((name, i), x, self._threshold) for i, x in enumerate(parts)]
        return functools.reduce(operator.add, parts) if len(parts) > 1 else parts[0].copy()

    def _rounded(self, source: tuple[Key, int], array: NDArray, threshold: float) -> NDArray:
        if array.stype != "default":
            raise MXNetError(f"push: a {array.stype} array cannot be compressed")
        owed = array + self._residuals.get(source, 0)
        sent = (owed >= threshold).astype(owed.dtype) - (owed <= -threshold).astype(owed.dtype)
        self._residuals[source] = owed - sent * threshold
        return sent * threshold


def _titles(keyed: Mapping[Key, Any]) -> list[str]:
    return [f"The key {name!r}" for name in keyed]


def _flat(who: str, title: str, given: Any) -> list[NDArray]:
    if isinstance(given, NDArray):
        return [given]
    if not isinstance(given, list | tuple) or not given:
        refuse(who, title, "an NDArray or a list of them", given)
    return [array for entry in given for array in _flat(who, title, entry)]


def _pairs(who: str, key: Any, given: Any, title: str) -> list[tuple[Key, NDArray]]:
    if isinstance(key, list | tuple):
        if not isinstance(given, list | tuple) or len(given) != len(key):
            refuse(who, title, f"a list with an entry for each of {len(key)} keys", given)
        return [pair for entry in zip(key, given) for pair in _pairs(who, *entry, title)]
    if not isinstance(key, numbers.Integral | str):
        refuse(who, "key", "an integer, a string, or a list of them", key)
    return [(key if isinstance(key, str) else int(key), x) for x in _flat(who, title, given)]


def _grouped(who: str, key: Any, given: Any, title: str = "value") -> dict[Key, list[NDArray]]:
    refuse_to_trace(_USES_A_STORE)
    groups: dict[Key, list[NDArray]] = {}
    for name, array in _pairs(who, key, given, title):
        groups.setdefault(name, []).append(array)
    return groups


def _only_rows(stored: Any, rows: NDArray) -> NDArray:
    """Return some rows as a row-sparse array, with no look at the others."""
    from minigluon.ndarray.sparse.rows import selected

    return stored.retain(rows) if stored.stype == "row_sparse" else selected(stored, rows)
