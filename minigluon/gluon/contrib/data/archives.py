"""Files that MXNet's repository publishes inside zip archives."""

from __future__ import annotations

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from minigluon.atomic import replacing
from minigluon.gluon.downloading import Checksum, fetch, repository_file_url
from minigluon.io.idx_format import damaged


def published(path: Path, namespace: str, archive_name: str, sha1: str) -> Path:
    """Return `path`. If it is missing, take it from the archive beside it, fetched if need be."""
    if path.exists():
        return path
    archive = path.with_name(archive_name)
    if not archive.exists():
        fetch(repository_file_url(namespace, archive_name), archive, Checksum("sha1", sha1))
    try:
        with zipfile.ZipFile(archive) as members:
            names = {PurePosixPath(name).name: name for name in members.namelist()}
            with members.open(names.get(path.name, path.name)) as source, replacing(path) as target:
                shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, NotImplementedError) as error:
        raise damaged(archive, error) from None
    return path
