"""Reading a file that may be damaged, so that no size it claims decides the memory taken."""

from __future__ import annotations

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import IO

import numpy as np

from minigluon.base import MXNetError
from minigluon.support.cache import cached_property

Stream = IO[bytes] | io.BufferedIOBase

_CHUNK_BYTES = 1 << 18


def damaged(source: object, cause: object) -> MXNetError:
    """Return the error for a file that does not hold what it should. It begins with `source`."""
    remedy = "Save or fetch it again; for a cached download, delete the file."
    return MXNetError(f"{source} is damaged: {cause}. {remedy}")


@contextlib.contextmanager
def blaming(path: object) -> Iterator[None]:
    """Put any failure in the block down to the file at `path`."""
    try:
        yield
    except (MXNetError, MemoryError):
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise MXNetError(f"cannot open {path}: {error.strerror}") from None
    except Exception as error:  # Each kind of archive and of compression has several of its own.
        raise damaged(path, str(error) or type(error).__name__) from None


def chunks(stream: Stream) -> Iterator[bytes]:
    """Yield what is left of `stream`, a little at a time."""
    while chunk := stream.read(_CHUNK_BYTES):
        yield chunk


class Reader:
    """Takes fields from a stream. No field gets memory until its bytes are known to be there.

    To learn its length, a compressed stream has to be unpacked once more. So a field of up to
    `trusted` bytes is simply tried.
    """

    def __init__(self, stream: Stream, source: object, trusted: int = 0) -> None:
        self._stream, self.source, self._trusted = stream, source, trusted
        self._position = stream.seek(0)

    @cached_property
    def _length(self) -> int:
        length = self._stream.seek(0, io.SEEK_END)
        self._stream.seek(self._position)
        return length

    def _cut_short(self, left: int, size: int, what: str) -> MXNetError:
        return damaged(self.source, f"it is cut short, with {left} bytes left of {size} for {what}")

    def require(self, size: int, what: str) -> None:
        """Refuse a stream that has fewer than `size` bytes left, which `what` needs."""
        if size > self._trusted and size > self._length - self._position:
            raise self._cut_short(self._length - self._position, size, what)

    def take(self, size: int, what: str) -> np.ndarray:
        """Return the next `size` bytes."""
        self.require(size, what)
        raw = np.empty(size, np.uint8)
        for start in range(0, size, _CHUNK_BYTES):
            part = raw.data[start : start + _CHUNK_BYTES]
            found = self._stream.readinto(part)  # type: ignore[union-attr]
            if found < len(part):
                raise self._cut_short(start + found, size, what)
        self._position += size
        return raw

    def numbers(self, layout: str, what: str) -> tuple[int, ...]:
        """Return the next numbers, whose `layout` is a format of `struct`."""
        return struct.unpack(layout, self.take(struct.calcsize(layout), what).data)

    def check_end(self) -> None:
        if self._stream.read(1):
            raise damaged(self.source, f"more bytes follow its end, at {self._position}")
