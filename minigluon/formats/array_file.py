"""The bytes of MXNet's array files (`.params`), to and from NumPy arrays.

All numbers are little-endian.

    file    u64 0x112, u64 0, u64 count, the arrays, u64 count of names (or 0), the names
    name    u64 length, UTF-8
    array   header, i32 device type, i32 device id, i32 dtype code, the elements in C order

An array's header has had four forms:

    version 0   u32 axes, u32 sizes
    version 1   u32 magic, u32 axes, i64 sizes
    version 2   u32 magic, i32 storage type, u32 axes, i64 sizes
    version 3   as version 2, but no axes means a scalar rather than an unknown shape

A sparse array has its values' shape before its own, and after the dtype code an i32 dtype code and
a shape for each index array. The values follow, and then the index arrays.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from minigluon import base
from minigluon.base import STYPES, MXNetError
from minigluon.formats.reading import Reader, damaged

_FILE_MAGIC = 0x112
_VERSION_1, _VERSION_2, _VERSION_3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _CPU = 0, 1
_SPARSE = dict(enumerate(STYPES[1:], 1))  # The code is also the count of index arrays.
DTYPES_BY_CODE = {
    0: base.float32,
    1: base.float64,
    2: base.float16,
    3: base.uint8,
    4: base.int32,
    5: base.int8,
    6: base.int64,
    7: base.boolean,
    12: base.bfloat16,
}
DTYPE_CODES = {dtype: code for code, dtype in DTYPES_BY_CODE.items()}
_SMALLEST_ARRAY = 20  # Bytes: an empty vector in version 0.
_OTHER_FORMATS = {
    b"PK": "a zip archive (.npz, or a PyTorch checkpoint)",
    b"\x93NUMPY": "a NumPy .npy file",
    b"\x80": "a pickle",
    b"\x1f\x8b": "a gzip archive",
    b"{": "JSON text",
    b"<": "a web page",
    b"version ": "a Git LFS pointer",
}


class Sparse(NamedTuple):
    """A sparse array's values, followed by its rows or by its indptr and columns."""

    shape: base.Shape
    parts: Sequence[np.ndarray]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def stype(self) -> str:
        return _SPARSE[len(self.parts) - 1]


def _packed(shape: base.Shape) -> bytes:
    return struct.pack(f"<I{len(shape)}q", len(shape), *shape)


def write(
    stream: BinaryIO,
    arrays: Sequence[np.ndarray | Sparse],
    names: Sequence[str] = (),
    newer: bool = False,
) -> None:
    """Write `arrays`, with one name for each or with none."""
    # MXNet reads version 3 only under `np_shape`, and version 2 only outside it. So a file has
    # one version, and the newer only if it is asked for or a scalar needs it.
    version = _VERSION_3 if newer or any(array.ndim == 0 for array in arrays) else _VERSION_2
    stream.write(struct.pack("<3Q", _FILE_MAGIC, 0, len(arrays)))
    for array in arrays:
        values, *indices = array.parts if isinstance(array, Sparse) else [array]
        stream.write(struct.pack("<Ii", version, len(indices)))
        stream.write(_packed(values.shape) + (_packed(array.shape) if indices else b""))
        stream.write(struct.pack("<3i", _CPU, 0, DTYPE_CODES[values.dtype]))
        for part in indices:
            stream.write(struct.pack("<i", DTYPE_CODES[part.dtype]) + _packed(part.shape))
        for part in (values, *indices):
            stream.write(part.ravel().view(np.uint8).data)
    stream.write(struct.pack("<Q", len(names)))
    for name in names:
        encoded = name.encode()
        stream.write(struct.pack("<Q", len(encoded)) + encoded)


def read(stream: BinaryIO, source: str, sparse: bool = False) -> tuple[list[Any], list[str]]:
    """Return the arrays and the names (perhaps none) in a stream that can seek.

    An error's message begins with `source`. Only with `sparse` may an array be a `Sparse`.
    """
    reader = _Reader(stream, source)
    reader.check_magic()
    _, count = reader.numbers("<2Q", "the header")
    reader.require(count * _SMALLEST_ARRAY, f"a list of {count} arrays")
    arrays = [reader.array(f"array {index}") for index in range(count)]
    if not sparse and any(isinstance(array, Sparse) for array in arrays):
        raise MXNetError(f"{source} holds a sparse array. Read it with nd.load.")
    (named,) = reader.numbers("<Q", "the count of names")
    if named not in (0, count):
        raise damaged(source, f"it has {named} names for {count} arrays")
    names = [reader.name(f"name {index}") for index in range(named)]
    if len(set(names)) != named:
        raise damaged(source, "two arrays have the same name")
    reader.check_end()
    return arrays, names


class _Reader(Reader):
    """Takes the fields of an array file."""

    def check_magic(self) -> None:
        start = self.take(8, "the header").tobytes()
        if int.from_bytes(start, "little") != _FILE_MAGIC:
            guesses = (kind for mark, kind in _OTHER_FORMATS.items() if start.startswith(mark))
            hint = next((f"it looks like {kind}" for kind in guesses), f"it starts with {start!r}")
            raise MXNetError(f"{self.source} is not in MXNet's array format: {hint}")

    def shape(self, what: str, first: int) -> base.Shape:
        versioned = first in (_VERSION_1, _VERSION_2, _VERSION_3)
        (axes,) = self.numbers("<I", what) if versioned else (first,)
        if axes > base.MAX_AXES or (axes == 0 and first != _VERSION_3):
            raise damaged(self.source, f"{what} has {axes} axes")
        shape = self.numbers(f"<{axes}{'q' if versioned else 'I'}", what)
        if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > base.MAX_ELEMENTS:
            raise damaged(self.source, f"{what} has the shape {shape}")
        return shape

    def array(self, what: str) -> np.ndarray | Sparse:
        (first,) = self.numbers("<I", what)
        (storage,) = self.numbers("<i", what) if first in (_VERSION_2, _VERSION_3) else (_DENSE,)
        if storage != _DENSE and storage not in _SPARSE:
            raise damaged(self.source, f"{what} has the unknown storage type {storage}")
        shape = self.shape(what, first)
        whole = self.shape(what, _VERSION_2) if storage else shape
        layouts = [(self.numbers("<3i", what)[2], shape)]
        layouts += [(self.numbers("<i", what)[0], self.shape(what, first)) for _ in range(storage)]
        values, *indices = (self.elements(what, *layout) for layout in layouts)
        if not indices:
            return values
        stored_axes, axes = (len(whole), len(whole)) if storage == 1 else (1, 2)
        vectors = all(part.ndim == 1 and part.dtype.kind == "i" for part in indices)
        if not vectors or (values.ndim, len(whole)) != (stored_axes, axes):
            raise damaged(
                self.source, f"the parts of {what} do not make a {_SPARSE[storage]} array"
            )
        return Sparse(whole, [values, *(part.astype(base.int64) for part in indices)])

    def elements(self, what: str, code: int, shape: base.Shape) -> np.ndarray:
        if code not in DTYPES_BY_CODE:
            raise damaged(self.source, f"{what} has the unknown dtype code {code}")
        dtype = DTYPES_BY_CODE[code]
        raw = self.take(math.prod(shape) * dtype.itemsize, f"{what}, {dtype}{list(shape)}")
        # Kernels count on a bool's byte being 0 or 1.
        return (raw != 0 if dtype == base.boolean else raw.view(dtype)).reshape(shape)

    def name(self, what: str) -> str:
        (length,) = self.numbers("<Q", what)
        try:
            return self.take(length, what).tobytes().decode()
        except UnicodeDecodeError:
            raise damaged(self.source, f"{what} is not UTF-8") from None
