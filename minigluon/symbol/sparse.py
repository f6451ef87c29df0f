"""`sym.sparse`: the operators of `nd.sparse`, for graphs. Inside a graph, all storage is dense."""

from typing import TYPE_CHECKING, Any

from minigluon import symbol as _dense
from minigluon.ndarray import namespaces
from minigluon.ops.extended.storage_types import SPARSE_AWARE
from minigluon.symbol import untyped

_shared = {name: getattr(_dense, name) for name in SPARSE_AWARE if hasattr(_dense, name)}
globals().update(_shared)
__all__ = list(_shared)
namespaces.offer(globals(), "sym.sparse", "sparse", untyped.function_on_symbols)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
