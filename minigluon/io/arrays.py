"""`NDArrayIter`: batches of arrays that are at hand."""

from __future__ import annotations

import sys
from collections import OrderedDict
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetError, MXNetTypeError, MXNetValueError
from minigluon.io.io import DataDesc, DataIter, RolledOver
from minigluon.support.arguments import choice, integer

Named = list[tuple[str, Any]]
LAST_BATCH_HANDLES = ("pad", "discard", "roll_over")


class _SparsePadding(MXNetError, NotImplementedError):
    """MXNet's scripts expect a `NotImplementedError`."""


def _is_foreign(value: Any, module: str, kind: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


def _is_sparse(array: Any) -> bool:
    return getattr(array, "stype", "default") != "default"


def _as_source(name: str, value: Any) -> Any:
    if isinstance(value, nd.NDArray) or _is_foreign(value, "h5py", "Dataset"):
        return value
    if hasattr(value, "tocsr"):
        return nd.sparse.csr_matrix(value.tocsr())
    try:
        return nd.array(value)
    except MXNetError as error:
        raise MXNetTypeError(f"NDArrayIter: cannot use {name!r}: {error}") from None


def named_arrays(data: Any, allow_empty: bool, default_name: str) -> Named:
    """Return (name, array) for one array, a list or a dict of them. A plain dict is sorted."""
    if data is None or isinstance(data, list | tuple):
        arrays = list(data or ())
        names = [f"_{number}_{default_name}" for number in range(len(arrays))]
        pairs = list(zip([default_name] if len(arrays) == 1 else names, arrays))
    elif isinstance(data, dict):
        keys = data if isinstance(data, OrderedDict) else sorted(data)
        pairs = [(key, data[key]) for key in keys]
    elif hasattr(data, "shape"):
        pairs = [(default_name, data)]
    else:
        raise MXNetTypeError(
            f"NDArrayIter: {default_name} must be an array, or a list or a dict of arrays, got "
            f"{type(data).__name__}"
        )
    if not pairs and not allow_empty:
        raise MXNetValueError("NDArrayIter: data must hold at least one array")
    return [(name, _as_source(name, value)) for name, value in pairs]


def _dtype_of(source: Any) -> Any:
    return source.dtype if isinstance(source, nd.NDArray) else np.float32


def _rows_of(source: Any, rows: np.ndarray) -> Any:
    if _is_sparse(source):
        return nd.sparse.csr_matrix(source.asscipy()[rows], ctx=source.context, dtype=source.dtype)
    if isinstance(source, nd.NDArray):
        return source[rows]
    ascending, places = np.unique(rows, return_inverse=True)  # HDF5 reads in no other order.
    return nd.array(source[ascending][places])


class NDArrayIter(DataIter):
    """Batches along the first axis of `data` and `label`: each an array, a list or a dict of them.

    NumPy arrays become float32; HDF5 datasets are read a batch at a time. With `shuffle`, each pass
    has a new order, from NumPy's generator. `last_batch_handle` decides about a short last batch:
    "pad" fills it from the start, "discard" drops it, and "roll_over" opens the next pass with it.

    >>> [(b.data[0].asnumpy().tolist(), b.pad) for b in NDArrayIter(np.arange(3), batch_size=2)]
    [([0.0, 1.0], 0), ([2.0, 0.0], 1)]
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(integer(self, "batch_size", batch_size, 1))
        self.data = named_arrays(data, False, data_name)
        self.label = named_arrays(label, True, label_name)
        self.shuffle, self.layout = shuffle, layout
        self.last_batch_handle = choice(
            self, "last_batch_handle", last_batch_handle, LAST_BATCH_HANDLES
        )
        self.data_list = [array for _, array in self.data + self.label]
        self.num_source, self.num_data = len(self.data_list), self.data_list[0].shape[0]
        if any(array.shape[0] < self.num_data for array in self.data_list):
            lengths = {name: array.shape[0] for name, array in self.data + self.label}
            raise MXNetValueError(f"NDArrayIter: the arrays differ in length: {lengths}")
        if last_batch_handle != "discard" and any(map(_is_sparse, self.data_list)):
            raise _SparsePadding("NDArrayIter: sparse arrays need last_batch_handle='discard'")
        self.idx = np.arange(self.num_data)
        self._order = self.idx.copy()
        self._carried = self._left_over = self._order[:0]
        self.reset()

    def _described(self, arrays: Named) -> list[DataDesc]:
        return [
            DataDesc(name, (self.batch_size, *array.shape[1:]), _dtype_of(array), self.layout)
            for name, array in arrays
        ]

    @property
    def provide_data(self) -> list[DataDesc]:
        """The name, shape and dtype of each data array of a batch."""
        return self._described(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        """The name, shape and dtype of each label array of a batch."""
        return self._described(self.label)

    def hard_reset(self) -> None:
        """Start the next pass without the samples that would roll over."""
        self._left_over = self._order[:0]
        self.reset()

    def reset(self) -> None:
        if self.shuffle:
            # MXNet reorders what is already reordered. One seed gives the same batches here.
            np.random.shuffle(self.idx)
            self._order = self._order[self.idx]
        self._carried, self._left_over = self._left_over, self._order[:0]
        self.cursor = -len(self._carried) - self.batch_size  # Where the batch starts in `_order`.

    def iter_next(self) -> bool:
        self.cursor += self.batch_size
        if self.cursor >= self.num_data:
            return False
        if self.last_batch_handle == "pad" or self.cursor + self.batch_size <= self.num_data:
            return True
        if self.last_batch_handle == "roll_over":
            self._left_over = self._rows()
        return False

    def _rows(self) -> np.ndarray:
        rows = self._order[max(self.cursor, 0) : self.cursor + self.batch_size]
        if self.cursor < 0:
            return np.concatenate([self._carried, rows])
        if len(rows) < self.batch_size and self.last_batch_handle == "pad":
            return np.concatenate([rows, np.resize(self._order, self.batch_size - len(rows))])
        return rows

    def _batch_of(self, arrays: Named) -> list[Any]:
        if not -self.batch_size < self.cursor < self.num_data:
            raise MXNetValueError("NDArrayIter: there is no current batch. Call reset and next.")
        rows = self._rows()
        return [_rows_of(array, rows) for _, array in arrays]

    def getdata(self) -> list[Any]:
        return self._batch_of(self.data)

    def getlabel(self) -> list[Any]:
        return self._batch_of(self.label)

    def getpad(self) -> int:
        if self.last_batch_handle == "pad":
            return max(0, self.cursor + self.batch_size - self.num_data)
        return RolledOver(max(0, -self.cursor))
