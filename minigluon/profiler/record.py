"""What the profiler has seen: events for the trace, and totals for the table."""

from __future__ import annotations

import collections
import dataclasses
import json
import math
import os
import threading
from typing import Any

from minigluon.compiler.debug.timing import Work
from minigluon.support import forking

MOST_EVENTS = 500_000  # The trace keeps the latest. The totals count all.
ORDERS = ("total", "avg", "min", "max", "count")
_UNITS = {"Time": "ms", "Memory": "kB"}
_MOST_NAMES = 6


@dataclasses.dataclass
class _Tally:
    count: int = 0
    total: float = 0
    min: float = math.inf
    max: float = -math.inf

    @property
    def avg(self) -> float:
        return self.total / self.count

    def add(self, amount: float) -> None:
        self.count, self.total = self.count + 1, self.total + amount
        self.min, self.max = min(self.min, amount), max(self.max, amount)


_lock = forking.module_lock()


class Record:
    """Times are in nanoseconds. Any thread may add to it."""

    def __init__(self) -> None:
        self._events: collections.deque[dict[str, Any]] = collections.deque(maxlen=MOST_EVENTS)
        self._tallies: dict[tuple[str, str, str], _Tally] = collections.defaultdict(_Tally)

    def count(self, section: str, category: str, name: str, amount: float) -> None:
        with _lock:
            self._tallies[section, category, name].add(amount)

    def event(self, phase: str, category: str, name: str, time: int, **fields: Any) -> None:
        """Add an event in the trace's own format."""
        where = {"pid": os.getpid(), "tid": threading.get_native_id()}
        event = {"ph": phase, "cat": category, "name": name, "ts": time / 1e3, **where, **fields}
        with _lock:
            self._events.append(event)

    def span(self, category: str, name: str, start: int, end: int, **args: Any) -> None:
        self.event("X", category, name, start, dur=(end - start) / 1e3, args=args)
        self.count("Time", category, name, (end - start) / 1e6)

    def work(self, work: Work, start: int, end: int) -> None:
        """Add a kernel's run. The blocks that it serves share its time equally."""
        names = list(dict.fromkeys(origin.operator for origin in work.origins)) or ["copy"]
        name = "+".join(names[:_MOST_NAMES]) + "+..." * (len(names) > _MOST_NAMES)
        calls = [str(origin) for origin in work.origins[:32]]
        name = "_backward_" * work.role.backward + name
        self.span("operator", name, start, end, calls=calls, device=str(work.ctx))
        blocks = dict.fromkeys(origin.block for origin in work.origins) or {"": None}
        for block in blocks:
            name = (block or "(no block)") + " (backward)" * work.role.backward
            self.count("Time", "block", name, (end - start) / 1e6 / len(blocks))

    def trace(self) -> bytes:
        with _lock:
            events = list(self._events)
        return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode()

    def forget_events(self) -> None:
        with _lock:
            self._events.clear()

    def totals(self, order: str, ascending: bool, reset: bool) -> dict[str, Any]:
        """Return the figures by section, category and name, in the layout of MXNet's JSON."""
        with _lock:
            tallies = [(key, dataclasses.replace(x)) for key, x in self._tallies.items()]
            if reset:
                self._tallies.clear()

        def rank(row: tuple[tuple[str, str, str], _Tally]) -> float:
            (section, _, _), tally = row
            return getattr(tally, "avg" if (section, order) == ("Memory", "total") else order)

        found: dict[str, Any] = {"Time": {}, "Memory": {}, "Unit": _UNITS}
        for (section, category, name), x in sorted(tallies, key=rank, reverse=not ascending):
            total = {"Total": x.total} if section == "Time" else {}
            figures = {"Count": x.count, **total, "Min": x.min, "Max": x.max, "Avg": x.avg}
            rounded = {key: round(figure, 6) for key, figure in figures.items()}
            found[section].setdefault(category, {})[name] = rounded
        return found


def table(totals: dict[str, Any]) -> str:
    """Return `Record.totals` as text."""
    lines = ["", "Profile Statistics:"]
    for section, unit in _UNITS.items():
        for category, rows in sorted(totals[section].items()):
            columns = list(next(iter(rows.values())))[1:]
            width = max(24, *map(len, rows))
            heads = "".join(f"{f'{column} ({unit})':>14}" for column in columns)
            lines += ["", category, "=" * 17, f"{'Name':{width}}{'Count':>10}{heads}"]
            for name, row in rows.items():
                figures = "".join(f"{row[column]:14.4f}" for column in columns)
                lines.append(f"{name:{width}}{row['Count']:10}{figures}")
    return "\n".join(lines) + "\n"


record = Record()
