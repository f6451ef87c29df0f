"""A sampler and datasets for language models."""

from minigluon.gluon.contrib.data import sampler, text
from minigluon.gluon.contrib.data.sampler import IntervalSampler

__all__ = ["IntervalSampler", "sampler", "text"]
