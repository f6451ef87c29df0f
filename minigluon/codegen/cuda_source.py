"""What the CUDA generators produce: sources, and the launches that run them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from minigluon.base import DType
from minigluon.codegen.expressions import memory_type
from minigluon.codegen.source import Arguments, block
from minigluon.fuse.plan import Pointer

THREADS = 256  # In every block. The grid has one axis, the only one that is long enough.
WARP = 32
PRELUDE = '#include "prelude.cuh"'
FAULT = -1  # In place of a pointer's number: the device's flag for a failed `require`.


class Launch(NamedTuple):
    """One start of the function `entry`. It takes the `pointers`, then one struct of int64s."""

    source: str
    entry: str
    blocks: int
    pointers: list[int]
    arguments: list[int]


@dataclasses.dataclass
class Work:
    """One step of a plan on a GPU. Its pointers are numbered: the step's own, then `scratch`."""

    pointers: int
    scratch: list[int] = dataclasses.field(default_factory=list)  # Sizes, in bytes.
    launches: list[Launch] = dataclasses.field(default_factory=list)

    def reserve(self, size: int) -> int:
        """Return the number of a pointer to `size` bytes that last as long as the step."""
        self.scratch.append(size)
        return self.pointers + len(self.scratch) - 1

    @property
    def source(self) -> str:
        return "\n".join(dict.fromkeys(launch.source for launch in self.launches))


class Unit:
    """A source file under construction. All its functions take the same parameters."""

    def __init__(self) -> None:
        self.arguments = Arguments()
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

    def entry(self, name: str, blocks: int, body: list[str]) -> None:
        self._entries.append((name, blocks, body))

    def entry_for_each(self, name: str, items: int, body: list[str]) -> None:
        """Add a function in which each thread has an `item` to itself."""
        start = [
            f"const int64_t item = (int64_t)blockIdx.x * {THREADS} + threadIdx.x;",
            f"if (item >= {self.arguments.add(f'{name}_items', items)}) return;",
        ]
        self.entry(name, parts_of(items, THREADS), start + body)

    def launches(self) -> list[Launch]:
        """Return a launch of each function, in order."""
        pointers = [f"{kind} *__restrict__ {name}" for name, (kind, _) in self._parameters.items()]
        parameters = [f"    {text}," for text in pointers]
        fields = [f"int64_t {name};" for name in self.arguments.names]
        text = [PRELUDE, "", *block("struct arguments", fields)[:-1], "};"]
        for name, _, body in self._entries:
            # Without a least number of blocks, ptxas would rather spill than use more registers.
            opening = f'extern "C" __global__ void __launch_bounds__({THREADS}, 2) {name}('
            text += ["", opening, *parameters, "    const arguments a", *block(")", body)]
        source, numbers = "\n".join(text) + "\n", [n for _, n in self._parameters.values()]
        return [
            Launch(source, name, blocks, numbers, self.arguments.values)
            for name, blocks, _ in self._entries
        ]


def scratch_pointer(dtype: DType) -> Pointer:
    """Return what stands for scratch memory in a kernel's list of pointers."""
    return Pointer(-1, 0, dtype)


def parts_of(count: int, size: int) -> int:
    """Return how many parts of `size` it takes to hold `count`."""
    return -(-count // size)


def digits(number: str, names: Sequence[str], sizes: Iterable[str]) -> list[str]:
    """Declare `names` as the digits of `number`, outermost first."""
    text = []
    for place, (name, size) in reversed(list(enumerate(zip(names, sizes)))):
        text.append(f"const int64_t {name} = {number}{f' % {size}' * (place > 0)};")
        number = f"{number} / {size}"
    return text
