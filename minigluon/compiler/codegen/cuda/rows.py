"""The schedules that reduce: a team of threads makes a few passes over each row.

A softmax has three: for the largest element, for the sum of the powers, and to store. A row that
fits into its team's registers is loaded once. Each pass is then written out in full, and the
compiler shares what they have in common. A longer row is read again in each pass.
"""

from __future__ import annotations

from minigluon.compiler.codegen.cuda.body import Body, Sweep
from minigluon.compiler.codegen.cuda.schedule import Rows, strides_of
from minigluon.compiler.codegen.cuda.source import WARP, parts_of, unrolled
from minigluon.compiler.codegen.expressions import to_memory, variable_type
from minigluon.compiler.codegen.passes import Passes
from minigluon.compiler.codegen.source import block


class RowWriter:
    """Writes a kernel as one function.

    In a split row, each chunk stores its own results, after those of the chunks before it. So
    does each block with its totals of the columns, for an `accumulate`.
    """

    def __init__(self, body: Body, plan: Rows) -> None:
        self.body, self.lines, self.plan = body, body.lines, plan
        self.passes = Passes(body.kernel)
        self.last = self.passes.effects(self.passes.last)  # The stores of the row's own results.
        self.row_width = 1 if plan.by_row else plan.width  # How many rows a thread has.
        self.loaded: set[int] = set()  # The packs that stay in registers.
        self.shared: list[str] = []

    def write(self) -> None:
        plan, add = self.plan, self.body.add
        start_columns = self._start_columns()
        text = [*self._find_row(), *self._load_ahead()]
        for each in self.passes.order:
            if each.walks_row:
                text += self._pass(self.passes.effects(each))
        text += self._store_last()
        blocks, groups = plan.groups * plan.chunks, add("groups", plan.groups)
        if self.body.columns:
            blocks = plan.column_blocks
            if self.shared:
                text.append("__syncthreads();  // The next row uses the same shared memory.")
            loop = f"for (index_t group = blockIdx.x; group < {groups}; group += gridDim.x)"
            text = [*start_columns, *block(loop, text), *self._store_columns()]
        elif plan.chunks > 1:
            text = [*self._find_chunk(), *text]
        else:
            text.insert(0, "const index_t group = blockIdx.x;")
        text = [*self.shared, *self._find_team(), *text]
        self.body.unit.entry("by_row" if plan.by_row else "by_lanes", blocks, text)

    # Where a thread works

    def _axes(self, reduced: bool) -> list[int]:
        return [axis for axis, flag in enumerate(self.body.kernel.reduced) if flag == reduced]

    def _find_team(self) -> list[str]:
        team, lanes = self.plan.team, self.plan.lanes
        if self.plan.by_row:
            return [f"const int member = threadIdx.x % {team}, team = threadIdx.x / {team};"]
        return [
            f"const int member = threadIdx.x / {lanes} % {team};",
            f"const int team = threadIdx.x / {lanes * team} * {lanes} + threadIdx.x % {lanes};",
        ]

    def _find_chunk(self) -> list[str]:
        plan, body = self.plan, self.body
        each = body.add("each", plan.chunk_runs)
        text = [
            f"const index_t chunk = {body.unit.quotient('blockIdx.x', 'groups', plan.groups)};",
            "const index_t group = blockIdx.x - chunk * a.groups;",
            f"const index_t start = chunk * {each};",
            f"const index_t stop = a.runs - start < {each} ? a.runs : start + {each};",
        ]
        results = body.add("results", plan.rows * self.row_width)
        return text + [f"{body.data(index)} += chunk * {results};" for index in self.last]

    def _find_row(self) -> list[str]:
        plan, body = self.plan, self.body
        return [
            f"const index_t row = group * {plan.teams} + team;",
            f"const bool live = row < {body.add('rows', plan.rows)};",
            *body.indices("row", self._axes(False), plan.width),
        ]

    def _elements(self) -> Sweep:
        """Return the sweep over a resident row, or over the part of a row that starts at `base`."""
        plan, body = self.plan, self.body
        base, runs = "" if plan.is_resident else "base + ", body.add("runs", plan.runs)
        place = [
            f"const index_t run = {base}slot * {plan.team} + member;",
            f"const bool inside = live && run < {'stop' if plan.chunks > 1 else runs};",
            *body.indices("run", self._axes(True), plan.width),
        ]
        return Sweep(plan.width, plan.slots, place, plan.team if plan.by_row else plan.lanes)

    # Passes

    def _load_ahead(self) -> list[str]:
        """Load a resident row. What all rows share comes from the cache, when it is due."""
        if not self.plan.is_resident:
            return []
        for index, line in enumerate(self.lines):
            strides = strides_of(self.body.kernel, index)
            if line.op == "load" and index not in self.passes.per_row and strides and all(strides):
                self.loaded.update(self.body.preloaded([index], self.plan.width))
        return self.body.load(sorted(self.loaded), self._elements())

    def _pass(self, effects: list[int]) -> list[str]:
        plan, body, sweep = self.plan, self.body, self._elements()
        text = self._keep_row_values(effects)
        reductions = [index for index in effects if self.lines[index].op == "reduce"]
        for index in reductions:
            body.totals[index] = f"total{index}[{self._lane()}]"
            text.append(f"{body.how(index).type} total{index}[{self.row_width}];")
        starts = [f"total{index}[lane] = {body.how(index).start};" for index in reductions]
        text += unrolled("lane", self.row_width, starts)
        if plan.is_resident:
            loads = [i for i in body.preloaded(effects, plan.width) if i not in self.loaded]
            self.loaded.update(loads)
            text += body.load(loads, sweep) + body.compute(effects, sweep)
        else:
            start, stop = ("start", "stop") if plan.chunks > 1 else ("0", "a.runs")
            loop = f"for (index_t base = {start}; base < {stop}; base += {plan.team * plan.slots})"
            text += ["#pragma unroll 1", *block(loop, body.run(effects, sweep))]
        text += self._combine(reductions)
        results = [f"row{i}[lane] = {body.how(i).result(f'total{i}[lane]')};" for i in reductions]
        return text + self._declare_rows(reductions) + unrolled("lane", self.row_width, results)

    def _lane(self) -> str:
        """Return which of a thread's rows an element belongs to."""
        return "0" if self.plan.by_row else "lane"

    def _declare_rows(self, indices: list[int]) -> list[str]:
        self.body.known.update({index: f"row{index}[{self._lane()}]" for index in indices})
        return [f"{variable_type(self.lines[i].dtype)} row{i}[{self.row_width}];" for i in indices]

    def _keep_row_values(self, effects: list[int]) -> list[str]:
        """Compute once what `effects` need that is the same all along the row."""
        body = self.body
        values = [index for index in self.passes.row_values(effects) if index not in body.known]
        if not values:
            return []
        sweep = Sweep(self.row_width, 1, ["const bool inside = live;"])
        text = body.run(values, sweep, [f"row{index}[lane] = v{index};" for index in values])
        return self._declare_rows(values) + block("", text)

    def _store_last(self) -> list[str]:
        if not self.last:
            return []
        text = []
        loaded = {line.pointer for line in self.lines if line.op == "load"}
        if any(self.lines[index].pointer in loaded for index in self.last):
            text.append("__syncthreads();  // The whole team has read what is replaced.")
        sweep = Sweep(self.row_width, 1, ["const bool inside = true;"])
        return text + block("if (live && member == 0)", self.body.run(self.last, sweep))

    def _combine(self, reductions: list[int]) -> list[str]:
        """Give each thread its team's totals, gathered in a fixed order."""
        lanes, span = self.plan.lanes, self.plan.lanes * self.plan.team  # The threads of a team.
        warps, shuffles, writes, reads = parts_of(span, WARP), [], [], []
        for index in reductions:
            how, total, shared = self.body.how(index), f"total{index}[lane]", f"warps{index}[lane]"
            if self.plan.team > 1 and lanes < WARP:
                other = f"const {how.type} other = __shfl_xor_sync(0xFFFFFFFFu, {total}, distance);"
                loop = f"int distance = {min(span, WARP) // 2}; distance >= {lanes}; distance /= 2"
                shuffles += [
                    "#pragma unroll",
                    *block(f"for ({loop})", [other, how.add(total, "other")]),
                ]
            if warps > 1:
                shape = f"[{self.row_width}][{self.plan.threads // WARP}][{lanes}]"
                self.shared.append(f"__shared__ {how.type} warps{index}{shape};")
                place = f"threadIdx.x % {lanes}"
                writes.append(f"{shared}[threadIdx.x / {WARP}][{place}] = {total};")
                other = f"{shared}[threadIdx.x / {span} * {warps} + warp][{place}]"
                reads.append(f"{total} = {how.start};")
                reads += unrolled("warp", warps, [how.add(total, other)])
        text = unrolled("lane", self.row_width, shuffles)
        if writes:
            text += block(
                f"if (threadIdx.x % {WARP} < {lanes})", unrolled("lane", self.row_width, writes)
            )
            text += ["__syncthreads();", *unrolled("lane", self.row_width, reads)]
        return text

    # Totals of the columns. A thread meets the same columns in each of its rows.

    def _start_columns(self) -> list[str]:
        plan, body, text, starts = self.plan, self.body, [], []
        for index in body.columns:
            body.totals[index] = f"column{index}[slot][lane]"
            text.append(f"{body.how(index).type} column{index}[{plan.slots}][{plan.width}];")
            starts.append(f"column{index}[slot][lane] = {body.how(index).start};")
        return text + unrolled("slot", plan.slots, unrolled("lane", plan.width, starts))

    def _store_columns(self) -> list[str]:
        """Add up the totals of the block's teams, through shared memory."""
        plan, body, text = self.plan, self.body, []
        length = body.add("columns", plan.runs * plan.width)
        for index in body.columns:
            how, shared = body.how(index), f"teams_{body.how(index).type}"
            declaration = f"__shared__ {how.type} {shared}[{plan.teams}][{plan.team * plan.width}];"
            if declaration not in self.shared:
                self.shared.append(declaration)
            spread = f"{shared}[team][member * {plan.width} + lane] = column{index}[slot][lane];"
            result = to_memory(how.result("total"), self.lines[index].dtype)
            gather = [
                f"const index_t column = slot * {plan.team * plan.width} + at;",
                f"{how.type} total = {how.start};",
                *block(
                    f"for (int other = 0; other < {plan.teams}; other++)",
                    [how.add("total", f"{shared}[other][at]")],
                ),
                f"if (column < {length})",
                f"    {body.data(index)}[(index_t)blockIdx.x * {length} + column] = {result};",
            ]
            loop = (
                f"for (int at = threadIdx.x; at < {plan.team * plan.width}; at += {plan.threads})"
            )
            each = [*unrolled("lane", plan.width, [spread]), "__syncthreads();"]
            text += unrolled("slot", plan.slots, [*each, *block(loop, gather), "__syncthreads();"])
        return text
