"""What the current thread is doing: recording, training, tracing."""

from __future__ import annotations

import threading
from typing import Any


class _Modes(threading.local):
    recording = False
    training = False
    trace: Any = None  # The `tracing.trace.Trace` that takes over every operator call.


modes = _Modes()
