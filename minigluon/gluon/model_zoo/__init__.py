"""Ready-made networks, and loaders for their published weights."""

from minigluon.gluon.model_zoo import bert
from minigluon.support import lazy

__getattr__ = lazy.submodules(__name__, "model_store", "vision")

__all__ = ["bert", "model_store", "vision"]
