"""Compiled libraries on disk: private, bounded, and checked before they are loaded.

Each back end has a folder. An entry is a library, such as `KEY.so`, and its checksum `KEY.sum`.
Each file arrives by a rename, and a pair that does not match is a miss, so neither a crash nor a
second process can leave a wrong library.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import stat
import time
from pathlib import Path

MOST_BYTES = 256 << 20
TRIM_ONE_IN = 32  # Listing a full cache takes longer than compiling a kernel.
WORK_PREFIX = "minigluon-build-"
_ABANDONED_SECONDS = 3600
_SUFFIXES = {"cpu": ".so", "cuda": ".kernels"}


def _checksum(key: str, library: bytes) -> bytes:
    return hashlib.sha256(key.encode() + library).hexdigest().encode()


def open_folder(cache_dir: Path, backend: str = "cpu") -> Path:
    """Return the folder of entries in `cache_dir`, making it if need be.

    Whoever can write there can run code in this process, so that must be this user alone.
    Raises `OSError` otherwise.
    """
    cache_dir = cache_dir.expanduser().absolute()
    cache_dir.mkdir(0o700, parents=True, exist_ok=True)
    outer = cache_dir.stat()
    open_to_all = outer.st_mode & stat.S_IWOTH and not outer.st_mode & stat.S_ISVTX
    if outer.st_uid not in (0, os.geteuid()) or open_to_all:
        raise PermissionError(f"{cache_dir} is in the hands of other users")
    folder = cache_dir / backend
    folder.mkdir(0o700, exist_ok=True)
    inner = folder.lstat()
    if inner.st_uid != os.geteuid() or inner.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"{folder} is in the hands of other users")
    return folder


def find(folder: Path, key: str) -> Path | None:
    """Return the library for `key`, if it is there and whole."""
    library = folder / (key + _SUFFIXES[folder.name])
    try:
        if (folder / f"{key}.sum").read_bytes() != _checksum(key, library.read_bytes()):
            return None
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(library)  # `trim` goes by this.
    return library


def store(folder: Path, key: str, built: Path) -> None:
    """Enter a copy of `built`, which lies in a work folder inside `folder`."""
    library = built.read_bytes()
    for suffix, content in ((_SUFFIXES[folder.name], library), (".sum", _checksum(key, library))):
        draft = built.with_name(key + suffix)
        draft.touch(0o600)
        draft.write_bytes(content)
        draft.replace(folder / draft.name)
    if int(key, 16) % TRIM_ONE_IN == 0:
        trim(folder)


def trim(folder: Path) -> None:
    """Remove the least recently used entries beyond `MOST_BYTES`, and what killed builds left."""
    libraries = []
    for path in folder.iterdir():
        with contextlib.suppress(OSError):  # Another process may be trimming too.
            status = path.stat()
            old = time.time() - status.st_mtime > _ABANDONED_SECONDS
            if path.suffix == _SUFFIXES[folder.name]:
                libraries.append((status.st_mtime, status.st_size, path))
            elif old and path.name.startswith(WORK_PREFIX):
                shutil.rmtree(path)
    total = 0
    for _, size, path in sorted(libraries, reverse=True):
        total += size
        if total > MOST_BYTES:
            path.with_suffix(".sum").unlink(missing_ok=True)
            path.unlink(missing_ok=True)
