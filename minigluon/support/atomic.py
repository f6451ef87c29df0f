"""Writing a file so that a kill or a full disk leaves the old one whole."""

from __future__ import annotations

import contextlib
import contextvars
import errno
import os
import stat
import sys
from collections.abc import Iterator
from typing import BinaryIO

# Inside `together`: the finished temporary files, each with its target.
_waiting: contextvars.ContextVar[list[tuple[str, str]]] = contextvars.ContextVar("waiting")


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Hold back what `replacing` writes in the block, so that an error changes none of the files.

    Then they are renamed, in order. No system renames several at once, so a kill in that instant
    may leave some old and some new, each of them whole.
    """
    if _waiting.get(None) is not None:
        yield
        return
    waiting: list[tuple[str, str]] = []
    token = _waiting.set(waiting)
    try:
        yield
        for temporary, target in waiting:
            os.replace(temporary, target)
    except BaseException:
        for temporary, _ in waiting:
            _discard(temporary)
        raise
    finally:
        _waiting.reset(token)
    for folder in {os.path.dirname(target) for _, target in waiting}:
        _sync_folder(folder)


def append(stream: BinaryIO, data: bytes) -> None:
    """Add all of `data` to an unbuffered stream or, if that fails, none of it."""
    left = memoryview(data)
    try:
        while left:
            left = left[stream.write(left) :]
    except BaseException:
        with contextlib.suppress(OSError):  # A pipe takes nothing back.
            stream.truncate(stream.seek(len(left) - len(data), os.SEEK_CUR))
        raise


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes become the file at `path` if the block ends without an error.

    As with `open(path, "wb")`, a symbolic link is followed, an existing file keeps its
    permissions and a write-protected one is refused. A pipe or a device is written directly.
    """
    mode = os.stat(path).st_mode if os.path.exists(path) else None
    if mode is not None and not stat.S_ISREG(mode):
        with open(path, "wb") as stream:
            yield stream
        return
    if mode is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))

    target = os.path.realpath(path)
    # Beside the target, since a rename is atomic only within one file system.
    temporary = os.path.join(os.path.dirname(target), f".minigluon-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as stream:
            if mode is not None:
                os.chmod(temporary, stat.S_IMODE(mode))
            yield stream
            stream.flush()
            _sync(stream.fileno())
    except BaseException as error:
        _discard(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            error.filename = os.fspath(path)
        raise
    with together():
        _waiting.get().append((temporary, target))


def _discard(temporary: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(temporary)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There fsync leaves the bytes in the drive's own cache.
        import fcntl

        with contextlib.suppress(OSError):  # Not every file system can do more.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _sync_folder(folder: str) -> None:
    """Make a rename outlast a power cut, on the systems that can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)
