"""The state of the simulated driver, and the counts that tests read."""

from __future__ import annotations

import collections
import contextlib
import os
import threading
from collections.abc import Iterator

from simulated_gpu import memory

# The host's calls: "launches", "products", "convolutions", "graphs", "copies", and its "waits".
counts: collections.Counter[str] = collections.Counter()
peers: set[tuple[int, int]] = set()
contexts: set[int] = set()  # The devices on which CUDA has taken memory for this process.
_MESSAGES = {
    3: "cudaErrorInitializationError: initialization error",
    35: "cudaErrorInsufficientDriver: CUDA driver version is insufficient for CUDA runtime version",
    100: "cudaErrorNoDevice: no CUDA-capable device is detected",
    101: "cudaErrorInvalidDevice: invalid device ordinal",
    704: "cudaErrorPeerAccessAlreadyEnabled: peer access is already enabled",
}
_started_in: int | None = None


class CUDARuntimeError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(_MESSAGES[status])
        self.status = status


class _PerThread(threading.local):
    device = 0
    has_context = False


thread = _PerThread()


@contextlib.contextmanager
def idle() -> Iterator[None]:
    """For a while, only count work, and check no memory. What is left is the host's own time."""
    memory.is_watched = False
    try:
        yield
    finally:
        memory.is_watched = True


def start() -> int:
    """Return the number of devices, or fail as any call into CUDA would."""
    global _started_in
    if os.environ.get("SIMULATED_GPU_NO_DRIVER"):
        raise CUDARuntimeError(35)
    _started_in = _started_in or os.getpid()
    if _started_in != os.getpid():
        raise CUDARuntimeError(3)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
    count = sum(str(device) in visible for device in range(memory.DEVICES))
    if not count:
        raise CUDARuntimeError(100)
    return count


def select(device: int) -> None:
    """Make `device` this thread's. As cudaSetDevice does, that gives it a context."""
    if not 0 <= device < start():
        raise CUDARuntimeError(101)
    thread.device, thread.has_context = device, True
    contexts.add(device)


def current() -> int:
    """Return this thread's device."""
    start()
    return thread.device
