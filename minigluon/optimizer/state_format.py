"""The bytes of a saved optimizer. Unlike MXNet's pickle, reading them runs no code.

They are an array file, as `nd.save` writes. Its first array, "minigluon.optimizer", holds JSON
text, `{"version": 1, "content": tree}`. In a tree, None, bools, numbers, strings and lists stand
for themselves; the other forms are `{"tuple": [...]}`, `{"dict": [[key, value], ...]}`, and
`{"array": n}` for the file's array number n.
"""

from __future__ import annotations

import json
from typing import Any, BinaryIO

import numpy as np

from minigluon.base import MXNetError
from minigluon.ndarray import binary_format
from minigluon.ndarray.creation import array
from minigluon.ndarray.ndarray import NDArray

VERSION = 1
PLAIN = (type(None), bool, int, float, str)
_HEADER = "minigluon.optimizer"


def write(stream: BinaryIO, content: Any) -> None:
    """Write a tree of plain values, lists, tuples, dicts and `NDArray`s."""
    arrays: list[np.ndarray] = []

    def encode(node: Any) -> Any:
        if isinstance(node, PLAIN):
            return node
        if isinstance(node, np.generic):
            return node.item()
        if isinstance(node, NDArray):
            arrays.append(node.asnumpy())
            return {"array": len(arrays)}
        if isinstance(node, list):
            return [encode(item) for item in node]
        if isinstance(node, tuple):
            return {"tuple": encode(list(node))}
        if isinstance(node, dict):
            return {"dict": [encode(list(pair)) for pair in node.items()]}
        raise MXNetError(
            f"an optimizer's state holds a {type(node).__name__}, which cannot be saved. Keep "
            "NDArrays, numbers and strings in it, in lists, tuples or dicts."
        )

    text = json.dumps({"version": VERSION, "content": encode(content)})
    names = [_HEADER, *(str(number) for number in range(1, len(arrays) + 1))]
    binary_format.write(stream, [np.frombuffer(text.encode(), np.uint8), *arrays], names)


def read(stream: BinaryIO, source: str) -> Any:
    """Return the tree that `write` wrote. An error's message begins with `source`."""
    stored, names = binary_format.read(stream, source)
    if names[:1] != [_HEADER]:
        raise MXNetError(f"{source} holds arrays, but no optimizer's states. Read it with nd.load.")
    unused = dict(enumerate(stored))

    def decode(node: Any) -> Any:
        if isinstance(node, list):
            return [decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "array" in node:
            values = unused.pop(node["array"])  # Once only, so that memory follows the file's size.
            return array(values, dtype=values.dtype)
        return tuple(decode(node["tuple"])) if "tuple" in node else dict(decode(node["dict"]))

    try:
        header = json.loads(unused.pop(0).tobytes())
        if header["version"] != VERSION:
            raise MXNetError(
                f"{source} has version {header['version']!r} of the format, and this minigluon "
                f"reads version {VERSION}. Upgrade minigluon."
            )
        return decode(header["content"])
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise MXNetError(f"{source} is damaged: its table of contents fails: {error!r}") from None
