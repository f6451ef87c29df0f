"""Datasets, the samplers that order them, and the loader that turns them into batches."""

from minigluon.gluon.data.dataloader import DataLoader
from minigluon.gluon.data.dataset import ArrayDataset, Dataset, SimpleDataset
from minigluon.gluon.data.sampler import (
    BatchSampler,
    FilterSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
)

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "FilterSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SimpleDataset",
]
