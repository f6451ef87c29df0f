"""Getting array memory, and moving data in and out of it. The front ends allocate only here.

On a GPU the data is a `DeviceArray`. That has as much of NumPy's interface as the front ends use,
so they treat both alike, and their annotations say `np.ndarray` for both.
"""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from minigluon import context
from minigluon.base import DType, Shape
from minigluon.compiler.backend import dlpack, outside
from minigluon.compiler.backend.cpu import memory
from minigluon.compiler.backend.cuda import driver, exchange
from minigluon.compiler.backend.cuda.array import DeviceArray
from minigluon.compiler.backend.cuda.executable import wait_for
from minigluon.compiler.ir import numerics
from minigluon.context import Context

context.connect(driver, memory.empty_cache)


def empty(shape: Shape, dtype: DType, ctx: Context) -> np.ndarray:
    """Return dense, row-major memory on `ctx`."""
    if ctx.device_type == "gpu":
        return cast(np.ndarray, DeviceArray.empty(shape, dtype, ctx.device_id))
    return memory.empty(shape, dtype)


def copy(data: np.ndarray, ctx: Context) -> np.ndarray:
    """Return a dense, row-major copy of `data` on `ctx`."""
    if ctx.device_type == "gpu":
        return cast(np.ndarray, DeviceArray.copy_of(data, ctx.device_id))
    result = memory.empty(data.shape, data.dtype)
    result[...] = data
    return result


def convert(data: np.ndarray, dtype: DType) -> np.ndarray:
    """Return `data` in `dtype`, on the device where it is. It may share its memory."""
    if isinstance(data, DeviceArray):
        return data if data.dtype == dtype else data.astype(dtype)
    return numerics.convert(data, dtype)


def owner(data: np.ndarray) -> int:
    """Return an id that all views of one allocation share, for as long as one of them lives."""
    base = data.base
    return id(base if type(base) is type(data) else data)


def address(data: np.ndarray) -> int:
    """Return where the first element lies, on its device."""
    return int(data.memory.ptr if isinstance(data, DeviceArray) else data.ctypes.data)


def note_shared(data: Any) -> None:
    """Note that another library can write the memory of `data`, for as long as that exists."""
    outside.share(owner(data), data.base if type(data.base) is type(data) else data)


def overlap(first: Any, second: Any) -> bool:
    """Tell whether the spans of memory that two arrays cover meet."""
    if type(first) is DeviceArray or type(second) is DeviceArray:
        return type(first) is type(second) and first.overlaps(second)
    return bool(np.may_share_memory(first, second))


def wait(ctx: Context | None = None) -> None:
    """Wait for the work that was started on `ctx`, or anywhere. On the CPU none is ever left."""
    if ctx is None or ctx.device_type == "gpu":
        wait_for(driver.used() if ctx is None else [ctx.device_id])


def to_dlpack(data: Any, **options: Any) -> Any:
    """Return a capsule that shares `data`. The options are `__dlpack__`'s."""
    if isinstance(data, DeviceArray):
        note_shared(data)
        return exchange.export(data, **options)
    return dlpack.export(data, **options)


def from_dlpack(source: Any) -> tuple[np.ndarray, Context]:
    """Return the memory of a capsule or an exporter, and where it is."""
    kind, number = dlpack.device_of(source)
    if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        return cast(np.ndarray, exchange.adopt(source, number)), context.gpu(number)
    return dlpack.adopt(source), context.cpu()
