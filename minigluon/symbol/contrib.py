"""`sym.contrib`: the operators that MXNet keeps outside its main namespace."""

from typing import TYPE_CHECKING, Any

from minigluon.ndarray import composed, namespaces
from minigluon.symbol import untyped

boolean_mask = untyped.composing(composed.boolean_mask)
rand_zipfian = untyped.composing(composed.rand_zipfian)

__all__ = ["boolean_mask", "rand_zipfian"]
namespaces.offer(globals(), "sym.contrib", "contrib", untyped.function_on_symbols)

if TYPE_CHECKING:
    from minigluon.ndarray.hints.contrib import *  # noqa: F403

    def __getattr__(name: str) -> Any: ...
