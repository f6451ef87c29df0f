"""Taking files out of a zip archive that may be damaged."""

from __future__ import annotations

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path

from minigluon.formats.idx_format import damaged
from minigluon.support.atomic import replacing

_CHUNK_BYTES = 1 << 20


class ZipArchive:
    """The files of the archive at `path`, which `names` lists. Use it in a `with` block."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._reading():
            self._zipped = zipfile.ZipFile(path)
        self.names = [name for name in self._zipped.namelist() if not name.endswith("/")]

    def __enter__(self) -> ZipArchive:
        return self

    def __exit__(self, *error: object) -> None:
        self._zipped.close()

    def extract(self, name: str, target: Path) -> None:
        """Write one file to `target`, atomically. A failure to write is not taken for damage."""
        with replacing(target) as stream:
            stream.writelines(self._chunks(name))

    def _chunks(self, name: str) -> Iterator[bytes]:
        with self._reading(), self._zipped.open(name) as member:
            while chunk := member.read(_CHUNK_BYTES):
                yield chunk

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # `zipfile` and each decompressor have several kinds.
            raise damaged(self._path, str(error) or type(error).__name__) from None
