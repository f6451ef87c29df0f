"""Failed checks on a GPU. A kernel leaves a number in device memory, and a later read raises it.

Raising at once would make every step wait for the device, and an assert would end the process.
"""

from __future__ import annotations

from minigluon.base import MXNetError, int32
from minigluon.compiler.backend.cuda import driver
from minigluon.support import forking

_LATE = " (A GPU reports this late. Do not use what was computed from that call.)"

_complaints: list[tuple[type[MXNetError], str]] = []  # Number 1 is the first.
_numbers: dict[tuple[type[MXNetError], str], int] = {}
_flags: dict[int, driver.Memory] = {}
_unread: set[int] = set()
_lock = forking.module_lock()

forking.at_fork(after_in_child=_unread.clear)


def number_of(complaint: MXNetError) -> int:
    """Return the number that stands for `complaint` in a flag."""
    key = type(complaint), str(complaint)
    with _lock:
        if key not in _numbers:
            _complaints.append(key)
            _numbers[key] = len(_complaints)
        return _numbers[key]


def flag(device: int) -> driver.Memory:
    """Return the flag of `device`, which must be the current one."""
    if device not in _flags:
        memory = driver.allocate(int32.itemsize)
        driver.clear(memory, int32.itemsize)
        _flags.setdefault(device, memory)
    return _flags[device]


def note_launch(device: int) -> None:
    """Note that a kernel which may set the flag has been started."""
    _unread.add(device)


def raise_pending() -> None:
    """Wait for the devices that have run checks, and raise the first that failed, once."""
    for device in sorted(_unread):
        _unread.discard(device)
        with driver.using(device):
            (number,) = driver.download(_flags[device], int32.itemsize).view(int32)
            if number:
                driver.clear(_flags[device], int32.itemsize)
                kind, message = _complaints[number - 1]
                raise kind(message + _LATE)
