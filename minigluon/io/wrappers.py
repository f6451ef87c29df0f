"""Iterators over other iterators."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from minigluon.base import MXNetError, MXNetValueError
from minigluon.io.io import DataBatch, DataDesc, WholeBatchIter
from minigluon.support.arguments import integer

Renamings = Sequence[Mapping[str, str]] | None


def _next_or_none(batches: Any) -> DataBatch | None:
    try:
        return batches.next()
    except StopIteration:
        return None


class ResizeIter(WholeBatchIter):
    """`size` batches a pass from `data_iter`, which starts again whenever it ends.

    Without `reset_internal`, a new pass goes on where the last one stopped.
    """

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.reset_internal = data_iter, reset_internal
        self.size, self.cur = integer(self, "size", size), 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def _next_batch(self) -> DataBatch | None:
        if self.cur == self.size:
            return None
        self.cur += 1
        if (batch := _next_or_none(self.data_iter)) is None:
            self.data_iter.reset()
            batch = _next_or_none(self.data_iter)
        return batch


class PrefetchingIter(WholeBatchIter):
    """Joins the batches of `iters`, each of which works one batch ahead in a thread.

    `rename_data` and `rename_label` hold a dict of new names for each iterator. An error in a
    thread is raised by `next`.
    """

    def __init__(
        self, iters: Any, rename_data: Renamings = None, rename_label: Renamings = None
    ) -> None:
        self.iters = iters if isinstance(iters, list) else [iters]
        self.n_iter = integer(self, "the number of iterators", len(self.iters), 1)
        self.rename_data, self.rename_label = rename_data, rename_label
        super().__init__(self.provide_data[0][1][0])
        self._process = 0
        self._work_ahead()

    def _work_ahead(self) -> None:
        if self._process != os.getpid():  # A fork leaves the threads behind.
            self._threads, self._process = ThreadPoolExecutor(self.n_iter), os.getpid()
        self._ahead = [self._threads.submit(_next_or_none, batches) for batches in self.iters]

    def _described(self, what: str, renamings: Renamings) -> list[Any]:
        lists = [getattr(batches, what) for batches in self.iters]
        if renamings is None:
            return [entry for entries in lists for entry in entries]
        return [
            DataDesc(names[entry[0]], entry[1], **getattr(entry, "__dict__", {}))
            for names, entries in zip(renamings, lists)
            for entry in entries
        ]

    @property
    def provide_data(self) -> list[Any]:
        """The descriptions of all iterators' data."""
        return self._described("provide_data", self.rename_data)

    @property
    def provide_label(self) -> list[Any]:
        """The descriptions of all iterators' labels."""
        return self._described("provide_label", self.rename_label)

    def reset(self) -> None:
        for future, batches in zip(self._ahead, self.iters):
            if self._process == os.getpid():
                future.exception()  # Waits. A batch that nobody asked for fails nobody.
            batches.reset()
        self._work_ahead()

    def _next_batch(self) -> DataBatch | None:
        if self._process != os.getpid():
            raise MXNetError("PrefetchingIter: after a fork, call reset() before the first batch")
        results = [future.result() for future in self._ahead]
        batches = [batch for batch in results if batch is not None]
        if not batches:
            return None
        if len(batches) < len(results) or len({batch.pad for batch in batches}) > 1:
            raise MXNetValueError("PrefetchingIter: the iterators differ in number of samples")
        described = self.provide_data, self.provide_label
        self._work_ahead()
        first = batches[0]
        data = [array for batch in batches for array in batch.data]
        label = [array for batch in batches for array in batch.label or ()]
        return DataBatch(data, label, first.pad, first.index, first.bucket_key, *described)
