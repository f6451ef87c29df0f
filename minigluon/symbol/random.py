"""`sym.random`: the samplers of `nd.random`, as nodes of a graph."""

from typing import TYPE_CHECKING, Any

from minigluon.ndarray import namespaces
from minigluon.ndarray import random as _on_arrays
from minigluon.symbol import untyped
from minigluon.symbol.symbol import composing

randn = composing(_on_arrays.randn)

__all__ = ["randn"]
namespaces.offer(globals(), "sym.random", "random", untyped.function_on_symbols)

if TYPE_CHECKING:
    from minigluon.ndarray.hints.random import *  # noqa: F403

    def __getattr__(name: str) -> Any: ...
