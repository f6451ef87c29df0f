"""Dense arrays as the vectors that MPI or NCCL sums. Small arrays share one."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from minigluon.base import FLOATS, DType, computing_dtype, int64
from minigluon.compiler.backend import storage
from minigluon.compiler.backend.cuda import driver
from minigluon.compiler.backend.devices import Buffer
from minigluon.context import Context, cpu
from minigluon.core.internals import buffer_of
from minigluon.ndarray import NDArray
from minigluon.support.mpi import Job

BUCKET_BYTES = 4 << 20


def grouped(arrays: Sequence[NDArray]) -> Iterator[list[NDArray]]:
    """Group the dense `arrays` by what all ranks have agreed on, so that all make the same groups.

    The last come first, as gradients do.
    """
    filling: dict[tuple[DType, str], tuple[list[NDArray], int]] = {}
    for array in reversed(arrays):
        if array.stype != "default" or not array.size:
            continue
        key = _wide(array), kind_of(array.context)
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


class Bucket:
    """A group as one vector: on its GPU if it has NCCL `peers` there, and else on the host.

    An array that is such a vector already is summed where it lies, unless the bucket is `apart`.
    """

    def __init__(self, job: Job, members: list[NDArray], apart: bool = False) -> None:
        first, dtype, home = members[0], _wide(members[0]), members[0].context
        self.peers = None if home.device.is_host else nccl_peers(job, home.device_id)
        self.ctx = home if self.peers else cpu()
        self._parts: list[tuple[Buffer, Buffer]] = []
        is_there = kind_of(home) == kind_of(self.ctx) and first.dtype == dtype
        if len(members) == 1 and is_there and buffer_of(first).flags.c_contiguous and not apart:
            self._flat: Any = buffer_of(first).reshape(first.size)
            return
        self._flat, at = self.ctx.device.empty((sum(x.size for x in members),), dtype), 0
        for array in members:
            part = self._flat[at : at + array.size, ...].reshape(array.shape)
            part[...] = storage.convert(buffer_of(array), dtype)
            self._parts.append((buffer_of(array), part))
            at += array.size

    def sum(self, job: Job, stream: driver.Stream | None = None) -> None:
        """Sum the vector over the ranks. NCCL only starts to, on `stream` or the current one."""
        flat = self._flat
        if not self.peers:
            job.sum(flat)
            return
        with driver.using(self.ctx.device_id, reads=True):
            driver.nccl_sum(self.peers, flat.memory, flat.size, flat.dtype, stream)

    def unpack(self, divisor: int) -> None:
        if divisor != 1:
            self._flat[...] = buffer_of(NDArray(self._flat, self.ctx) / divisor)
        for data, part in self._parts:
            data[...] = storage.convert(part, data.dtype)


def kind_of(ctx: Context) -> str:
    return "CPU" if ctx.device.is_host else "GPU"


def _wide(array: NDArray) -> DType:
    dtype = buffer_of(array).dtype
    return computing_dtype(dtype) if dtype in FLOATS else int64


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
