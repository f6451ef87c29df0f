"""Convolutions that learn where to look."""

from minigluon.gluon.contrib.cnn import conv_layers
from minigluon.gluon.contrib.cnn.conv_layers import *  # noqa: F403

__all__ = conv_layers.__all__
