"""Name scopes: where a block's prefix and its `ParameterDict` come from.

A block without a prefix of its own is called by its alias and a count: `dense0_`, `dense1_`.
Inside `with parent.name_scope():` the count is the parent's, and the parent's prefix goes
first. Scopes, and the counts outside any scope, belong to the thread.
"""

from __future__ import annotations

import threading
from collections import Counter
from typing import TYPE_CHECKING

from minigluon.gluon.parameter_dict import ParameterDict

if TYPE_CHECKING:
    from minigluon.gluon.block import Block


class _Naming(threading.local):
    def __init__(self) -> None:
        self.open_scopes: list[Block] = []
        self.counts: Counter[str] = Counter()


_naming = _Naming()


class NameScope:
    """While open, new blocks are named as parts of `block`."""

    def __init__(self, block: Block) -> None:
        self._block = block

    def __enter__(self) -> NameScope:
        # A block made with prefix="" leaves its children to the scope around it.
        if not self._block._empty_prefix:
            _naming.open_scopes.append(self._block)
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._block._empty_prefix:
            _naming.open_scopes.pop()


def name_block(
    alias: str, prefix: str | None, shared: ParameterDict | None
) -> tuple[str, ParameterDict]:
    """Return the full prefix and the parameter dict of a new block."""
    parent = _naming.open_scopes[-1] if _naming.open_scopes else None
    if prefix is None:
        counts = _naming.counts if parent is None else parent._child_counts
        prefix = f"{alias}{counts[alias]}_"
        counts[alias] += 1
    if shared is not None:
        params = ParameterDict(shared.prefix, shared)
    elif parent is None:
        params = ParameterDict(prefix)
    else:
        # A parent that shares parameters has the other block's prefix on its dict.
        params = ParameterDict(parent.params.prefix + prefix, parent.params._shared)
    return (prefix if parent is None else parent.prefix + prefix), params
