"""The bytes of a saved optimizer or checkpoint. Unlike MXNet's pickle, reading them runs no code.

They are an array file, as `nd.save` writes. Its first array, "minigluon.<kind>", holds JSON
text, `{"version": 2, "content": tree}`. In a tree, None, bools, numbers, strings and lists stand
for themselves; the other forms are `{"tuple": [...]}`, `{"dict": [[key, value], ...]}`, and
`{"array": n}` for the file's array number n.

The last array is a filler, there for its name: "crc32:" and eight hexadecimal digits. They end the
file, and are the checksum of all the bytes before them. Version 1 has no such array.
"""

from __future__ import annotations

import io
import json
import zlib
from typing import Any, BinaryIO

import numpy as np

from minigluon.base import MXNetError
from minigluon.core.creation import array
from minigluon.core.ndarray import NDArray
from minigluon.formats import array_file
from minigluon.formats.reading import damaged

VERSION = 2
PLAIN = (type(None), bool, int, float, str)
MOST_BYTES = 16 * 2**20  # Of the JSON text: some 50,000 parameters.
MOST_DEPTH = 32
_CHECKSUM, _DIGITS = "crc32:", 8
_KINDS = {
    "optimizer": ("optimizer's states", "load_states"),
    "checkpoint": ("checkpoint", "gluon.Checkpoint"),
}


def write(stream: BinaryIO, content: Any, kind: str = "optimizer") -> None:
    """Write a tree of plain values, lists, tuples, dicts and `NDArray`s."""
    arrays: list[np.ndarray] = []

    def encode(node: Any, depth: int) -> Any:
        if depth > MOST_DEPTH:
            raise MXNetError(f"the {kind}'s state nests deeper than the limit of {MOST_DEPTH}")
        if isinstance(node, PLAIN):
            return node
        if isinstance(node, np.generic):
            return node.item()
        if isinstance(node, NDArray):
            arrays.append(node.asnumpy())
            return {"array": len(arrays)}
        if isinstance(node, list):
            return [encode(item, depth + 1) for item in node]
        if isinstance(node, tuple):
            return {"tuple": encode(list(node), depth)}
        if isinstance(node, dict):
            return {"dict": encode([list(pair) for pair in node.items()], depth)}
        raise MXNetError(
            f"the {kind}'s state holds a {type(node).__name__}, which cannot be saved. Keep "
            "NDArrays, numbers and strings in it, in lists, tuples or dicts."
        )

    text = json.dumps({"version": VERSION, "content": encode(content, 0)})
    if len(text) > MOST_BYTES:
        raise MXNetError(
            f"the {kind}'s state has more than {MOST_BYTES >> 20} MiB of plain values. Keep long "
            "lists of numbers in NDArrays."
        )
    names = [f"minigluon.{kind}", *(str(number) for number in range(1, len(arrays) + 1))]
    arrays = [np.frombuffer(text.encode(), np.uint8), *arrays, np.zeros(1, np.uint8)]
    summing: Any = _Summing(stream)
    array_file.write(summing, arrays, [*names, _CHECKSUM + "0" * _DIGITS])
    stream.write(b"%08x" % summing.checksum)


class _Summing:
    """Passes all but the last `_DIGITS` bytes on to `stream`, and keeps their checksum."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._held, self.checksum = stream, b"", 0

    def write(self, data: bytes | memoryview) -> None:
        if len(data) < _DIGITS:
            data, self._held = self._held + data, b""
        for part in (self._held, data[:-_DIGITS]):
            self._stream.write(part)
            self.checksum = zlib.crc32(part, self.checksum)
        self._held = bytes(data[-_DIGITS:])


def _ends_in_its_checksum(stream: BinaryIO) -> bool:
    left, checksum = stream.seek(-_DIGITS, io.SEEK_END), 0
    stream.seek(0)
    while chunk := stream.read(min(left, 2**20)):
        left, checksum = left - len(chunk), zlib.crc32(chunk, checksum)
    return stream.read() == b"%08x" % checksum


def read(stream: BinaryIO, source: str, kind: str = "optimizer") -> Any:
    """Return the tree that `write` wrote. An error's message begins with `source`."""
    stored, names = array_file.read(stream, source)
    if names[:1] != [f"minigluon.{kind}"]:
        readers = (way for other, (_, way) in _KINDS.items() if f"minigluon.{other}" in names[:1])
        raise MXNetError(
            f"{source} holds arrays, but no {_KINDS[kind][0]}. "
            f"Read it with {next(readers, 'nd.load')}."
        )
    if stored[0].nbytes > MOST_BYTES:
        raise MXNetError(f"{source} has a table of contents past the limit, {MOST_BYTES >> 20} MiB")
    unused = dict(enumerate(stored))

    def decode(node: Any, depth: int) -> Any:
        if depth > MOST_DEPTH:
            raise ValueError(f"it nests deeper than the limit of {MOST_DEPTH}")
        if isinstance(node, list):
            return [decode(item, depth + 1) for item in node]
        if not isinstance(node, dict):
            return node
        if "array" in node:
            values = unused.pop(node["array"])  # Once only, so that memory follows the file's size.
            return array(values, dtype=values.dtype)
        if "tuple" in node:
            return tuple(decode(node["tuple"], depth))
        return dict(decode(node["dict"], depth))

    try:
        header = json.loads(unused.pop(0).tobytes())
        if header["version"] not in range(1, VERSION + 1):
            raise MXNetError(
                f"{source} has version {header['version']!r} of the format, and this minigluon "
                f"reads up to version {VERSION}. Upgrade minigluon."
            )
        has_checksum = header["version"] > 1 or names[-1].startswith(_CHECKSUM)
        if has_checksum and not _ends_in_its_checksum(stream):
            raise damaged(source, "its checksum does not match")
        return decode(header["content"], 0)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise damaged(source, f"its table of contents fails: {error!r}") from None
