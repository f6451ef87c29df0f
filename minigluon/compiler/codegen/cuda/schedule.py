"""How a kernel's loop nest is divided among a GPU's blocks and threads.

A thread loads a *pack* of `width` neighbours along the fastest axis as one vector, and has several
packs in flight, one in each of its `slots`. Memory reaches its full speed only with both.

A schedule depends on sizes, strides and alignment, never on the device, so results are the same on
each. The kernels here have their fastest axis last.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from minigluon.compiler.codegen.cuda.source import THREADS, VECTOR_BYTES, WARP, parts_of
from minigluon.compiler.fuse.plan import Kernel

TILE = 32
_MOST_TILES = 4  # That many tiles of doubles fit into shared memory.
_SMALL = 1 << 15  # Elements so few that each had best get a thread.
_BRIEF = 1 << 21  # Elements so few that their time in memory is less than a launch's.
_LANES = 8  # So many floats fill a sector of memory.
_LINE_BYTES = 256  # That neighbouring threads read together, of a large array.
_BUSY_THREADS = 1 << 17  # Enough to fill a large device.
_TEAMS = (1, 2, 4, 8, 16, 32, 64, 96, 128, 192, 256, 384, 512)
_SLOT_WORDS = 48  # The registers that a thread may fill with packs and columns' totals.
_ROW_WORDS = 64  # Those that it may fill with the values of its rows.
_SHARED_BYTES = 48 << 10  # The most that a block may declare.
_BYTES_IN_FLIGHT = 32  # For each thread.
_FEWEST_STEPS = 8  # For each thread of a split row, to pay for its partial result.
_MOST_TERMS = 4096  # That one thread adds in sequence, for accuracy.


class Flat(NamedTuple):
    """Nothing is reduced."""

    width: int
    slots: int


class Tiled(NamedTuple):
    """Flat, but the loads and stores `staged` run along the axis `across`.

    A block takes a square of that axis and the fastest, and turns them in shared memory.
    """

    across: int
    staged: list[int]


class Rows(NamedTuple):
    """A `team` of threads shares each row, or one of its `chunks`.

    - By row (the fastest axis is reduced): a pack is part of a row, and the members of a team are
      neighbouring threads.
    - By lanes (it is kept): a pack has one element each of `width` rows. So many `lanes` of
      neighbouring threads have neighbouring packs, and the members of a team lie that far apart.
    """

    by_row: bool
    width: int
    slots: int
    team: int
    lanes: int
    rows: int  # By lanes, a pack of rows counts as one.
    runs: int  # The packs in a row.
    chunks: int = 1

    @property
    def teams(self) -> int:
        """How many teams a block has."""
        return max(self.lanes, THREADS // self.team)

    @property
    def threads(self) -> int:
        return self.teams * self.team

    @property
    def groups(self) -> int:
        """How many blocks it takes to give each row a team."""
        return parts_of(self.rows, self.teams)

    @property
    def chunk_runs(self) -> int:
        """How many packs a chunk has. The last may have fewer, but not none."""
        return parts_of(parts_of(self.runs, self.chunks), self.team) * self.team

    @property
    def is_resident(self) -> bool:
        """Whether a team holds its whole row in registers, and so reads it only once."""
        return self.chunks == 1 and self.runs <= self.team * self.slots

    @property
    def column_blocks(self) -> int:
        """How many blocks share the rows when each also adds up the columns of its own."""
        busy = _BUSY_THREADS // self.threads
        wanted = min(max(self.groups // _FEWEST_STEPS, busy // 2), 2 * busy)
        return min(self.groups, max(wanted, parts_of(self.groups, _MOST_TERMS)))


def strides_of(kernel: Kernel, index: int) -> tuple[int, ...] | None:
    """Return the strides of a load or store, if it is one and has plain strides."""
    line = kernel.instructions[index]
    if line.op not in ("load", "store"):
        return None
    position = kernel.instructions[line.operands[0]]
    return position.strides if position.op == "position" else None


def is_vector(kernel: Kernel, index: int, width: int, aligned: Sequence[bool]) -> bool:
    """Tell whether each pack of a load or store is dense, and aligned to its size."""
    line, strides = kernel.instructions[index], strides_of(kernel, index)
    if strides is None or strides[-1] != 1 or not aligned[line.pointer]:
        return False
    offset = kernel.instructions[line.operands[0]].offset
    return all(number % width == 0 for number in (offset, *strides[:-1]))


def schedule(kernel: Kernel, aligned: Sequence[bool]) -> Flat | Tiled | Rows:
    width = _width(kernel, aligned)
    if any(kernel.reduced):
        return _by_row(kernel, width) if kernel.reduced[-1] else _by_lanes(kernel, width)
    if tiled := _tiled(kernel):
        return tiled
    threads = math.prod(kernel.sizes) // width
    return Flat(width, min(_slots_for_speed(kernel, width), 4) if threads > _BUSY_THREADS else 1)


def _streams(kernel: Kernel, ops: Sequence[str] = ("load", "store")) -> list[int]:
    """Return the loads or stores that move on along the fastest axis."""
    found = kernel.lines_of(*ops)
    return [index for index in found if (strides := strides_of(kernel, index)) and strides[-1]]


def _width(kernel: Kernel, aligned: Sequence[bool]) -> int:
    """Return the widest pack with which most of the bytes can move as vectors."""
    streams = _streams(kernel)
    if math.prod(kernel.sizes) <= _SMALL or not streams:
        return 1
    narrowest = min(kernel.instructions[index].dtype.itemsize for index in streams)
    width = 8 if 8 * narrowest <= VECTOR_BYTES else 4
    moved = {index: _bytes_of(kernel, index) for index in streams}
    while width > 1:
        vectors = sum(moved[i] for i in streams if is_vector(kernel, i, width, aligned))
        if kernel.sizes[-1] % width == 0 and 2 * vectors >= sum(moved.values()):
            break
        width //= 2
    return width


def _bytes_of(kernel: Kernel, index: int) -> int:
    sizes = itertools.compress(kernel.sizes, strides_of(kernel, index) or ())
    return math.prod(sizes) * kernel.instructions[index].dtype.itemsize


def _slots_for_speed(kernel: Kernel, width: int) -> int:
    """Return how many packs a thread must load at once to keep memory busy."""
    loaded = sum(
        width * kernel.instructions[index].dtype.itemsize
        for index in _streams(kernel, ["load"])
        if all(strides_of(kernel, index) or ())  # What is broadcast comes from the cache.
    )
    return parts_of(_BYTES_IN_FLIGHT, max(loaded, 4))


def _most_slots(kernel: Kernel, width: int) -> int:
    """Return how many packs of each operand fit into a thread's registers."""
    lines, words = kernel.instructions, 0
    for index in _streams(kernel, ["load"]):
        if _moves_along_rows(kernel, index):
            size = parts_of(width * lines[index].dtype.itemsize, 4)
            # What is broadcast is loaded late, and takes its registers only briefly.
            words += size if all(strides_of(kernel, index) or ()) else size // 2
    words += width * len(kernel.lines_of("accumulate"))
    if kernel.reduced[-1]:
        words += width  # A value that passes share.
    return max(1, min(_SLOT_WORDS // max(words, 1), 4 if width > 2 else 8))


def _values_of_a_row(kernel: Kernel) -> int:
    """Return about how many registers a thread needs for each of its rows."""
    return len(kernel.lines_of("reduce")) + sum(
        not _moves_along_rows(kernel, index) for index in _streams(kernel, ["load"])
    )


def _moves_along_rows(kernel: Kernel, index: int) -> bool:
    return any(itertools.compress(strides_of(kernel, index) or (), kernel.reduced))


def _tiled(kernel: Kernel) -> Tiled | None:
    for axis, size in enumerate(kernel.sizes[:-1]):
        far = [
            index
            for index in _streams(kernel)
            if (strides := strides_of(kernel, index)) and strides[axis] == 1 < abs(strides[-1])
        ]
        if far and min(size, kernel.sizes[-1]) >= TILE // 2:
            return Tiled(axis, far[:_MOST_TILES])
    return None


def _row_length(kernel: Kernel) -> int:
    return math.prod(n for n, reduced in zip(kernel.sizes, kernel.reduced) if reduced)


def _by_row(kernel: Kernel, width: int) -> Rows:
    length, most = _row_length(kernel), _most_slots(kernel, width)
    rows, runs = math.prod(kernel.sizes) // length, length // width
    if runs > _TEAMS[-1] * most:
        return _chunked(Rows(True, width, min(most, 4), THREADS, 1, rows, runs), width)
    # The smallest team that holds the row is cheapest to combine, if the device is kept busy.
    wanted = max(1, min(most, rows * runs // _BUSY_THREADS))
    fitting = [team for team in _TEAMS if team * wanted >= runs] or [_TEAMS[-1]]
    team = next((team for team in fitting if _fills(team, runs)), fitting[0])
    return Rows(True, width, parts_of(runs, team), team, 1, rows, runs)


def _fills(team: int, runs: int) -> bool:
    """Tell whether few of a team's slots would be idle."""
    return runs >= 0.85 * team * parts_of(runs, team)


def _by_lanes(kernel: Kernel, width: int) -> Rows:
    runs, size = _row_length(kernel), math.prod(kernel.sizes)
    if runs <= _FEWEST_STEPS or (size // runs // width >= _BUSY_THREADS and runs <= _MOST_TERMS):
        slots = min(_most_slots(kernel, width), runs)
        return Rows(False, width, slots, 1, WARP, size // runs // width, runs)
    if size <= _BRIEF:  # What counts is how often a thread waits for memory, so it does little.
        rows, slots = size // runs, _most_slots(kernel, 1)
        lanes = min(_LANES, 1 << (rows - 1).bit_length())
        team = min(2 * THREADS // lanes, max(WARP // lanes, 1 << (runs // slots).bit_length()))
        return _chunked(
            Rows(False, 1, min(slots, parts_of(runs, team)), team, lanes, rows, runs), 1
        )
    if width * _values_of_a_row(kernel) > _ROW_WORDS:
        width = min(width, 4)
    rows, slots = size // runs // width, min(_most_slots(kernel, width), 4)
    fills_a_line = _LINE_BYTES // (4 * min(width, 4))
    lanes = min(fills_a_line, WARP, 1 << (rows - 1).bit_length())
    while lanes > 1 and lanes * _shared_bytes_of_a_lane(kernel, width) > _SHARED_BYTES:
        lanes //= 2
    return _chunked(Rows(False, width, slots, THREADS // lanes, lanes, rows, runs), 1)


def _shared_bytes_of_a_lane(kernel: Kernel, width: int) -> int:
    """Return the most that a lane needs to combine: a double for each reduction, row and warp."""
    return 8 * len(kernel.lines_of("reduce")) * width * (THREADS // WARP)


def _chunked(whole: Rows, terms_in_a_step: int) -> Rows:
    """Split rows that are too few to fill the device, or too long for an accurate sum."""
    steps = whole.runs // whole.team
    for_speed = min(2 * _BUSY_THREADS // (whole.groups * whole.threads), steps // _FEWEST_STEPS)
    if steps <= 4 * _FEWEST_STEPS:  # A second launch would take longer.
        for_speed = 1
    wanted = max(1, for_speed, parts_of(steps * terms_in_a_step, _MOST_TERMS))
    return whole._replace(chunks=parts_of(whole.runs, whole._replace(chunks=wanted).chunk_runs))
