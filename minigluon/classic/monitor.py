"""`mx.monitor`: statistics of the values inside executors, for debugging."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable
from typing import Any

from minigluon.ndarray import NDArray
from minigluon.support.arguments import integer

__all__ = ["Monitor"]


def _root_mean_square(array: NDArray) -> NDArray:
    return array.astype("float32").norm() / math.sqrt(array.size or 1)


class Monitor:
    """Gathers `stat_func(array)` in every `interval`-th batch, between `tic` and `toc`.

    It sees the operators' outputs, with `monitor_all` their inputs too, and the bound arguments
    and states, if their names match `pattern`. The default statistic is the root mean square.
    """

    def __init__(
        self,
        interval: int,
        stat_func: Callable[[NDArray], Any] | None = None,
        pattern: str = ".*",
        sort: bool = False,
        monitor_all: bool = False,
    ) -> None:
        self.interval = integer(self, "interval", interval, 1)
        self.stat_func, self.re_prog = stat_func or _root_mean_square, re.compile(pattern)
        self.sort, self.monitor_all = sort, monitor_all
        self.activated, self.step = False, 0
        self.queue: list[tuple[int, str, Any]] = []
        self.exes: list[Any] = []

    def stat_helper(self, name: str, array: NDArray) -> None:
        if self.activated and self.re_prog.match(name):
            self.queue.append((self.step, name, self.stat_func(array)))

    def install(self, exe: Any) -> None:
        """Watch an executor."""
        if exe not in self.exes:
            exe.set_monitor_callback(self.stat_helper, self.monitor_all)
            self.exes.append(exe)

    def tic(self) -> None:
        """Begin a batch."""
        if self.step % self.interval == 0:
            self.queue, self.activated = [], True
        self.step += 1

    def toc(self) -> list[tuple[int, str, str]]:
        """End a batch, and return (step, name, text) for each statistic that was gathered."""
        bound = {
            id(array): (name, array)  # Executors may share their parameters.
            for exe in self.exes
            for name, array in (*exe.arg_dict.items(), *exe.aux_dict.items())
        }
        for name, array in bound.values():
            self.stat_helper(name, array)
        rows = sorted(self.queue, key=lambda row: row[1]) if self.sort else self.queue
        self.queue, self.activated = [], False
        return [(step, name, _text(statistic)) for step, name, statistic in rows]

    def toc_print(self) -> None:
        """End a batch, and log the statistics."""
        for row in self.toc():
            logging.info("Batch: %7d %-30s %s", *row)


def _text(statistic: Any) -> str:
    parts = statistic if isinstance(statistic, list) else [statistic]
    values = (x.asnumpy() if isinstance(x, NDArray) else x for x in parts)
    return "".join(f"{x[0] if getattr(x, 'shape', None) == (1,) else x!s}\t" for x in values)
