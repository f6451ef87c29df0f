"""What the CUDA generators produce: sources, and the launches that run them."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from minigluon.base import DType
from minigluon.compiler.codegen.expressions import memory_type
from minigluon.compiler.codegen.source import Arguments, block

THREADS = 256  # In a block, unless its schedule says otherwise. The grid has one axis.
WARP = 32
VECTOR_BYTES = 16  # The widest load or store.
PRELUDE = '#include "prelude.cuh"'
FAULT = -1  # In place of a pointer's number: the device's flag for a failed `require`.
# Indices below this have 32 bits. The margin is for threads past the end, which count on a little.
_NARROW = 2**31 - 2**20


class Launch(NamedTuple):
    """One start of the function `entry`. It takes the `pointers`, then one struct of numbers."""

    source: str
    entry: str
    blocks: int
    threads: int
    pointers: list[int]
    arguments: bytes


@dataclasses.dataclass
class Work:
    """One step of a plan on a GPU. Its pointers are numbered: the step's own, then `scratch`.

    `aligned` tells for each whether it is known to be a multiple of `VECTOR_BYTES`.
    """

    aligned: list[bool]
    scratch: list[int] = dataclasses.field(default_factory=list)  # Sizes, in bytes.
    launches: list[Launch] = dataclasses.field(default_factory=list)

    def reserve(self, size: int) -> int:
        """Return the number of a pointer to `size` bytes that last as long as the step."""
        self.scratch.append(size)
        self.aligned.append(True)
        return len(self.aligned) - 1

    @property
    def source(self) -> str:
        return "\n".join(dict.fromkeys(launch.source for launch in self.launches))


class Digit(NamedTuple):
    """An index that a thread finds by division, and the argument that holds its size."""

    name: str
    size_name: str
    size: int


class Unit:
    """A source file under construction. All its functions take the same parameters.

    `reach` bounds its indices, and so decides whether their type, `index_t`, has 32 bits or 64.
    """

    def __init__(self, reach: int, threads: int = THREADS) -> None:
        self.is_narrow, self.threads = reach < _NARROW, threads
        self.arguments = Arguments()  # Of type `index_t`.
        self.words = Arguments()  # Of 64 bits.
        self._parameters: dict[str, tuple[str, int]] = {}
        self._entries: list[tuple[str, int, list[str]]] = []

    def pointer(self, name: str, kind: str, number: int) -> str:
        self._parameters[name] = kind, number
        return name

    def reads(self, name: str, dtype: DType, number: int) -> str:
        if name in self._parameters:
            return name
        return self.pointer(name, f"const {memory_type(dtype)}", number)

    def writes(self, name: str, dtype: DType, number: int) -> str:
        return self.pointer(name, memory_type(dtype), number)

    def quotient(self, number: str, name: str, divisor: int) -> str:
        """Return `number`, which is not negative, over the argument `name`."""
        if not self.is_narrow:
            return f"{number} / {self.arguments.add(name, divisor)}"
        names = f"{name}_multiplier", f"{name}_shift"
        multiplier, shift = map(self.arguments.add, names, reciprocal_of(divisor))
        return f"mg_quotient({number}, {multiplier}, {shift})"

    def digits(self, number: str, digits: Sequence[Digit]) -> list[str]:
        """Declare the `digits` of `number`, which are given outermost first."""
        text = []
        for name, size_name, size in reversed(digits[1:]):
            above, base = f"{name}_above", self.arguments.add(size_name, size)
            text.append(f"const index_t {above} = {self.quotient(number, size_name, size)};")
            text.append(f"const index_t {name} = {number} - {above} * {base};")
            number = above
        if digits:
            text.append(f"const index_t {digits[0].name} = {number};")
        return text

    def entry(self, name: str, blocks: int, body: list[str]) -> None:
        self._entries.append((name, blocks, body))

    def entry_for_each(self, name: str, items: int, body: list[str]) -> None:
        """Add a function in which each thread has an `item` to itself."""
        start = [
            f"const index_t item = (index_t)blockIdx.x * {self.threads} + threadIdx.x;",
            f"if (item >= {self.arguments.add(f'{name}_items', items)}) return;",
        ]
        self.entry(name, parts_of(items, self.threads), start + body)

    def launches(self) -> list[Launch]:
        """Return a launch of each function, in order."""
        parameters = [
            f"    {kind} *__restrict__ {name}," for name, (kind, _) in self._parameters.items()
        ]
        fields = [
            *(f"    int64_t {name};" for name in self.words.names),
            *(f"    index_t {name};" for name in self.arguments.names),
        ]
        text = [PRELUDE, "", f"typedef int{32 if self.is_narrow else 64}_t index_t;", ""]
        text += ["struct alignas(8) arguments {", *fields, "};"]
        # Without a least number of blocks, ptxas would rather spill than use more registers.
        bounds = f"__launch_bounds__({self.threads}, {max(1, 512 // self.threads)})"
        for name, _, body in self._entries:
            opening = f'extern "C" __global__ void {bounds} {name}('
            text += ["", opening, *parameters, "    const arguments a", *block(")", body)]
        source, numbers = "\n".join(text) + "\n", [n for _, n in self._parameters.values()]
        return [
            Launch(source, name, blocks, self.threads, numbers, self._packed())
            for name, blocks, _ in self._entries
        ]

    def _packed(self) -> bytes:
        index_bytes = 4 if self.is_narrow else 8
        fields = [(value, 8) for value in self.words.values]
        fields += [(value, index_bytes) for value in self.arguments.values]
        packed = b"".join((value % 256**size).to_bytes(size, "little") for value, size in fields)
        return packed.ljust(max(1, parts_of(len(packed), 8)) * 8, b"\0")


def reciprocal_of(divisor: int) -> tuple[int, int]:
    """Return the multiplier and the shift that divide any number below 2^31 by `divisor`.

    A GPU has no instruction for dividing integers. This is Granlund and Montgomery's method.

    >>> multiplier, shift = reciprocal_of(7)
    >>> ((100 * multiplier >> 32) + 100) >> shift
    14
    """
    shift = (divisor - 1).bit_length()
    return 2**32 * (2**shift - divisor) // divisor + 1, shift


def parts_of(count: int, size: int) -> int:
    """Return how many parts of `size` it takes to hold `count`."""
    return -(-count // size)


def unrolled(counter: str, count: int, body: list[str]) -> list[str]:
    """Return a loop that the compiler writes out, so that arrays in it can stay in registers."""
    if count > 1 and body:
        loop = f"for (int {counter} = 0; {counter} < {count}; {counter}++)"
        return ["#pragma unroll", *block(loop, body)]
    once = [re.sub(rf"\b{counter}\b", "0", line) for line in body]
    declares = any(line.startswith("const ") for line in once)
    return block("", once) if declares else once
