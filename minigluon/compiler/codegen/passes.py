"""In which pass over a row each instruction of a kernel runs."""

from __future__ import annotations

from minigluon.compiler.fuse.plan import Kernel

EFFECTS = ("store", "accumulate", "reduce")
# These are no dearer to run again in a later pass than to keep.
_REPEATED = ("position", "unravel", "lookup", "load")


class Passes:
    """Even passes compute what there is one of for each row; odd ones walk the row's elements.

    A reduction gathers in an odd pass, and its result is there from the next one on.
    """

    def __init__(self, kernel: Kernel) -> None:
        lines = kernel.instructions
        self.axes: list[frozenset[int]] = []  # Along which each instruction's value changes.
        self.in_row = frozenset(axis for axis, reduced in enumerate(kernel.reduced) if reduced)
        everything = frozenset(range(len(kernel.sizes)))
        ready: list[int] = []  # How many reductions in a row each instruction waits for.
        for line in lines:
            axes = frozenset().union(*(self.axes[operand] for operand in line.operands))
            if line.op == "position":
                axes = frozenset(axis for axis, stride in enumerate(line.detail[1]) if stride)
            elif line.op in ("reduce", "accumulate"):
                axes = everything - self.in_row if line.op == "reduce" else everything
            self.axes.append(axes)
            ready.append(max((ready[i] for i in line.operands), default=0) + (line.op == "reduce"))

        last = 2 * max(ready) + 2
        self.needed: list[set[int]] = [set() for _ in lines]  # The passes that use each value.
        self.runs: list[set[int]] = [set() for _ in lines]  # The passes that compute it.
        for index in reversed(range(len(lines))):
            line, needed = lines[index], self.needed[index]
            per_row = not self.axes[index] & self.in_row
            if line.op == "reduce":
                self.runs[index] = {2 * ready[index] - 1}
            elif line.op in EFFECTS:
                # A row's own results are stored last, so that they may replace what it has read.
                self.runs[index] = {last if per_row else 2 * ready[index] + 1}
            elif not needed:
                continue
            elif kernel.fastest in self.axes[index] and line.op in _REPEATED:
                self.runs[index] = needed
            elif per_row:
                self.runs[index] = {min(needed) // 2 * 2}
            else:
                self.runs[index] = {min(needed)} if kernel.fastest in self.axes[index] else needed
            for operand in line.operands:
                self.needed[operand] |= self.runs[index]
        self.order = sorted(set().union(*self.runs))

    def is_kept(self, index: int) -> bool:
        """Tell whether a later pass uses what an earlier one computed."""
        return not self.needed[index] <= self.runs[index]
