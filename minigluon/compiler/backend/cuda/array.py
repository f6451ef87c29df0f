"""Elements in a GPU's memory, behind the part of NumPy's interface that the front ends use."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon.base import DType, MXNetError, Shape, bfloat16, int64
from minigluon.compiler.backend import dlpack
from minigluon.compiler.backend.cuda import driver, faults, moves, transfers
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.numerics import convert


class _Flags(NamedTuple):
    c_contiguous: bool
    writeable: bool = True


_DENSE, _STRIDED = _Flags(True), _Flags(False)


def _dense_strides(shape: Shape, itemsize: int) -> tuple[int, ...]:
    strides = [itemsize] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


class DeviceArray:
    """A strided view of device memory. It moves and slices elements, and does no arithmetic.

    As in NumPy, `strides` count bytes, and `base` is the array that a view was taken from.
    Nothing here waits for the device, except converting to NumPy.
    """

    __slots__ = (
        "__weakref__",
        "base",
        "device",
        "dtype",
        "flags",
        "memory",
        "shape",
        "size",
        "strides",
    )

    def __init__(
        self,
        memory: driver.Memory,
        device: int,
        shape: Shape,
        dtype: DType,
        strides: Sequence[int] | None = None,
        base: DeviceArray | None = None,
    ) -> None:
        self.memory, self.device, self.shape, self.dtype = memory, device, shape, dtype
        self.size, self.base = math.prod(shape), base
        self.strides, self.flags = _dense_strides(shape, dtype.itemsize), _DENSE
        if strides is None or not self.size:
            return
        if any(n > 1 and a != b for n, a, b in zip(shape, strides, self.strides)):
            self.strides, self.flags = tuple(strides), _STRIDED

    def at(self, memory: driver.Memory) -> DeviceArray:
        """Return an array like this one in other memory. It is quicker than making one anew."""
        new = object.__new__(DeviceArray)
        new.memory, new.base, new.device, new.dtype = memory, None, self.device, self.dtype
        new.shape, new.size = self.shape, self.size
        new.strides, new.flags = self.strides, self.flags
        return new

    @staticmethod
    def empty(shape: Shape, dtype: DType, device: int) -> DeviceArray:
        with driver.using(device):
            memory = driver.allocate(math.prod(shape) * dtype.itemsize)
        return DeviceArray(memory, device, shape, dtype)

    @staticmethod
    def copy_of(data: np.ndarray | DeviceArray, device: int) -> DeviceArray:
        """Return a dense copy on `device`, from the host or from any GPU."""
        if isinstance(data, DeviceArray) or not data.size:
            result = DeviceArray.empty(data.shape, data.dtype, device)
            result[...] = data
            return result
        with driver.using(device):
            memory = driver.upload(np.ascontiguousarray(data))
        return DeviceArray(memory, device, data.shape, data.dtype)

    @staticmethod
    def copies_of(arrays: Sequence[Argument], device: int) -> list[DeviceArray]:
        """Return `copy_of` each array. Those that lie dense on `device` share one launch."""
        results, copies = [], []
        with driver.using(device):
            for array in arrays:
                is_dense = array.flags.c_contiguous and array.size
                if isinstance(array, DeviceArray) and array.device == device and is_dense:
                    results.append(array.at(driver.allocate(array.nbytes)))
                    copies.append((results[-1].memory.ptr, array.memory.ptr, array.nbytes))
                else:
                    results.append(DeviceArray.copy_of(array, device))
            transfers.copy(copies, device, driver.current_stream())
        return results

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    # Reading

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> np.ndarray:
        """Wait for the values, and raise what any kernel has found wrong meanwhile."""
        driver.check(self.device)
        host = np.empty(0, np.uint8)
        if self.size:
            dense = self._dense()
            with driver.using(self.device, reads=True):
                host = driver.download(dense.memory, self.nbytes)
        faults.raise_pending()
        return np.asarray(host.view(self.dtype).reshape(self.shape), dtype)

    def __str__(self) -> str:
        return str(self.__array__())

    def __deepcopy__(self, memo: object) -> DeviceArray:
        return self.copy()

    def __reduce__(self) -> tuple[object, ...]:
        return DeviceArray.copy_of, (self.__array__(), self.device)

    def exporter(self) -> Any:
        """Return a CuPy array on the same memory."""
        with driver.using(self.device):
            return driver.exporter(self.memory, self.shape, self.strides, self.dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.device

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self.dtype == bfloat16:  # A reader would take it for two bytes of no type, or for none.
            raise MXNetError(
                "__cuda_array_interface__ cannot describe bfloat16. Share it through DLPack, as "
                "with cupy.from_dlpack(x)."
            )
        exporter = self.exporter()
        with driver.using(self.device):  # The description names the current stream.
            description = exporter.__cuda_array_interface__
        return {**description, "data": (description["data"][0], not self.flags.writeable)}

    def span(self) -> range:
        """Return the addresses from the lowest byte to the highest."""
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides)]
        low, high = sum(min(x, 0) for x in reaches), sum(max(x, 0) for x in reaches)
        start = self.memory.ptr
        return range(start + low, start + high + self.itemsize) if self.size else range(0)

    def overlaps(self, other: DeviceArray) -> bool:
        mine, theirs = self.span(), other.span()
        return max(mine.start, theirs.start) < min(mine.stop, theirs.stop)

    # Views and copies

    def _view(self, shape: Shape, strides: Sequence[int] | None, offset: int = 0) -> DeviceArray:
        memory = self.memory + offset if offset and all(shape) else self.memory
        base = self if self.base is None else self.base
        view = DeviceArray(memory, self.device, shape, self.dtype, strides, base)
        if not self.flags.writeable:
            view.flags = view.flags._replace(writeable=False)
        return view

    def reshape(self, shape: Shape | int) -> DeviceArray:
        """Return a view of a dense array. No size is left to be inferred."""
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        if math.prod(shape) != self.size or not self.flags.c_contiguous:
            raise ValueError(f"cannot view shape {self.shape} as {shape}")
        return self._view(shape, None)

    def __getitem__(self, key: Any) -> DeviceArray:
        """Return a view. `key` has integers, slices, None and one Ellipsis, all in range."""
        items = list(key) if isinstance(key, tuple) else [key]
        at = items.index(Ellipsis)
        used = sum(item is not None for item in items) - 1
        items[at : at + 1] = [slice(None)] * (self.ndim - used)
        axes, shape, strides, offset = zip(self.shape, self.strides), [], [], 0
        for item in items:
            length, stride = (1, 0) if item is None else next(axes)
            chosen = range(length)[slice(None) if item is None else item]
            if isinstance(chosen, range):
                shape.append(len(chosen))
                strides.append(stride * chosen.step)
            offset += stride * (chosen.start if isinstance(chosen, range) else chosen)
        return self._view(tuple(shape), strides, offset)

    def copy(self) -> DeviceArray:
        return self.astype(self.dtype)

    def astype(self, dtype: DType) -> DeviceArray:
        """Return a dense copy in `dtype`."""
        result = DeviceArray.empty(self.shape, dtype, self.device)
        result._take(self)
        return result

    def _dense(self) -> DeviceArray:
        return self if self.flags.c_contiguous else self.copy()

    # Writing

    def fill(self, number: float) -> None:
        element = convert(number, self.dtype)
        if self.size and self.flags.c_contiguous:
            with driver.using(self.device):
                transfers.fill(self.memory.ptr, self.nbytes, element.tobytes(), self.device)
        else:
            self[...] = element

    def __setitem__(self, key: Any, value: np.ndarray | DeviceArray) -> None:
        """Write `value`, which has this dtype. Index arrays are on the host. Errors are NumPy's."""
        if isinstance(key, tuple) and any(isinstance(item, np.ndarray) for item in key):
            self._write_indexed(key, value)
            return
        part = self[key]
        _assignable(np.broadcast_to(False, value.shape), part.shape)
        if not part.size:
            return
        if isinstance(value, np.ndarray):
            if value.size == 1 and part.flags.c_contiguous:
                with driver.using(self.device):
                    transfers.fill(part.memory.ptr, part.nbytes, value.tobytes(), self.device)
                return
        elif value.device != self.device and part.flags.c_contiguous and part.size == value.size:
            part._take(value._dense())
            return
        source = self._here(value)
        aligned = zip(source.shape[::-1], source.strides[::-1])
        strides = [stride if n > 1 else 0 for n, stride in aligned] + [0] * part.ndim
        part._take(source._view(part.shape, strides[: part.ndim][::-1]))

    def _here(self, value: np.ndarray | DeviceArray) -> DeviceArray:
        """Return `value` on this device, apart from this array's memory."""
        if isinstance(value, DeviceArray) and value.device == self.device:
            return value.copy() if self.overlaps(value) else value
        return DeviceArray.copy_of(value, self.device)

    def _layout(self) -> tuple[DType, Access]:
        return self.dtype, Access.strided(self.shape, [n // self.itemsize for n in self.strides])

    def _take(self, source: DeviceArray) -> None:
        if not self.size:
            return
        with driver.using(self.device):
            if self.flags.c_contiguous and source.flags.c_contiguous and self.dtype == source.dtype:
                driver.copy(self.memory, source.memory, self.nbytes)
            else:
                move = moves.strided(self.shape, self._layout(), source._layout(), self.device)
                move.run([self.memory.ptr, source.memory.ptr])

    def _positions(self, key: Any) -> np.ndarray:
        """Return how many elements from the first lies each one that `key` selects."""
        total = np.zeros((), int64)
        for index, stride in zip(np.indices(self.shape, int64, sparse=True), self.strides):
            total = total + np.broadcast_to(index * (stride // self.itemsize), self.shape)[key]
        return total

    def _write_indexed(self, key: tuple[Any, ...], value: np.ndarray | DeviceArray) -> None:
        """Work out on the host which element goes where. As in NumPy, the last write wins."""
        targets, source = self._positions(key), self._here(value)
        sources = _assignable(source._positions(...), targets.shape).reshape(-1)[::-1]
        targets, last = np.unique(targets.reshape(-1)[::-1], return_index=True)
        if targets.size:
            places = DeviceArray.copy_of(np.stack([targets, sources[last]]), self.device)
            with driver.using(self.device):
                move = moves.indexed(targets.size, self.dtype, self.device)
                move.run([self.memory.ptr, source.memory.ptr, places.memory.ptr])


Argument = DeviceArray | np.ndarray  # What a plan takes. An array on the host is sent along.


def _assignable(value: np.ndarray, shape: Shape) -> np.ndarray:
    """Broadcast as an assignment does, which also drops leading axes of size 1."""
    while value.ndim > len(shape) and len(value) == 1:
        value = value[0, ...]
    return np.broadcast_to(value, shape)
