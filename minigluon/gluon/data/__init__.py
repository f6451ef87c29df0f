"""Datasets, the samplers that order them, and the loader that turns them into batches."""

from minigluon.gluon.data import dataset, sampler
from minigluon.gluon.data.dataloader import DataLoader
from minigluon.gluon.data.dataset import *  # noqa: F403
from minigluon.gluon.data.records import RecordFileDataset
from minigluon.gluon.data.sampler import *  # noqa: F403
from minigluon.support import lazy

__getattr__ = lazy.submodules(__name__, "vision")

__all__ = ["DataLoader", "RecordFileDataset", "vision"]  # noqa: F405
__all__ += dataset.__all__
__all__ += sampler.__all__
