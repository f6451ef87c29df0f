"""The protocol of MXNet's data iterators: what a batch is, and how one is asked for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon.base import MXNetValueError


class _NameAndShape(NamedTuple):
    name: str
    shape: Any


class DataDesc(_NameAndShape):
    """The pair (name, shape) of one input, which also knows its `dtype` and `layout`."""

    dtype: Any
    layout: str | None

    def __new__(
        cls, name: str, shape: Any, dtype: Any = np.float32, layout: str | None = "NCHW"
    ) -> DataDesc:
        self = super().__new__(cls, name, shape)
        self.dtype, self.layout = dtype, layout
        return self

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """Return the place of "N" in `layout`: 0 without a layout, and -1 without a batch axis."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(
        shapes: Iterable[tuple[str, Any]], types: Iterable[tuple[str, Any]] | None
    ) -> list[DataDesc]:
        """Join a list of (name, shape) with one of (name, dtype)."""
        if types is None:
            return [DataDesc(name, shape) for name, shape in shapes]
        dtypes = dict(types)
        return [DataDesc(name, shape, dtypes[name]) for name, shape in shapes]


class RolledOver(int):
    """A `pad` that marks, as in MXNet, a batch with samples from the pass before. All are real."""


class DataBatch:
    """Lists of `data` and `label` arrays. The last `pad` samples only fill the batch."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        for name, arrays in (("data", data), ("label", label)):
            if arrays is not None and not isinstance(arrays, list | tuple):
                raise MXNetValueError(
                    f"DataBatch: {name} must be a list of arrays, got {type(arrays).__name__}"
                )
        self.data, self.label, self.pad, self.index = data, label, pad, index
        self.bucket_key = bucket_key
        self.provide_data, self.provide_label = provide_data, provide_label

    def __str__(self) -> str:
        data, label = (_shapes(arrays) for arrays in (self.data, self.label))
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label}"


def _shapes(arrays: Sequence[Any] | None) -> list[Any] | None:
    return [array.shape for array in arrays] if arrays else None


class DataIter:
    """The base of iterators over `DataBatch`. A pass ends for good, until `reset`.

    A subclass defines either `next`, or `iter_next` with `getdata`, `getlabel` and `getpad`. It
    describes its batches in `provide_data` and `provide_label`, two lists of `DataDesc`.
    """

    provide_data: Any
    provide_label: Any

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> DataIter:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def reset(self) -> None:
        """Start the next pass."""

    def next(self) -> DataBatch:
        """Return the next batch, or raise `StopIteration`."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def iter_next(self) -> bool | None:
        """Move to the next batch, and tell whether there is one."""
        return None

    def getdata(self) -> Any:
        """Return the data of the current batch."""

    def getlabel(self) -> Any:
        """Return the labels of the current batch."""

    def getindex(self) -> Any:
        """Return the identifiers of the current batch's samples, if they have any."""

    def getpad(self) -> Any:
        """Return how many samples only fill the current batch."""


class WholeBatchIter(DataIter):
    """The base of iterators that make a batch at once, in `_next_batch`, and keep it."""

    current_batch: Any = None

    def _next_batch(self) -> DataBatch | None:
        raise NotImplementedError

    def iter_next(self) -> bool:
        batch = self._next_batch()
        if batch is not None:
            self.current_batch = batch
        return batch is not None

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return self.current_batch

    def _current(self) -> DataBatch:
        if self.current_batch is None:
            raise MXNetValueError(f"{type(self).__name__}: there is no batch yet. Call next().")
        return self.current_batch

    def getdata(self) -> Any:
        return self._current().data

    def getlabel(self) -> Any:
        return self._current().label

    def getindex(self) -> Any:
        return self._current().index

    def getpad(self) -> Any:
        return self._current().pad
