"""How a kernel's loop nest is divided among a GPU's blocks and threads.

It depends on sizes and strides alone, never on the device, so results are the same on each.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from minigluon.codegen.cuda_source import THREADS, WARP, parts_of
from minigluon.fuse.plan import Kernel

PACK = 4  # The elements in one vector load.
TILE = 32
_LARGE = 1 << 15  # Elements.
_MOST_TILES = 4  # That many tiles of doubles fit into shared memory.
_BUSY_BLOCKS = 1024  # Enough to fill a large device.
_FEWEST_STEPS, _MOST_STEPS = 16, 4096  # For each thread of a split row; the latter for accuracy.


class Flat(NamedTuple):
    """Nothing is reduced. A thread takes `width` neighbours along the fastest axis."""

    width: int


class Tiled(NamedTuple):
    """Flat, but the loads and stores `staged` run along the axis `across`.

    A block takes a square of those two axes, and turns them in shared memory.
    """

    across: int
    staged: list[int]


class Rows(NamedTuple):
    """A `team` of threads shares each row, or one of its `chunks`.

    - By row (the fastest axis is reduced): a team is a thread, a warp or a block.
    - By lanes (it is kept): the lanes of a warp have neighbouring rows, and a team is one thread,
      or one from each warp.
    - Split (`chunks` > 1): each pass is a launch, and leaves partial results for the next.
    """

    by_row: bool
    team: int
    width: int
    rows: int
    runs: int  # In a row, each of `width` elements.
    chunks: int

    @property
    def groups(self) -> int:
        """How many blocks it takes to give each row a team."""
        return parts_of(self.rows, THREADS // self.team)


def stride_of(kernel: Kernel, index: int, axis: int) -> int | None:
    """Return the stride of a load or store along `axis`, if it is one and has plain strides."""
    line = kernel.instructions[index]
    if line.op not in ("load", "store"):
        return None
    position = kernel.instructions[line.operands[0]]
    return int(position.detail[1][axis]) if position.op == "position" else None


def _contiguous(kernel: Kernel, axis: int) -> list[int]:
    return [i for i in range(len(kernel.instructions)) if stride_of(kernel, i, axis) == 1]


def schedule(kernel: Kernel) -> Flat | Tiled | Rows:
    length = kernel.sizes[kernel.fastest]
    packs = bool(_contiguous(kernel, kernel.fastest))
    if any(kernel.reduced):
        return _rows(kernel, PACK if packs and length >= PACK * WARP else 1)
    for axis, size in enumerate(kernel.sizes):
        far = [
            index
            for index in _contiguous(kernel, axis)
            if abs(stride_of(kernel, index, kernel.fastest) or 0) > 1
        ]
        if far and min(size, length) >= TILE // 2:
            return Tiled(axis, far[:_MOST_TILES])
    fills_packs = length >= TILE or (length % PACK == 0 and math.prod(kernel.sizes) >= _LARGE)
    return Flat(PACK if packs and fills_packs else 1)


def _rows(kernel: Kernel, width: int) -> Rows:
    by_row, length = kernel.reduced[kernel.fastest], kernel.sizes[kernel.fastest]
    row = math.prod(n for n, reduced in zip(kernel.sizes, kernel.reduced) if reduced)
    rows = math.prod(kernel.sizes) // row
    if by_row:
        team = 1 if row <= WARP // 2 else WARP if row <= 1024 else THREADS
        runs = row // length * parts_of(length, width)
    else:
        team = 1 if row <= WARP or rows >= _BUSY_BLOCKS * THREADS else THREADS // WARP
        width, runs = 1, row
    whole, steps = Rows(by_row, team, width, rows, runs, 1), runs // team
    for_speed = min(parts_of(_BUSY_BLOCKS, whole.groups), steps // _FEWEST_STEPS, WARP * team)
    return whole._replace(chunks=max(1, for_speed, parts_of(steps, _MOST_STEPS)))
