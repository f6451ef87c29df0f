"""`DataLoader`: a dataset in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import DTYPES, MXNetIndexError, MXNetValueError
from minigluon.core import dialects
from minigluon.core.creation import array
from minigluon.core.internals import is_numpy
from minigluon.core.ndarray import NDArray
from minigluon.gluon.data.dataset import ArrayDataset, indexable
from minigluon.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from minigluon.support.arguments import integer, number, refuse

__all__ = ["DataLoader", "default_batchify_fn", "default_mp_batchify_fn"]


def __getattr__(name: str) -> Any:
    if name not in ("ForkingPickler", "_MultiWorkerIter", "_as_in_context"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from minigluon.gluon.data import pools  # Importing `multiprocessing` is slow.

    return getattr(pools, name)


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Stack samples along a new first axis; tuples give a list, with an array for each field.

    Dtypes are kept, so Python's floats become float64 and its integers int64.
    """
    if len(data) and isinstance(data[0], tuple):
        if any(not isinstance(sample, tuple) or len(sample) != len(data[0]) for sample in data):
            raise _unstackable("they differ in their number of fields")
        return [default_batchify_fn(field) for field in zip(*data)]
    if len(data) and isinstance(data[0], NDArray):
        return nd.np.stack(data) if is_numpy(data[0]) else dialects.to_current(nd.stack(*data))
    try:
        stacked = np.asarray(data)
    except ValueError:
        raise _unstackable("they differ in shape") from None
    return _as_batch(stacked)


default_mp_batchify_fn = default_batchify_fn  # Batches leave workers by pipe, not in shared memory.


def _as_batch(stacked: np.ndarray) -> NDArray:
    if stacked.dtype.name not in DTYPES:
        raise _unstackable(f"together they have the dtype {stacked.dtype}")
    return dialects.to_current(array(stacked, dtype=stacked.dtype))


def _unstackable(cause: str) -> MXNetValueError:
    return MXNetValueError(
        f"DataLoader: cannot stack the samples of a batch, since {cause}. "
        "Make them numeric arrays of one shape, or give a batchify_fn."
    )


def _gather(column: Any, indices: Sequence[int]) -> Any:
    """Return the batch of one column of an `ArrayDataset`; from an array, in a single read."""
    if isinstance(column, NDArray) or (type(column) is np.ndarray and column.dtype != object):
        rows = np.asarray(indices)
        if rows.ndim == 1 and rows.dtype.kind == "i":
            if isinstance(column, NDArray):
                return dialects.to_current(column[rows])
            return _as_batch(column.take(rows, 0))
    return default_batchify_fn([column[index] for index in indices])


class DataLoader:
    """Iterates over `dataset` in batches.

    `batch_sampler` gives each batch's indices. Without it they come from `sampler`, or in order,
    or shuffled, `batch_size` at a time, with `last_batch` as in `BatchSampler`. `batchify_fn`
    turns a list of samples into a batch.

    With `num_workers`, forked processes (threads, with `thread_pool`) work `prefetch` batches
    ahead, by default two each. The order stays the same. Waiting more than `timeout` seconds for
    a batch is an error. Unlike MXNet's, workers last for one pass, and each process has random
    streams of its own, which the seeds of the main process fix.

    `pin_memory`, `pin_device_id` and `auto_reload` are hints about speed, and change nothing.

    >>> [batch.shape for batch in DataLoader(ArrayDataset(np.zeros((5, 3))), batch_size=2)]
    [(2, 3), (2, 3), (1, 3)]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float | None = 120,
        auto_reload: bool = False,
    ) -> None:
        self._dataset = indexable("DataLoader", "dataset", dataset)
        if batch_sampler is None:
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
            elif shuffle:
                raise MXNetValueError("DataLoader: sampler sets the order, so leave out shuffle")
            batch_size = integer(self, "batch_size", batch_size, 1)
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        elif shuffle or any(given is not None for given in (batch_size, sampler, last_batch)):
            raise MXNetValueError(
                "DataLoader: batch_sampler sets the batches, so leave out batch_size, shuffle, "
                "sampler and last_batch"
            )
        if batchify_fn is not None and not callable(batchify_fn):
            refuse("DataLoader", "batchify_fn", "a function", batchify_fn)
        self._batch_sampler = batch_sampler
        self._batchify_fn = default_batchify_fn if batchify_fn is None else batchify_fn
        self._num_workers = integer(self, "num_workers", num_workers)
        self._prefetch = integer(
            self, "prefetch", 2 * num_workers if prefetch is None else prefetch
        )
        self._thread_pool, self._pin_memory = thread_pool, pin_memory
        self._timeout = None if timeout is None else number(self, "timeout", timeout, 0)

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        if not self._num_workers:
            return (self._load(indices) for indices in self._batch_sampler)
        from minigluon.gluon.data import workers  # Importing `multiprocessing` is slow.

        team = workers.Team(self._load, self._num_workers, self._thread_pool)
        return workers.in_order(team, self._batch_sampler, self._prefetch, self._timeout)

    def refresh(self) -> None:
        """Drop batches loaded for the next pass. Each pass here starts afresh, so none exist."""

    clean = refresh

    def _load(self, indices: Sequence[int]) -> Any:
        dataset = self._dataset
        plain = type(dataset).__getitem__ is ArrayDataset.__getitem__
        if not plain or self._batchify_fn is not default_batchify_fn:
            return self._batchify_fn([dataset[index] for index in indices])
        try:
            fields = [_gather(column, indices) for column in dataset._data]
        except IndexError as error:
            raise MXNetIndexError(f"DataLoader: a sampled index fails: {error}") from error
        return fields if len(fields) > 1 else fields[0]
