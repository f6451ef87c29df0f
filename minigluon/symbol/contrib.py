"""`sym.contrib`: the operators that MXNet keeps outside its main namespace."""

from typing import TYPE_CHECKING, Any

from minigluon.ndarray import namespaces
from minigluon.symbol import untyped

namespaces.offer(globals(), "sym.contrib", "contrib", untyped.function_on_symbols)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
