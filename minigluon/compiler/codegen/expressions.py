"""The C expression of each instruction. They hold for every back end whose language is like C.

In variables, 16-bit floats are `float`s that have been rounded, and narrow integers and bools are
`int32_t`s that have been wrapped. So a kernel's vectors all have the same number of lanes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from minigluon.base import (
    FLOATS,
    HALVES,
    DType,
    boolean,
    float32,
    float64,
    int8,
    int32,
    int64,
    uint8,
)
from minigluon.compiler.codegen.source import Arguments
from minigluon.compiler.fuse.plan import Instruction, Kernel
from minigluon.compiler.ir.pointwise import POINTWISE
from minigluon.compiler.sizes import formula


def variable_type(dtype: DType) -> str:
    if dtype in FLOATS:
        return "double" if dtype == float64 else "float"
    return "int64_t" if dtype == int64 else "int32_t"


def memory_type(dtype: DType) -> str:
    if dtype in FLOATS:
        return "uint16_t" if dtype in HALVES else variable_type(dtype)
    return "uint8_t" if dtype == boolean else f"{dtype.name}_t"


def from_memory(element: str, dtype: DType) -> str:
    if dtype == boolean:
        return f"{element} != 0"
    return f"mg_from_{dtype.name}({element})" if dtype in HALVES else element


def to_memory(value: str, dtype: DType) -> str:
    return f"mg_to_{dtype.name}({value})" if dtype in HALVES else value


def rounded(value: str, dtype: DType) -> str:
    """Return `value` as a variable of `dtype` holds it."""
    if dtype in HALVES:
        return f"mg_round_{dtype.name}({value})"
    if dtype in (int8, uint8):
        return f"({memory_type(dtype)})({value})"
    return f"({value}) != 0" if dtype == boolean else value


def scalar_bits(line: Instruction) -> int:
    """Return a scalar as the 64-bit argument that `scalar` reads it from."""
    return formula(_word, line.bits, line.dtype)


def _word(bits: bytes, dtype: DType) -> int:
    number = np.frombuffer(bits, dtype)
    if dtype not in FLOATS:
        return int(number[0])
    if dtype == float64:
        return int(number.view(int64)[0])
    return int(number.astype(float32).view(int32)[0])


def scalar(argument: str, dtype: DType) -> str:
    return f"mg_{variable_type(dtype)}_of_bits({argument})" if dtype in FLOATS else argument


def computed(line: Instruction, operands: Sequence[str], given: DType) -> str:
    """Return a cast or a pointwise primitive. `given` is the dtype of its last operand."""
    if line.op == "cast":
        value = operands[0]
        if given in FLOATS and line.dtype not in FLOATS and line.dtype != boolean:
            value = f"mg_to_{'int64' if line.dtype == int64 else 'int32'}({value})"
        return rounded(value, line.dtype)
    row = POINTWISE[line.op]
    value = (row.c if given in FLOATS else row.c_integer or row.c).format(*operands)
    exact = row.compares or (line.op in ("where", "neg", "maximum", "minimum") and given in FLOATS)
    return value if exact else rounded(value, line.dtype)


def unraveled(position: str, sizes: Sequence[str], strides: Sequence[str], offset: str) -> str:
    """Return `position` sent through the factors of an `Access`, which are outermost first."""
    terms = [offset]
    for size, stride in zip(sizes[::-1], strides[::-1]):
        terms.append(f"{position} % {size} * {stride}")
        position = f"{position} / {size}"
    return " + ".join(terms)


def clipped(index: str, length: str) -> str:
    """Spell it as a maximum and a minimum. As branches, it would keep a loop from vectorizing."""
    positive = f"({index} > 0 ? {index} : 0)"
    return f"({positive} < {length} - 1 ? {positive} : {length} - 1)"


def position_of(kernel: Kernel, index: int, lane: str, arguments: Arguments) -> str:
    """Return a `position`. Axis 0 counts in `i0` and so on, but the fastest in `lane`."""
    line = kernel.instructions[index]
    terms = [arguments.add(f"offset{index}", line.offset)] if line.offset else []
    for axis, stride in sorted(enumerate(line.strides), key=lambda pair: pair[0] == kernel.fastest):
        counter = lane if axis == kernel.fastest else f"i{axis}"
        if stride == 1 and axis == kernel.fastest:
            terms.append(counter)
        elif stride:
            terms.append(f"{counter} * {arguments.add(f'stride{index}_{axis}', stride)}")
    return " + ".join(terms) or "0"


def value_of(kernel: Kernel, index: int, arguments: Arguments) -> str:
    """Return any instruction that needs no schedule. The value of line 7 is the variable `v7`."""
    line, add = kernel.instructions[index], arguments.add
    operands = [f"v{operand}" for operand in line.operands]
    if line.op == "position":
        return position_of(kernel, index, f"i{kernel.fastest}", arguments)
    if line.op == "scalar":
        return scalar(add(f"scalar{index}", scalar_bits(line)), line.dtype)
    if line.op == "load":
        return from_memory(f"data{line.pointer}[{operands[0]}]", line.dtype)
    if line.op == "require":
        return operands[0]
    if line.op == "lookup":
        ((length, stride),) = line.factors
        inside = clipped(operands[1], add(f"length{index}", length))
        return f"{operands[0]} + {inside} * {add(f'stride{index}', stride)}"
    if line.op == "unravel":
        sizes = [add(f"size{index}_{i}", n) for i, (n, _) in enumerate(line.factors)]
        strides = [add(f"stride{index}_{i}", stride) for i, (_, stride) in enumerate(line.factors)]
        return unraveled(operands[0], sizes, strides, add(f"offset{index}", line.offset))
    return computed(line, operands, kernel.instructions[line.operands[-1]].dtype)


class Accumulator:
    """How a reduction runs, as a plain `+`, `*`, `max` or `min` that may go in any order.

    The largest float is found among integers that sort as the floats do, with NaN on top.
    """

    def __init__(self, how: str, dtype: DType) -> None:
        self._dtype, self._real = dtype, variable_type(dtype)
        self._ranked = how in ("max", "min") and dtype in FLOATS
        self._sign = "-" if self._ranked and how == "min" else ""
        self.operator = {"sum": "+", "prod": "*"}.get(how, "max" if self._ranked else how)
        bits = 64 if dtype.itemsize == 8 else 32
        starts = {"+": "0", "*": "1", "max": f"INT{bits}_MIN", "min": f"INT{bits}_MAX"}
        self.start = starts[self.operator]
        # A run of a thousand or so elements gathers in `type`, and the runs in `total_type`.
        self.type = f"int{bits}_t" if self._ranked else self._real
        self.total_type = "double" if self.type == "float" else self.type
        if how == "prod":  # A part of a product may overflow where the whole does not.
            self.type = self.total_type

    def term(self, value: str) -> str:
        return f"mg_{self._real}_rank({self._sign}{value})" if self._ranked else value

    def add(self, total: str, term: str) -> str:
        """Return the statement that takes `term` into `total`."""
        if self.operator in "+*":
            return f"{total} {self.operator}= {term};"
        beats = ">" if self.operator == "max" else "<"
        return f"{total} = {term} {beats} {total} ? {term} : {total};"

    def result(self, total: str) -> str:
        if self._ranked:
            return f"{self._sign}mg_{self._real}_of_rank({total})"
        return rounded(f"({self._real}){total}", self._dtype)
