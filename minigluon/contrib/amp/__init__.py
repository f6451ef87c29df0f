"""Automatic mixed precision: products in 16 bits, and all that is delicate in float32."""

from minigluon.contrib.amp import amp
from minigluon.contrib.amp.amp import *  # noqa: F403

__all__ = amp.__all__
