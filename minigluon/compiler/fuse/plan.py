"""What a back end is given to run: buffers, and steps that read and write them."""

from __future__ import annotations

import dataclasses
import math
import textwrap
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from minigluon.base import DType, Shape
from minigluon.compiler.fuse.segment import Group
from minigluon.compiler.ir import Origin, Type, Value
from minigluon.compiler.ir.access import Access, Factor
from minigluon.compiler.ir.attention import ATTENTIONS

POSITIONS = ("position", "unravel", "lookup")  # The instructions that say where, not what.


class Location(NamedTuple):
    buffer: int
    access: Access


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


@dataclasses.dataclass
class LibraryCall:
    """One primitive of the kind "library". No operand is empty, and none has `through`.

    The operands of a `matmul`, its result too, split into their three axes, each of which may have
    several factors. So may the first two axes of attention's operands. Other axes have one stride,
    and other results are dense: row-major, unless their `Library` says otherwise.
    """

    node: Value
    inputs: list[Operand]
    result: Operand
    origins: list[Origin]

    @property
    def pointers(self) -> list[Pointer]:
        return [Pointer(x.buffer, x.access.offset, x.dtype) for x in (*self.inputs, self.result)]

    def __str__(self) -> str:
        return f"b{self.result.buffer} = {self.node.op}({_named(x.buffer for x in self.inputs)})"


class Instruction(NamedTuple):
    """One line of a kernel. Its operands are earlier lines, by number.

    | `op`        | Operands        | Fields                | Gives                              |
    | ----------- | --------------- | --------------------- | ---------------------------------- |
    | position    |                 | offset, strides       | offset + loop indices · strides    |
    | unravel     | position        | offset, factors       | that position, through an `Access` |
    | lookup      | position, index | factors (just one)    | position + clipped index · stride  |
    | scalar      |                 | bits                  | a constant                         |
    | load        | position        | pointer               | an element of memory               |
    | random      | position        | pointer, draw         | an element of that key's stream    |
    | cast, table | values          |                       | the pointwise primitive            |
    | require     | value, check    | fault                 | the value                          |
    | reduce      | value           | how                   | the result for this row            |
    | store       | position, value | pointer               |                                    |
    | accumulate  | position, value | pointer, how, results | (one of so many dense `results`)   |

    On a GPU, a store at a looked-up position may have a third operand: whether to store at all.
    """

    op: str
    dtype: DType
    operands: tuple[int, ...] = ()
    pointer: int = -1  # Among the kernel's.
    offset: int = 0
    strides: tuple[int, ...] = ()
    factors: tuple[Factor, ...] = ()
    how: str = ""
    results: int = 0
    bits: bytes = b""
    draw: int = 0
    fault: int = 0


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
    product: int = -1  # In an epilogue, the pointer to the result of the step before it.

    @property
    def is_epilogue(self) -> bool:
        return self.product >= 0

    def lines_of(self, *ops: str) -> dict[int, Instruction]:
        """Return the instructions that are one of `ops`, by number."""
        return {index: line for index, line in enumerate(self.instructions) if line.op in ops}

    @property
    def form(self) -> Hashable:
        """All that its code and its arguments depend on."""
        dtypes = tuple(pointer.dtype for pointer in self.pointers)
        return (
            self.sizes,
            self.reduced,
            self.fastest,
            tuple(self.instructions),
            dtypes,
            self.product,
        )

    @property
    def written(self) -> set[int]:
        """The buffers that it writes."""
        stores = self.lines_of("store", "accumulate").values()
        return {self.pointers[line.pointer].buffer for line in stores}

    @property
    def only_copies(self) -> bool:
        moves = ("position", "unravel", "load", "store")
        return all(instruction.op in moves for instruction in self.instructions)

    def __str__(self) -> str:
        read = (self.pointers[x.pointer].buffer for x in self.lines_of("load", "random").values())
        ops = " ".join(line.op for line in self.instructions if line.op not in POSITIONS)
        kind = "epilogue" if self.is_epilogue else "kernel"
        return f"{_named(sorted(self.written))} = {kind}({_named(read)}) over {self.sizes}: {ops}"


class Binding(NamedTuple):
    """Where a buffer of a loop's body starts in step `t`: `t * stride` elements past `pointer`.

    If it `alternates`, `t` counts 0, 1, 0, 1...
    """

    pointer: Pointer
    stride: int = 0
    alternates: bool = False


class Repeat(NamedTuple):
    """Runs `body` so many `times`, unless there is a `guard` and the bool there is false.

    The bindings are for the body's inputs, its results, and last its arena.
    """

    body: Plan
    times: int
    bindings: list[Binding]
    guard: Pointer | None

    @property
    def pointers(self) -> list[Pointer]:
        return [*(binding.pointer for binding in self.bindings), *filter(None, [self.guard])]


class Repeats(NamedTuple):
    """Loops of equal work that do not depend on each other, and so may run side by side."""

    loops: list[Repeat]

    @property
    def pointers(self) -> list[Pointer]:
        return [pointer for loop in self.loops for pointer in loop.pointers]

    def __str__(self) -> str:
        return "\n".join(
            f"{x.times} times, on {_named(p.buffer for p in x.pointers)}: {x.body}"
            for x in self.loops
        )


Step = Kernel | LibraryCall | Repeats


@dataclasses.dataclass
class Plan:
    """The buffers are numbered: the inputs, then the results, then the temporaries."""

    inputs: int
    results: list[Type]
    temporaries: list[int]  # Where each starts in the arena, in bytes.
    arena_bytes: int
    steps: list[Step]
    sizes: list[int] = dataclasses.field(default_factory=list)  # Of the temporaries, in bytes.
    # What each temporary holds, and how. A loop's own buffers have placeholders of their size.
    contents: list[tuple[Value, Access]] = dataclasses.field(default_factory=list)
    # How the last results lie, which only the backward pass will read. The others are row-major.
    saved: list[Access] = dataclasses.field(default_factory=list)
    # The step of each group. The other steps are copies and fills.
    groups: dict[Group, Kernel | LibraryCall | Repeat] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        results = range(self.inputs, self.inputs + len(self.results))
        lines = [f"plan({_named(range(self.inputs))}), with an arena of {self.arena_bytes} bytes:"]
        lines += [textwrap.indent(str(step), "    ") for step in self.steps]
        return "\n".join([*lines, f"    return {_named(results)}"])

    @property
    def leaves(self) -> list[Kernel | LibraryCall]:
        """The steps that need code, in order. A loop's body counts once."""
        found: list[Kernel | LibraryCall] = []
        for step in self.steps:
            if isinstance(step, Repeats):
                found += [leaf for loop in step.loops for leaf in loop.body.leaves]
            else:
                found.append(step)
        return found

    @property
    def work(self) -> int:
        """The cost of a run, in additions, roughly."""
        return sum(map(_work_of, self.steps))


def parts_ending_with(
    watched: Iterable[int], used: Sequence[Iterable[int]]
) -> list[tuple[range, list[int]]]:
    """Cut steps, given the buffers that each has `used`, after the last use of each watched one.

    >>> parts_ending_with([5, 6], [[0, 5], [1, 5], [1, 6], [2]])
    [(range(0, 2), [5]), (range(2, 3), [6]), (range(3, 4), [])]
    """
    stop_of = {buffer: step + 1 for step, buffers in enumerate(used) for buffer in buffers}
    finished: dict[int, list[int]] = {len(used): []}
    for buffer in watched:
        finished.setdefault(stop_of.get(buffer, 0), []).append(buffer)
    stops = sorted(finished)
    return [(range(start, stop), finished[stop]) for start, stop in zip([0, *stops], stops)]


def _named(buffers: Iterable[int]) -> str:
    return ", ".join(f"b{buffer}" for buffer in buffers)


def _work_of(step: Step) -> int:
    if isinstance(step, Repeats):
        return sum(loop.times * loop.body.work for loop in step.loops)
    if isinstance(step, Kernel):
        return math.prod(step.sizes) * len(step.instructions)
    node = step.node
    if node.op == "matmul":
        return node.size * node.inputs[0].shape[2]
    if node.op in ATTENTIONS:
        query, key, value = node.inputs[:3]
        return query.shape[1] * (key.size + value.size)
    return 8 * (node.inputs[0].size if node.op == "top" else node.size)
