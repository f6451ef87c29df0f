"""The kernels that move elements between arrays, outside any program."""

from __future__ import annotations

import functools

from minigluon.base import DType, Shape, int64
from minigluon.compiler import ir
from minigluon.compiler.backend.cuda.steps import Variants
from minigluon.compiler.fuse.layout import make_plan
from minigluon.compiler.fuse.plan import Instruction, Kernel, Plan, Pointer
from minigluon.compiler.ir.access import Access


@functools.lru_cache(maxsize=1024)
def strided(
    shape: Shape, target: tuple[DType, Access], source: tuple[DType, Access], device: int
) -> Variants:
    """Return the copy, with a cast, on the buffers (target, source), which must not overlap."""
    old, new = ir.placeholder(shape, target[0]), ir.placeholder(shape, source[0])
    graph = ir.Graph((old, new), (ir.cast(new, target[0]),))
    return Variants(make_plan(graph, [target[1], source[1]], [0]), device)


def indexed(count: int, dtype: DType, device: int) -> Variants:
    """Return `target[places[0, i]] = source[places[1, i]]`, on (target, source, places)."""
    lines = [
        Instruction("position", int64, strides=(1,)),
        Instruction("load", int64, (0,), pointer=2),
        Instruction("load", int64, (0,), pointer=3),
        Instruction("load", dtype, (2,), pointer=1),
        Instruction("store", dtype, (1, 3), pointer=0),
    ]
    data = [Pointer(0, 0, dtype), Pointer(1, 0, dtype)]
    pointers = [*data, Pointer(2, 0, int64), Pointer(2, count, int64)]
    kernel = Kernel((count,), (False,), 0, lines, pointers, [], [])
    return Variants(Plan(3, [], [], 0, [kernel]), device)
