"""The IDX files that MNIST comes in."""

from __future__ import annotations

import gzip
import math
import os
import struct
import zlib
from pathlib import Path

import numpy as np

from minigluon.base import MXNetError, uint8

_CHUNK_BYTES = 1 << 20
_TRUSTED_BYTES = 64 << 20  # A larger claim is measured first, at the cost of unpacking twice.


def damaged(path: Path, cause: object) -> MXNetError:
    return MXNetError(f"cannot read {path}: {cause}. Delete the file to have it fetched again.")


def _belied(path: Path, shape: tuple[int, ...], held: int | str) -> MXNetError:
    return damaged(path, f"its header gives the shape {shape}, and it holds {held} bytes")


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
            if size > _TRUSTED_BYTES:
                if (found := contents.seek(0, os.SEEK_END) - len(header)) != size:
                    raise _belied(path, shape, found)
                contents.seek(len(header))
            while len(data) <= size and (chunk := contents.read(_CHUNK_BYTES)):
                data += chunk
    except FileNotFoundError as error:
        raise MXNetError(f"cannot open {path}: {error.strerror}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise damaged(path, error) from None
    if len(data) != size or not size:
        raise _belied(path, shape, "more" if len(data) > size else len(data))
    return np.frombuffer(data, uint8).reshape(shape)
