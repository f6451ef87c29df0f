"""Arrays that describe device memory, and have no arithmetic and no implicit conversion."""

from __future__ import annotations

import ctypes
from typing import Any

import ml_dtypes
import numpy as np
from simulated_gpu import machine, memory, streams

from cupy.cuda.memory import MemoryPointer, UnownedMemory, alloc

_HOST, _CUDA, _MANAGED = 1, 2, 13
_UNSIGNED, _BFLOAT, _BOOL = 1, 4, 6
_CODES = {"i": 0, "u": _UNSIGNED, "f": 2, "V": _BFLOAT, "b": _BOOL}
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of DLPack's `DLTensor`. NumPy makes and takes capsules; this relabels them."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


def _tensor_in(capsule: Any) -> _Tensor:
    if "versioned" in repr(capsule):  # The tensor follows a header of four words.
        return _Tensor.from_address(_capsule_address(capsule, b"dltensor_versioned") + 32)
    return _Tensor.from_address(_capsule_address(capsule, b"dltensor"))


class _Holder:
    """Offers NumPy whatever it is given, and keeps that alive."""

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __dlpack__(self, **options: Any) -> Any:
        return vars(self)["capsule"]

    def __dlpack_device__(self) -> tuple[int, int]:
        return _HOST, 0


class ndarray:
    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: Any,
        memptr: MemoryPointer,
        strides: tuple[int, ...] | None = None,
    ) -> None:
        self.shape, self.dtype, self.data = tuple(shape), np.dtype(dtype), memptr
        self._given_strides = strides
        self.strides = self._bits().strides

    def _bits(self) -> np.ndarray:
        interface = {
            "version": 3,
            "shape": self.shape,
            "strides": self._given_strides,
            "typestr": f"<u{self.dtype.itemsize}",
            "data": (self.data.ptr or memory.BASE, False),
        }
        return np.asarray(_Holder(__array_interface__=interface, memory=self.data))

    def __array__(self, *args: Any, **options: Any) -> np.ndarray:
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def get(self) -> np.ndarray:
        machine.start()
        streams.refuse_in_capture("a download")
        machine.counts["waits"] += 1
        bits = self._bits()
        if bits.flags.c_contiguous:
            self.data.span(bits.nbytes, "the source of a download")
        return bits.copy().view(self.dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        bits = self._bits()
        address = self.data.ptr if bits.size else 0
        ours = {"typestr": self.dtype.str, "descr": self.dtype.descr, "data": (address, False)}
        return {**bits.__array_interface__, **ours, "stream": 1}

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.data.device_id

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        if stream is not None and (not isinstance(stream, int) or stream < -1):
            raise ValueError(f"the valid stream is None, -1, or a stream's address, got {stream}")
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("the simulator exports without a copy, and to the same device only")
        capsule = self._bits().__dlpack__(max_version=max_version)
        tensor = _tensor_in(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = _CODES[self.dtype.kind]
        return capsule


def asarray(a: np.ndarray) -> ndarray:
    if type(a) is not np.ndarray:
        raise TypeError(f"the simulator uploads NumPy arrays only, got {type(a).__name__}")
    pointer = alloc(a.nbytes)
    machine.counts["copies"] += 1
    span = pointer.span(a.nbytes, "the target of an upload")
    if memory.is_watched:
        memory.data[span], memory.stamps[span] = np.frombuffer(a.tobytes(), np.uint8), memory.SET
    return ndarray(a.shape, a.dtype, pointer)


def from_dlpack(array: Any) -> ndarray:
    kind, device = array.__dlpack_device__()
    if kind not in (_CUDA, _MANAGED):
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    try:
        capsule = array.__dlpack__(stream=1, max_version=(1, 0), copy=None)
    except TypeError:
        capsule = array.__dlpack__(stream=1)
    tensor = _tensor_in(capsule)
    code, tensor.code, tensor.device_type, tensor.device_id = tensor.code, _UNSIGNED, _HOST, 0
    bits = np.from_dlpack(_Holder(capsule=capsule))
    letter = next(letter for letter, known in _CODES.items() if known == code)
    dtype = ml_dtypes.bfloat16 if code == _BFLOAT else f"{letter}{bits.itemsize}"
    pointer = MemoryPointer(UnownedMemory(bits.ctypes.data, bits.nbytes, bits, device), 0)
    return ndarray(bits.shape, dtype, pointer, bits.strides)
