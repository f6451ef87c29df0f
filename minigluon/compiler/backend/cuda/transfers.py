"""Two fixed kernels: one fills memory, and one makes many copies in a single launch."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from minigluon.compiler.backend.cuda import compiler, driver
from minigluon.compiler.codegen.cuda.source import THREADS, VECTOR_BYTES, parts_of

_AT_ONCE = 64  # Copies in a launch.
_MOST_BLOCKS = 1024
_SOURCE = f"""
struct copy {{ char *to; const char *from; size_t bytes; }};
struct table {{ copy copies[{_AT_ONCE}]; }};

extern "C" __global__ void copy_each(const __grid_constant__ table all) {{
    const copy one = all.copies[blockIdx.y];
    const size_t start = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
    const size_t vectors = ((size_t)one.to | (size_t)one.from) % 16 ? 0 : one.bytes / 16;
    for (size_t i = start; i < vectors; i += step)
        ((uint4 *)one.to)[i] = ((const uint4 *)one.from)[i];
    for (size_t i = vectors * 16 + start; i < one.bytes; i += step) one.to[i] = one.from[i];
}}

struct filling {{ char *to; size_t bytes, pattern; }};  // The pattern repeats every eight bytes.

extern "C" __global__ void fill(const filling one) {{
    const size_t start = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
    const size_t words = (size_t)one.to % 8 ? 0 : one.bytes / 8;
    for (size_t i = start; i < words; i += step) ((size_t *)one.to)[i] = one.pattern;
    for (size_t i = words * 8 + start; i < one.bytes; i += step)
        one.to[i] = one.pattern >> i % 8 * 8;
}}
"""


class _Launcher:
    """A kernel whose one parameter is a struct of so many `words`."""

    def __init__(self, name: str, words: int, device: int) -> None:
        self._function = compiler.load([_SOURCE], device)[_SOURCE][name].handle.ptr
        self._words = np.zeros(words, np.uint64)
        self._parameters = np.array([self._words.ctypes.data])
        self._address = self._parameters.ctypes.data

    def __call__(self, words: Sequence[int], most_bytes: int, rows: int, stream: int) -> None:
        self._words[: len(words)] = words
        blocks = min(parts_of(most_bytes, 2 * VECTOR_BYTES * THREADS), _MOST_BLOCKS)
        launch = driver.raw_launcher()
        launch(self._function, blocks, rows, 1, THREADS, 1, 1, 0, stream, self._address, 0)


_launcher = functools.cache(_Launcher)


def copy(copies: Sequence[tuple[int, int, int]], device: int, stream: int) -> None:
    """Start each (target, source, bytes). None is empty, and none writes what another touches."""
    for first in range(0, len(copies), _AT_ONCE):
        some = copies[first : first + _AT_ONCE]
        words, most = list(itertools.chain.from_iterable(some)), max(size for _, _, size in some)
        _launcher("copy_each", 3 * _AT_ONCE, device)(words, most, len(some), stream)


def fill(address: int, size: int, element: bytes, device: int) -> None:
    """Start to write `element` all over `size` bytes, of which there is at least one."""
    pattern = int.from_bytes(element * (8 // len(element)), "little")
    _launcher("fill", 3, device)([address, size, pattern], size, 1, driver.current_stream())
