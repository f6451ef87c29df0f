"""`IntervalSampler`."""

from __future__ import annotations

from collections.abc import Iterator

from minigluon.gluon.data.sampler import Sampler
from minigluon.support.arguments import integer


class IntervalSampler(Sampler):
    """Every `interval`th index below `length`: from 0, and with `rollover` from 1, 2 and so on.

    >>> list(IntervalSampler(7, 3))
    [0, 3, 6, 1, 4, 2, 5]
    """

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        length = integer(self, "length", length)
        interval = integer(self, "interval", interval, 1, length)
        starts = range(interval if rollover else 1)
        self._runs = [range(start, length, interval) for start in starts]

    def __iter__(self) -> Iterator[int]:
        return (index for run in self._runs for index in run)

    def __len__(self) -> int:
        return sum(map(len, self._runs))
