"""Automatic mixed precision: products in 16 bits, and all that is delicate in float32."""

from minigluon.contrib.amp import amp
from minigluon.contrib.amp.amp import *  # noqa: F403
from minigluon.gluon import loss_scaler as loss_scaler  # MXNet has it here.

__all__ = amp.__all__
