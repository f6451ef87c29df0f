"""Datasets of images, and the transforms that prepare them."""

from minigluon.gluon.data.vision import datasets, transforms
from minigluon.gluon.data.vision.datasets import *  # noqa: F403

__all__ = ["datasets", "transforms"]
__all__ += datasets.__all__
