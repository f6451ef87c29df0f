"""`nd.image`: operators on images, with the channels last."""

from typing import TYPE_CHECKING, Any

from minigluon.ndarray import namespaces

namespaces.offer(globals(), "nd.image", "image")

if TYPE_CHECKING:
    from minigluon.ndarray.hints.image import *  # noqa: F403

    def __getattr__(name: str) -> Any: ...
