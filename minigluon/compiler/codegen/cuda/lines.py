"""Making one kernel description out of another, for the passes that come before CUDA source."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence

from minigluon.base import DType, int64
from minigluon.compiler.codegen.passes import live
from minigluon.compiler.fuse.plan import POSITIONS, Instruction, Kernel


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

    def add(self, line: Instruction) -> int:
        self.lines.append(line)
        return len(self.lines) - 1

    def position(self, strides: Sequence[int]) -> int:
        return self.add(Instruction("position", int64, strides=tuple(strides)))

    def load(self, pointer: int, strides: Sequence[int], dtype: DType) -> int:
        return self.add(Instruction("load", dtype, (self.position(strides),), pointer))

    def store(self, pointer: int, position: int, value: int) -> int:
        return self.add(Instruction("store", self.lines[value].dtype, (position, value), pointer))

    def reduce(self, how: str, term: int) -> int:
        return self.add(Instruction("reduce", self.lines[term].dtype, (term,), how=how))

    def cast(self, index: int, dtype: DType) -> int:
        if self.lines[index].dtype == dtype:
            return index
        return self.add(Instruction("cast", dtype, (index,)))

    def keep(self, roots: Iterable[int]) -> list[Instruction]:
        """Copy old lines, and those that they use. Return all the new lines."""
        for index in live(self._old, roots, self.copies):
            if index not in self.copies:
                line = self._old[index]
                if line.op == "position":
                    line = line._replace(strides=self._restride(line.strides))
                operands = tuple(self.copies[operand] for operand in line.operands)
                self.copies[index] = self.add(line._replace(operands=operands))
        return self.lines

    def copy(self, root: int) -> int:
        """Keep one old line, and return its new number."""
        self.keep([root])
        return self.copies[root]


def with_fewest_axes(kernel: Kernel) -> Kernel:
    """Move the fastest axis to the end, and merge neighbours that every position takes as one.

    Each axis costs a thread a division. Pictures that lie with their channels last, for one, have
    the axes (batch, channels, pixels), which become (batch * pixels, channels).
    """
    strides = [line.strides for line in kernel.lines_of("position").values()]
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
    new = Rewriter(kernel.instructions, lambda strides: tuple(strides[axis] for axis in kept))
    return dataclasses.replace(
        kernel,
        sizes=tuple(sizes),
        reduced=tuple(kernel.reduced[axis] for axis in kept),
        fastest=len(sizes) - 1,
        instructions=new.keep(range(len(kernel.instructions))),
    )


def reach_of(kernel: Kernel) -> int:
    """Return a bound on the size of any index or position that a kernel computes."""
    reaches = {-1: math.prod(kernel.sizes)}
    for index, line in kernel.lines_of(*POSITIONS).items():
        offset = reaches[line.operands[0]] if line.op == "lookup" else line.offset
        factors = zip(kernel.sizes, line.strides) if line.op == "position" else line.factors
        reaches[index] = abs(offset) + sum(size * abs(stride) for size, stride in factors)
    return max(reaches.values())
