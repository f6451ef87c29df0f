"""`sym.contrib`: the operators that MXNet keeps outside its main namespace."""

from typing import TYPE_CHECKING, Any

from minigluon.ndarray import contrib as _on_arrays
from minigluon.ndarray import namespaces
from minigluon.symbol import untyped
from minigluon.symbol.symbol import composing

boolean_mask = composing(_on_arrays.boolean_mask)
cond = composing(_on_arrays.cond)
foreach = composing(_on_arrays.foreach)
rand_zipfian = composing(_on_arrays.rand_zipfian)
while_loop = composing(_on_arrays.while_loop)

__all__ = ["boolean_mask", "cond", "foreach", "rand_zipfian", "while_loop"]
namespaces.offer(globals(), "sym.contrib", "contrib", untyped.function_on_symbols)

if TYPE_CHECKING:
    from minigluon.ndarray.hints.contrib import *  # noqa: F403

    def __getattr__(name: str) -> Any: ...
