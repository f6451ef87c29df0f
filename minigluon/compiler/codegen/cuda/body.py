"""A kernel's instructions as CUDA statements, for whatever schedule places the thread.

A thread works in two phases, so that its loads wait for memory together. For `y = x * 2`:

    mg_pack<float, 4> pack1[2] = {};
    for (slot...) { <place>  if (inside) pack1[slot] = mg_load<4>(data0 + first); }
    for (slot...) {
        <place>
        mg_pack<float, 4> pack4 = {};
        for (lane...) { v1 = pack1[slot].get(lane); v3 = v1 * 2; pack4.set(lane, v3); }
        if (inside) mg_store(data1 + first, pack4);
    }

The schedule's `<place>` declares the indices `i0`, `i1` and so on, `first` for the pack's start
along the fastest axis, and whether the pack is `inside` the array. Threads that are outside compute
on zeros and touch no memory, so whole warps stay together for their shuffles.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from minigluon.base import INTEGERS, DType, bfloat16, float32, int32
from minigluon.compiler.codegen import expressions
from minigluon.compiler.codegen.cuda.lines import reach_of
from minigluon.compiler.codegen.cuda.schedule import is_vector, strides_of
from minigluon.compiler.codegen.cuda.source import FAULT, THREADS, Digit, Unit, unrolled
from minigluon.compiler.codegen.expressions import Accumulator, memory_type, variable_type
from minigluon.compiler.codegen.passes import live
from minigluon.compiler.fuse.plan import POSITIONS, Instruction, Kernel

_OVERFLOWING = ("neg", "add", "sub", "mul", "div", "abs")
_RANDOM_GROUP = 64  # So many elements of a random stream come from the same Philox blocks.


class _Extreme(Accumulator):
    """The largest or smallest float, for which a GPU has an instruction that keeps NaN."""

    def __init__(self, how: str, dtype: DType) -> None:
        super().__init__(how, dtype)
        self.type = self.total_type = "float"
        self.start = "mg_float_of_bits(0xFF800000)"  # Minus infinity.

    def term(self, value: str) -> str:
        return f"{self._sign}{value}"

    def add(self, total: str, term: str) -> str:
        return f"{total} = mg_larger({total}, {term});"

    def result(self, total: str) -> str:
        return f"{self._sign}{total}"


def accumulator(how: str, dtype: DType) -> Accumulator:
    """Return a reduction in which integers wrap. NVRTC takes it that signed ones never do."""
    if how in ("max", "min") and variable_type(dtype) == "float":
        return _Extreme(how, dtype)
    result = Accumulator(how, dtype)
    if result.operator in "+*" and result.type.startswith("int"):
        result.type = result.total_type = f"u{result.type}"
    return result


class Sweep(NamedTuple):
    """A thread's share of the elements."""

    width: int
    slots: int
    place: list[str]
    neighbours: int = 1  # So many threads in a row, from a multiple of that, have packs in a row.


class Body:
    """`faults` are the numbers that the kernel's checks leave in the device's flag."""

    def __init__(
        self, kernel: Kernel, aligned: Sequence[bool], faults: Sequence[int], threads: int = THREADS
    ) -> None:
        self.kernel, self.lines = kernel, kernel.instructions
        self.columns = kernel.lines_of("accumulate")
        self.aligned, self.faults = aligned, faults
        self.unit = Unit(reach_of(kernel), threads)
        self.add = self.unit.arguments.add
        # Where a schedule keeps a line's value, and where it gathers a reduction's terms.
        self.known: dict[int, str] = {}
        self.totals: dict[int, str] = {}

    def size(self, axis: int) -> str:
        return self.add(f"n{axis}", self.kernel.sizes[axis])

    def indices(self, number: str, axes: Sequence[int], width: int) -> list[str]:
        """Declare the indices along `axes` from `number`, which counts packs."""
        sizes, fastest = self.kernel.sizes, self.kernel.fastest
        digits = [Digit(f"i{axis}", f"n{axis}", sizes[axis]) for axis in axes if axis != fastest]
        if fastest not in axes:
            return self.unit.digits(number, digits)
        digits.append(Digit("pack", "packs", sizes[fastest] // width))
        return [*self.unit.digits(number, digits), f"const index_t first = pack * {width};"]

    def data(self, index: int) -> str:
        """Return the pointer that a line reads or writes."""
        line = self.lines[index]
        declare = self.unit.reads if line.op in ("load", "random") else self.unit.writes
        return declare(
            f"data{line.pointer}", self.kernel.pointers[line.pointer].dtype, line.pointer
        )

    def how(self, index: int) -> Accumulator:
        """Return the reduction of a `reduce` or an `accumulate`."""
        return accumulator(self.lines[index].how, self.lines[index].dtype)

    def needed(self, roots: Iterable[int], placed: Collection[int] = ()) -> list[int]:
        """Return `roots` and the lines that they use. Those `placed` need no position."""
        return live(self.lines, roots, self.known, {*placed, *self.columns})

    # A thread's packs

    def preloaded(self, roots: Iterable[int], width: int) -> list[int]:
        """Return the loads behind `roots` that fetch a whole pack at once."""
        return [
            index
            for index in self.needed(roots)
            if self.lines[index].op == "load"
            and index not in self.known
            and self._pack_width(index, width)
        ]

    def _pack_width(self, index: int, width: int) -> int:
        """Return how many elements a load or store moves at once, or 0 if it goes lane by lane."""
        strides = strides_of(self.kernel, index)
        if strides is None:
            return 0
        if width == 1 or (strides[-1] == 0 and self.lines[index].op == "load"):
            return 1
        return width if is_vector(self.kernel, index, width, self.aligned) else 0

    def _start(self, index: int) -> str:
        """Return the position of the first element in the pack of a line."""
        position = self.lines[index].operands[0]
        return expressions.position_of(self.kernel, position, "first", self.unit.arguments)

    def load(self, loads: Sequence[int], sweep: Sweep) -> list[str]:
        """Return the first phase, which declares and fills the packs of `loads`."""
        if not loads:
            return []
        declarations, fetches = [], []
        for index in loads:
            count, kind = self._pack_width(index, sweep.width), memory_type(self.lines[index].dtype)
            address = f"{self.data(index)} + ({self._start(index)})"
            declarations.append(f"mg_pack<{kind}, {count}> pack{index}[{sweep.slots}] = {{}};")
            fetches.append(f"if (inside) pack{index}[slot] = mg_load<{count}>({address});")
        return declarations + unrolled("slot", sweep.slots, sweep.place + fetches)

    def compute(self, roots: Sequence[int], sweep: Sweep, then: Sequence[str] = ()) -> list[str]:
        """Return the second phase, which runs `roots`, and `then`, for each element."""
        before, after, places = [], [], {}
        for index in self.needed(roots):
            line, count = self.lines[index], self._pack_width(index, sweep.width)
            if index in self.known:
                continue
            if line.op == "load" and count:
                places[index] = f"pack{index}[slot].get({'lane' if count > 1 else 0})"
            elif line.op == "store" and count:
                address = f"{self.data(index)} + ({self._start(index)})"
                before.append(f"mg_pack<{memory_type(line.dtype)}, {count}> pack{index} = {{}};")
                after.append(f"if (inside) mg_store({address}, pack{index});")
                places[index] = f"pack{index}.set(lane, {{}})"
            elif line.op == "random" and self._shares_draws(index, sweep):
                arguments = f"{self._stream(index)}, {self._start(index)}"
                before.append(f"const auto pack{index} = mg_draw<{sweep.width}>({arguments});")
                places[index] = f"pack{index}.get(lane)"
        wanted = self.needed(roots, places)
        each = [*self.statements(wanted, places), *then]
        if any(self._moves_with_lane(index) for index in wanted):
            each.insert(0, f"const index_t i{self.kernel.fastest} = first + lane;")
        body = [*sweep.place, *before, *unrolled("lane", sweep.width, each), *after]
        return unrolled("slot", sweep.slots, body)

    def run(self, roots: Sequence[int], sweep: Sweep, then: Sequence[str] = ()) -> list[str]:
        """Return both phases."""
        first = self.load(self.preloaded(roots, sweep.width), sweep)
        return first + self.compute(roots, sweep, then)

    def _moves_with_lane(self, index: int) -> bool:
        line = self.lines[index]
        return line.op == "position" and bool(line.strides[-1])

    def _shares_draws(self, index: int, sweep: Sweep) -> bool:
        """Tell whether neighbouring threads cover whole groups of a random stream together."""
        position = self.lines[self.lines[index].operands[0]]
        if sweep.width < 4 or position.op != "position" or position.strides[-1] != 1:
            return False
        together = sweep.neighbours * sweep.width
        numbers = position.offset, *position.strides[:-1], self.kernel.sizes[-1], together
        return all(number % _RANDOM_GROUP == 0 for number in numbers)

    def _stream(self, index: int) -> str:
        draw = self.unit.words.add(f"draw{index}", self.lines[index].draw)
        return f"{self.data(index)}, {draw}"

    # One element

    def statements(self, indices: Iterable[int], places: Mapping[int, str]) -> list[str]:
        """Return the lines `indices`. Some loads and stores have `places` in lieu of memory.

        That of a store is a statement, with `{}` for the value.
        """
        return [text for index in indices for text in self._statement(index, places.get(index))]

    def _statement(self, index: int, place: str | None) -> list[str]:
        line = self.lines[index]
        operands = [f"v{operand}" for operand in line.operands]
        if index in self.known:
            return [self._declare(index, self.known[index])]
        if line.op == "store":
            condition = " && ".join(["inside", *operands[2:]])
            store = place or f"if ({condition}) {self.data(index)}[{operands[0]}] = {{}}"
            return [f"{store.format(expressions.to_memory(operands[1], line.dtype))};"]
        if line.op in ("reduce", "accumulate"):
            how = self.how(index)
            return [f"if (inside) {how.add(self.totals[index], how.term(operands[-1]))}"]
        if line.op == "unravel":
            return self._unravel(index)
        text = [self._declare(index, self._value(index, operands, place))]
        if line.op == "require":
            flag = self.unit.writes("fault", int32, FAULT)
            code = self.add(f"fault{index}", self.faults[line.fault - 1])
            text.append(f"if (inside && !{operands[1]}) atomicCAS({flag}, 0, (int32_t){code});")
        return text

    def _declare(self, index: int, value: str) -> str:
        line = self.lines[index]
        kind = "index_t" if line.op in POSITIONS else variable_type(line.dtype)
        return f"const {kind} v{index} = {value};"

    def _value(self, index: int, operands: list[str], place: str | None) -> str:
        line = self.lines[index]
        if line.op == "load":
            element = place or f"(inside ? {self.data(index)}[{operands[0]}] : 0)"
            return expressions.from_memory(element, line.dtype)
        if line.op == "random":
            return place or f"mg_random({self._stream(index)}, {operands[0]})"
        if line.op == "scalar":
            return expressions.value_of(self.kernel, index, self.unit.words)
        if arithmetic := self._in_bfloat16(line):
            first, second = arithmetic.operands
            return f"mg_{arithmetic.op}_bfloat16(v{first}, v{second})"
        if line.op in _OVERFLOWING and line.dtype in INTEGERS:
            wrapping = [f"mg_wrap({operand})" for operand in operands]
            return expressions.computed(line, wrapping, line.dtype)
        return expressions.value_of(self.kernel, index, self.unit.arguments)

    def _in_bfloat16(self, line: Instruction) -> Instruction | None:
        """Return the sum or product of two bfloat16s that `line` is, or that it rounds."""
        if line.dtype != bfloat16:
            return None
        if line.op == "cast" and line.operands[0] not in self.known:
            line = self.lines[line.operands[0]]
        if line.op not in ("add", "sub", "mul") or line.dtype not in (bfloat16, float32):
            return None
        for operand in map(self.lines.__getitem__, line.operands):
            narrow = self.lines[operand.operands[0]] if operand.op == "cast" else operand
            if bfloat16 not in (operand.dtype, narrow.dtype):
                return None
        return line

    def _unravel(self, index: int) -> list[str]:
        line = self.lines[index]
        digits, terms = [], [self.add(f"offset{index}", line.offset)]
        for place, (size, stride) in enumerate(line.factors):
            digits.append(Digit(f"v{index}_{place}", f"size{index}_{place}", size))
            terms.append(f"v{index}_{place} * {self.add(f'stride{index}_{place}', stride)}")
        text = self.unit.digits(f"v{line.operands[0]}", digits)
        return [*text, self._declare(index, " + ".join(terms))]
