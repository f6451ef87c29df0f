"""Datasets, the samplers that order them, and the loader that turns them into batches."""

from minigluon.gluon.data.dataloader import DataLoader
from minigluon.gluon.data.dataset import ArrayDataset, Dataset, SimpleDataset
from minigluon.gluon.data.records import RecordFileDataset
from minigluon.gluon.data.sampler import (
    BatchSampler,
    FilterSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
)
from minigluon.support import lazy

__getattr__ = lazy.submodules(__name__, "vision")

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "FilterSampler",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "SequentialSampler",
    "SimpleDataset",
    "vision",
]
