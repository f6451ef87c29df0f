"""Noticing that a rank has lost touch with the others, as when a cable is pulled.

MPI waits for ever then, and to the waiting rank that looks like a slow one. So a thread of each
rank takes part in a small exchange about once a second, whatever its program is doing.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

_REST_SECONDS, _LOOK_SECONDS = 1.0, 0.05


class Heartbeat:
    """Calls `on_silence` in a thread, if an exchange among `ranks` takes longer than `seconds`."""

    def __init__(self, mpi: Any, ranks: Any, seconds: int, on_silence: Callable[[], None]) -> None:
        self._mpi, self._ranks = mpi, ranks.Dup()
        self._seconds, self._on_silence = seconds, on_silence
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="minigluon-heartbeat", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Return once all ranks have called this."""
        self._leaving.set()
        self._thread.join()

    def _beat(self) -> None:
        all_leave = np.zeros(1, np.int32)
        while not all_leave[0]:
            all_leave[0] = self._leaving.wait(_REST_SECONDS)
            request = self._ranks.Iallreduce(self._mpi.IN_PLACE, all_leave, self._mpi.MIN)
            if not self._completes(request):
                self._on_silence()
                return

    def _completes(self, request: Any) -> bool:
        """Count looks rather than read a clock, so that a job which was suspended can go on."""
        for _ in range(round((self._seconds + _REST_SECONDS) / _LOOK_SECONDS)):
            if request.Test():
                return True
            time.sleep(_LOOK_SECONDS)
        return False
