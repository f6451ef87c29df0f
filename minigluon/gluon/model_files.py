"""`Block.save` and `Block.load`: the parameters, and a file that describes the tree of blocks.

With that file, children are matched by position. So it serves trees whose keys differ from one
construction to the next, which `load_parameters` cannot match.
"""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from minigluon.base import MXNetError
from minigluon.gluon.block import Block
from minigluon.gluon.loading import load_arrays, read_named_arrays
from minigluon.ndarray.files import Path, opened
from minigluon.support import atomic

MOST_BYTES = 16 * 2**20  # Of the tree's file: some 50,000 blocks.


def _key(block: Block, numbers: Iterator[int]) -> str:
    return f"{type(block).__name__.lower()}{next(numbers)}"


def save(block: Block, prefix: Path) -> None:
    numbers = itertools.count()

    def described(block: Block) -> dict[str, Any]:
        key = _key(block, numbers)
        entry = {
            "orig_name": block.name,
            "hybridized": False,  # To MXNet, true promises a stored graph.
            "active": getattr(block, "_active", False),
            "children": {child.name: name for name, child in block._children.items()},
            "keys": list(block._children),  # Two children may have one name.
        }
        for child in block._children.values():
            entry.update(described(child))
        return {key: entry}

    text = json.dumps(described(block))
    with atomic.together():
        block.save_parameters(f"{os.fspath(prefix)}-model.params")
        with opened("save", f"{os.fspath(prefix)}-model.json", write=True) as stream:
            stream.write(text.encode())


def load(block: Block, prefix: Path) -> None:
    tree_file, arrays_file = (f"{os.fspath(prefix)}-model.{end}" for end in ("json", "params"))
    numbers = itertools.count()
    active: list[Block] = []

    def match(block: Block, entries: dict[str, Any], undo: ExitStack) -> None:
        """Give the children their saved keys for a while, so that paths come out as they did."""
        entry = entries[_key(block, numbers)]
        if entry["hybridized"] or entry.get("active"):
            active.append(block)
        keys = entry.get("keys") or entry["children"].values()
        undo.callback(setattr, block, "_children", block._children)
        block._children = dict(zip(dict.fromkeys(keys), block._children.values(), strict=True))
        for child in block._children.values():
            match(child, entry, undo)

    with opened("load", tree_file) as stream:
        text = stream.read(MOST_BYTES + 1)
    if len(text) > MOST_BYTES:
        raise MXNetError(f"load: {tree_file!r} is larger than the limit of {MOST_BYTES >> 20} MiB")
    try:
        with ExitStack() as undo:
            match(block, json.loads(text), undo)
            paths, loose = block._collect_params_with_prefix(), block._loose_parameters()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise MXNetError(
            f"load: {tree_file!r} does not describe a tree like this {type(block).__name__}. "
            "Build the block as it was built for saving."
        ) from None
    what = f"{arrays_file!r} into {type(block).__name__}"
    load_arrays(read_named_arrays(arrays_file), [paths | loose], what, optional=loose.keys())
    for part in active:
        part.hybridize()
