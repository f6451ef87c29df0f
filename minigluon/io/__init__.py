"""`mx.io`: iterators over batches, as `Module` takes them."""

from minigluon.io.arrays import NDArrayIter
from minigluon.io.io import DataBatch, DataDesc, DataIter
from minigluon.io.wrappers import PrefetchingIter, ResizeIter

__all__ = [
    "DataBatch",
    "DataDesc",
    "DataIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
