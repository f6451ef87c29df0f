"""Looking at array memory, and sharing it, on whichever device it lies."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from minigluon.base import DType
from minigluon.compiler.backend import context, dlpack, outside
from minigluon.compiler.backend.context import Context
from minigluon.compiler.backend.cuda import driver, exchange
from minigluon.compiler.backend.cuda.array import DeviceArray
from minigluon.compiler.backend.cuda.executable import wait_for
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.ir import numerics


def convert(data: Buffer, dtype: DType) -> Buffer:
    """Return `data` in `dtype`, on the device where it is. It may share its memory."""
    if isinstance(data, DeviceArray):
        return data if data.dtype == dtype else data.astype(dtype)
    return numerics.convert(data, dtype)


def owner(data: Buffer) -> int:
    """Return an id that all views of one allocation share, for as long as one of them lives."""
    base = data.base
    return id(base if type(base) is type(data) else data)


def owners(buffers: Iterable[Buffer]) -> set[int]:
    """Return the `owner` of each, with that call written out: a step has hundreds."""
    return {id(data.base if type(data.base) is type(data) else data) for data in buffers}


def address(data: Buffer) -> int:
    """Return where the first element lies, on its device."""
    return int(data.memory.ptr if isinstance(data, DeviceArray) else data.ctypes.data)


def note_shared(data: Buffer) -> None:
    """Note that another library can write the memory of `data`, for as long as that exists."""
    outside.share(owner(data), data.base if type(data.base) is type(data) else data)


def overlap(first: Buffer, second: Buffer) -> bool:
    """Tell whether the spans of memory that two arrays cover meet."""
    if type(first) is DeviceArray:
        return type(second) is DeviceArray and first.overlaps(second)
    if type(second) is DeviceArray:
        return False
    return bool(np.may_share_memory(first, second))


def wait_for_all() -> None:
    """Wait for the work that was started on any device."""
    if devices := driver.used():
        wait_for(devices)


def to_dlpack(data: Buffer, **options: Any) -> Any:
    """Return a capsule that shares `data`. The options are `__dlpack__`'s."""
    if isinstance(data, DeviceArray):
        note_shared(data)
        return exchange.export(data, **options)
    return dlpack.export(data, **options)


def from_dlpack(source: Any) -> tuple[Buffer, Context]:
    """Return the memory of a capsule or an exporter, and where it is."""
    kind, number = dlpack.device_of(source)
    if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        return exchange.adopt(source, number), context.gpu(number)
    return dlpack.adopt(source), context.cpu()
