"""The state of the random number generator: a seed, and how many draws it has made."""

from __future__ import annotations

import itertools
import os

import numpy as np

from minigluon.context import Context

# A context without a stream of its own uses the one under None.
_streams: dict[Context | None, tuple[int, itertools.count[int]]] = {}
# The key of a stream that only counts. As one of the streams, it is restarted and saved with them.
_BRANCHES = Context("cpu_shared", 2**31 - 1)


def seed(number: int, ctx: Context | None = None) -> None:
    """Restart the stream of `ctx`, or all streams."""
    if ctx is None:
        _streams.clear()
    _streams[ctx] = (number % 2**64, itertools.count())


def positions() -> dict[Context | None, tuple[int, int]]:
    """Return each stream's seed and count of draws. Asking draws nothing."""
    return {
        ctx: (number, int(repr(counter).removeprefix("count(").removesuffix(")")))
        for ctx, (number, counter) in list(_streams.items())
    }


def resume(saved: dict[Context | None, tuple[int, int]]) -> None:
    """Put all streams back to what `positions` returned."""
    _streams.update({ctx: (number, itertools.count(at)) for ctx, (number, at) in saved.items()})
    for ctx in _streams.keys() - saved.keys():
        del _streams[ctx]


def reserve(draws: int, ctx: Context) -> np.ndarray:
    """Return the key, (seed, offset), of `draws` draws that nobody else gets."""
    number, counter = _streams.get(ctx) or _streams[None]
    offsets = list(itertools.islice(counter, draws))  # One step, so that threads cannot interleave.
    return np.array([number, offsets[0]], np.uint64).view(np.int64)


def next_branch() -> int:
    """Return 1, 2, 3 and so on since the last `seed`, to tell sets of forked workers apart."""
    return next(_streams.setdefault(_BRANCHES, (0, itertools.count(1)))[1])


seed(int.from_bytes(os.urandom(8), "little"))
