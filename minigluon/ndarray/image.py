"""`nd.image`: operators on images, with the channels last."""

from typing import TYPE_CHECKING, Any

from minigluon.ndarray import namespaces

namespaces.offer(globals(), "nd.image", "image")

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
