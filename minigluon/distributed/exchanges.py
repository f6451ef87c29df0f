"""A process's place in the job, and exchanges that all ranks make in the same order.

A `name` appears in errors, and must be equal on all ranks. `priority` changes nothing. No gradient
passes through an exchange. Sums can be part of a hybridized call. Any other exchange makes that run
imperatively.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigluon import autograd
from minigluon.core.internals import is_numpy
from minigluon.core.methods import Array
from minigluon.core.tracing.active import refuse_to_trace, traced_tape
from minigluon.kvstore import collectives
from minigluon.ndarray import NDArray
from minigluon.support import mpi
from minigluon.support.arguments import integer, refuse

__all__ = [
    "allgather",
    "allgather_object",
    "allreduce",
    "allreduce_",
    "alltoall",
    "barrier",
    "broadcast",
    "broadcast_",
    "broadcast_object",
    "grouped_allreduce",
    "grouped_allreduce_",
    "init",
    "is_initialized",
    "local_rank",
    "local_size",
    "rank",
    "shutdown",
    "size",
]


def init() -> None:
    """Join the job, and wait for the other ranks. Any other call here does so if need be."""
    mpi.join()


def is_initialized() -> bool:
    """Tell whether this process has joined the job."""
    return mpi.joined() is not None


def shutdown() -> None:
    """Wait until all ranks are done. MPI itself ends with the process."""
    if is_initialized():
        _agree("shutdown")


def rank() -> int:
    """Return this process's number in the job, from 0."""
    return mpi.join().rank


def size() -> int:
    """Return the number of ranks."""
    return mpi.join().size


def local_rank() -> int:
    """Return this process's number on its machine, which suits `mx.gpu`."""
    return mpi.join().local_rank


def local_size() -> int:
    """Return the number of ranks on this machine."""
    return mpi.join().local_size


def barrier() -> None:
    """Wait until every rank has called this."""
    _agree("a barrier")


def allreduce(
    tensor: NDArray, average: bool = True, name: str | None = None, priority: int = 0
) -> NDArray:
    """Return the mean of `tensor` over the ranks, or without `average` the sum."""
    return allreduce_(_copy("allreduce", tensor), average, name)


def allreduce_(
    tensor: NDArray, average: bool = True, name: str | None = None, priority: int = 0
) -> NDArray:
    """Do `allreduce` in place."""
    return grouped_allreduce_([tensor], average, name)[0]


def grouped_allreduce(
    tensors: Sequence[NDArray], average: bool = True, name: str | None = None, priority: int = 0
) -> list[NDArray]:
    """Do `allreduce` for several arrays, which share messages."""
    return grouped_allreduce_([_copy("allreduce", each) for each in tensors], average, name)


def grouped_allreduce_(
    tensors: Sequence[NDArray], average: bool = True, name: str | None = None, priority: int = 0
) -> list[NDArray]:
    """Do `grouped_allreduce` in place."""
    job, arrays = mpi.join(), [_checked("allreduce", each) for each in tensors]
    distinct = list({id(each): each for each in arrays}.values())
    collectives.allreduce(job, _titled("allreduce", name), distinct, average=bool(average))
    return arrays


def broadcast(
    tensor: NDArray, root_rank: int, name: str | None = None, priority: int = 0
) -> NDArray:
    """Return the values that `tensor` has on `root_rank`."""
    return broadcast_(_copy("broadcast", tensor), root_rank, name)


def broadcast_(
    tensor: NDArray, root_rank: int, name: str | None = None, priority: int = 0
) -> NDArray:
    """Do `broadcast` in place."""
    arrays, root = [_checked("broadcast", tensor)], checked_root("broadcast", root_rank)
    collectives.broadcast(mpi.join(), _titled("broadcast", name), arrays, root)
    return tensor


def allgather(tensor: NDArray, name: str | None = None, priority: int = 0) -> NDArray:
    """Return the ranks' arrays joined on axis 0, the only axis whose size may differ."""
    mine = _agreed_rows("allgather", name, tensor)
    return _beside(tensor, np.concatenate(mpi.join().gather(mine)))


def alltoall(
    tensor: NDArray, splits: Any = None, name: str | None = None, priority: int = 0
) -> Any:
    """Cut `tensor` on axis 0 into a part for each rank. Return the parts that arrive here, joined.

    The parts are equally long, unless `splits` gives their lengths. Then the result is a pair,
    whose second array has the lengths that arrived.
    """
    job, mine = mpi.join(), _agreed_rows("alltoall", name, tensor)
    given = splits.asnumpy() if isinstance(splits, NDArray) else splits
    lengths = np.asarray([len(mine) // job.size] * job.size if given is None else given)
    whole = lengths.dtype.kind in "iuf" and ((lengths >= 0) & (lengths % 1 == 0)).all()
    if not whole or lengths.shape != (job.size,) or lengths.sum() != len(mine):
        refuse("alltoall", "splits", f"{job.size} lengths that add up to {len(mine)}", given)
    parts = job.deal(np.split(mine, np.cumsum(lengths[:-1], dtype=int)))
    joined = _beside(tensor, np.concatenate(parts))
    if splits is None:
        return joined
    return joined, _beside(tensor, np.array([len(part) for part in parts], np.int32))


def allgather_object(obj: Any, name: str | None = None) -> list[Any]:
    """Return every rank's `obj`, which travels as a pickle."""
    _agree(_titled("allgather_object", name))
    return mpi.join().gather(obj)


def broadcast_object(obj: Any, root_rank: int = 0, name: str | None = None) -> Any:
    """Return the `obj` of `root_rank`, which travels as a pickle."""
    job, root = mpi.join(), checked_root("broadcast_object", root_rank)
    _agree(f"{_titled('broadcast_object', name)} from rank {root}")
    return job.gather(obj if job.rank == root else None)[root]


def checked_root(who: str, root_rank: Any) -> int:
    return integer(who, "root_rank", root_rank, 0, size() - 1)


def _titled(who: str, name: str | None) -> str:
    return who if name is None else f"{who} of {name!r}"


def _agree(what: str) -> None:
    refuse_to_trace(collectives.EXCHANGES)
    mpi.join().agree(what)


def _checked(who: str, tensor: Any) -> Any:
    if not isinstance(tensor, NDArray if traced_tape() is None else Array):
        refuse(who, "tensor", "an NDArray", tensor)
    return tensor


def _agreed_rows(who: str, name: str | None, tensor: Any) -> np.ndarray:
    refuse_to_trace(collectives.EXCHANGES)
    rows = np.atleast_1d(_checked(who, tensor).asnumpy())
    mpi.join().agree(_titled(who, name), [f"{rows.dtype}{list(rows.shape[1:])}"], ["A row"])
    return rows


def _beside(tensor: NDArray, values: np.ndarray) -> NDArray:
    """Return `values` on the context of `tensor`, and in its dialect."""
    array = NDArray(tensor.context.device.copy_of(values), tensor.context)
    return array.as_np_ndarray() if is_numpy(tensor) else array


def _copy(who: str, tensor: Any) -> NDArray:
    with autograd.pause():
        return _checked(who, tensor).copy()
