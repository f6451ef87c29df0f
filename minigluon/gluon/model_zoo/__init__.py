"""Ready-made networks, and loaders for their published weights."""

from minigluon.gluon.model_zoo import bert

__all__ = ["bert"]
