"""`mx.io`: iterators over batches, as `Module` takes them."""

from typing import Any

from minigluon.io.arrays import NDArrayIter
from minigluon.io.files import CSVIter, LibSVMIter, MNISTIter, MXDataIter
from minigluon.io.io import DataBatch, DataDesc, DataIter
from minigluon.io.wrappers import PrefetchingIter, ResizeIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageDetRecordIter",
    "ImageRecordInt8Iter",
    "ImageRecordIter",
    "ImageRecordIter_v1",
    "ImageRecordUInt8Iter",
    "ImageRecordUInt8Iter_v1",
    "LibSVMIter",
    "MNISTIter",
    "MXDataIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from minigluon.io import image_records  # It needs `mx.image`, which needs this package.

    return getattr(image_records, name.removesuffix("_v1"))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
