"""Giving up on tracing for a while, when Python state changes in call after call."""

from __future__ import annotations

from minigluon.core.modes import modes


class Backoff:
    """Decides when tracing is not worth it, because state changes again and again.

    After 8 such traces with few calls between them, the next 16 calls that need a trace get none,
    then the next 32, and so on up to 1,024. A trace that lasts puts an end to it. State that
    changes only in training does not hold up prediction.
    """

    def __init__(self) -> None:
        self.hits = 0  # Calls that a trace served, since the last of those traces.
        self.reason = ""  # For that trace.
        self._streak = self._calls_to_skip = 0
        self._in_training: set[bool] = set()

    def skips(self) -> bool:
        """Tell whether a call that has no trace is to go without."""
        if self.hits >= 16:
            self._streak = self._calls_to_skip = 0
        if self._calls_to_skip == 0 or modes.training not in self._in_training:
            return False
        self._calls_to_skip -= 1
        return True

    def note_retrace(self, reason: str) -> None:
        self._streak, self.hits, self.reason = self._streak + 1, 0, reason
        self._in_training.add(modes.training)
        if self._streak >= 8:
            self._calls_to_skip = 16 << min(self._streak - 8, 6)
