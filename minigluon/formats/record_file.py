"""The bytes of MXNet's `.rec` files, and the lines of their `.idx` files.

A record is a magic word, a word that holds a kind (3 bits) and a length (29), and the bytes, padded
to a multiple of four. Where the bytes hold the magic word at such a multiple, the record is cut
into parts there, so that a reader can find the next record from anywhere.
"""

from __future__ import annotations

import os
import struct
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from minigluon.base import MXNetError
from minigluon.formats import tables
from minigluon.formats.reading import damaged

_MAGIC = struct.pack("<I", 0xCED7230A)
LENGTH_BITS = 29
_PAGE_BYTES = 4096  # A record that fits is read with its header, in one call.
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)


class RecordFile:
    """Reads records by position. It keeps no cursor, so threads and forks may share it."""

    def __init__(self, path: Any) -> None:
        self.path = os.fspath(path)
        try:
            self._stream = open(self.path, "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise MXNetError(f"cannot open {self.path!r}: {error.strerror}") from None
        self.close = weakref.finalize(self, self._stream.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    def _record_at(self, position: int) -> str:
        return f"the record at byte {position} of {self.path!r}"

    def _parts(self, start: int) -> Iterator[tuple[int, int]]:
        """Yield the position and length of the bytes of each part of one record."""
        descriptor, position = self._stream.fileno(), start
        size = os.fstat(descriptor).st_size
        while position != size or position != start:
            header = os.pread(descriptor, 8, position) if 0 <= position < size else b""
            if len(header) < 8:
                raise damaged(self._record_at(start), f"the file is cut short, at {size} bytes")
            if header[:4] != _MAGIC:
                cause = "none starts there. This is no RecordIO file, or not that of the index"
                raise damaged(self._record_at(position), cause)
            kind, length = divmod(int.from_bytes(header[4:], "little"), 1 << LENGTH_BITS)
            if kind not in ((_WHOLE, _FIRST) if position == start else (_MIDDLE, _LAST)):
                raise damaged(self._record_at(start), "its parts are out of order")
            if position + 8 + _padded(length) > size:
                cause = f"it claims {length} bytes, and the file is cut short, at {size} bytes"
                raise damaged(self._record_at(start), cause)
            yield position + 8, length
            if kind in (_WHOLE, _LAST):
                return
            position += 8 + _padded(length)

    def read(self, position: int) -> tuple[bytes | None, int]:
        """Return the record at `position`, or None at the end, and where the next one starts."""
        parts = list(self._parts(position))
        if not parts:
            return None, position
        pieces = [os.pread(self._stream.fileno(), length, start) for start, length in parts]
        return _MAGIC.join(pieces), _end_of(parts)

    def record(self, position: int) -> bytes:
        """Return the record that must start at `position`."""
        if 0 <= position < 2**62:
            top = os.pread(self._stream.fileno(), _PAGE_BYTES, position)
            length = int.from_bytes(top[4:8], "little")  # With the kind, which is 0 if it is whole.
            if top[:4] == _MAGIC and 8 + _padded(length) <= len(top):
                return top[8 : 8 + length]
        if (record := self.read(position)[0]) is None:
            raise damaged(self._record_at(position), "the file is cut short, and ends there")
        return record

    def positions(self) -> list[int]:
        """Return where each record starts, from the headers alone."""
        starts = [0]
        while parts := list(self._parts(starts[-1])):
            starts.append(_end_of(parts))
        return starts[:-1]


def _padded(length: int) -> int:
    return length + -length % 4


def _end_of(parts: list[tuple[int, int]]) -> int:
    return parts[-1][0] + _padded(parts[-1][1])


def framed(record: bytes) -> bytes:
    """Return the bytes that stand for `record` in a file."""
    words = np.frombuffer(record, "<u4", len(record) // 4)
    cuts = (4 * np.flatnonzero(words == int.from_bytes(_MAGIC, "little"))).tolist()
    kinds = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if cuts else [_WHOLE]
    pieces = []
    for kind, start, end in zip(kinds, [0, *(cut + 4 for cut in cuts)], [*cuts, len(record)]):
        pieces += [_MAGIC, struct.pack("<I", kind << LENGTH_BITS | end - start), record[start:end]]
    return b"".join([*pieces, bytes(-len(record) % 4)])


def _index_entries(path: Any, key_type: Callable[[str], Any]) -> Iterator[tuple[Any, int]]:
    for line, fields in tables.rows(tables.lines(path), lambda fields: len(fields) == 2):
        try:
            key, position = fields
            key, start = key_type(key), int(position)
        except ValueError:
            raise tables.fault(path, line, f"expected a key and a position, got {fields}") from None
        yield key, start


def read_index(path: Any, key_type: Callable[[str], Any] = int) -> dict[Any, int]:
    """Return the position of each key of an `.idx` file, in its order. A key's last line counts."""
    return dict(_index_entries(path, key_type))


def read_positions(path: Any) -> list[int]:
    """Return the position on each line of an `.idx` file. MXNet's writer may repeat a key."""
    return [position for _, position in _index_entries(path, str)]
