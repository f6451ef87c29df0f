"""A kernel's `accumulate` instructions, which add up columns, in a form that a GPU can run.

Atomic additions would land in a different order each time, so there are two other ways.

- Beside rows that stay in registers, as in the gradient of a layer norm, each block adds up the
  columns of its own rows, and a second kernel adds up the blocks: `fuse_columns`.
- Otherwise each kind of column gets a kernel whose rows are those columns: `columns_as_rows`.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Container

from minigluon.compiler.codegen.cuda.lines import Rewriter, row_major
from minigluon.compiler.codegen.cuda.partials import over_parts, partial_dtype, reserve, total_of
from minigluon.compiler.codegen.cuda.source import Work
from minigluon.compiler.codegen.passes import live
from minigluon.compiler.fuse.plan import Instruction, Kernel


def across_rows(kernel: Kernel) -> list[int]:
    """Return the accumulates that have one result for each place in a row of one axis."""
    if kernel.reduced != (*[False] * kernel.fastest, True):
        return []
    along_row = (*[0] * kernel.fastest, 1)
    return [
        index
        for index, line in kernel.lines_of("accumulate").items()
        if kernel.instructions[line.operands[0]].strides == along_row
    ]


def fuse_columns(kernel: Kernel, blocks: int, work: Work) -> tuple[Kernel, Kernel]:
    """Return `kernel` with partial results for each of its `blocks`, and what adds those up."""
    first, second, length = Rewriter(kernel.instructions), Rewriter([]), kernel.sizes[-1]
    for index, line in enumerate(kernel.instructions):
        if line.op == "store":
            first.copy(index)
        elif line.op == "accumulate":
            position, value = map(first.copy, line.operands)
            dtype = partial_dtype(line.how, line.dtype)
            partials = reserve(kernel, work, blocks * length, dtype)
            operands = position, first.cast(value, dtype)
            first.add(line._replace(dtype=dtype, operands=operands, pointer=partials))
            total = total_of(second, partials, (length, 1), line.how, line.dtype)
            second.store(line.pointer, second.position((0, 1)), total)
    with_partials = dataclasses.replace(kernel, instructions=first.lines)
    return with_partials, over_parts(kernel, blocks, [length], second)


def columns_as_rows(
    kernel: Kernel, kept: Container[int], work: Work
) -> tuple[list[Kernel], Kernel | None, list[Kernel]]:
    """Take all accumulates but those `kept` out of `kernel`.

    Return the kernels to run before it, what is left of it, and the kernels to run after it.
    A column's kernel computes its values again from the inputs, and so goes before the stores,
    which may replace those. Values that need a row's results are handed over in scratch memory.
    """
    new = Rewriter([])  # All the old lines, and then those for the new kernels to pick from.
    lines = new.lines = list(kernel.instructions)
    effects = [i for i, line in enumerate(lines) if line.op == "store" or i in kept]
    columns: dict[int, list[int]] = collections.defaultdict(list)
    after = []
    for index, line in kernel.lines_of("accumulate").items():
        if index in kept:
            continue
        position, value = line.operands
        needs_row = any(lines[i].op == "reduce" for i in live(lines, [value]))
        if lines[position].op == "position" and not needs_row:
            columns[position].append(new.store(line.pointer, position, new.reduce(line.how, value)))
            continue
        handed = reserve(kernel, work, math.prod(kernel.sizes), line.dtype)
        effects.append(new.store(handed, new.position(row_major(kernel.sizes)), value))
        after.append(_reducing(kernel, line, handed))

    if columns and not any(kernel.reduced):  # The last columns' kernel can do the stores too.
        columns[next(reversed(columns))] += effects
        effects = []
    before = [
        dataclasses.replace(
            kernel,
            reduced=tuple(stride == 0 for stride in lines[position].strides),
            instructions=Rewriter(lines).keep(stores),
        )
        for position, stores in columns.items()
    ]
    rest = dataclasses.replace(kernel, instructions=Rewriter(lines).keep(effects))
    return before, rest if effects else None, after


def _reducing(kernel: Kernel, line: Instruction, handed: int) -> Kernel:
    """Return the kernel that does an `accumulate` on values that lie dense at pointer `handed`."""
    position = kernel.instructions[line.operands[0]]
    if position.op == "position":
        sizes, strides = kernel.sizes, position.strides
    else:  # The columns cut across the kernel's axes, and have axes of their own.
        sizes, strides = zip(*position.factors)
    new = Rewriter([])
    total = new.reduce(line.how, new.load(handed, row_major(sizes), line.dtype))
    new.store(line.pointer, new.position(strides), total)
    reduced = tuple(stride == 0 for stride in strides)
    return Kernel(sizes, reduced, len(sizes) - 1, new.lines, kernel.pointers, [], kernel.origins)
