"""`nd.contrib`: the operators that MXNet keeps outside its main namespace."""

from typing import TYPE_CHECKING, Any

from minigluon.ndarray import namespaces

namespaces.offer(globals(), "nd.contrib", "contrib")

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
