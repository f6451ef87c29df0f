"""A kernel as C: threads take chunks of items, and vector loops walk the fastest axis."""

from __future__ import annotations

import dataclasses
import math

from minigluon.base import boolean, int32
from minigluon.compiler.codegen import expressions
from minigluon.compiler.codegen.cpu.partials import Partials
from minigluon.compiler.codegen.cpu.schedule import RUN, schedule
from minigluon.compiler.codegen.expressions import Accumulator, memory_type, variable_type
from minigluon.compiler.codegen.passes import Pass, Passes
from minigluon.compiler.codegen.source import Arguments, block, counting
from minigluon.compiler.fuse.plan import Instruction, Kernel
from minigluon.compiler.sizes import current_example
from minigluon.support.cache import LeastRecentlyUsed

_BYTES_IN_A_VECTOR = 32  # With AVX2.

_written: LeastRecentlyUsed[tuple[str, list[int]]] = LeastRecentlyUsed(256)


def generate(kernel: Kernel) -> tuple[str, list[int]]:
    """Return the source of a step (see backend/cpu/abi.h), and its arguments."""
    writer = _EpilogueWriter if kernel.is_epilogue else _Writer
    if current_example() is not None:  # Writing it notes guards, so it cannot be skipped.
        return writer(kernel).write()
    key = kernel.form  # Equal layers share the work.
    return _written.get(key) or _written.put(key, writer(kernel).write())


@dataclasses.dataclass
class _Statements:
    """The statements of one pass, by where they stand around its vector loop."""

    before: list[str] = dataclasses.field(default_factory=list)  # Once for the item.
    outer: list[str] = dataclasses.field(default_factory=list)  # Inside the row's other axes.
    before_run: list[str] = dataclasses.field(default_factory=list)
    vector: list[str] = dataclasses.field(default_factory=list)
    after_run: list[str] = dataclasses.field(default_factory=list)
    after: list[str] = dataclasses.field(default_factory=list)
    independent: bool = True  # Whether no two lanes can write one address.


class _Writer:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.lines, self.fastest = kernel, kernel.instructions, kernel.fastest
        self.schedule, self.passes = schedule(kernel), Passes(kernel)
        self.arguments = Arguments()
        self.partials = Partials(kernel, self.schedule, self.passes, self.arguments)
        self.sizes = [self.arguments.add(f"n{i}", n) for i, n in enumerate(kernel.sizes)]
        self.setup: list[str] = []  # Once for each chunk.
        self.scratch_bytes = 0
        self.lane = f"i{self.fastest}"

    def write(self) -> tuple[str, list[int]]:
        item = [text for each in self.passes.order for text in self._pass(each)]
        functions = self._functions(item)
        text = [
            '#include "lanes.h"',
            '#include "prelude.h"',
            '#include "rank.h"',
            "",
            f"enum {{ LANES = MG_LANES_FOR({_bytes_in_a_lane(self.kernel)}) }};",
            *block("typedef struct", [f"int64_t {name};" for name in self.arguments.names])[:-1],
            "} arguments;",
            *functions,
        ]
        return "\n".join(text) + "\n", self.arguments.values

    def _functions(self, item: list[str]) -> list[str]:
        items = self._over_items(item)
        step = self.partials.step()
        task = [
            "const mg_call *call = ((const shared *)context)->call;",
            *self._pointers(),
            *self._scratch(),
            *self.partials.start_chunk(),
            *self.setup,
            *items,
        ]
        if self.kernel.checks:
            task = ["int32_t fault = 0;", *task, "if (fault) *call->fault = fault;"]
        return [
            "typedef struct { const mg_call *call; char *partials; } shared;",
            "#define ARGUMENTS(state) *(const arguments *)((const shared *)(state))->call->args",
            "",
            *block(
                "static void task(const void *context, int64_t chunk)",
                ["const arguments a = ARGUMENTS(context);", *task],
            ),
            "",
            *step,
        ]

    def _pointers(self) -> list[str]:
        return [
            f"{memory_type(pointer.dtype)} *data{i} = (void *)call->data[{i}];"
            for i, pointer in enumerate(self.kernel.pointers)
        ]

    def _scratch(self) -> list[str]:
        if not self.scratch_bytes:
            return []
        size = self.arguments.add("scratch_bytes", self.scratch_bytes)
        return [
            f"char *scratch = call->runtime->scratch(call, 0, {size});",
            "if (!scratch) return;",
        ]

    def _reserve(self, name: str, kind: str, count: int) -> None:
        at = self.arguments.add(f"{name}_at", self.scratch_bytes)
        self.setup.append(f"{kind} *{name} = (void *)(scratch + {at});")
        self.scratch_bytes += -(-count * (8 if kind in ("double", "int64_t") else 4) // 64) * 64

    def _over_items(self, item: list[str]) -> list[str]:
        """Count like an odometer, since dividing for each item would cost more than a short row."""
        plan, add = self.schedule, self.arguments.add
        each, items = add("items_per_chunk", plan.items_per_chunk), add("items", plan.items)
        text = [f"int64_t rest = chunk * {each}, left = {items} - rest;"]
        carry: list[str] = []
        for axis in plan.digits:
            index = "first" if axis == self.fastest else f"i{axis}"
            step = add("run", plan.run) if axis == self.fastest else "1"
            carry = block(
                f"if (({index} += {step}) >= {self.sizes[axis]})", [f"{index} = 0;", *carry]
            )
        for axis in reversed(plan.digits):
            if axis == self.fastest:
                runs = add("runs", -(-self.kernel.sizes[axis] // plan.run))
                text.append(f"int64_t first = rest % {runs} * a.run; rest /= {runs};")
                item = [self._last("a.run"), *item]
            else:
                text.append(
                    f"int64_t i{axis} = rest % {self.sizes[axis]}; rest /= {self.sizes[axis]};"
                )
        return text + block(
            f"for (left = left < {each} ? left : {each}; left; left--)", item + carry
        )

    def _last(self, run: str) -> str:
        size = self.sizes[self.fastest]
        return f"const int64_t last = first + {run} < {size} ? first + {run} : {size};"

    def _pass(self, this: Pass) -> list[str]:
        passes, code = self.passes, _Statements()
        for index, line in enumerate(self.lines):
            if this in passes.runs[index]:
                self._write_line(index, line, code)
            elif this in passes.needed[index] and self.fastest in passes.axes[index]:
                kept = f"kept{index}[{self._kept_at(index)}]"
                if line.op == "reduce":
                    kept = Accumulator(line.how, line.dtype).result(kept)
                code.vector.append(self._declare(index, kept))

        text = code.outer
        if code.vector:
            each = "MG_EACH" if code.independent else "MG_EACH_IN_ORDER"
            loop = [f"{each}({self.lane},", *(f"    {line}" for line in code.vector), ")"]
            run = [*code.before_run, *loop, *code.after_run]
            if self.schedule.by_row:
                run = counting(
                    "first", "0", self.sizes[self.fastest], [self._last(str(RUN)), *run], str(RUN)
                )
            text = text + run
        if this.walks_row:
            for axis in sorted(passes.in_row - {self.fastest}, reverse=True):
                text = counting(f"i{axis}", "0", self.sizes[axis], text)
        if code.outer or code.before_run:
            text = block("", text)
        return [*code.before, *text, *code.after]

    def _declare(self, index: int, value: str) -> str:
        return f"const {variable_type(self.lines[index].dtype)} v{index} = {value};"

    def _write_line(self, index: int, line: Instruction, code: _Statements) -> None:
        axes, operands = self.passes.axes[index], [f"v{operand}" for operand in line.operands]
        if line.op == "reduce":
            return self._reduce(index, line, code)
        if line.op == "accumulate":
            return self._accumulate(index, line, code)
        in_vector = self.fastest in axes
        if in_vector:
            target = code.vector
        else:
            target = code.before if index in self.passes.per_row else code.outer
        if line.op == "store":
            value = expressions.to_memory(operands[1], line.dtype)
            target.append(f"data{line.pointer}[{operands[0]}] = {value};")
            return
        if line.op == "require":
            how, failure = Accumulator("max", int32), f"({operands[1]} ? 0 : {line.fault})"
            if in_vector:
                self._gather_run(index, how, failure, "fault", code)
            else:
                target.append(how.add("fault", failure))
        if line.op == "random":
            value = self._random(index, line, code, target)
        elif line.op == "load" and line.pointer == self.kernel.product:
            value = f"sums[{self.lane} - first]"
        else:
            value = expressions.value_of(self.kernel, index, self.arguments)
        (self.setup if line.op == "scalar" else target).append(self._declare(index, value))
        if in_vector and self.passes.is_kept(index):
            self._reserve(f"kept{index}", variable_type(line.dtype), self._kept_count(index))
            target.append(f"kept{index}[{self._kept_at(index)}] = v{index};")

    def _kept_axes(self, index: int) -> list[int]:
        return sorted(self.passes.axes[index] & self.passes.in_row - {self.fastest})

    def _kept_count(self, index: int) -> int:
        lanes = self.kernel.sizes[self.fastest] if self.schedule.by_row else self.schedule.run
        return lanes * math.prod(self.kernel.sizes[axis] for axis in self._kept_axes(index))

    def _kept_at(self, index: int) -> str:
        """Return where, in its scratch array, the current element of a kept value is."""
        row = ""
        for axis in self._kept_axes(index):
            row = f"({row} * {self.sizes[axis]} + i{axis})" if row else f"i{axis}"
        if self.schedule.by_row:
            return f"{row} * {self.sizes[self.fastest]} + {self.lane}" if row else self.lane
        return f"{row} * a.run + {self.lane} - first" if row else f"{self.lane} - first"

    def _random(self, index: int, line: Instruction, code: _Statements, target: list[str]) -> str:
        """Draw a whole run at once where its elements are neighbours in the stream."""
        (position,), key = line.operands, f"data{line.pointer}"
        draw = self.arguments.add(f"draw{index}", line.draw)
        stream = f"bits{index}, {key}[0], {key}[1] + {draw}"
        source = self.lines[position]
        if source.op == "position" and source.strides[self.fastest] == 1:
            start = expressions.position_of(self.kernel, position, "first", self.arguments)
            code.before_run.append(f"int32_t bits{index}[{RUN}];")
            code.before_run.append(f"call->runtime->random({stream}, {start}, last - first);")
            return f"bits{index}[{self.lane} - first]"
        code.independent = code.independent and target is not code.vector
        target += [f"int32_t bits{index}[1];", f"call->runtime->random({stream}, v{position}, 1);"]
        return f"bits{index}[0]"

    def _gather_run(
        self, index: int, how: Accumulator, value: str, total: str, code: _Statements
    ) -> None:
        """Reduce `value` across the vector loop, and take the outcome into `total`."""
        run = f"run{index}"
        code.before_run.append(f"MG_RUN({how.type}, {run}, {how.start})")
        code.vector.append(how.add(f"{run}[lane]", how.term(value)))
        code.after_run.append(f"MG_FOLD({how.add(f'{run}[lane]', f'{run}[lane + half]')})")
        code.after_run.append(how.add(total, f"{run}[0]"))

    def _reduce(self, index: int, line: Instruction, code: _Statements) -> None:
        how = Accumulator(line.how, line.dtype)
        if self.schedule.by_row:
            code.before.append(f"{how.total_type} total{index} = {how.start};")
            self._gather_run(index, how, f"v{line.operands[0]}", f"total{index}", code)
            code.after.append(self._declare(index, how.result(f"total{index}")))
        else:
            self._reserve(f"kept{index}", how.total_type, self.schedule.run)
            total = f"kept{index}[{self._kept_at(index)}]"
            code.before += counting(self.lane, "first", "last", [f"{total} = {how.start};"])
            code.vector.append(how.add(total, how.term(f"v{line.operands[0]}")))

    def _accumulate(self, index: int, line: Instruction, code: _Statements) -> None:
        position, value = line.operands
        how, total = Accumulator(line.how, line.dtype), f"partial{index}[v{position}]"
        if self.fastest not in self.passes.axes[position]:
            self._gather_run(index, how, f"v{value}", total, code)
        else:
            code.independent = code.independent and self.lines[position].op == "position"
            code.vector.append(how.add(total, how.term(f"v{value}")))


class _EpilogueWriter(_Writer):
    """An item is the part of one row that lies in a block of a product's sums: see epilogue.h."""

    def _functions(self, item: list[str]) -> list[str]:
        rows = [axis for axis in range(len(self.sizes)) if axis != self.fastest]
        count = math.prod(self.kernel.sizes[axis] for axis in rows)
        start, carry = ["int64_t rest = block.row;"], list[str]()
        for axis in rows:
            carry = block(f"if (++i{axis} >= {self.sizes[axis]})", [f"i{axis} = 0;", *carry])
        for axis in reversed(rows[1:]):
            start.append(
                f"int64_t i{axis} = rest % {self.sizes[axis]}; rest /= {self.sizes[axis]};"
            )
        body = [
            "const arguments a = *(const arguments *)call->args;",
            "const int64_t first = block.first, last = block.last;",
            "const float *sums = block.sums;",
            *self._pointers(),
            *self.setup,
            *start,
            f"int64_t i{rows[0]} = rest;",
            *block("for (; block.rows--; sums += block.pitch)", item + carry),
        ]
        opening = "MG_NOINLINE void finish_block(const mg_call *call, mg_block block)"
        self.arguments.add("rows", count)
        self.arguments.add("rows_per_chunk", -(-count // self.schedule.chunks))
        return [
            f"#define PRODUCT {self.kernel.product}",
            f"#define COLUMNS n{self.fastest}",
            "",
            *block(opening, body),
            "",
            '#include "epilogue.h"',
        ]


def _bytes_in_a_lane(kernel: Kernel) -> int:
    """Return the size of the narrowest element in memory, of which a vector is to be full.

    A mask beside floats does not count in a short row, which would fill no vector of bytes.
    """
    dtypes = {pointer.dtype for pointer in kernel.pointers}
    if boolean in dtypes and len(dtypes) > 1 and kernel.sizes[kernel.fastest] < _BYTES_IN_A_VECTOR:
        dtypes.remove(boolean)
    return min([4, *(dtype.itemsize for dtype in dtypes)])
