"""The private parts of MXNet's loader, from which libraries build loaders over pools of their own.

`dataloader` offers these names. `DataLoader` itself uses none of them.
"""

from __future__ import annotations

import multiprocessing
import pickle
import time
from collections.abc import Callable, Iterable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from minigluon.context import Context, cpu_pinned
from minigluon.core.ndarray import NDArray
from minigluon.gluon.data import workers

__all__ = ["ForkingPickler", "_MultiWorkerIter", "_as_in_context"]


def _as_in_context(data: Any, ctx: Context) -> Any:
    """Return an array, or nested lists of arrays, on `ctx`."""
    if isinstance(data, list | tuple):
        return [_as_in_context(part, ctx) for part in data]
    return data.as_in_context(ctx) if isinstance(data, NDArray) else data


def _load(indices: Iterable[int], batchify_fn: Callable[..., Any], dataset: Any) -> Any:
    return batchify_fn([dataset[index] for index in indices])


class _MultiWorkerIter:
    """One pass over `worker_fn(indices, batchify_fn, dataset)`, run in `worker_pool`.

    Without a `dataset`, the workers hold their own, and `worker_fn` returns its batch pickled.
    Subclasses replace `_push_next`, so the attributes have MXNet's names.
    """

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: Callable[..., Any],
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Callable[..., Any] = _load,
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: Any = None,
        timeout: float | None = 120,
    ) -> None:
        self._worker_pool, self._worker_fn, self._batchify_fn = worker_pool, worker_fn, batchify_fn
        self._batch_sampler, self._iter = batch_sampler, iter(batch_sampler)
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._dataset, self._timeout = dataset, timeout
        self._data_loader = data_loader  # Its end would close the pool.
        self._data_buffer: dict[int, Any] = {}
        self._sent_idx = self._rcvd_idx = 0
        # A pool replaces a dead process in silence, and never answers the task that it had.
        self._processes = list(getattr(worker_pool, "_pool", ()))
        for _ in range(prefetch):
            self._push_next()

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> _MultiWorkerIter:
        return self

    def _push_next(self) -> None:
        if (indices := next(self._iter, None)) is not None:
            task = indices, self._batchify_fn, self._dataset
            self._data_buffer[self._sent_idx] = self._worker_pool.apply_async(self._worker_fn, task)
            self._sent_idx += 1

    def _wait_for(self, answer: multiprocessing.pool.AsyncResult[Any]) -> Any:
        start = time.monotonic()
        while not answer.ready():
            for process in self._processes:
                if process.exitcode:
                    raise workers.died(process.exitcode)
            if self._timeout is not None and time.monotonic() - start > self._timeout:
                raise workers.timed_out(self._timeout)
            answer.wait(workers.POLL_SECONDS)
        return answer.get()

    def __next__(self) -> Any:
        self._push_next()
        if self._rcvd_idx == self._sent_idx:
            raise StopIteration
        self._rcvd_idx += 1
        batch = self._wait_for(self._data_buffer.pop(self._rcvd_idx - 1))
        if self._dataset is None:
            batch = pickle.loads(batch)
        return _as_in_context(batch, cpu_pinned(self._pin_device_id)) if self._pin_memory else batch

    next = __next__
