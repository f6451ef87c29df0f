"""Files that MXNet's repository publishes inside zip archives."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

from minigluon.formats.archives import ZipArchive
from minigluon.gluon.downloading import Checksum, fetch, repository_file_url


def published(path: Path, namespace: str, archive_name: str, sha1: str) -> Path:
    """Return `path`. If it is missing, take it from the archive beside it, fetched if need be."""
    if path.exists():
        return path
    archive = path.with_name(archive_name)
    if not archive.exists():
        fetch(repository_file_url(namespace, archive_name), archive, Checksum("sha1", sha1))
    with ZipArchive(archive) as members:
        names = {PurePosixPath(name).name: name for name in members.names}
        members.extract(names.get(path.name, path.name), path)
    return path
