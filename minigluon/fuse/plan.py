"""What a back end is given to run: buffers, and steps that read and write them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from minigluon.base import DType, Shape
from minigluon.ir import Origin, Type, Value
from minigluon.ir.access import Access


class Operand(NamedTuple):
    """A value as it lies in one of a plan's buffers."""

    buffer: int
    access: Access
    shape: Shape
    dtype: DType


class Pointer(NamedTuple):
    """An element of one of a plan's buffers."""

    buffer: int
    offset: int
    dtype: DType


# Whether a library call (the node) can take an operand or result (the value) in some layout.
Suits = Callable[[Value, Access, Value], bool]


@dataclasses.dataclass
class LibraryCall:
    """One primitive of `ir.primitives.LIBRARY`. No operand is empty, and none has `through`.

    The operands of a `matmul`, its result too, split into their three axes, each of which may have
    several factors. Other primitives get one stride for each axis, and a dense row-major result.
    """

    node: Value
    inputs: list[Operand]
    result: Operand
    origins: list[Origin]

    @property
    def pointers(self) -> list[Pointer]:
        return [Pointer(x.buffer, x.access.offset, x.dtype) for x in (*self.inputs, self.result)]


class Instruction(NamedTuple):
    """One line of a kernel. Its operands are earlier lines, by number.

    | `op`         | Operands        | `detail`             | Gives                              |
    | ------------ | --------------- | -------------------- | ---------------------------------- |
    | position     |                 | offset, strides      | offset + loop indices · strides    |
    | unravel      | position        | offset, factors      | that position, through an `Access` |
    | lookup       | position, index | length, stride       | position + clipped index · stride  |
    | scalar       |                 | bits                 | a constant                         |
    | load         | position        | pointer              | an element of memory               |
    | random       | position        | key's pointer, draw  | an element of a random stream      |
    | cast, table  | values          |                      | the pointwise primitive            |
    | require      | value, check    | fault code           | the value                          |
    | reduce       | value           | how                  | the result for this row            |
    | store        | position, value | pointer              |                                    |
    | accumulate   | position, value | pointer, how, count  | (one of `count` dense results)     |
    """

    op: str
    dtype: DType
    operands: tuple[int, ...] = ()
    detail: tuple[Any, ...] = ()


@dataclasses.dataclass
class Kernel:
    """A fused loop nest, for any back end to schedule. A row is what the `reduced` axes span."""

    sizes: tuple[int, ...]
    reduced: tuple[bool, ...]
    fastest: int  # The axis along which memory is most nearly contiguous.
    instructions: list[Instruction]
    pointers: list[Pointer]
    checks: list[Value]  # The `require` node of each fault code, from 1.
    origins: list[Origin]

    @property
    def only_copies(self) -> bool:
        moves = ("position", "unravel", "load", "store")
        return all(instruction.op in moves for instruction in self.instructions)


class Guard(NamedTuple):
    """Skips the next `skip` steps if the bool at `pointer` is false."""

    pointer: Pointer
    skip: int

    @property
    def pointers(self) -> list[Pointer]:
        return [self.pointer]


Step = Kernel | LibraryCall | Guard


def prototype_of(step: Kernel | LibraryCall) -> int:
    """Return what the repeats of a step in a loop share. They differ only in their pointers."""
    return id(step.instructions if isinstance(step, Kernel) else step.origins)


@dataclasses.dataclass
class Plan:
    """The buffers are numbered: the inputs, then the results, then the temporaries."""

    inputs: int
    results: list[Type]
    temporaries: list[int]  # Where each starts in the arena, in bytes.
    arena_bytes: int
    steps: list[Step]

    @property
    def distinct_steps(self) -> dict[int, Kernel | LibraryCall]:
        """The steps that need code, by `prototype_of`: a loop's body counts once."""
        return {prototype_of(step): step for step in self.steps if not isinstance(step, Guard)}
