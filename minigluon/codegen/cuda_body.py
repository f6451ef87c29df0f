"""A kernel's instructions as CUDA statements, for whatever schedule has declared the indices."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from minigluon.base import INTEGERS, DType, int32
from minigluon.codegen import expressions
from minigluon.codegen.cuda_schedule import PACK, stride_of
from minigluon.codegen.cuda_source import FAULT, Unit, digits, parts_of
from minigluon.codegen.expressions import Accumulator, memory_type, variable_type
from minigluon.codegen.passes import EFFECTS, Passes
from minigluon.codegen.source import block
from minigluon.fuse.plan import Kernel

_OVERFLOWING = ("neg", "add", "sub", "mul", "div", "abs")


def accumulator(how: str, dtype: DType) -> Accumulator:
    """Return a reduction in which integers wrap. NVRTC takes it that signed ones never do."""
    result = Accumulator(how, dtype)
    if result.operator in "+*" and result.type.startswith("int"):
        result.type = result.total_type = f"u{result.type}"
    return result


class Body:
    """`faults` are the numbers that the kernel's checks leave in the device's flag."""

    def __init__(self, kernel: Kernel, faults: Sequence[int]) -> None:
        self.kernel, self.lines, self.faults = kernel, kernel.instructions, faults
        self.axes, self.unit = Passes(kernel).axes, Unit()
        self.add = self.unit.arguments.add

    def size(self, axis: int) -> str:
        return self.add(f"n{axis}", self.kernel.sizes[axis])

    def indices(self, number: str, axes: Iterable[int], width: int = 1) -> list[str]:
        """Declare the indices along `axes`. With a `width`, the fastest counts in `pack`s."""
        fastest = self.kernel.fastest
        order = sorted(axes, key=lambda axis: axis == fastest)
        names, sizes = [f"i{axis}" for axis in order], [self.size(axis) for axis in order]
        if width > 1:
            names[-1] = "pack"
            sizes[-1] = self.add("packs", parts_of(self.kernel.sizes[fastest], width))
        return digits(number, names, sizes)

    def needed(self, roots: Iterable[int], placed: Collection[int] = ()) -> list[int]:
        """Return `roots` and the lines that they use, in order, but nothing behind a reduction.

        The loads and stores in `placed` have no use for their position.
        """
        found, pending = set(roots), list(roots)
        while pending:
            index = pending.pop()
            for operand in self.lines[index].operands[index in placed :]:
                if operand not in found:
                    found.add(operand)
                    pending += [operand] * (self.lines[operand].op != "reduce")
        return sorted(found)

    def data(self, index: int) -> str:
        """Return the pointer that a line reads or writes."""
        line = self.lines[index]
        declare = self.unit.writes if line.op == "store" else self.unit.reads
        number = line.detail[0]
        return declare(f"data{number}", self.kernel.pointers[number].dtype, number)

    def declare(self, index: int, value: str) -> str:
        return f"const {variable_type(self.lines[index].dtype)} v{index} = {value};"

    def statements(self, indices: Iterable[int], places: Mapping[int, str]) -> list[str]:
        """Return the lines `indices`. Some loads and stores have `places` in lieu of memory."""
        return [text for index in indices for text in self._statement(index, places.get(index))]

    def _statement(self, index: int, place: str | None) -> list[str]:
        line = self.lines[index]
        operands = [f"v{operand}" for operand in line.operands]
        if line.op in ("load", "store"):
            place = place or f"{self.data(index)}[{operands[0]}]"
            if line.op == "store":
                return [f"{place} = {expressions.to_memory(operands[1], line.dtype)};"]
            return [self.declare(index, expressions.from_memory(place, line.dtype))]
        if line.op == "reduce":
            how = accumulator(line.detail[0], line.dtype)
            return [how.add(f"total{index}", how.term(operands[0]))]
        if line.op == "random":
            draw = self.add(f"draw{index}", line.detail[1])
            return [self.declare(index, f"mg_random({self.data(index)}, {draw}, {operands[0]})")]
        if line.op in _OVERFLOWING and line.dtype in INTEGERS:
            wrapping = [f"mg_wrap({operand})" for operand in operands]
            return [self.declare(index, expressions.computed(line, wrapping, line.dtype))]
        text = [self.declare(index, expressions.value_of(self.kernel, index, self.unit.arguments))]
        if line.op == "require":
            flag = self.unit.writes("fault", int32, FAULT)
            code = self.add(f"fault{index}", self.faults[line.detail[0] - 1])
            text.append(f"if (live && !{operands[1]}) atomicCAS({flag}, 0, (int32_t){code});")
        return text

    def run(self, effects: Sequence[int], width: int, known: Collection[int] = ()) -> list[str]:
        """Return `effects` for one element, or for one pack. The lines `known` are declared."""
        fastest = self.kernel.fastest
        wanted = [index for index in self.needed(effects) if index not in known]
        if width == 1:
            return self.statements(wanted, {})
        packed = [index for index in wanted if stride_of(self.kernel, index, fastest) == 1]
        wanted = [index for index in self.needed(effects, packed) if index not in known]
        each = [i for i in wanted if fastest in self.axes[i] or self.lines[i].op in EFFECTS]
        before = [
            f"const int64_t first = pack * {PACK}, count = {self.size(fastest)} - first;",
            *self.statements([index for index in wanted if index not in each], {}),
        ]
        after = []
        for index in packed:
            line, arguments = self.lines[index], self.unit.arguments
            start = expressions.position_of(self.kernel, line.operands[0], "first", arguments)
            address = f"{self.data(index)} + ({start})"
            if line.op == "load":
                before.append(f"const auto pack{index} = mg_load({address}, count);")
            else:
                before.append(f"mg_pack<{memory_type(line.dtype)}> pack{index} = {{}};")
                after.append(f"mg_store({address}, pack{index}, count);")
        body = self.statements(each, {index: f"pack{index}.lanes[lane]" for index in packed})
        if any(self.lines[index].op == "position" for index in each):
            body.insert(0, f"const int64_t i{fastest} = first + lane;")
        loop = block(f"for (int lane = 0; lane < {PACK}; lane++) if (lane < count)", body)
        return [*before, "#pragma unroll", *loop, *after]
