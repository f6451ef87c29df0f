"""Turning a kernel's `accumulate` instructions into reductions that a GPU schedules as rows.

A GPU has too many threads to give each its own partial results, and atomic additions would land
in a different order each time. So each kind of column gets a kernel whose rows are those columns.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence

from minigluon.base import int64
from minigluon.codegen.cuda_source import Work, scratch_pointer
from minigluon.fuse.plan import Instruction, Kernel


def without_accumulates(kernel: Kernel, work: Work) -> list[Kernel]:
    """Return kernels that, one after the other, do what `kernel` does.

    A column's kernel computes its values again from the inputs, and so goes before the stores,
    which may replace those. Values that need a row's results are handed over in scratch memory.
    """
    lines, pointers = list(kernel.instructions), list(kernel.pointers)
    stores = [index for index, line in enumerate(lines) if line.op == "store"]
    columns: dict[int, list[int]] = collections.defaultdict(list)
    afterwards = []

    def append(*fields: object) -> int:
        lines.append(Instruction(*fields))  # type: ignore[arg-type]
        return len(lines) - 1

    for line in kernel.instructions:
        if line.op != "accumulate":
            continue
        (position, value), (result, how, _) = line.operands, line.detail
        behind = _behind(lines, [value])
        if lines[position].op == "position" and all(lines[i].op != "reduce" for i in behind):
            total = append("reduce", line.dtype, (value,), (how,))
            columns[position].append(append("store", line.dtype, (position, total), (result,)))
            continue
        handed = work.reserve(math.prod(kernel.sizes) * line.dtype.itemsize)
        pointers.append(scratch_pointer(line.dtype))
        dense = append("position", int64, (), (0, _row_major(kernel.sizes)))
        stores.append(append("store", line.dtype, (dense, value), (handed,)))
        afterwards.append(_reducing(kernel, line, handed))

    if columns and not any(kernel.reduced):  # The last columns' kernel can do the stores too.
        columns[next(reversed(columns))] += stores
        stores = []
    kernels = [
        dataclasses.replace(
            kernel,
            reduced=tuple(stride == 0 for stride in lines[position].detail[1]),
            instructions=_only(lines, effects),
        )
        for position, effects in columns.items()
    ]
    if stores:
        kernels.append(dataclasses.replace(kernel, instructions=_only(lines, stores)))
    return [dataclasses.replace(each, pointers=pointers) for each in (*kernels, *afterwards)]


def _reducing(kernel: Kernel, line: Instruction, handed: int) -> Kernel:
    """Return the kernel that does an `accumulate` on values that lie dense at pointer `handed`."""
    position, (result, how, _) = kernel.instructions[line.operands[0]], line.detail
    if position.op == "position":
        sizes, strides = kernel.sizes, position.detail[1]
    else:  # The columns cut across the kernel's axes, and have axes of their own.
        sizes, strides = zip(*position.detail[1])
    lines = [
        Instruction("position", int64, (), (0, _row_major(sizes))),
        Instruction("load", line.dtype, (0,), (handed,)),
        Instruction("reduce", line.dtype, (1,), (how,)),
        Instruction("position", int64, (), (0, strides)),
        Instruction("store", line.dtype, (3, 2), (result,)),
    ]
    reduced = tuple(stride == 0 for stride in strides)
    return Kernel(sizes, reduced, len(sizes) - 1, lines, [], [], kernel.origins)


def _row_major(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


def _behind(lines: Sequence[Instruction], roots: Iterable[int]) -> list[int]:
    found = set(roots)
    for index in reversed(range(len(lines))):
        if index in found:
            found.update(lines[index].operands)
    return sorted(found)


def _only(lines: Sequence[Instruction], effects: Iterable[int]) -> list[Instruction]:
    numbers = {old: new for new, old in enumerate(_behind(lines, effects))}
    return [
        lines[old]._replace(operands=tuple(numbers[operand] for operand in lines[old].operands))
        for old in numbers
    ]
