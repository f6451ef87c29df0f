"""A stream of one GPU, with the handles and the memory that work on it needs."""

from __future__ import annotations

import threading
from collections.abc import Hashable

from minigluon.backend.cuda import cublas, cudnn, driver
from minigluon.cache import LeastRecentlyUsed

INBOX_BYTES = 64 << 10  # CUDA sends this much from ordinary memory without waiting.
_PER_THREAD_STREAM = 2


class Queue:
    """Its parts are made on first use, when its device must be the current one."""

    def __init__(self, device: int, stream: int) -> None:
        self.device, self.stream = device, stream
        self._blas: cublas.Handle | None = None
        self._dnn: cudnn.Handle | None = None
        self._inbox: driver.Memory | None = None

    def blas(self) -> cublas.Handle:
        if self._blas is None:
            self._blas = cublas.Handle(self.stream)
        return self._blas

    def dnn(self) -> cudnn.Handle:
        if self._dnn is None:
            self._dnn = cudnn.Handle(self.stream)
        return self._dnn

    def inbox(self) -> int:
        """Return the fixed address at which a call's numbers, such as its rates, arrive."""
        if self._inbox is None:
            self._inbox = driver.allocate(INBOX_BYTES)
        return int(self._inbox.ptr)


_queues: LeastRecentlyUsed[Queue] = LeastRecentlyUsed(64)


def current(device: int) -> Queue:
    """Return the queue of CuPy's current stream. Use it inside `driver.using`."""
    stream = driver.current_stream()
    key: Hashable = (device, stream, threading.get_ident() if stream == _PER_THREAD_STREAM else 0)
    return _queues.get(key) or _queues.put(key, Queue(device, stream))
