"""The schedules that reduce: a team of threads makes a few passes over each row.

Each pass computes again what it needs of each element. The row is still in cache, and nothing
has to be kept in registers, whose number would then depend on the row's length.
"""

from __future__ import annotations

from minigluon.codegen.cuda_body import Body, accumulator
from minigluon.codegen.cuda_schedule import Rows
from minigluon.codegen.cuda_source import THREADS, WARP, Work, parts_of
from minigluon.codegen.expressions import Accumulator
from minigluon.codegen.source import block


class RowWriter:
    def __init__(self, body: Body, plan: Rows, work: Work) -> None:
        self.body, self.lines, self.plan, self.work = body, body.lines, plan, work
        self.in_row = {axis for axis, reduced in enumerate(body.kernel.reduced) if reduced}
        self.partials: dict[int, str] = {}
        self.known: set[int] = set()  # The row's values that the current function has declared.
        self.shared: set[str] = set()  # The types that it passes through shared memory.

    def write(self) -> None:
        passes, last = self._passes()
        plan, unit = self.plan, self.body.unit
        if plan.chunks == 1:
            text = [line for effects in passes for line in self._pass(effects)]
            unit.entry("by_row" if plan.by_row else "by_lanes", plan.groups, self._end(text, last))
            return
        for number, effects in enumerate(passes):
            unit.entry(f"pass{number}", plan.groups * plan.chunks, self._end(self._pass(effects)))
        if last:
            unit.entry("finish", plan.groups, self._end([], last))

    def _per_row(self, index: int) -> bool:
        return not self.body.axes[index] & self.in_row

    def _passes(self) -> tuple[list[list[int]], list[int]]:
        """Return the effects of each pass, and the stores of the row's own results."""
        waits: list[int] = []  # For how many reductions, one after the other.
        passes: dict[int, list[int]] = {}
        last = []
        for index, line in enumerate(self.lines):
            before = max((waits[operand] for operand in line.operands), default=0)
            waits.append(before + (line.op == "reduce"))
            if line.op == "store" and self._per_row(index):
                last.append(index)
            elif line.op in ("store", "reduce"):
                passes.setdefault(before, []).append(index)
        return [passes[number] for number in sorted(passes)], last

    def _end(self, text: list[str], last: list[int] | None = None) -> list[str]:
        """Return a whole function: the thread finds its row, runs `text`, and stores `last`."""
        if last:
            rest = self.body.needed(last)
            text += self._declare_row([i for i in rest if self.lines[i].op == "reduce"])
            loaded = {line.detail[0] for line in self.lines if line.op == "load"}
            if loaded & {self.lines[index].detail[0] for index in last}:
                text.append("__syncthreads();  // Spare threads too have read what is replaced.")
            stores = self.body.statements([i for i in rest if i not in self.known], {})
            text += block("if (live && member == 0)", stores)
        shared = [f"__shared__ {kind} shared_{kind}[{THREADS}];" for kind in sorted(self.shared)]
        self.known, self.shared = set(), set()
        return [*shared, *self._find_row(), *text]

    def _find_row(self) -> list[str]:
        plan, add = self.plan, self.body.add
        slots, rows = THREADS // plan.team, add("rows", plan.rows)
        member, slot = (f"% {plan.team}", f"/ {plan.team}")
        if not plan.by_row:
            member, slot = f"/ {slots}", f"% {slots}"
        group = "blockIdx.x" if plan.chunks == 1 else f"blockIdx.x % {add('groups', plan.groups)}"
        kept = [axis for axis in range(len(self.body.kernel.sizes)) if axis not in self.in_row]
        return [
            f"const int member = threadIdx.x {member};",
            f"const int64_t slot = (int64_t)({group}) * {slots} + threadIdx.x {slot};",
            f"const bool live = slot < {rows};  // Spare threads stay, to meet the others.",
            f"const int64_t row = live ? slot : {rows} - 1;",
            *self.body.indices("row", kept),
        ]

    def _how(self, index: int) -> Accumulator:
        return accumulator(self.lines[index].detail[0], self.lines[index].dtype)

    def _declare_row(self, indices: list[int]) -> list[str]:
        text = []
        for index in indices:
            if index in self.known:
                continue
            self.known.add(index)
            if self.lines[index].op != "reduce":
                text += self.body.statements([index], {})
                continue
            how, total = self._how(index), f"total{index}"
            if self.plan.chunks > 1:
                loop = f"for (int64_t chunk = member; chunk < a.chunks; chunk += {self.plan.team})"
                gather = block(loop, [how.add(total, self._partial(index))])
                text += [f"{how.type} {total} = {how.start};", *gather, *self._combine(index)]
            text.append(self.body.declare(index, how.result(total)))
        return text

    def _partial(self, index: int) -> str:
        if index not in self.partials:
            number = self.work.reserve(8 * self.plan.rows * self.plan.chunks)
            name = self.body.unit.pointer(f"partial{index}", self._how(index).type, number)
            self.partials[index] = name
        at = "row * a.chunks + chunk" if self.plan.by_row else "chunk * a.rows + row"
        return f"{self.partials[index]}[{at}]"

    def _pass(self, effects: list[int]) -> list[str]:
        plan, body = self.plan, self.body
        of_row = [i for i in body.needed(effects) if i not in effects and self._per_row(i)]
        text = self._declare_row(of_row)
        totals = [index for index in effects if self.lines[index].op == "reduce"]
        text += [f"{self._how(i).type} total{i} = {self._how(i).start};" for i in totals]
        start, stop = "member", body.add("runs", plan.runs)
        if plan.chunks > 1:
            body.add("chunks", plan.chunks)
            each = body.add("each", parts_of(parts_of(plan.runs, plan.chunks), WARP) * WARP)
            text += [
                "const int64_t chunk = blockIdx.x / a.groups;",
                f"const int64_t end = (chunk + 1) * {each}, stop = end < {stop} ? end : {stop};",
            ]
            start, stop = f"chunk * {each} + member", "stop"
        run = body.indices("run", sorted(self.in_row), plan.width)
        run += body.run(effects, plan.width, self.known)
        text += block(f"for (int64_t run = {start}; live && run < {stop}; run += {plan.team})", run)
        for index in totals:
            text += self._combine(index)
            if plan.chunks > 1:
                text.append(f"if (live && member == 0) {self._partial(index)} = total{index};")
        return text

    def _combine(self, index: int) -> list[str]:
        """Give each thread its team's total, gathered in a fixed order."""
        plan, how, total = self.plan, self._how(index), f"total{index}"
        text = []
        if plan.by_row and plan.team > 1:
            other = f"const {how.type} other = __shfl_xor_sync(0xFFFFFFFFu, {total}, distance);"
            loop = f"for (int distance = {WARP // 2}; distance; distance /= 2)"
            text += block(loop, [other, how.add(total, "other")])
        if plan.team not in (1, WARP):  # It spans the block's warps.
            self.shared.add(how.type)
            shared = f"shared_{how.type}"
            loop = f"for (int other = threadIdx.x % {WARP}; other < {THREADS}; other += {WARP})"
            text += [
                f"{shared}[threadIdx.x] = {total};",
                "__syncthreads();",
                f"{total} = {how.start};",
                *block(loop, [how.add(total, f"{shared}[other]")]),
                "__syncthreads();",
            ]
        return text
