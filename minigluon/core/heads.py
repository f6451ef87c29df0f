"""What lies behind each result of a traced call, which the tape holds as a single entry.

Imperative code would leave an entry for each operator. There, `backward` from one result neither
touches the gradients behind another, nor frees its graph. Take a block with two heads:

    p = dense(x, a)
    q = dense(x, b)

`p` has the inputs {x, a} behind it, and `q` has {x, b}. They share no call, so each can have a
backward pass of its own. A set is held as a bit mask: bit `i` stands for input or result `i`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from minigluon.support.cache import LeastRecentlyUsed


class Recorded(NamedTuple):
    """The results of a call, given which of its inputs are on the tape."""

    behind: list[list[int]]  # For each result, the positions of those inputs behind it.
    shares_with: list[set[int]]  # For each result, those that its backward pass frees.
    behind_after: Callable[[tuple[bool, ...]], Sequence[int]] | None  # See `Dependencies`.


class Dependencies:
    """`behind` has the inputs of each result. `calls` has, for each operator call that several
    results need, its inputs and those results. `feeds` has, for each result, the others that
    are computed from it.

    If the trace has branches, `behind` counts them all as taken. Its last result then tells which
    ran, and `behind_after` takes that and gives the inputs that lie behind each result indeed.
    """

    def __init__(
        self,
        behind: Sequence[int],
        calls: Iterable[tuple[int, int]],
        feeds: Sequence[int],
        behind_after: Callable[[tuple[bool, ...]], Sequence[int]] | None = None,
    ) -> None:
        self.behind_after = behind_after
        self._behind, self._calls, self.feeds = behind, set(calls), list(map(_members, feeds))
        self._recorded: LeastRecentlyUsed[tuple[Recorded | None]] = LeastRecentlyUsed(64)

    def given(self, on_tape: tuple[bool, ...]) -> Recorded | None:
        """Return how the results differ, or None if they behave as those of one operator."""
        known = self._recorded.get(on_tape)
        if known is None:
            known = self._recorded.put(on_tape, (self._work_out(on_tape),))
        return known[0]

    def _work_out(self, on_tape: tuple[bool, ...]) -> Recorded | None:
        taped = sum(1 << position for position, is_on in enumerate(on_tape) if is_on)
        behind = [inputs & taped for inputs in self._behind]
        shares_with = [1 << result for result in range(len(behind))]
        for results in {results for inputs, results in self._calls if inputs & taped}:
            for result in _members(results):
                shares_with[result] |= results
        everything = (1 << len(behind)) - 1
        if all(x == taped for x in behind) and all(x == everything for x in shares_with):
            return None
        shared = [set(_members(x)) for x in shares_with]
        return Recorded(list(map(_members, behind)), shared, self.behind_after)


def _members(mask: int) -> list[int]:
    return [position for position in range(mask.bit_length()) if mask >> position & 1]
