"""The files that CIFAR comes in. Each reader refuses a damaged file by its name."""

from __future__ import annotations

import gzip
import math
import shutil
import tarfile
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from minigluon.base import uint8
from minigluon.formats.idx_format import damaged
from minigluon.support.atomic import replacing

_READ_ERRORS = (OSError, EOFError, zlib.error, tarfile.TarError)
_CHUNK_BYTES = 1 << 20
_CIFAR_PLANES = (3, 32, 32)


def read_cifar(path: Path, classes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return a CIFAR file's images and labels. `classes` bounds each label of a record."""
    try:
        data = np.fromfile(path, uint8)
    except OSError as error:
        raise damaged(path, error) from None
    length = len(classes) + math.prod(_CIFAR_PLANES)
    if not data.size or data.size % length:
        raise damaged(path, f"its {data.size} bytes are not whole records of {length}")
    labels, planes = np.split(data.reshape(-1, length), [len(classes)], axis=1)
    if len(wrong := np.argwhere(labels >= classes)):
        record, column = wrong[0]
        cause = (
            f"record {record} has the label {labels[record, column]} of {classes[column]} classes"
        )
        raise damaged(path, cause)
    return planes.reshape(-1, *_CIFAR_PLANES).transpose(0, 2, 3, 1), labels


def unpack(archive: Path, names: Collection[str]) -> None:
    """Write the files with these `names` beside the archive, whatever their folder inside it."""
    waiting = set(names)
    try:
        # The checksum comes last, so the whole archive is read once before anything is written.
        with gzip.open(archive) as contents:
            while contents.read(_CHUNK_BYTES):
                pass
        members = tarfile.open(archive, "r:gz")  # noqa: SIM115
    except _READ_ERRORS as error:
        raise damaged(archive, error) from None
    try:
        with members:
            for member in members:
                name = PurePosixPath(member.name).name
                if name in waiting and member.isfile() and (source := members.extractfile(member)):
                    with replacing(archive.with_name(name)) as target:
                        shutil.copyfileobj(source, target)
                    waiting.remove(name)
    except tarfile.TarError as error:
        raise damaged(archive, error) from None
    if waiting:
        raise damaged(archive, f"it lacks {', '.join(sorted(waiting))}")
