"""Name scopes: where a block's prefix and its `ParameterDict` come from.

A block without a prefix of its own is called by its alias and a count: `dense0_`, `dense1_`.
Inside `with parent.name_scope():` the count is the parent's, and the parent's prefix goes
first. Outside any scope, `mx.name` counts. Scopes belong to the thread.
"""

from __future__ import annotations

import threading
from collections import Counter
from typing import Protocol

from minigluon.gluon.parameter_dict import ParameterDict
from minigluon.symbol.name import NameManager, Prefix


class Parent(Protocol):
    """What naming needs of a block."""

    _empty_prefix: bool
    _child_counts: Counter[str]

    @property
    def prefix(self) -> str: ...

    @property
    def params(self) -> ParameterDict: ...


class _Naming(threading.local):
    def __init__(self) -> None:
        self.open_scopes: list[Parent] = []


_naming = _Naming()


class NameScope:
    """While open, new blocks and symbols are named as parts of `block`."""

    def __init__(self, block: Parent) -> None:
        self._block = block

    def __enter__(self) -> NameScope:
        # A block made with prefix="" leaves its children to the scope around it.
        if not self._block._empty_prefix:
            _naming.open_scopes.append(self._block)
            Prefix(self._block.prefix).__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._block._empty_prefix:
            _naming.open_scopes.pop()
            NameManager.current.__exit__()


def name_block(
    alias: str, prefix: str | None, shared: ParameterDict | None
) -> tuple[str, ParameterDict]:
    """Return the full prefix and the parameter dict of a new block."""
    parent = _naming.open_scopes[-1] if _naming.open_scopes else None
    if prefix is None:
        if parent is None:
            prefix = f"{NameManager.current.get(None, alias)}_"
        else:
            prefix = f"{alias}{parent._child_counts[alias]}_"
            parent._child_counts[alias] += 1
    if shared is not None:
        params = ParameterDict(shared.prefix, shared)
    elif parent is None:
        params = ParameterDict(prefix)
    else:
        # A parent that shares parameters has the other block's prefix on its dict.
        params = ParameterDict(parent.params.prefix + prefix, parent.params._shared)
    return (prefix if parent is None else parent.prefix + prefix), params
