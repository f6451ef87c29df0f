"""Sums and broadcasts of arrays across ranks, in place. Small arrays travel together in buckets."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from minigluon import autograd
from minigluon.base import FLOATS, DType, as_dtype, computing_dtype, int64
from minigluon.compiler.backend import storage
from minigluon.compiler.backend.cuda import driver
from minigluon.compiler.backend.devices import Buffer
from minigluon.context import Context, cpu
from minigluon.core.internals import buffer_of
from minigluon.core.modes import modes
from minigluon.core.tape import before_write, prepare_write
from minigluon.core.tracing.active import refuse_to_trace
from minigluon.kvstore import traced
from minigluon.ndarray import NDArray
from minigluon.support.mpi import Job

BUCKET_BYTES = 4 << 20
# Whether MPI sums one bucket while the next is packed. tools/scaling times both ways.
OVERLAP = False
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
    job: Job, what: str, arrays: Sequence[NDArray], names: Sequence[str] = (), average: bool = False
) -> None:
    """Replace `arrays` with their sums or means over the ranks. 16-bit floats add in float32."""
    if modes.trace is not None:
        traced.in_place(what, lambda copies: allreduce(job, what, copies, names, average), arrays)
        return
    what = f"{what} (mean)" if average else what
    job.agree(what, [f"{describe(x)} on a {_kind(x.context)}" for x in arrays], names)
    if job.size == 1:
        return
    divisor = job.size if average else 1
    with autograd.pause():
        for array in arrays:
            if array.stype != "default":
                _sum_sparse(job, array, divisor)
        dense = [array for array in arrays if array.stype == "default" and array.size]
        for array in dense:
            prepare_write(array, what)
        before_write(*map(buffer_of, dense))  # As one write: see `watching`.
        started = []
        for members in _buckets(dense):
            ctx = members[0].context
            peers = None if ctx.device.is_host else nccl_peers(job, ctx.device_id)
            bucket = _Bucket(members, ctx if peers else cpu())
            flat: Any = bucket.flat  # A `DeviceArray` for NCCL, and NumPy's for MPI.
            if peers:
                with driver.using(ctx.device_id):
                    driver.nccl_sum(peers, flat.memory, flat.size, flat.dtype)
            elif OVERLAP:
                started.append((bucket, job.start_sum(flat)))
                continue
            else:
                job.sum(flat)
            bucket.unpack(divisor)
        for bucket, requests in started:
            for request in requests:
                job.wait(request)
            bucket.unpack(divisor)


class _Bucket:
    """Arrays as one vector on `ctx`. An array that is such a vector already is not copied."""

    def __init__(self, members: list[NDArray], ctx: Context) -> None:
        first, dtype, self._ctx = members[0], _wide(members[0]), ctx
        self._parts: list[tuple[Buffer, Buffer]] = []
        there = _kind(first.context) == _kind(ctx)
        is_dense = buffer_of(first).flags.c_contiguous
        if len(members) == 1 and there and first.dtype == dtype and is_dense:
            self.flat = buffer_of(first).reshape(first.size)
            return
        self.flat, at = ctx.device.empty((sum(x.size for x in members),), dtype), 0
        for array in members:
            part = self.flat[at : at + array.size, ...].reshape(array.shape)
            part[...] = storage.convert(buffer_of(array), dtype)
            self._parts.append((buffer_of(array), part))
            at += array.size

    def unpack(self, divisor: int) -> None:
        if divisor != 1:
            self.flat[...] = buffer_of(NDArray(self.flat, self._ctx) / divisor)
        for data, part in self._parts:
            data[...] = storage.convert(part, data.dtype)


def _kind(ctx: Context) -> str:
    return "CPU" if ctx.device.is_host else "GPU"


def _wide(array: NDArray) -> DType:
    dtype = buffer_of(array).dtype
    return computing_dtype(dtype) if dtype in FLOATS else int64


def _buckets(arrays: Sequence[NDArray]) -> Iterator[list[NDArray]]:
    """Group `arrays` by what all ranks have agreed on, so that all make the same groups."""
    filling: dict[tuple[DType, str], tuple[list[NDArray], int]] = {}
    for array in arrays:
        key = _wide(array), _kind(array.context)
        size = array.size * key[0].itemsize
        if size >= BUCKET_BYTES // 4:  # Packing would cost more than a message of its own.
            yield [array]
            continue
        members, filled = filling.pop(key, ([], 0))
        members.append(array)
        if filled + size >= BUCKET_BYTES:
            yield members
        else:
            filling[key] = members, filled + size
    yield from (members for members, _ in filling.values())


def _sum_sparse(job: Job, array: Any, divisor: int) -> None:
    from minigluon.ndarray.sparse.arrays import summed

    keys, values = map(np.concatenate, zip(*job.gather(tuple(array._entries))))
    total = array._with(*summed(keys, values))
    array[...] = total if divisor == 1 else total / divisor


@functools.cache
def nccl_peers(job: Job, device: int) -> Any:
    """Return an NCCL communicator, if every rank has NCCL and a GPU of its own. Else None."""
    job.agree("the first sum on a GPU")
    cards = job.gather((job.machine, driver.bus_id(device)) if driver.has_nccl() else None)
    if None in cards or len(set(cards)) < job.size:
        return None
    with driver.using(device):
        token = job.gather(driver.nccl_token() if job.rank == 0 else None)[0]
        return driver.nccl_join(job.size, token, job.rank)
