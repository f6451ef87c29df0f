"""Samplers: the order in which a dataset's indices are visited."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from minigluon.support.arguments import choice, integer

__all__ = ["BatchSampler", "FilterSampler", "RandomSampler", "Sampler", "SequentialSampler"]


class Sampler:
    """The base of samplers. A subclass defines `__iter__` and `__len__`."""

    # For a `Checkpoint`: the attributes that only the constructor sets, and of the others those
    # that one rank may take from another's file.
    _not_saved: tuple[str, ...] = ()
    _same_on_all_ranks: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")


class SequentialSampler(Sampler):
    """The `length` indices from `start` on, in order."""

    _not_saved = ("_length", "_start")

    def __init__(self, length: int, start: int = 0) -> None:
        self._length, self._start = integer(self, "length", length), integer(self, "start", start)

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._start, self._start + self._length))

    def __len__(self) -> int:
        return self._length


class RandomSampler(Sampler):
    """The indices below `length`, in a new order each time. `np.random.seed` fixes the orders."""

    _not_saved = ("_length",)

    def __init__(self, length: int) -> None:
        self._length = integer(self, "length", length)

    def __iter__(self) -> Iterator[int]:
        return iter(np.random.permutation(self._length).tolist())

    def __len__(self) -> int:
        return self._length


class FilterSampler(Sampler):
    """The indices of the samples of `dataset` for which `fn(sample)` is true."""

    _not_saved = ("_indices",)

    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        self._indices = [index for index in range(len(dataset)) if fn(dataset[index])]

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class BatchSampler(Sampler):
    """Lists of `batch_size` indices from `sampler`.

    `last_batch` says what becomes of a short last list: "keep" it, "discard" it, or "rollover"
    its indices to the start of the next pass.

    >>> batches = BatchSampler(SequentialSampler(5), 3, "rollover")
    >>> list(batches), list(batches)
    ([[0, 1, 2]], [[3, 4, 0], [1, 2, 3]])
    """

    _not_saved = ("_batch_size", "_last_batch")

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        self._sampler = sampler
        self._batch_size = integer(self, "batch_size", batch_size, 1)
        self._last_batch = choice(self, "last_batch", last_batch, ("keep", "discard", "rollover"))
        self._left_over: list[int] = []

    def __iter__(self) -> Iterator[list[int]]:
        batch, self._left_over = self._left_over, []
        for index in self._sampler:
            batch.append(index)
            if len(batch) >= self._batch_size:
                yield batch
                batch = []
        if self._last_batch == "rollover":
            self._left_over = batch
        elif self._last_batch == "keep" and batch:
            yield batch

    def __len__(self) -> int:
        full, rest = divmod(len(self._left_over) + len(self._sampler), self._batch_size)
        return full + (rest > 0 and self._last_batch == "keep")
