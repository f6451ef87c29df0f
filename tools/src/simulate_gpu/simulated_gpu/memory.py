"""The memory of both devices, with a stamp for each byte that says what it may be used for."""

from __future__ import annotations

import collections
import mmap
import os
import threading

import numpy as np

from simulated_gpu import Fault

DEVICES = 2
CAPACITY = 2**31  # Of each device.
ARENA = 2**34  # The addresses of each device, since sizes are rounded up and blocks lie apart.
UNOWNED, UNSET, SET = range(3)  # As in runtime.cpp.
_POISON = 0x7FF5  # Repeated, it is a NaN in every floating type.
_GUARD = 4096  # Unowned bytes before each block.
_NO_RESERVE = 0x4000


def _reserve(size: int) -> np.ndarray:
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE), np.uint8)


data = _reserve(DEVICES * ARENA)
stamps = _reserve(4 * DEVICES * ARENA).view(np.uint32)
BASE = data.ctypes.data
limit = int(os.environ.get("SIMULATED_GPU_MEMORY") or CAPACITY)
used, peaks = [0] * DEVICES, [0] * DEVICES
is_watched = True  # See `machine.idle`.
_ends = [device * ARENA for device in range(DEVICES)]
_spare: dict[tuple[int, int], collections.deque[int]] = collections.defaultdict(collections.deque)
_lock = threading.RLock()


class Block:
    """An allocation. It holds poison until it is written, and is freed with this object."""

    def __init__(self, device: int, size: int) -> None:
        self.device_id, self.size, self._room = device, size, max(512, 1 << (size - 1).bit_length())
        with _lock:
            self._spare = _spare[device, self._room]
            # Small blocks rest a while, so that a stale pointer finds them unowned.
            if len(self._spare) * self._room > 2**16:
                self._offset = self._spare.popleft()
            else:
                self._offset = _ends[device] + _GUARD
                _ends[device] = self._offset + self._room
            used[device] += size
            peaks[device] = max(peaks[device], used[device])
        self.ptr = BASE + self._offset
        self._stamps, self._used = stamps[:0], used
        if is_watched:
            data[self._offset : self._offset + size + size % 2].view(np.uint16)[:] = _POISON
            self._stamps = stamps[self._offset : self._offset + size]
            self._stamps[:] = UNSET

    def __del__(self) -> None:  # It uses no globals, which may be gone when Python exits.
        self._stamps.fill(0)
        self._used[self.device_id] -= self.size
        self._spare.append(self._offset)


def span(address: int, size: int, device: int, what: str) -> slice:
    """Return where `size` bytes lie in `data` and `stamps`, if `device` has allocated them."""
    if not is_watched:
        return slice(0, 0)
    start = address - BASE
    if size and not 0 <= start < DEVICES * ARENA:
        raise Fault(f"{what} is a host pointer")
    if size and start // ARENA != device:
        raise Fault(f"{what} is another device's memory, but the work is on device {device}")
    if size and not stamps[start : start + size].all():
        raise Fault(f"{what} goes out of bounds")
    return slice(start, start + size)


def copy(target: slice, source: slice) -> None:
    """Copy between two spans. What was unset stays so."""
    if source.start < target.stop and target.start < source.stop:
        raise Fault("the source and the target of a copy overlap")
    data[target], stamps[target] = data[source], stamps[source]


def settle() -> None:
    """Forget when each byte was written, so that the clock may start again."""
    for device, end in enumerate(_ends):
        written = stamps[device * ARENA : end]
        written[written > SET] = SET
