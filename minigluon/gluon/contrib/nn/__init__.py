"""Branching containers, pixel shuffles and other layers that MXNet keeps outside `gluon.nn`."""

from minigluon.gluon.contrib.nn import basic_layers
from minigluon.gluon.contrib.nn.basic_layers import *  # noqa: F403

__all__ = basic_layers.__all__
