"""Taking files out of archives that may be damaged. Each file appears whole, or not at all."""

from __future__ import annotations

import gzip
import tarfile
import zipfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from minigluon.formats.reading import blaming, chunks, damaged
from minigluon.support.atomic import replacing


def extract(archive: Path, opener: Callable[[Any], Any], member: object, target: Path) -> None:
    """Write `opener(member)` to `target`. A failure to write is not taken for damage."""

    def contents() -> Iterator[bytes]:
        with blaming(archive), opener(member) as source:
            yield from chunks(source)

    with replacing(target) as stream:
        stream.writelines(contents())


class ZipArchive:
    """The files of the archive at `path`, which `names` lists. Use it in a `with` block."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with blaming(path):
            self._zipped = zipfile.ZipFile(path)
        self.names = [name for name in self._zipped.namelist() if not name.endswith("/")]

    def __enter__(self) -> ZipArchive:
        return self

    def __exit__(self, *error: object) -> None:
        self._zipped.close()

    def extract(self, name: str, target: Path) -> None:
        """Write one file to `target`."""
        extract(self._path, self._zipped.open, name, target)


def unpack_tar(archive: Path, names: Collection[str]) -> None:
    """Write the files with these `names` beside a `.tar.gz`, whatever their folder inside it."""
    with blaming(archive):
        # The checksum comes last, so the whole archive is read once before anything is written.
        with gzip.open(archive) as contents:
            for _ in chunks(contents):
                pass
        tar = tarfile.open(archive, "r:gz")  # noqa: SIM115
    with tar:
        with blaming(archive):
            files = {PurePosixPath(member.name).name: member for member in tar if member.isfile()}
        if missing := set(names) - files.keys():
            raise damaged(archive, f"it lacks {', '.join(sorted(missing))}")
        for name, member in files.items():
            if name in names:
                extract(archive, tar.extractfile, member, archive.with_name(name))
