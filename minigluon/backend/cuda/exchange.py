"""Sharing GPU memory with other libraries, without a copy. CuPy orders the streams."""

from __future__ import annotations

from typing import Any

from minigluon.backend import dlpack
from minigluon.backend.cuda import driver
from minigluon.backend.cuda.array import DeviceArray
from minigluon.base import DTYPES, MXNetError


def export(array: DeviceArray, **options: Any) -> Any:
    """Return a DLPack capsule. The options are `__dlpack__`'s."""
    exporter = array.exporter()
    with driver.using(array.device):
        try:
            return exporter.__dlpack__(**options)
        except (BufferError, ValueError) as error:
            raise dlpack.ExportError(f"to_dlpack: {error}") from None


def adopt(source: Any, device: int) -> DeviceArray:
    """Return an array over the memory of a capsule, or of an object that has `__dlpack__`."""
    producer = source if hasattr(source, "__dlpack__") else dlpack.Producer(source)
    try:
        with driver.using(device):
            memory, shape, strides, dtype = driver.adopt(producer)
    except MXNetError:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise MXNetError(f"from_dlpack: the memory cannot be shared: {error}") from error
    if dtype not in DTYPES.values():
        raise dlpack.unknown_dtype(str(dtype))
    if any(number % dtype.itemsize for number in (memory.ptr, *strides)):
        raise MXNetError(f"from_dlpack: the {dtype} elements are not aligned. Pass a copy.")
    return DeviceArray(memory, device, shape, dtype, strides)
