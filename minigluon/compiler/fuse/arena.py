"""Packing a plan's temporaries into one block of memory, by their liveness.

Each of these steps reads what the one before it wrote, so buffer 2 takes the place of buffer 0:

>>> pack([[0], [0, 1], [1, 2]], first=0, sizes=[256, 256, 256])
([0, 256, 0], 512)
"""

from __future__ import annotations

import bisect
import collections
import itertools
from collections.abc import Sequence

from minigluon.compiler.sizes import greatest, identity, in_example, is_free

ALIGNMENT = 256
_MOST_RATIO = 4  # Between the sizes of buffers that share a slot.


def pack(uses: Sequence[Sequence[int]], first: int, sizes: Sequence[int]) -> tuple[list[int], int]:
    """Return the offsets of the buffers from number `first` on, and the bytes that they need.

    `uses` has the buffers of each step. Two share memory if no step falls in both lifetimes.
    """
    born: dict[int, int] = {}
    last_use: dict[int, int] = {}
    for index, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer >= first:
                born.setdefault(buffer - first, index)
                last_use[buffer - first] = index
    events = collections.defaultdict(list)
    for buffer in born:
        events[born[buffer], "take"].append(buffer)
        events[last_use[buffer] + 1, "free"].append(buffer)

    sizes = [-(-(size or 1) // ALIGNMENT) * ALIGNMENT for size in sizes]
    if any(map(is_free, sizes)):
        return _pack_in_slots(sorted(events.items()), sizes)
    offsets, top = [0] * len(sizes), 0
    gaps = [(0, 1 << 62)]  # (start, end), in order. The last is all that lies above.
    for (_, event), buffers in sorted(events.items()):
        for buffer in buffers:
            if event == "free":
                _free(gaps, offsets[buffer], offsets[buffer] + sizes[buffer])
            else:
                offsets[buffer] = _take(gaps, sizes[buffer])
                top = max(top, offsets[buffer] + sizes[buffer])
    return offsets, top


def _pack_in_slots(
    events: list[tuple[tuple[int, str], list[int]]], sizes: list[int]
) -> tuple[list[int], int]:
    """Pack buffers of free sizes. Which gap fits one would change with them, so here are no gaps.

    Buffers take turns in a slot, which is as large as the largest of them. That is right at all
    sizes, and the example only chooses buffers that are about equal.
    """
    slots: list[list[int]] = []  # The sizes of each one's buffers.
    slot_of: dict[int, int] = {}
    idle: list[int] = []
    for (_, event), buffers in events:
        for buffer in buffers:
            if event == "free":
                idle.append(slot_of[buffer])
                continue
            ratios = {slot: _ratio(slots[slot][0], sizes[buffer]) for slot in reversed(idle)}
            slot = min(ratios, key=ratios.__getitem__, default=None)
            if slot is None or ratios[slot] > _MOST_RATIO:
                slot = len(slots)
                slots.append([])
            else:
                idle.remove(slot)
            slots[slot].append(sizes[buffer])
            slot_of[buffer] = slot
    largest = [greatest(*{identity(size): size for size in slot}.values()) for slot in slots]
    *starts, top = itertools.accumulate(largest, initial=0)
    return [starts[slot_of[x]] if x in slot_of else 0 for x in range(len(sizes))], top


def _ratio(a: int, b: int) -> float:
    smaller, larger = sorted([in_example(a), in_example(b)])
    return larger / smaller


def _take(gaps: list[tuple[int, int]], size: int) -> int:
    _, index = min((end - start, i) for i, (start, end) in enumerate(gaps) if end - start >= size)
    start, end = gaps[index]
    gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
    return start


def _free(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    index = bisect.bisect(gaps, (start, end))
    if gaps[index][0] == end:
        end = gaps.pop(index)[1]
    if index and gaps[index - 1][1] == start:
        index -= 1
        start = gaps.pop(index)[0]
    gaps.insert(index, (start, end))
