"""A kernel as CUDA C++. The schedules that reduce nothing are here; `cuda_rows` has the others."""

from __future__ import annotations

import math
from collections.abc import Sequence

from minigluon.codegen.cuda_body import Body
from minigluon.codegen.cuda_columns import without_accumulates
from minigluon.codegen.cuda_rows import RowWriter
from minigluon.codegen.cuda_schedule import TILE, Flat, Rows, Tiled, schedule
from minigluon.codegen.cuda_source import THREADS, Work, digits, parts_of
from minigluon.codegen.expressions import memory_type
from minigluon.codegen.source import block
from minigluon.fuse.plan import Kernel


def generate(kernel: Kernel, faults: Sequence[int] = ()) -> Work:
    """Return the launches of a kernel. A check that fails leaves its number from `faults`."""
    work = Work(len(kernel.pointers))
    for part in without_accumulates(kernel, work):
        body, plan = Body(part, faults), schedule(part)
        stores = [index for index, line in enumerate(part.instructions) if line.op == "store"]
        if isinstance(plan, Rows):
            RowWriter(body, plan, work).write()
        elif isinstance(plan, Tiled):
            _write_tiled(body, plan, stores)
        else:
            _write_flat(body, plan, stores)
        work.launches += body.unit.launches()
    return work


def _always_live(kernel: Kernel) -> list[str]:
    return ["const bool live = true;"] * any(line.op == "require" for line in kernel.instructions)


def _write_flat(body: Body, plan: Flat, stores: list[int]) -> None:
    sizes, length = body.kernel.sizes, body.kernel.sizes[body.kernel.fastest]
    text = body.indices("item", range(len(sizes)), plan.width) + body.run(stores, plan.width)
    items = math.prod(sizes) // length * parts_of(length, plan.width)
    body.unit.entry_for_each("flat", items, _always_live(body.kernel) + text)


def _write_tiled(body: Body, plan: Tiled, stores: list[int]) -> None:
    kernel, lines = body.kernel, body.lines
    fastest, across = kernel.fastest, plan.across
    others = [axis for axis in range(len(kernel.sizes)) if axis not in (fastest, across)]
    tiles = {axis: parts_of(kernel.sizes[axis], TILE) for axis in (across, fastest)}
    names = [*(f"i{axis}" for axis in others), *(f"tile{axis}" for axis in tiles)]
    sizes = [*map(body.size, others), *(body.add(f"tiles{axis}", n) for axis, n in tiles.items())]

    def sweep(along: int, down: int, statements: list[str]) -> list[str]:
        """Visit the tile, with neighbouring threads `along` an axis."""
        inside = f"if (i{along} < {body.size(along)} && i{down} < {body.size(down)})"
        steps = [
            f"const int64_t i{along} = tile{along} * {TILE} + x;",
            f"const int64_t i{down} = tile{down} * {TILE} + y;",
            *block(inside, statements),
        ]
        return block(
            f"for (int y = threadIdx.x / {TILE}; y < {TILE}; y += {THREADS // TILE})", steps
        )

    def turned(op: str, move: str) -> list[str]:
        staged = [index for index in plan.staged if lines[index].op == op]
        text = body.statements(sorted({lines[index].operands[0] for index in staged}), {})
        for index in staged:
            memory = f"{body.data(index)}[v{lines[index].operands[0]}]"
            text.append(move.format(memory=memory, tile=f"staged{index}[y][x]"))
        return sweep(across, fastest, text) if staged else []

    places = {index: f"staged{index}[x][y]" for index in plan.staged}
    loads = turned("load", "{tile} = {memory};")
    computed = sweep(fastest, across, body.statements(body.needed(stores, places), places))
    written = turned("store", "{memory} = {tile};")
    text = [
        # One more column puts each element of a column in another bank.
        *(
            f"__shared__ {memory_type(lines[index].dtype)} staged{index}[{TILE}][{TILE + 1}];"
            for index in plan.staged
        ),
        *_always_live(kernel),
        f"const int x = threadIdx.x % {TILE};",
        *digits("(int64_t)blockIdx.x", names, sizes),
        *loads,
        *["__syncthreads();"] * bool(loads),
        *computed,
        *["__syncthreads();"] * bool(written),
        *written,
    ]
    blocks = math.prod(kernel.sizes[axis] for axis in others) * math.prod(tiles.values())
    body.unit.entry("tiled", blocks, text)
