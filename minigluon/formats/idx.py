"""The IDX files that MNIST comes in."""

from __future__ import annotations

import gzip
import math
from pathlib import Path

import numpy as np

from minigluon.formats.reading import Reader, blaming, damaged

_TRUSTED_BYTES = 64 << 20  # Enough for MNIST, which is thus unpacked only once.


def read_idx(path: Path, axes: int) -> np.ndarray:
    """Return the array of bytes in an IDX file, whether or not it is still compressed."""
    with blaming(path), open(path, "rb") as stream:
        is_compressed = stream.peek(2).startswith(b"\x1f\x8b")
        contents = gzip.GzipFile(fileobj=stream) if is_compressed else stream
        reader = Reader(contents, path, _TRUSTED_BYTES)
        if reader.numbers("4B", "the header") != (0, 0, 8, axes):
            raise damaged(path, f"it is not an IDX file of bytes with {axes} axes")
        shape = reader.numbers(f">{axes}I", "the header")
        if 0 in shape:
            raise damaged(path, f"its header gives the shape {shape}")
        data = reader.take(math.prod(shape), f"the shape {shape}")
        reader.check_end()
    return data.reshape(shape)
