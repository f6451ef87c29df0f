"""`mx.contrib.io`: a Gluon loader as an iterator for `Module`."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetValueError
from minigluon.io.io import DataBatch, DataDesc, WholeBatchIter

__all__ = ["DataLoaderIter"]


class DataLoaderIter(WholeBatchIter):
    """The (data, label) batches of `loader`, as `dtype`. Zeros fill a short batch."""

    def __init__(
        self,
        loader: Any,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
    ) -> None:
        self._loader, self.dtype = loader, dtype
        first = next(iter(loader), None)
        if not isinstance(first, list | tuple) or len(first) != 2:
            raise MXNetValueError("DataLoaderIter: the loader must give batches of (data, label)")
        super().__init__(len(first[0]))
        self.provide_data = [DataDesc(data_name, first[0].shape, dtype)]
        self.provide_label = [DataDesc(label_name, first[1].shape, dtype)]
        self.reset()

    def reset(self) -> None:
        self._batches = iter(self._loader)

    def _next_batch(self) -> DataBatch | None:
        if (pair := next(self._batches, None)) is None:
            return None
        pad = self.batch_size - len(pair[0])
        if pad:
            pair = [np.pad(np.asarray(x), [(0, pad)] + [(0, 0)] * (x.ndim - 1)) for x in pair]
        data, label = (nd.array(x, dtype=self.dtype).as_nd_ndarray() for x in pair)
        return DataBatch([data], [label], pad)
