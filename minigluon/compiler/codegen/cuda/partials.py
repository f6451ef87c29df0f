"""Splitting a kernel whose rows are too long for one team, by way of partial results.

Blocks cannot wait for one another, so each pass over the rows becomes a kernel. It leaves a partial
result for each chunk of a row, and a small kernel adds those up in order. A batch norm becomes:

    1. partial[chunk, row] = sum(x)                 2. mean[row] = sum(partial)
    3. partial[chunk, row] = sum((x - mean)**2)     4. variance[row] = sum(partial), and the stores
    5. y = (x - mean) / sqrt(variance)                 of the row's own results
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence

from minigluon.base import FLOATS, DType, computing_dtype, float64, int32, int64
from minigluon.compiler.codegen.cuda.lines import Rewriter, row_major
from minigluon.compiler.codegen.cuda.source import Work
from minigluon.compiler.codegen.passes import Passes, live
from minigluon.compiler.fuse.plan import Kernel, Pointer


def partial_dtype(how: str, dtype: DType) -> DType:
    """Return the dtype that holds a part of a reduction without rounding it."""
    if dtype not in FLOATS:
        return int64 if dtype == int64 else int32
    return float64 if how == "prod" else computing_dtype(dtype)


def reserve(kernel: Kernel, work: Work, count: int, dtype: DType) -> int:
    """Return a pointer to scratch memory. All kernels of a step share one list of pointers."""
    kernel.pointers.append(Pointer(-1, 0, dtype))  # It is in none of the plan's buffers.
    return work.reserve(count * dtype.itemsize)


def split_rows(kernel: Kernel, chunks: int, work: Work) -> Iterator[tuple[Kernel, bool]]:
    """Yield the kernels that do what `kernel` does, each with whether it runs in chunks."""
    splitter, passes = _Splitter(kernel, chunks, work), Passes(kernel)
    lines, last = kernel.instructions, passes.effects(passes.last)
    walks = [passes.effects(each) for each in passes.order if each.walks_row]
    replaced = {lines[index].pointer for index in last}
    for number, effects in enumerate(walks):
        yield splitter.one_pass(effects), True
        reductions = [index for index in effects if lines[index].op == "reduce"]
        if not reductions:
            continue
        later = [index for rest in walks[number + 1 :] for index in rest]
        used = [lines[index] for index in live(lines, later)]
        # The row's results go with the last sums, unless a later pass reads what they replace.
        is_last = all(lines[index].op != "reduce" for index in later)
        is_read = any(line.op == "load" and line.pointer in replaced for line in used)
        stores: list[int] = []
        if is_last and not is_read:
            stores, last = last, []
        # What later passes need of each row is computed here, once, as far as it can be.
        kept = [index for index in passes.row_values(later) if splitter.is_ready(index)]
        if last or not is_last:
            kept += reductions
        yield splitter.combining(reductions, stores, kept), False
    if last:
        yield splitter.combining([], last, []), False


class _Splitter:
    def __init__(self, kernel: Kernel, chunks: int, work: Work) -> None:
        self.kernel, self.lines, self.chunks, self.work = kernel, kernel.instructions, chunks, work
        self.kept = [axis for axis, reduced in enumerate(kernel.reduced) if not reduced]
        self.sizes = [kernel.sizes[axis] for axis in self.kept]
        self.rows = math.prod(self.sizes)
        # The pointers to each reduction's partial results, and to the values kept for each row.
        self.partials: dict[int, int] = {}
        self.totals: dict[int, int] = {}

    def is_ready(self, index: int) -> bool:
        """Tell whether a line is worth keeping, and needs no reduction that is yet to start."""
        reductions = [i for i in live(self.lines, [index]) if self.lines[i].op == "reduce"]
        return self.lines[index].op != "load" and all(i in self.partials for i in reductions)

    def _load_totals(self, new: Rewriter, roots: Sequence[int], strides: Sequence[int]) -> None:
        for index in live(self.lines, roots, {*self.totals, *self.partials}):
            if index in self.totals and index not in new.copies:
                new.copies[index] = new.load(self.totals[index], strides, self.lines[index].dtype)

    def one_pass(self, effects: Sequence[int]) -> Kernel:
        new, of_kept = Rewriter(self.lines), dict(zip(self.kept, row_major(self.sizes)))
        strides = [of_kept.get(axis, 0) for axis in range(len(self.kernel.sizes))]
        self._load_totals(new, effects, strides)
        for index in effects:
            line = self.lines[index]
            if line.op != "reduce":
                new.copy(index)
                continue
            dtype = partial_dtype(line.how, line.dtype)
            part = new.reduce(line.how, new.cast(new.copy(line.operands[0]), dtype))
            self.partials[index] = reserve(self.kernel, self.work, self.chunks * self.rows, dtype)
            new.store(self.partials[index], new.position(strides), part)
        return dataclasses.replace(self.kernel, instructions=new.lines)

    def combining(
        self, reductions: Sequence[int], stores: Sequence[int], kept: Sequence[int]
    ) -> Kernel:
        """Return the kernel over (chunk, *row) that ends `reductions`, and stores the `kept`."""
        new = Rewriter(self.lines, lambda strides: (0, *(strides[axis] for axis in self.kept)))
        dense = row_major(self.sizes)
        for index in reductions:
            line = self.lines[index]
            new.copies[index] = total_of(
                new, self.partials[index], (self.rows, *dense), line.how, line.dtype
            )
        kept = sorted(set(kept) - self.totals.keys())
        self._load_totals(new, [*stores, *kept], (0, *dense))
        for index in stores:
            new.copy(index)
        for index in kept:
            self.totals[index] = reserve(self.kernel, self.work, self.rows, self.lines[index].dtype)
            new.store(self.totals[index], new.position((0, *dense)), new.copy(index))
        return over_parts(self.kernel, self.chunks if reductions else 1, self.sizes, new)


def total_of(new: Rewriter, pointer: int, strides: Sequence[int], how: str, dtype: DType) -> int:
    """Add the lines that reduce the partial results at `pointer` to a total of `dtype`."""
    part = new.load(pointer, strides, partial_dtype(how, dtype))
    return new.cast(new.reduce(how, part), dtype)


def over_parts(like: Kernel, parts: int, sizes: Sequence[int], new: Rewriter) -> Kernel:
    """Return a kernel of the lines `new`, which reduces the first of the axes (parts, *sizes)."""
    return dataclasses.replace(
        like,
        sizes=(parts, *sizes),
        reduced=(True, *[False] * len(sizes)),
        fastest=len(sizes),
        instructions=new.lines,
    )
