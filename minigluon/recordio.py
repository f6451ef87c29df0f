"""`mx.recordio`: MXNet's `.rec` files of byte strings, their `.idx` files, and image records."""

from __future__ import annotations

import numbers
import os
import struct
import weakref
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from minigluon.base import MXNetError, MXNetValueError
from minigluon.formats.record_file import LENGTH_BITS, RecordFile, framed, read_index
from minigluon.support import atomic
from minigluon.support.arguments import choice

__all__ = [
    "IRHeader",
    "MXIndexedRecordIO",
    "MXRecordIO",
    "pack",
    "pack_img",
    "unpack",
    "unpack_img",
]

_IMAGE_HEADER = struct.Struct("<IfQQ")


class MXRecordIO:
    """Reads (`flag` "r") or writes ("w") the records of the file at `uri`, one after another.

    A reader may be forked, shared by threads through `read_idx`, and pickled; a pickled one starts
    from the top. A writer hands each record to the system at once, and belongs to its process.
    """

    def __init__(self, uri: Any, flag: str) -> None:
        self.uri, self.flag = os.fspath(uri), choice(self, "flag", flag, ("r", "w"))
        self.writable, self.is_open = flag == "w", False
        self._file: Any = None
        self.open()

    def open(self) -> None:
        """Open the file at its start. For a writer, that empties it."""
        self.close()
        self._file = _create(self, self.uri) if self.writable else RecordFile(self.uri)
        self.is_open, self.pid, self._position = True, os.getpid(), 0

    def close(self) -> None:
        """Close the file."""
        if self.is_open:
            self.is_open = False
            self._file.close()

    def reset(self) -> None:
        """Close the file and open it again."""
        self.open()

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        if self.writable:
            raise MXNetError(f"cannot copy the writer of {self.uri!r}: the copy would empty it")
        return {**vars(self), "_file": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _position=0)
        if self.is_open:
            self._file = RecordFile(self.uri)

    def _check(self, writing: bool) -> None:
        if not self.is_open:
            cause = "it is closed"
        elif writing != self.writable:
            cause = f"it was opened with the flag {self.flag!r}"
        elif writing and self.pid != os.getpid():
            cause = "another process opened it"
        else:
            return
        raise MXNetError(f"cannot {'write' if writing else 'read'} {self.uri!r}: {cause}")

    def write(self, buf: bytes) -> None:
        """Add one record."""
        self._check(writing=True)
        if not isinstance(buf, bytes | bytearray | memoryview):
            raise MXNetValueError(f"write: a record must be bytes, got {type(buf).__name__}")
        if len(record := bytes(buf)) >> LENGTH_BITS:
            raise MXNetValueError(f"write: a record must be under 512 MiB, got {len(record)} bytes")
        _append(self._file, stored := framed(record))
        self._position += len(stored)

    def read(self) -> bytes | None:
        """Return the next record, or None at the end."""
        self._check(writing=False)
        record, self._position = self._file.read(self._position)
        return record


def _create(owner: object, path: str) -> BinaryIO:
    try:
        stream = open(path, "wb", buffering=0)  # noqa: SIM115
    except OSError as error:
        raise MXNetError(f"cannot write {path!r}: {error.strerror}") from None
    weakref.finalize(owner, stream.close)
    return stream


def _check_writable(path: str) -> None:
    """Raise what `_create` would, but leave the file as it is."""
    is_new = not os.path.lexists(path)
    try:
        open(path, "ab").close()
        if is_new:
            os.remove(path)
    except OSError as error:
        raise MXNetError(f"cannot write {path!r}: {error.strerror}") from None


def _append(stream: BinaryIO, data: bytes) -> None:
    try:
        atomic.append(stream, data)
    except OSError as error:
        raise MXNetError(f"cannot write {stream.name!r}: {error.strerror}") from None


class _UnknownKey(MXNetError, KeyError):
    """MXNet's scripts expect a `KeyError`."""


class MXIndexedRecordIO(MXRecordIO):
    """An `MXRecordIO` whose records have keys. `keys` lists them, and `idx` has their positions."""

    def __init__(
        self, idx_path: Any, uri: Any, flag: str, key_type: Callable[[Any], Any] = int
    ) -> None:
        self.idx_path, self.key_type = os.fspath(idx_path), key_type
        self.fidx: Any = None
        super().__init__(uri, flag)

    def open(self) -> None:
        if self.writable:  # Before the records are emptied.
            if os.path.realpath(self.idx_path) == os.path.realpath(self.uri):
                raise MXNetValueError(f"{self.uri!r} cannot hold both the records and their index")
            _check_writable(self.idx_path)
        super().open()
        self.idx = {} if self.writable else read_index(self.idx_path, self.key_type)
        self.keys = list(self.idx)
        if self.writable:
            self.fidx = _create(self, self.idx_path)

    def close(self) -> None:
        super().close()
        if self.fidx is not None:
            self.fidx.close()

    def _position_of(self, key: Any) -> int:
        self._check(writing=False)
        if key not in self.idx:
            raise _UnknownKey(f"{self.idx_path} has no key {key!r}")
        return self.idx[key]

    def seek(self, idx: Any) -> None:
        """Make the record with the key `idx` the next to be read."""
        self._position = self._position_of(idx)

    def tell(self) -> int:
        """Return the position of the next record."""
        return self._position

    def read_idx(self, idx: Any) -> bytes:
        """Return the record with the key `idx`."""
        position = self._position_of(idx)
        record, self._position = self._file.read(position)
        return self._file.record(position) if record is None else record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        """Add a record with the key `idx`."""
        key, position = self.key_type(idx), self._position
        if key in self.idx or any(mark in str(key) for mark in "\t\r\n"):
            raise MXNetValueError(f"write_idx: the key {key!r} is taken, or breaks its line")
        self.write(buf)
        _append(self.fidx, f"{key}\t{position}\n".encode())
        self.idx[key] = position
        self.keys.append(key)


class IRHeader(NamedTuple):
    """What precedes an image in its record. `flag` counts the labels, where they are an array."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: Any, s: bytes) -> bytes:
    """Return the record of an `IRHeader`, whose label is a number or an array, and some bytes."""
    _, label, first, second = header
    try:
        if isinstance(label, numbers.Real):
            return _IMAGE_HEADER.pack(0, label, first, second) + s
        labels = np.asarray(label, "<f4")
        return _IMAGE_HEADER.pack(labels.size, 0, first, second) + labels.tobytes() + s
    except (struct.error, TypeError, ValueError) as error:
        raise MXNetValueError(f"pack: needs numbers for a header, then bytes: {error}") from None


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """Undo `pack`."""
    if not isinstance(s, bytes | bytearray | memoryview) or len(s) < _IMAGE_HEADER.size:
        raise MXNetValueError(f"unpack: needs a record of 24 bytes or more, got {s!r:.80}")
    header = IRHeader(*_IMAGE_HEADER.unpack_from(s))
    end = _IMAGE_HEADER.size + 4 * header.flag
    if end > len(s):
        raise MXNetValueError(f"unpack: a record of {len(s)} bytes claims {header.flag} labels")
    if header.flag:
        header = header._replace(label=np.frombuffer(s, "<f4", header.flag, _IMAGE_HEADER.size))
    return header, s[end:]


def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """Do as `pack` with an image whose channels are blue, green and red, as in OpenCV.

    `quality` is from 1 to 100 for JPEG. For PNG it is the effort of compression, up to 9.
    """
    from minigluon.image import decoding  # That package imports this module.

    return pack(header, decoding.encode_bgr("pack_img", img, img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, np.ndarray]:
    """Undo `pack_img`. `iscolor` is 1 for blue, green and red, 0 for grey, and -1 for as stored."""
    from minigluon.image import decoding

    header, contents = unpack(s)
    return header, decoding.decode_bgr("unpack_img", contents, iscolor)
