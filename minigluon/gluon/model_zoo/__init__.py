"""Ready-made networks, and loaders for their published weights."""

from typing import TYPE_CHECKING

from minigluon.support import lazy

if TYPE_CHECKING:
    from minigluon.gluon.model_zoo import bert

__getattr__ = lazy.submodules(__name__, "bert", "model_store", "vision")

__all__ = ["bert", "model_store", "vision"]
