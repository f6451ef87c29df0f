"""Sharing GPU memory with other libraries, without a copy. CuPy orders the streams."""

from __future__ import annotations

from typing import Any

from minigluon.base import DTYPES, MXNetError
from minigluon.compiler.backend import dlpack
from minigluon.compiler.backend.cuda import driver
from minigluon.compiler.backend.cuda.array import DeviceArray


def export(array: DeviceArray, copy: bool | None = None, **options: Any) -> Any:
    """Return a DLPack capsule. The options are `__dlpack__`'s."""
    if copy:
        array = array.copy()
    if not array.flags.writeable:  # CuPy would not tell the consumer.
        raise dlpack.ExportError("to_dlpack: the array is read-only. Export a copy instead.")
    exporter = array.exporter()
    with driver.using(array.device):
        try:
            return exporter.__dlpack__(**options)
        except (BufferError, ValueError) as error:
            raise dlpack.ExportError(f"to_dlpack: {error}") from None


class _Watched:
    """Passes a producer's capsule on, and notes what CuPy ignores: whether it may be written."""

    def __init__(self, source: Any) -> None:
        self._source = source if hasattr(source, "__dlpack__") else dlpack.Producer(source)
        self.is_writable = True

    def __dlpack__(self, *args: Any, **options: Any) -> Any:
        capsule = self._source.__dlpack__(*args, **options)
        self.is_writable = dlpack.is_writable(capsule)
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self._source)


def adopt(source: Any, device: int) -> DeviceArray:
    """Return an array over the memory of a capsule, or of an object that has `__dlpack__`."""
    producer = _Watched(source)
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
    array = DeviceArray(memory, device, shape, dtype, strides)
    array.flags = array.flags._replace(writeable=producer.is_writable)
    return array
