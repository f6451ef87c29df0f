"""Sums and broadcasts of arrays across ranks, in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigluon import autograd
from minigluon.base import as_dtype
from minigluon.core.internals import buffer_of
from minigluon.core.modes import modes
from minigluon.core.tape import before_write, prepare_write
from minigluon.core.tracing.active import refuse_to_trace
from minigluon.kvstore import buckets, overlap, traced
from minigluon.ndarray import NDArray
from minigluon.support.mpi import Job

EXCHANGES = "it makes an exchange with other ranks that is not a sum"


def describe(array: NDArray) -> str:
    """Return what must be equal on all ranks for `array` to be exchanged."""
    return f"{array.stype} {as_dtype(array.dtype)}{list(array.shape)}".removeprefix("default ")


def broadcast(
    job: Job, what: str, arrays: Sequence[NDArray], root: int = 0, names: Sequence[str] = ()
) -> None:
    """Give `arrays` the values that they have on `root`."""
    refuse_to_trace(EXCHANGES)
    job.agree(f"{what} from rank {root}", list(map(describe, arrays)), names)
    if job.size == 1:
        return
    with autograd.pause():
        for array in arrays:
            if array.stype != "default":
                entries = job.gather(array._entries if job.rank == root else None)[root]
                array[...] = array._with(*entries)
                continue
            host = np.array(buffer_of(array), order="C")
            job.broadcast(host, root)
            prepare_write(array, what)
            buffer_of(array)[...] = host


def allreduce(
    job: Job,
    what: str,
    arrays: Sequence[NDArray],
    names: Sequence[str] = (),
    average: bool = False,
    next_grads: Sequence[NDArray] | None = None,
) -> None:
    """Replace `arrays` with their sums or means over the ranks. 16-bit floats add in float32.

    A trainer names the `next_grads` that it will sum, which may then start during backward.
    """
    if modes.trace is not None:
        traced.in_place(what, lambda copies: allreduce(job, what, copies, names, average), arrays)
        return
    what = f"{what} (mean)" if average else what
    job.agree(what, [f"{describe(x)} on a {buckets.kind_of(x.context)}" for x in arrays], names)
    if job.size == 1:
        return
    divisor, groups = job.size if average else 1, list(buckets.grouped(arrays))
    early = overlap.early_sums(job)
    if next_grads is None:
        early.pause()  # NCCL needs its sums in one order on all ranks.
        summed = {}
    else:
        summed = early.take(groups)
    with autograd.pause():
        for array in arrays:
            if array.stype != "default":
                _sum_sparse(job, array, divisor)
        dense = [array for members in groups for array in members]
        for array in dense:
            prepare_write(array, what)
        before_write(*map(buffer_of, dense))  # As one write: see `watching`.
        for position, members in enumerate(groups):
            if (bucket := summed.pop(position, None)) is None:
                bucket = buckets.Bucket(job, members)
                bucket.sum(job)
            bucket.unpack(divisor)
    if next_grads is not None:
        early.expect(next_grads)


def _sum_sparse(job: Job, array: Any, divisor: int) -> None:
    from minigluon.ndarray.sparse.arrays import summed

    keys, values = map(np.concatenate, zip(*job.gather(tuple(array._entries))))
    total = array._with(*summed(keys, values))
    array[...] = total if divisor == 1 else total / divisor
