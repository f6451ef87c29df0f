"""How a kernel's loop nest is divided among a CPU's threads and vector lanes."""

from __future__ import annotations

import dataclasses
import math

from minigluon.compiler.fuse.plan import Kernel
from minigluon.compiler.ir.pointwise import POINTWISE
from minigluon.compiler.sizes import greatest, least

RUN = 1024  # The most elements in one vector loop, and so in one float32 sum.
_TILE = 64
_CHUNK_COST = 1 << 18  # The work, in additions, that is worth handing to another thread.
_ROWS_PER_PARTIAL = 32


@dataclasses.dataclass
class Schedule:
    """The `fastest` axis runs in vector loops of up to `run` elements. The unit of work is an item.

    - By row (that axis is reduced): an item is one row.
    - By lanes (it is kept): an item is `run` rows side by side, one to a lane.
    - Flat (nothing is reduced) is by lanes, with rows of one element.
    - Tiled is by lanes too, with items in an order that serves a transposed operand.

    Items are counted through `digits`, outermost first. Threads take them in chunks, which depend
    on sizes alone, so that results never depend on the number of threads.
    """

    by_row: bool
    run: int
    digits: list[int]
    items: int
    items_per_chunk: int

    @property
    def chunks(self) -> int:
        return -(-self.items // self.items_per_chunk)


def schedule(kernel: Kernel) -> Schedule:
    sizes, fastest = kernel.sizes, kernel.fastest
    by_row = kernel.reduced[fastest]
    row = math.prod(n for n, reduced in zip(sizes, kernel.reduced) if reduced)
    digits = [axis for axis in range(len(sizes)) if not kernel.reduced[axis] and axis != fastest]
    run = RUN
    if not by_row:
        digits.append(fastest)
        if row > 1:  # What the passes keep should stay in cache.
            run = least(256, greatest(16, (1 << 15) // row // 16 * 16))
        if (across := _transposed_axis(kernel, digits)) is not None:
            run = least(run, _TILE)
            digits.append(digits.pop(digits.index(across)))
    items = math.prod(-(-sizes[axis] // run) if axis == fastest else sizes[axis] for axis in digits)

    total = math.prod(sizes)
    cost = sum(POINTWISE[x.op].cost if x.op in POINTWISE else 2 for x in kernel.instructions)
    chunks = greatest(1, total * cost // _CHUNK_COST)
    for line in kernel.lines_of("accumulate").values():
        # Each chunk has partial results to clear and to add up.
        chunks = least(chunks, greatest(1, total // line.results // _ROWS_PER_PARTIAL))
    return Schedule(by_row, run, digits, items, -(-items // chunks))


def _transposed_axis(kernel: Kernel, digits: list[int]) -> int | None:
    """Return an axis that is contiguous for an operand which the vector loop takes in big jumps."""
    for line in kernel.instructions:
        if line.op == "position":
            for axis in digits:
                if line.strides[axis] == 1 and abs(line.strides[kernel.fastest]) >= 16:
                    return axis
    return None
