"""Ranking boxes and suppressing those that overlap, on the host. Boxes are corners."""

from __future__ import annotations

import math

import numpy as np

from minigluon.base import float32, int32, int64
from minigluon.ops.ordering import ascending_order

_FEW_RIVALS = 24  # The mean count of earlier boxes in a class, up to which classes are small.
_BLOCK = 96  # Boxes that are settled together.
_RIVALS = 256  # Earlier survivors that they meet at a time, so that all stays in the cache.
_ABOVE_DIAGONAL = ~np.tri(_BLOCK, dtype=bool)


def overlaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return intersection over union of boxes that broadcast together."""
    with np.errstate(all="ignore"):
        return _overlaps(_columns(a), _columns(b))


def _columns(boxes: np.ndarray) -> np.ndarray:
    """Return left, top, right, bottom and area along the first axis."""
    left, top, right, bottom = np.moveaxis(boxes, -1, 0)
    area = np.maximum(right - left, 0) * np.maximum(bottom - top, 0)
    return np.stack([left, top, right, bottom, area])


def _overlaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    sides = []
    for low, high in ((0, 2), (1, 3)):
        side = np.minimum(a[high], b[high])
        side -= np.maximum(a[low], b[low])
        sides.append(side)
    width, height = sides
    shared = np.multiply(width.clip(0, np.inf, width), height.clip(0, np.inf, height), width)
    union = np.subtract(np.add(a[4], b[4], height), shared, height)
    return np.fmax(np.divide(shared, union, union), 0, union)  # 0 / 0 counts as 0.


def survivors(
    boxes: np.ndarray, threshold: float, classes: np.ndarray | None = None, limit: float = math.inf
) -> np.ndarray:
    """Return the places of the first `limit` boxes that no earlier survivor suppresses.

    One does if it has the same class, and they overlap by more than `threshold`. Here the second
    box is suppressed, and so cannot suppress the third:

    >>> survivors(np.array([(0.0, 0, 4, 1), (1, 0, 5, 1), (2, 0, 6, 1)]), 0.5).tolist()
    [0, 2]
    """
    classes = np.zeros(len(boxes), int32) if classes is None else classes
    order = np.argsort(classes, kind="stable")
    classes = classes[order]
    starts = classes.searchsorted(classes)  # Where the class of each box begins.
    with np.errstate(all="ignore"):
        columns = _columns(boxes.take(order, 0))
        if (np.arange(len(boxes)) - starts).sum() <= _FEW_RIVALS * len(boxes):
            kept = _by_pairs(columns, classes, starts, threshold)
        else:
            kept = _by_blocks(columns, classes, starts, threshold, limit)
    return np.sort(order[kept])[: int(min(limit, len(kept)))]


def _by_pairs(
    columns: np.ndarray, classes: np.ndarray, starts: np.ndarray, threshold: float
) -> np.ndarray:
    """For small classes: list each box with each earlier one of its class, and compare all."""
    counts = np.arange(len(starts)) - starts
    later = np.repeat(np.arange(len(starts)), counts)
    earlier = np.arange(len(later)) - np.repeat(counts.cumsum() - counts - starts, counts)
    close = _overlaps(columns.take(earlier, 1), columns.take(later, 1)) > threshold
    close &= classes[earlier] == classes[later]  # Each NaN is a class of its own.
    alive = [True] * len(starts)
    for rival, box in zip(earlier[close].tolist(), later[close].tolist()):
        if alive[rival]:
            alive[box] = False
    return np.flatnonzero(alive)


def _by_blocks(
    columns: np.ndarray, classes: np.ndarray, starts: np.ndarray, threshold: float, limit: float
) -> np.ndarray:
    """The boxes of a block first meet the survivors so far. Those that are left meet each other."""

    def suppresses(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        close = _overlaps(columns.take(earlier, 1)[..., None], columns.take(later, 1)) > threshold
        if classes[earlier[0]] != classes[later[-1]]:
            close &= classes[earlier, None] == classes[later]
        return close

    kept = np.empty(0, int64)
    for start in range(0, len(starts), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(starts)))
        rivals = kept[kept.searchsorted(starts[start]) :]
        for first in range(0, len(rivals), _RIVALS):
            if len(block):
                block = block[~suppresses(rivals[first : first + _RIVALS], block).any(0)]
        if len(block):
            kept = np.append(kept, block[_greedy(suppresses(block, block))])
        if len(kept) >= limit and classes[0] == classes[-1]:
            break
    return kept


def _greedy(suppresses: np.ndarray) -> np.ndarray:
    """Return which rows survive, if each survivor suppresses the later columns that it marks."""
    alive = np.ones(len(suppresses), bool)
    later = suppresses & _ABOVE_DIAGONAL[: len(alive), : len(alive)]
    spared = ~later
    for row in np.flatnonzero(later.any(1)).tolist():
        if alive[row]:
            alive &= spared[row]
    return alive


def ranking(scores: np.ndarray) -> np.ndarray:
    """Return the places of `scores` from the highest down. Ties keep their order; NaN is last."""
    if scores.dtype != float32 or np.isnan(scores).any():
        return np.argsort(-scores, kind="stable")
    bits = (0 - scores).view(int32)  # Both zeros give the same.
    return ascending_order(bits ^ ((bits >> 31) & 0x7FFFFFFF))  # Integers in the floats' order.
