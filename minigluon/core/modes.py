"""What the current thread is doing: recording, training, tracing."""

from __future__ import annotations

import threading
from typing import Any

from minigluon.ops import precision


class _Modes(threading.local):
    recording = False
    training = False
    trace: Any = None  # The `tracing.trace.Trace` that takes over every operator call.


modes = _Modes()


def mode_key() -> tuple[bool, precision.Policy | None]:
    """Return the modes that decide what an operator computes, for the key of any cache of calls."""
    return modes.training, precision.current.policy
