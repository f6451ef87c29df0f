"""What the current thread is doing: recording, training, tracing."""

from __future__ import annotations

import threading
from typing import Any, Protocol

from minigluon.context import Context
from minigluon.ops import precision
from minigluon.ops.registry import Operator


class ActiveTrace(Protocol):
    """What arrays ask of a `tracing.trace.Trace`, which lies above them and documents these.

    Code above the tracer gets the trace itself from `tracing.active.open_trace`.
    """

    ctx: Context
    typed: bool
    passed_for_arrays: bool
    observer: Any
    tape: Any

    def apply(
        self,
        op: Operator,
        arguments: dict[str, Any],
        attributes: dict[str, Any],
        ctx: Context | None,
        out: Any,
        name: str | None,
    ) -> Any: ...
    def assign(self, target: Any, key: Any, value: Any) -> None: ...
    def check_readable(self, array: Any) -> None: ...
    def is_readable(self, array: Any) -> bool: ...
    def length_of(self, part: slice) -> int: ...
    def made_here(self, array: Any) -> None: ...
    def note_view(self, view: Any, base: Any) -> None: ...
    def refuse(self, reason: str) -> None: ...
    def symbol_for(self, array: Any, name: str | None = None) -> Any: ...


class _Modes(threading.local):
    recording = False
    training = False
    trace: ActiveTrace | None = None  # It takes over every operator call.


modes = _Modes()


def mode_key() -> tuple[bool, precision.Policy | None]:
    """Return the modes that decide what an operator computes, for the key of any cache of calls."""
    return modes.training, precision.current.policy
