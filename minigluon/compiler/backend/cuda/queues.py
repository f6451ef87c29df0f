"""A stream of one GPU, with the handles and the memory that work on it needs."""

from __future__ import annotations

import functools
import threading
from collections.abc import Hashable

from minigluon.compiler.backend.cuda import cublas, cudnn, driver
from minigluon.support.cache import LeastRecentlyUsed

INBOX_BYTES = 64 << 10  # CUDA sends this much from ordinary memory without waiting.
_PER_THREAD_STREAM = 2
# The streams of a device share its handles, so a capture finds them warmed up by plain runs.
_blas_of = functools.cache(lambda device: cublas.Handle())
_dnn_of = functools.cache(lambda device: cudnn.Handle())


class Queue:
    """Its parts are made on first use, when its device must be the current one."""

    def __init__(self, device: int, stream: int) -> None:
        self.device, self.stream = device, stream
        self._workspace: driver.Memory | None = None
        self._inbox: driver.Memory | None = None

    def blas(self) -> cublas.Handle:
        if self._workspace is None:
            self._workspace = driver.allocate(cublas.WORKSPACE_BYTES)
        handle = _blas_of(self.device)
        handle.move_to(self.stream, self._workspace.ptr)
        return handle

    def dnn(self) -> cudnn.Handle:
        handle = _dnn_of(self.device)
        handle.move_to(self.stream)
        return handle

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
