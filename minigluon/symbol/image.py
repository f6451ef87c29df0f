"""`sym.image`: operators on images, with the channels last."""

from typing import TYPE_CHECKING, Any

from minigluon.ndarray import namespaces
from minigluon.symbol import untyped

namespaces.offer(globals(), "sym.image", "image", untyped.function_on_symbols)

if TYPE_CHECKING:
    from minigluon.ndarray.hints.image import *  # noqa: F403

    def __getattr__(name: str) -> Any: ...
