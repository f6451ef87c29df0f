"""The files that MNIST and CIFAR come in. Each reader refuses a damaged file by its name."""

from __future__ import annotations

import gzip
import math
import shutil
import struct
import tarfile
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from minigluon.atomic import replacing
from minigluon.base import MXNetError, uint8

_READ_ERRORS = (OSError, EOFError, zlib.error, tarfile.TarError)
_CHUNK_BYTES = 1 << 20
_CIFAR_PLANES = (3, 32, 32)


def damaged(path: Path, cause: object) -> MXNetError:
    return MXNetError(f"cannot read {path}: {cause}. Delete the file to have it fetched again.")


def read_idx(path: Path, axes: int) -> np.ndarray:
    """Return the array of bytes in an IDX file, whether or not it is still compressed."""
    try:
        with open(path, "rb") as stream:
            is_compressed = stream.read(2) == b"\x1f\x8b"
        with gzip.open(path) if is_compressed else open(path, "rb") as contents:
            header = contents.read(4 + 4 * axes)
            if len(header) < 4 + 4 * axes or header[:4] != bytes([0, 0, 8, axes]):
                raise damaged(path, f"it is not an IDX file of bytes with {axes} axes")
            shape = struct.unpack(f">{axes}I", header[4:])
            # In chunks, so that neither a wrong header nor surplus data decides the memory taken.
            data, size = bytearray(), math.prod(shape)
            while len(data) <= size and (chunk := contents.read(_CHUNK_BYTES)):
                data += chunk
    except _READ_ERRORS as error:
        raise damaged(path, error) from None
    if len(data) != size or not size:
        held = "more" if len(data) > size else len(data)
        raise damaged(path, f"its header gives the shape {shape}, and it holds {held} bytes")
    return np.frombuffer(data, uint8).reshape(shape)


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
