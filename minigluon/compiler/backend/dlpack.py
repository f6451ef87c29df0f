"""DLPack for NumPy arrays: sharing memory with other libraries, both ways and without a copy.

NumPy makes and consumes the capsules, and so owns every lifetime. It knows no bfloat16 (nor bool,
before 1.25), so elements pass through it as unsigned integers, and the dtype field in the capsule
is rewritten on the way.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from minigluon import base
from minigluon.base import MXNetError
from minigluon.compiler.backend import outside

CPU = (1, 0)  # DLPack's device type and number.
CUDA, CUDA_MANAGED = 2, 13

_HOST_DEVICES = (1, 3)  # Ordinary and pinned memory.
_INT, _UINT, _FLOAT, _BFLOAT, _BOOL = 0, 1, 2, 4, 6
_ENCODINGS = {  # (code, bits)
    base.float16: (_FLOAT, 16),
    base.bfloat16: (_BFLOAT, 16),
    base.float32: (_FLOAT, 32),
    base.float64: (_FLOAT, 64),
    base.int8: (_INT, 8),
    base.uint8: (_UINT, 8),
    base.int32: (_INT, 32),
    base.int64: (_INT, 64),
    base.boolean: (_BOOL, 8),
}
_DTYPES = {encoding: dtype for dtype, encoding in _ENCODINGS.items()}
_DTYPES[_UINT, 1] = base.boolean  # MXNet's spelling, from before DLPack had a bool.
_CODE_NAMES = {_INT: "int", _UINT: "uint", _FLOAT: "float", 5: "complex"}
_LEGACY, _VERSIONED = b"dltensor", b"dltensor_versioned"
_READ_ONLY = 1
_NUMPY_HAS_VERSIONS = tuple(map(int, np.__version__.split(".")[:2])) >= (2, 1)

# Prototypes of our own, since those on `ctypes.pythonapi` are shared with every other library.
_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class ExportError(MXNetError, BufferError):
    """An array cannot be exported as asked. DLPack's consumers expect a `BufferError`."""


class _Tensor(ctypes.Structure):
    """The start of `DLTensor`, which is also the start of an unversioned capsule."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    )


class _VersionedTensor(ctypes.Structure):
    """The start of `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def export(
    array: np.ndarray,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """Return a capsule that shares `array` and keeps it alive. The options are `__dlpack__`'s."""
    if stream not in (None, -1):
        raise ExportError(f"to_dlpack: stream must be None for an array on the CPU, got {stream!r}")
    if dl_device is not None and tuple(dl_device) != CPU:
        raise ExportError(f"to_dlpack: dl_device must be the CPU, {CPU}, got {dl_device!r}")
    encoding = _ENCODINGS[array.dtype]
    bits = array.view(f"u{array.itemsize}")
    try:
        if _NUMPY_HAS_VERSIONS:
            capsule = bits.__dlpack__(max_version=max_version, copy=copy)
        else:
            capsule = (bits.copy() if copy else bits).__dlpack__()
    except (BufferError, TypeError) as error:
        raise ExportError(f"to_dlpack: {error} Export a copy instead.") from None
    tensor, _ = _look_inside(capsule)
    tensor.code, tensor.bits = encoding
    outside.share(id(bits.base), bits)  # The capsule, and then its consumer, keep `bits` alive.
    return capsule


def adopt(source: Any) -> np.ndarray:
    """Return an array over the memory of a capsule, or of an object that has `__dlpack__`.

    The array keeps the producer's strides, and is writable unless the producer forbids it.
    """
    array = source.view(np.ndarray) if isinstance(source, np.ndarray) else _consume(source)
    if array.dtype not in _ENCODINGS:
        raise unknown_dtype(str(array.dtype))
    if not array.flags.aligned:
        raise MXNetError(
            f"from_dlpack: the {array.dtype} elements are not aligned in memory. Pass a copy."
        )
    return array


def device_of(source: Any) -> tuple[int, int]:
    """Return the device type and number of a capsule, or of an object that has `__dlpack__`."""
    if not hasattr(source, "__dlpack__"):
        tensor, _ = _look_inside(source)
        return tensor.device_type, tensor.device_id
    try:
        kind, number = source.__dlpack_device__()
    except (AttributeError, BufferError, RuntimeError, ValueError):
        return CPU  # `adopt` finds out what is wrong, if anything.
    return int(kind), int(number)


def is_writable(capsule: Any) -> bool:
    """Tell whether the memory of an unused capsule may be written."""
    return _look_inside(capsule)[1]


def _consume(source: Any) -> np.ndarray:
    capsule = _ask_for_capsule(source) if hasattr(source, "__dlpack__") else source
    tensor, writable = _look_inside(capsule)
    _check_device(tensor.device_type)
    encoding = (tensor.code, tensor.bits)
    if encoding not in _DTYPES or tensor.lanes != 1:
        kind = _CODE_NAMES.get(tensor.code, f"type code {tensor.code} of width ")
        lanes = "" if tensor.lanes == 1 else f"x{tensor.lanes}"
        raise unknown_dtype(f"{kind}{tensor.bits}{lanes}")
    dtype = _DTYPES[encoding]
    tensor.code, tensor.bits = _UINT, 8 * dtype.itemsize
    try:
        bits = np.from_dlpack(Producer(capsule))
    except (BufferError, RuntimeError, ValueError) as error:
        raise MXNetError(f"from_dlpack: NumPy {np.__version__} refused it: {error}") from None
    finally:
        tensor.code, tensor.bits = encoding  # Either the capsule or `bits` still owns the tensor.
    if writable and not bits.flags.writeable:
        bits = np.asarray(_Writable(bits))
    return bits.view(dtype)


def _ask_for_capsule(producer: Any) -> Any:
    try:
        if hasattr(producer, "__dlpack_device__"):
            _check_device(producer.__dlpack_device__()[0])
        try:
            return producer.__dlpack__(max_version=(1, 0) if _NUMPY_HAS_VERSIONS else None)
        except TypeError:  # A producer from before DLPack 1.0.
            return producer.__dlpack__()
    except MXNetError:
        raise
    except (BufferError, RuntimeError, ValueError) as error:
        raise MXNetError(
            f"from_dlpack: the {type(producer).__name__} would not share its memory: {error}"
        ) from error


def _look_inside(capsule: Any) -> tuple[_Tensor, bool]:
    """Return the tensor in an unused capsule, and whether its memory may be written."""
    if _is_capsule(capsule, _LEGACY):
        return _Tensor.from_address(_address(capsule, _LEGACY)), True
    if _is_capsule(capsule, _VERSIONED):
        managed = _VersionedTensor.from_address(_address(capsule, _VERSIONED))
        if managed.major != 1:
            raise MXNetError(f"from_dlpack: the capsule has version {managed.major}, not 1")
        return managed.tensor, not managed.flags & _READ_ONLY
    if any(_is_capsule(capsule, b"used_" + name) for name in (_LEGACY, _VERSIONED)):
        raise MXNetError("from_dlpack: the capsule has been used already. Export a new one.")
    raise MXNetError(
        "from_dlpack: expected a DLPack capsule or an object with __dlpack__, "
        f"got {type(capsule).__name__}"
    )


def _check_device(device_type: int) -> None:
    if device_type not in _HOST_DEVICES:
        raise MXNetError(
            f"from_dlpack: the tensor is on DLPack device type {int(device_type)}, not the CPU. "
            "Move it to the CPU first."
        )


def unknown_dtype(name: str) -> MXNetError:
    return MXNetError(
        f"from_dlpack: the dtype must be one of {', '.join(base.DTYPES)}, got {name}. "
        "Convert it first."
    )


class Producer:
    """Hands a bare capsule to a `from_dlpack` that takes only objects."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, *args: Any, **options: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return device_of(self.capsule)


class _Writable:
    """Shows an array's memory as writable: NumPy locks what an unversioned capsule brings."""

    def __init__(self, owner: np.ndarray) -> None:
        self.owner = owner
        interface = owner.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}
