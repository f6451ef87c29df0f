"""How the kernels of library primitives see their operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from minigluon.base import DType, Shape
from minigluon.compiler.codegen.cuda.source import Digit, Unit
from minigluon.compiler.codegen.expressions import from_memory
from minigluon.compiler.codegen.source import block
from minigluon.compiler.fuse.plan import LibraryCall, Operand
from minigluon.compiler.ir import Value

_ALONG_AN_AXIS = ("scatter_add", "cumsum", "argsort")


def axes_of(node: Value, shape: Shape) -> Shape:
    """Return the axes through which a library primitive sees an operand of `shape`."""
    if node.op not in _ALONG_AN_AXIS:
        return shape
    axis = node.attrs.axis
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def strides_of(operand: Operand, shape: Shape) -> list[int]:
    strides = operand.access.strides(shape)
    assert strides is not None
    return strides


def unit_for(call: LibraryCall) -> Unit:
    """Return a source file whose indices reach all over the operands, and twice as far."""
    reaches = [
        sum(size * abs(stride) for size, stride in operand.access.factors)
        + math.prod(operand.shape)
        for operand in (*call.inputs, call.result)
    ]
    return Unit(2 * max(reaches))


class Lines(NamedTuple):
    """An operand as (outer, along, inner): lines along the middle axis."""

    number: int
    dtype: DType
    sizes: Shape
    strides: list[int]

    @staticmethod
    def of(call: LibraryCall, number: int) -> Lines:
        operand = call.inputs[number]
        sizes = axes_of(call.node, operand.shape)
        return Lines(number, operand.dtype, sizes, strides_of(operand, sizes))

    def reader(self, unit: Unit, name: str) -> Callable[[str], str]:
        """Return what reads a given element of the line at `outer` and `inner`."""
        unit.reads(name, self.dtype, self.number)
        outer, along, inner = (
            unit.arguments.add(f"{name}_stride{axis}", stride)
            for axis, stride in enumerate(self.strides)
        )
        start = f"outer * {outer} + inner * {inner}"
        return lambda at: from_memory(f"{name}[{start} + ({at}) * {along}]", self.dtype)


def split_item(unit: Unit, middle: str, sizes: Shape) -> list[str]:
    """Declare `outer`, `middle` and `inner` for a thread's `item`. `a.inners` is the last size."""
    names = ("outer", middle, "inner")
    return unit.digits("item", [Digit(name, f"{name}s", size) for name, size in zip(names, sizes)])


def for_range(index: str, start: str, stop: str, body: list[str]) -> list[str]:
    return block(f"for (index_t {index} = {start}; {index} < {stop}; {index}++)", body)
