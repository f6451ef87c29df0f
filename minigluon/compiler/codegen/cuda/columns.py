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
from collections.abc import Container, Iterable, Sequence

from minigluon.base import int64
from minigluon.compiler.codegen.cuda.lines import Rewriter, behind, row_major
from minigluon.compiler.codegen.cuda.partials import over_parts, partial_dtype, reserve, total_of
from minigluon.compiler.codegen.cuda.source import Work
from minigluon.compiler.fuse.plan import Instruction, Kernel


def across_rows(kernel: Kernel) -> list[int]:
    """Return the accumulates that have one result for each place in a row of one axis."""
    if kernel.reduced != (*[False] * kernel.fastest, True):
        return []
    found = []
    for index, line in enumerate(kernel.instructions):
        if line.op == "accumulate":
            position = kernel.instructions[line.operands[0]]
            if position.op == "position" and position.detail[1] == (*[0] * kernel.fastest, 1):
                found.append(index)
    return found


def fuse_columns(kernel: Kernel, blocks: int, work: Work) -> tuple[Kernel, Kernel]:
    """Return `kernel` with partial results for each of its `blocks`, and what adds those up."""
    first, second, length = Rewriter(kernel.instructions), Rewriter([]), kernel.sizes[-1]
    for index, line in enumerate(kernel.instructions):
        if line.op == "store":
            first.copy(index)
        elif line.op == "accumulate":
            (position, value), (result, how, count) = map(first.copy, line.operands), line.detail
            dtype = partial_dtype(how, line.dtype)
            partials = reserve(kernel, work, blocks * length, dtype)
            first.add(
                "accumulate", dtype, [position, first.cast(value, dtype)], partials, how, count
            )
            total = total_of(second, partials, (length, 1), how, line.dtype)
            second.add("store", line.dtype, [second.position((0, 1)), total], result)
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
    lines = list(kernel.instructions)
    effects = [i for i, line in enumerate(lines) if line.op == "store" or i in kept]
    columns: dict[int, list[int]] = collections.defaultdict(list)
    after = []

    def append(*fields: object) -> int:
        lines.append(Instruction(*fields))  # type: ignore[arg-type]
        return len(lines) - 1

    for index, line in enumerate(kernel.instructions):
        if line.op != "accumulate" or index in kept:
            continue
        (position, value), (result, how, _) = line.operands, line.detail
        needs_row = any(lines[i].op == "reduce" for i in behind(lines, [value]))
        if lines[position].op == "position" and not needs_row:
            total = append("reduce", line.dtype, (value,), (how,))
            columns[position].append(append("store", line.dtype, (position, total), (result,)))
            continue
        handed = reserve(kernel, work, math.prod(kernel.sizes), line.dtype)
        dense = append("position", int64, (), (0, row_major(kernel.sizes)))
        effects.append(append("store", line.dtype, (dense, value), (handed,)))
        after.append(_reducing(kernel, line, handed))

    if columns and not any(kernel.reduced):  # The last columns' kernel can do the stores too.
        columns[next(reversed(columns))] += effects
        effects = []
    before = [
        dataclasses.replace(
            kernel,
            reduced=tuple(stride == 0 for stride in lines[position].detail[1]),
            instructions=_only(lines, stores),
        )
        for position, stores in columns.items()
    ]
    rest = dataclasses.replace(kernel, instructions=_only(lines, effects)) if effects else None
    return before, rest, after


def _reducing(kernel: Kernel, line: Instruction, handed: int) -> Kernel:
    """Return the kernel that does an `accumulate` on values that lie dense at pointer `handed`."""
    position, (result, how, _) = kernel.instructions[line.operands[0]], line.detail
    if position.op == "position":
        sizes, strides = kernel.sizes, position.detail[1]
    else:  # The columns cut across the kernel's axes, and have axes of their own.
        sizes, strides = zip(*position.detail[1])
    new = Rewriter([])
    term = new.add("load", line.dtype, [new.position(row_major(sizes))], handed)
    total = new.add("reduce", line.dtype, [term], how)
    new.add("store", line.dtype, [new.position(strides), total], result)
    reduced = tuple(stride == 0 for stride in strides)
    return Kernel(sizes, reduced, len(sizes) - 1, new.lines, kernel.pointers, [], kernel.origins)


def _only(lines: Sequence[Instruction], effects: Iterable[int]) -> list[Instruction]:
    numbers = {old: new for new, old in enumerate(behind(lines, effects))}
    return [
        lines[old]._replace(operands=tuple(numbers[operand] for operand in lines[old].operands))
        for old in numbers
    ]
