"""The double of `cupy.cuda.stream`."""

from __future__ import annotations

from typing import Any

from simulated_gpu import Fault, machine, streams


class Event:
    def __init__(self, disable_timing: bool = False) -> None:
        self.marked: Any = None


class Stream:
    def __init__(self, null: bool = False, non_blocking: bool = False) -> None:
        if null == non_blocking:
            raise Fault(
                "only the default stream, and those that it does not wait for, are simulated"
            )
        machine.start()
        self.ptr = 0 if null else streams.new_handle()

    def record(self, event: Event) -> Event:
        event.marked = streams.mark(self.ptr)
        return event

    def wait_event(self, event: Event) -> None:
        streams.wait(self.ptr, event.marked)


class _Default(Stream):
    ptr = 0

    def __init__(self) -> None:
        """Unlike a new stream, it starts nothing."""


def get_current_stream() -> Stream:
    return _Default()
