"""Host arrays, the large ones from a pool: page faults on fresh memory cost more than an add.

A block is lent as a flat array, the lease, which NumPy makes the `base` of every view. The block
comes back when the lease dies.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import itertools
import math
import mmap
import threading
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minigluon.base import DType, MXNetError, Shape, uint8
from minigluon.support import forking

POOLED_BYTES = 128 << 10  # Below this, malloc reuses memory well enough.
MOST_IDLE_BYTES = 1 << 30
_ALWAYS_KEPT_BYTES = 32 << 20
_HUGE_PAGE_BYTES = 4 << 20


class OutOfMemoryError(MXNetError, MemoryError):
    """The system refused memory."""


class _Block(NamedTuple):
    pages: mmap.mmap
    start: int
    size: int


def _size_class(size: int) -> int:
    """Round up to one of four sizes for each power of two."""
    step = 1 << (size.bit_length() - 3)
    return -(-size // step) * step


class _Pool:
    """Idle blocks by size class and by age.

    The garbage collector may end a lease while its own thread holds the lock, so `_take_back`
    queues the block, and never waits for a lock that it sees held.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.lent: dict[int, tuple[weakref.ref[np.ndarray], _Block]] = {}
        self.returned: collections.deque[_Block] = collections.deque()
        self.by_size: dict[int, collections.deque[_Block]] = {}
        self.by_age: dict[_Block, None] = {}
        self.idle_bytes = self.lent_bytes = self.peak_bytes = 0
        self.swing_bytes = 0  # The furthest that `lent_bytes` has fallen from its peak.
        # Arrays that all began on a page boundary would compete for the same cache sets.
        self.starts = itertools.cycle(64 * (line * 23 % 64) for line in range(64))

    def lend(self, size: int, zeroed: bool = False) -> np.ndarray:
        size = _size_class(size)
        block = None
        if not self.lock.locked():
            with self.lock:
                block = self._reuse(size)
        is_fresh, block = block is None, block or self._map(size)
        lease = np.ndarray(block.size, uint8, block.pages, block.start)
        if zeroed and not is_fresh:
            lease.fill(0)
        watcher = weakref.ref(lease, self._take_back)
        self.lent[id(watcher)] = watcher, block
        self.lent_bytes += block.size
        return lease

    def _reuse(self, size: int) -> _Block | None:
        """Take the most recently used block of the smallest class that fits without much waste."""
        if self.returned:
            self._shelve()
        fit = size
        while fit <= 2 * size:
            if blocks := self.by_size.get(fit):
                block = blocks.pop()
                del self.by_age[block]
                self.idle_bytes -= fit
                return block
            fit = _size_class(fit + 1)
        # The pool is about to grow. Weights never come back, so a step needs only the swing. Idle
        # blocks beyond that are of sizes that have gone out of use.
        self._trim(max(_ALWAYS_KEPT_BYTES, self.swing_bytes))
        return None

    def _map(self, size: int) -> _Block:
        start = next(self.starts)
        for _ in range(2):
            try:
                pages = mmap.mmap(-1, start + size, access=mmap.ACCESS_COPY)  # Private to a fork.
            except (OSError, OverflowError, MemoryError):
                self.clear()
                continue
            if size >= _HUGE_PAGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
                with contextlib.suppress(OSError):
                    pages.madvise(mmap.MADV_HUGEPAGE)
            return _Block(pages, start, size)
        raise MemoryError

    def _take_back(self, watcher: weakref.ref[np.ndarray]) -> None:
        _, block = self.lent.pop(id(watcher))
        self.peak_bytes = max(self.peak_bytes, self.lent_bytes)
        self.lent_bytes -= block.size
        self.swing_bytes = max(self.swing_bytes, self.peak_bytes - self.lent_bytes)
        self.returned.append(block)
        if not self.lock.locked():
            with self.lock:
                self._shelve()

    def _shelve(self) -> None:
        while self.returned:
            block = self.returned.popleft()
            if block.size > MOST_IDLE_BYTES:
                continue
            self.by_age[block] = None
            if block.size not in self.by_size:
                self.by_size[block.size] = collections.deque()
            self.by_size[block.size].append(block)
            self.idle_bytes += block.size
        if self.idle_bytes > MOST_IDLE_BYTES:
            self._trim(MOST_IDLE_BYTES)

    def _trim(self, limit: int) -> None:
        while self.by_age and self.idle_bytes > limit:
            oldest = next(iter(self.by_age))
            del self.by_age[oldest]
            self.by_size[oldest.size].popleft()
            self.idle_bytes -= oldest.size

    def clear(self) -> None:
        with self.lock:
            self.returned.clear()
            self.by_size, self.by_age = {}, {}
            self.idle_bytes = self.peak_bytes = self.swing_bytes = 0

    def restart(self) -> None:
        """Start afresh in a forked child, where the lock's holder does not exist."""
        self.lock = threading.Lock()
        self.clear()


_pool = _Pool()
atexit.register(_pool.lent.clear)  # An array may outlive this module, and must not call into it.
forking.at_fork(after_in_child=_pool.restart)


def empty(shape: Shape, dtype: DType, zeroed: bool = False) -> np.ndarray:
    """Return an uninitialised row-major array, aligned to 64 bytes from `POOLED_BYTES` up.

    If it is to be `zeroed`, pages that are new take no memory until they are written.
    """
    size = math.prod(shape) * dtype.itemsize
    try:
        if size < POOLED_BYTES:
            return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
        return np.ndarray(shape, dtype, _pool.lend(size, zeroed))
    except MemoryError:
        raise OutOfMemoryError(
            f"out of memory: {dtype.name}{list(shape)} needs {size:,} bytes. "
            "Use smaller arrays, or drop those that are no longer needed."
        ) from None


def allocator(shape: Shape, dtype: DType) -> Callable[[], np.ndarray]:
    """Return the quickest way to call `empty(shape, dtype)` again and again."""
    small = math.prod(shape) * dtype.itemsize < POOLED_BYTES
    return functools.partial(np.empty if small else empty, shape, dtype)


def empty_cache() -> None:
    """Give the idle blocks back to the system."""
    _pool.clear()


def idle_bytes() -> int:
    """Return how much memory the pool holds that no array uses."""
    return _pool.idle_bytes
