"""Making one kernel description out of another, for the passes that come before CUDA source."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from minigluon.base import DType, int64
from minigluon.compiler.fuse.plan import Instruction, Kernel


def behind(
    lines: Sequence[Instruction], roots: Iterable[int], known: Container[int] = ()
) -> list[int]:
    """Return `roots` and the lines that they use, in order, but nothing behind a `known` one."""
    found = set(roots)
    for index in reversed(range(max(found, default=-1) + 1)):
        if index in found and index not in known:
            found.update(lines[index].operands)
    return sorted(found)


def row_major(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


class Rewriter:
    """Builds a list of lines, partly new and partly copied from the lines `old`.

    `copies` maps an old line's number to the new line that stands for it. `restride` turns the
    strides of an old position into those along the new kernel's axes.
    """

    def __init__(
        self,
        old: Sequence[Instruction],
        restride: Callable[[tuple[int, ...]], tuple[int, ...]] = tuple,
    ) -> None:
        self.lines: list[Instruction] = []
        self.copies: dict[int, int] = {}
        self._old, self._restride = old, restride

    def add(self, op: str, dtype: DType, operands: Sequence[int] = (), *detail: Any) -> int:
        self.lines.append(Instruction(op, dtype, tuple(operands), detail))
        return len(self.lines) - 1

    def position(self, strides: Sequence[int]) -> int:
        return self.add("position", int64, (), 0, tuple(strides))

    def cast(self, index: int, dtype: DType) -> int:
        return index if self.lines[index].dtype == dtype else self.add("cast", dtype, [index])

    def copy(self, root: int) -> int:
        """Copy an old line, and those that it uses. Return its new number."""
        for index in behind(self._old, [root], self.copies):
            if index in self.copies:
                continue
            op, dtype, operands, detail = self._old[index]
            if op == "position":
                detail = (detail[0], self._restride(detail[1]))
            self.copies[index] = self.add(op, dtype, [self.copies[x] for x in operands], *detail)
        return self.copies[root]


def with_fewest_axes(kernel: Kernel) -> Kernel:
    """Move the fastest axis to the end, and merge neighbours that every position takes as one.

    Each axis costs a thread a division. Pictures that lie with their channels last, for one, have
    the axes (batch, channels, pixels), which become (batch * pixels, channels).
    """
    strides = [line.detail[1] for line in kernel.instructions if line.op == "position"]
    kept: list[int] = []  # The innermost old axis of each new one.
    sizes: list[int] = []
    for axis in sorted(range(len(kernel.sizes)), key=lambda axis: axis == kernel.fastest):
        size = kernel.sizes[axis]
        merges = bool(kept) and kernel.reduced[kept[-1]] == kernel.reduced[axis]
        if merges and all(each[kept[-1]] == each[axis] * size for each in strides):
            kept[-1], sizes[-1] = axis, sizes[-1] * size
        else:
            kept.append(axis)
            sizes.append(size)
    lines = [
        line._replace(detail=(line.detail[0], tuple(line.detail[1][axis] for axis in kept)))
        if line.op == "position"
        else line
        for line in kernel.instructions
    ]
    return dataclasses.replace(
        kernel,
        sizes=tuple(sizes),
        reduced=tuple(kernel.reduced[axis] for axis in kept),
        fastest=len(sizes) - 1,
        instructions=lines,
    )


def reach_of(kernel: Kernel) -> int:
    """Return a bound on the size of any index or position that a kernel computes."""
    reaches = {-1: math.prod(kernel.sizes)}
    for index, line in enumerate(kernel.instructions):
        if line.op == "position":
            offset, factors = line.detail[0], zip(kernel.sizes, line.detail[1])
        elif line.op == "unravel":
            offset, factors = line.detail
        elif line.op == "lookup":
            offset, factors = reaches[line.operands[0]], zip(line.detail[:1], line.detail[1:])
        else:
            continue
        reaches[index] = abs(offset) + sum(size * abs(stride) for size, stride in factors)
    return max(reaches.values())
