"""Datasets: samples by index, and lazy views of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any

from minigluon.base import MXNetValueError
from minigluon.core.ndarray import NDArray
from minigluon.gluon.data.sampler import FilterSampler
from minigluon.support.arguments import integer

__all__ = ["ArrayDataset", "Dataset", "SimpleDataset"]


class Dataset:
    """The base of datasets. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def filter(self, fn: Callable[[Any], Any]) -> Dataset:
        """Return the samples for which `fn(sample)` is true. Each is read once, now."""
        return self.sample(FilterSampler(_function("filter", fn), self))

    def shard(self, num_shards: int, index: int) -> Dataset:
        """Return part `index` of `num_shards` runs of samples; the first may be one longer."""
        size, longer = divmod(len(self), integer("shard", "num_shards", num_shards, 1))
        start = integer("shard", "index", index, 0, num_shards - 1) * size + min(index, longer)
        return _Subset(self, range(start, start + size + (index < longer)))

    def take(self, count: int | None) -> Dataset:
        """Return the first `count` samples, or all if there are fewer or `count` is None."""
        count = len(self) if count is None else integer("take", "count", count)
        return _Subset(self, range(min(count, len(self))))

    def sample(self, sampler: Iterable[int]) -> Dataset:
        """Return the samples at the indices of one pass over `sampler`."""
        if not isinstance(sampler, Iterable):
            raise MXNetValueError(f"sample: sampler must give indices, got {sampler!r}")
        return _Subset(self, list(iter(sampler)))

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> Dataset:
        """Return the dataset of `fn(sample)`; a tuple is unpacked into arguments.

        `fn` runs at every read, or with `lazy=False` once for each sample, now.

        >>> ArrayDataset([1, 2], [10, 20]).transform(lambda x, y: x + y)[1]
        22
        """
        view = _Transformed(self, _function("transform", fn))
        return view if lazy else SimpleDataset([view[index] for index in range(len(view))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> Dataset:
        """Do as `transform` to the first field of each sample, and keep the others."""
        return self.transform(functools.partial(_on_first, _function("transform_first", fn)), lazy)


class SimpleDataset(Dataset):
    """The items of a list, or of anything else that has a length and takes an index."""

    def __init__(self, data: Any) -> None:
        self._data = indexable("SimpleDataset", "data", data)

    def __getitem__(self, idx: int) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


class ArrayDataset(Dataset):
    """Arrays, lists or datasets of one length, side by side: sample i is `(x[i], y[i], ...)`.

    With one argument, it is `x[i]`. The items of an `NDArray` vector are NumPy scalars.
    """

    def __init__(self, *args: Any) -> None:
        lengths = [len(indexable("ArrayDataset", "each argument", column)) for column in args]
        if len(set(lengths)) != 1:
            raise MXNetValueError(
                f"ArrayDataset: expected one or more arrays of one length, got lengths {lengths}"
            )
        self._length = lengths[0]
        self._data = [
            column.asnumpy() if isinstance(column, NDArray) and column.ndim == 1 else column
            for column in args
        ]

    def __getitem__(self, idx: int) -> Any:
        fields = tuple(column[idx] for column in self._data)
        return fields if len(fields) > 1 else fields[0]

    def __len__(self) -> int:
        return self._length


class _Subset(Dataset):
    def __init__(self, dataset: Dataset, indices: Sequence[int]) -> None:
        self._dataset, self._indices = dataset, indices

    def __getitem__(self, idx: int) -> Any:
        return self._dataset[self._indices[idx]]

    def __len__(self) -> int:
        return len(self._indices)


class _Transformed(Dataset):
    def __init__(self, dataset: Dataset, fn: Callable[..., Any]) -> None:
        self._data, self._fn = dataset, fn

    def __getitem__(self, idx: int) -> Any:
        sample = self._data[idx]
        return self._fn(*sample) if isinstance(sample, tuple) else self._fn(sample)

    def __len__(self) -> int:
        return len(self._data)


def indexable(caller: str, argument: str, data: Any) -> Any:
    """Return `data`, if it can serve as a dataset."""
    if not (isinstance(data, Sized) and hasattr(data, "__getitem__")):
        raise MXNetValueError(
            f"{caller}: {argument} must have a length and take an index, got "
            f"{type(data).__name__}. Make a list of it."
        )
    return data


def _function(caller: str, fn: Any) -> Any:
    if not callable(fn):
        raise MXNetValueError(f"{caller}: fn must be a function, got {type(fn).__name__}")
    return fn


def _on_first(fn: Callable[[Any], Any], first: Any, *others: Any) -> Any:
    return (fn(first), *others) if others else fn(first)
