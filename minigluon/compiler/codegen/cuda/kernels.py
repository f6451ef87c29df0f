"""A kernel as launches of CUDA C++. The schedules that reduce nothing are written here.

| Step                                                  | In              |
| ----------------------------------------------------- | --------------- |
| Turn sums of columns into partial results, or rows    | `columns.py`    |
| Merge axes                                            | `lines.py`      |
| Divide the elements among threads                     | `cuda_schedule` |
| Give each pass over very long rows its own launch     | `cuda_partials` |
| Write the loops                                       | `rows.py`       |
| Write the statements in them                          | `body.py`       |
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from minigluon.compiler.codegen.cuda.body import Body, Sweep
from minigluon.compiler.codegen.cuda.columns import across_rows, columns_as_rows, fuse_columns
from minigluon.compiler.codegen.cuda.lines import with_fewest_axes
from minigluon.compiler.codegen.cuda.partials import split_rows
from minigluon.compiler.codegen.cuda.rows import RowWriter
from minigluon.compiler.codegen.cuda.schedule import TILE, Flat, Rows, Tiled, schedule
from minigluon.compiler.codegen.cuda.source import THREADS, WARP, Digit, Work, parts_of, unrolled
from minigluon.compiler.codegen.expressions import memory_type
from minigluon.compiler.fuse.plan import Kernel


def generate(kernel: Kernel, aligned: Sequence[bool], faults: Sequence[int] = ()) -> Work:
    """Return the launches of a kernel, given which of its pointers are aligned for vectors.

    A check that fails leaves its number from `faults`.
    """
    work = Work(list(aligned))
    _Generator(work, faults).add(dataclasses.replace(kernel, pointers=list(kernel.pointers)))
    return work


class _Generator:
    def __init__(self, work: Work, faults: Sequence[int]) -> None:
        self.work, self.faults = work, faults

    def add(self, kernel: Kernel) -> None:
        if kernel.lines_of("accumulate"):
            self._add_with_columns(kernel)
            return
        kernel = with_fewest_axes(kernel)
        plan = schedule(kernel, self.work.aligned)
        if not isinstance(plan, Rows) or plan.chunks == 1:
            self._write(kernel, plan)
            return
        for part, in_chunks in split_rows(kernel, plan.chunks, self.work):
            if in_chunks:
                self._write(part, plan)
            else:
                self.add(part)

    def _add_with_columns(self, kernel: Kernel) -> None:
        fused = across_rows(kernel)
        plan = schedule(kernel, self.work.aligned) if fused else None
        if not isinstance(plan, Rows) or not plan.is_resident:
            fused = []
        before, rest, after = columns_as_rows(kernel, fused, self.work)
        for part in before:
            self.add(part)
        if rest and fused:
            assert isinstance(plan, Rows)
            rest, adding = fuse_columns(rest, plan.column_blocks, self.work)
            self._write(with_fewest_axes(rest), plan)
            self.add(adding)
        elif rest:
            self.add(rest)
        for part in after:
            self.add(part)

    def _write(self, kernel: Kernel, plan: Flat | Tiled | Rows) -> None:
        threads = plan.threads if isinstance(plan, Rows) else THREADS
        body = Body(kernel, self.work.aligned, self.faults, threads)
        stores = list(kernel.lines_of("store"))
        if isinstance(plan, Rows):
            RowWriter(body, plan).write()
        elif isinstance(plan, Tiled):
            _write_tiled(body, plan, stores)
        else:
            _write_flat(body, plan, stores)
        self.work.launches += body.unit.launches()


def _write_flat(body: Body, plan: Flat, stores: list[int]) -> None:
    sizes = body.kernel.sizes
    items = math.prod(sizes) // plan.width
    place = [
        f"const index_t part = (index_t)blockIdx.x * {plan.slots} + slot;",
        f"const index_t item = part * {THREADS} + threadIdx.x;",
        f"const bool inside = item < {body.add('items', items)};",
        *body.indices("item", range(len(sizes)), plan.width),
    ]
    text = body.run(stores, Sweep(plan.width, plan.slots, place, WARP))
    body.unit.entry("flat", parts_of(items, THREADS * plan.slots), text)


def _write_tiled(body: Body, plan: Tiled, stores: list[int]) -> None:
    kernel, lines = body.kernel, body.lines
    fastest, across = kernel.fastest, plan.across
    digits = [
        Digit(f"i{axis}", f"n{axis}", size)
        for axis, size in enumerate(kernel.sizes)
        if axis not in (fastest, across)
    ]
    for axis in (across, fastest):
        digits.append(Digit(f"tile{axis}", f"tiles{axis}", parts_of(kernel.sizes[axis], TILE)))

    def sweep(along: int, down: int, statements: list[str]) -> list[str]:
        """Visit the tile, with neighbouring threads `along` an axis."""
        steps = [
            f"const int y = slot * {THREADS // TILE} + threadIdx.x / {TILE};",
            f"const index_t i{along} = tile{along} * {TILE} + x;",
            f"const index_t i{down} = tile{down} * {TILE} + y;",
            f"const bool inside = i{along} < {body.size(along)} && i{down} < {body.size(down)};",
        ]
        return unrolled("slot", TILE * TILE // THREADS, steps + statements)

    def turned(op: str, move: str) -> list[str]:
        staged = [index for index in plan.staged if lines[index].op == op]
        text = body.statements(sorted({lines[index].operands[0] for index in staged}), {})
        for index in staged:
            memory = f"{body.data(index)}[v{lines[index].operands[0]}]"
            text.append(move.format(memory=memory, tile=f"staged{index}[y][x]"))
        return sweep(across, fastest, text) if staged else []

    text = [
        # One more column puts each element of a column in another bank.
        *(
            f"__shared__ {memory_type(lines[index].dtype)} staged{index}[{TILE}][{TILE + 1}];"
            for index in plan.staged
        ),
        f"const int x = threadIdx.x % {TILE};",
        *body.unit.digits("(index_t)blockIdx.x", digits),
    ]
    if loads := turned("load", "{tile} = inside ? {memory} : 0;"):
        text += [*loads, "__syncthreads();"]
    places = {index: f"staged{index}[x][y]" for index in plan.staged}
    places |= {index: f"{places[index]} = {{}}" for index in plan.staged if index in stores}
    text += sweep(fastest, across, body.statements(body.needed(stores, places), places))
    if written := turned("store", "if (inside) {memory} = {tile};"):
        text += ["__syncthreads();", *written]
    body.unit.entry("tiled", math.prod(digit.size for digit in digits), text)
