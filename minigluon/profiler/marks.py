"""Users' own spans, counts and moments. They are recorded only while the profiler runs."""

from __future__ import annotations

from time import perf_counter_ns

from minigluon.base import MXNetError
from minigluon.profiler.record import record
from minigluon.support.arguments import integer, refuse
from minigluon.support.config import settings

_SCOPES = {"global": "g", "process": "p", "thread": "t", "task": "t", "marker": "t"}


class _Named:
    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            refuse(self, "name", "a string", name)
        self.name = name

    def __str__(self) -> str:
        return self.name

    def _domain(self, domain: Domain) -> Domain:
        if not isinstance(domain, Domain):
            refuse(self, "domain", "a profiler.Domain", domain)
        return domain


class Domain(_Named):
    """A heading for tasks, frames, counters and markers."""

    def new_task(self, name: str) -> Task:
        return Task(self, name)

    def new_frame(self, name: str) -> Frame:
        return Frame(self, name)

    def new_counter(self, name: str, value: int | None = None) -> Counter:
        return Counter(self, name, value)

    def new_marker(self, name: str) -> Marker:
        return Marker(self, name)


class _Span(_Named):
    _category = "event"
    _start: int | None = None

    def start(self) -> None:
        """Begin the span. `with` does this, and `stop` too."""
        self._start = perf_counter_ns()

    def stop(self) -> None:
        """End the span, and record it."""
        if self._start is None:
            raise MXNetError(f"{type(self).__name__} {self.name!r}: call start() before stop()")
        if settings.profile:
            record.span(self._category, self.name, self._start, perf_counter_ns())

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()


class Event(_Span):
    """A span of time that belongs to no domain."""


class Task(_Span):
    """A span of time for one piece of work."""

    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name)
        self._category = self._domain(domain).name


class Frame(_Span):
    """A span of time for one round of a loop."""

    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name)
        self._category = f"{self._domain(domain).name},frame"


class Counter(_Named):
    """An integer that the trace plots. As in MXNet, the table has it in thousands."""

    def __init__(self, domain: Domain, name: str, value: int | None = None) -> None:
        super().__init__(name)
        self.domain, self._value = self._domain(domain), 0
        if value is not None:
            self.set_value(value)

    def set_value(self, value: int) -> None:
        self._value = integer(self, "value", value, -(2**63), 2**64)
        if settings.profile:
            args = {self.name: self._value}
            record.event("C", self.domain.name, self.name, perf_counter_ns(), args=args)
            record.count("Time", self.domain.name, self.name, self._value / 1e3)

    def increment(self, delta: int = 1) -> None:
        self.set_value(self._value + delta)

    def decrement(self, delta: int = 1) -> None:
        self.set_value(self._value - delta)

    def __iadd__(self, delta: int) -> Counter:
        self.increment(delta)
        return self

    def __isub__(self, delta: int) -> Counter:
        self.decrement(delta)
        return self


class Marker(_Named):
    """A moment in the trace."""

    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name)
        self.domain = self._domain(domain)

    def mark(self, scope: str = "process") -> None:
        """Record this moment. The `scope`, such as "thread", sets how far its line is drawn."""
        if scope not in _SCOPES:
            refuse(self, "scope", f"one of {', '.join(_SCOPES)}", scope)
        if settings.profile:
            category = f"{self.domain.name},instant_marker"
            record.event("i", category, self.name, perf_counter_ns(), s=_SCOPES[scope])
