"""In which pass over a row each instruction of a kernel runs, and which instructions are live.

A reduction's result is ready only when its whole row has been read, so what uses it needs another
pass. `x - sum(x)` takes two, and loads `x` in each:

>>> from minigluon.base import float32, int64
>>> lines = [
...     Instruction("position", int64, strides=(8, 1)),
...     Instruction("load", float32, (0,), pointer=0),
...     Instruction("reduce", float32, (1,), how="sum"),
...     Instruction("sub", float32, (1, 2)),
...     Instruction("store", float32, (0, 3), pointer=1),
... ]
>>> passes = Passes(Kernel((4, 8), (False, True), 1, lines, [], [], []))
>>> for each in passes.order:
...     print(each, [line.op for line, runs in zip(lines, passes.runs) if each in runs])
Pass(after=0, walks_row=True) ['position', 'load', 'reduce']
Pass(after=1, walks_row=True) ['position', 'load', 'sub', 'store']
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from minigluon.compiler.fuse.plan import POSITIONS, Instruction, Kernel


def live(
    lines: Sequence[Instruction],
    roots: Iterable[int],
    known: Container[int] = (),
    placed: Container[int] = (),
) -> list[int]:
    """Return `roots` and the lines that they use, in order.

    A `known` line uses nothing, and a `placed` one does not use its position.
    """
    found = set(roots)
    for index in reversed(range(max(found, default=-1) + 1)):
        if index in found and index not in known:
            operands = lines[index].operands
            found.update(operands[1:] if index in placed else operands)
    return sorted(found)


class Pass(NamedTuple):
    """Passes run in the order in which they sort."""

    after: int  # So many reductions, one after the other, have ended.
    walks_row: bool  # If not, it computes what there is one of for each row.


class Passes:
    """The lists have an entry for each instruction."""

    def __init__(self, kernel: Kernel) -> None:
        self._lines, self._fastest = kernel.instructions, kernel.fastest
        self.in_row = frozenset(axis for axis, reduced in enumerate(kernel.reduced) if reduced)
        self.axes: list[frozenset[int]] = []  # Along which the value changes.
        self._waits: list[int] = []  # For how many reductions, one after the other.
        everything = frozenset(range(len(kernel.sizes)))
        for line in self._lines:
            waits = max((self._waits[operand] for operand in line.operands), default=0)
            if line.op == "position":
                axes = frozenset(axis for axis, stride in enumerate(line.strides) if stride)
            elif line.op == "reduce":
                axes, waits = everything - self.in_row, waits + 1
            elif line.op == "accumulate":
                axes = everything
            else:
                axes = frozenset().union(*(self.axes[operand] for operand in line.operands))
            self.axes.append(axes)
            self._waits.append(waits)
        self.per_row = {index for index, axes in enumerate(self.axes) if not axes & self.in_row}
        # A row's own results are stored last, so that they may replace what it has read.
        self.last = Pass(max(self._waits) + 1, walks_row=False)

        self.needed: list[set[Pass]] = [set() for _ in self._lines]  # The passes that use it.
        self.runs: list[set[Pass]] = [set() for _ in self._lines]  # The passes that compute it.
        for index in reversed(range(len(self._lines))):
            self.runs[index] = self._passes_of(index)
            for operand in self._lines[index].operands:
                self.needed[operand] |= self.runs[index]
        self.order = sorted(set().union(*self.runs))

    def _passes_of(self, index: int) -> set[Pass]:
        """Choose the passes that compute a line, once its users have theirs."""
        op, needed, waits = self._lines[index].op, self.needed[index], self._waits[index]
        in_vector = self._fastest in self.axes[index]
        if op == "reduce":
            return {Pass(waits - 1, walks_row=True)}
        if op in ("store", "accumulate"):
            return {self.last if index in self.per_row else Pass(waits, walks_row=True)}
        if not needed:
            return set()
        if in_vector and (op == "load" or op in POSITIONS):  # No dearer to repeat than to keep.
            return needed
        if index in self.per_row:
            return {Pass(min(needed).after, walks_row=False)}
        return {min(needed)} if in_vector else needed

    def is_kept(self, index: int) -> bool:
        """Tell whether a later pass uses what an earlier one computed."""
        return not self.needed[index] <= self.runs[index]

    def effects(self, of: Pass) -> list[int]:
        """Return the stores and reductions of a pass."""
        return [
            index
            for index, line in enumerate(self._lines)
            if line.op in ("store", "accumulate", "reduce") and of in self.runs[index]
        ]

    def row_values(self, effects: Sequence[int]) -> list[int]:
        """Return what `effects` use that is the same all along the row, and worth keeping."""
        free = ("scalar", *POSITIONS)
        values = {index for index in self.per_row if self._lines[index].op not in free}
        values.difference_update(effects)
        return [index for index in live(self._lines, effects, values) if index in values]
