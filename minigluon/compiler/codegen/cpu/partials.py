"""The C around a kernel's tasks: each chunk's partial results, and adding them up in order."""

from __future__ import annotations

import math

from minigluon.compiler.codegen.cpu.schedule import Schedule
from minigluon.compiler.codegen.expressions import Accumulator, memory_type, to_memory
from minigluon.compiler.codegen.passes import Passes
from minigluon.compiler.codegen.source import Arguments, block, counting
from minigluon.compiler.fuse.plan import Kernel
from minigluon.compiler.sizes import greatest, least

_COLUMNS = 512  # Results that one task adds up.
_WORTH_THREADS = 1 << 16  # Partial results.
_MOST_TERMS = 1 << 12  # In a float32 partial sum.


class Partials:
    """One array for each `accumulate` instruction and chunk, in memory that the tasks share."""

    def __init__(
        self, kernel: Kernel, schedule: Schedule, passes: Passes, arguments: Arguments
    ) -> None:
        self._lines = kernel.lines_of("accumulate")
        self._chunks, self._arguments = schedule.chunks, arguments
        self._types: dict[int, str] = {}
        self._bytes = 0  # For one chunk.
        for index, line in self._lines.items():
            arguments.add(f"count{index}", line.results)
            arguments.add(f"partial{index}_at", self._bytes)
            # A chunk holds whole rows, so where those are long, so are its sums.
            terms = math.prod(kernel.sizes) // (line.results * self._chunks)
            if kernel.fastest not in passes.axes[line.operands[0]]:  # A run is one term.
                terms //= least(schedule.run, kernel.sizes[kernel.fastest])
            how = self._how(index)
            self._types[index] = how.total_type if terms > _MOST_TERMS else how.type
            width = 8 if self._types[index] in ("double", "int64_t") else 4
            self._bytes += -(-line.results * width // 64) * 64
        arguments.add("chunks", self._chunks)

    def _how(self, index: int) -> Accumulator:
        return Accumulator(self._lines[index].how, self._lines[index].dtype)

    def _array(self, index: int) -> str:
        size = self._arguments.add("partial_bytes", self._bytes)
        start = f"((const shared *)context)->partials + chunk * {size} + a.partial{index}_at"
        return f"{self._types[index]} *partial{index} = (void *)({start});"

    def start_chunk(self) -> list[str]:
        text = []
        for index in self._lines:
            clear = [f"partial{index}[k] = {self._how(index).start};"]
            text += [
                self._array(index),
                "#pragma omp simd",
                *counting("k", "0", f"a.count{index}", clear),
            ]
        return text

    def _finish(self, index: int) -> list[str]:
        line, how = self._lines[index], self._how(index)

        def columns(statement: str) -> list[str]:
            return ["#pragma omp simd", *counting("k", "first", "last", [statement])]

        total, count = "total[k - first]", f"a.count{index}"
        gather = [self._array(index), *columns(how.add(total, f"partial{index}[k]"))]
        return [
            f"{memory_type(line.dtype)} *result = (void *)call->data[{line.pointer}];",
            f"const int64_t last = first + {_COLUMNS} < {count} ? first + {_COLUMNS} : {count};",
            f"{how.total_type} total[{_COLUMNS}];",
            *columns(f"{total} = {how.start};"),
            *counting("chunk", "0", "a.chunks", gather),
            *columns(f"result[k] = {to_memory(how.result(total), line.dtype)};"),
        ]

    def step(self) -> list[str]:
        """Return the `step` function, after the `finish` task if there is one."""
        start = ["shared state = {call, 0};", "const arguments a = ARGUMENTS(&state);"]
        tasks = "call->runtime->parallel(a.chunks, task, &state);"
        if not self._lines:
            return block("void step(const mg_call *call)", [*start, tasks])
        finish = [
            "const arguments a = ARGUMENTS(context);",
            "const mg_call *call = ((const shared *)context)->call;",
            f"const int64_t first = part * {_COLUMNS};",
            *(text for index in self._lines for text in block("", self._finish(index))),
        ]
        widest = greatest(*(line.results for line in self._lines.values()))
        parts = self._arguments.add("parts", -(-widest // _COLUMNS))
        threaded = self._arguments.add(
            "threaded", least(widest * self._chunks // _WORTH_THREADS, 1)
        )
        body = [
            *start,
            "state.partials = call->runtime->scratch(call, 1, a.chunks * a.partial_bytes);",
            "if (!state.partials) return;",
            tasks,
            f"if ({threaded}) call->runtime->parallel({parts}, finish, &state);",
            f"else for (int64_t part = 0; part < {parts}; part++) finish(&state, part);",
        ]
        opening = "MG_NOINLINE void finish(const void *context, int64_t part)"
        return [*block(opening, finish), "", *block("void step(const mg_call *call)", body)]
