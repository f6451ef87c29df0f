"""Runs C sources and library routines on NumPy arrays, without the layers above them."""

import ctypes
import math
import mmap
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from minigluon.compiler.backend.cpu import compiler, library
from minigluon.compiler.backend.cpu.native import Step, Table
from minigluon.compiler.fuse.plan import LibraryCall, Operand
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.value import Value

needs_compiler = pytest.mark.skipif(not compiler.available(), reason="needs a C compiler")


def function_of(source):
    (function,) = compiler.load([source])
    if isinstance(function, Exception):
        raise function
    return function


def kernel(body, before=""):
    return f'#include "prelude.h"\n{before}\nvoid step(const mg_call *call) {{\n{body}\n}}\n'


def table_of(source, arrays, args=()):
    """Return a table whose one step takes `arrays` arrays."""
    step = Step(function_of(source), [(buffer, 0) for buffer in range(arrays)], args)
    return Table.of([step], arrays, [], 0)


def run(source, arrays, args=()):
    return table_of(source, len(arrays), args).run(tuple(arrays))


def library_table(op, inputs, result, attrs=(), shapes=None):
    """Return a table for `op` on strided arrays, each seen in row-major order as its shape."""
    arrays = (*inputs, result)
    operands = []
    for buffer, (array, shape) in enumerate(zip(arrays, shapes or [a.shape for a in arrays])):
        access = Access.strided(array.shape, [stride // array.itemsize for stride in array.strides])
        operands.append(Operand(buffer, access, shape, array.dtype))
    node = Value(op, (), operands[-1].shape, result.dtype, attrs)
    source, args = library.prepare(LibraryCall(node, operands[:-1], operands[-1], []))
    return table_of(source, len(arrays), args)


def run_library(op, inputs, result, attrs=(), shapes=None):
    assert library_table(op, inputs, result, attrs, shapes).run((*inputs, result)) is None
    return result


def fenced(values):
    """Copy `values` to just before a page that may not be touched, so that an overrun is fatal."""
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(pages.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = pages[size - values.nbytes : size].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def whole_numbers(rng, shape, dtype):
    """Draw values whose sums are exact in any order. Those of the integer dtypes overflow."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return fenced(rng.random(shape) < 0.2)
    if dtype.kind in "iu":
        return fenced(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype))
    return fenced(rng.integers(-4, 5, shape).astype(np.float32).astype(dtype))


def scrambled(rng, shape, dtype, broadcasts=True):
    """Draw an array whose axes lie in any order, some reversed, spaced out or broadcast."""
    order = rng.permutation(len(shape)) if rng.random() < 0.6 else np.arange(len(shape))
    steps = [int(rng.choice([1, 1, 1, 1, 1, 1, 2, -1, 0 if broadcasts else 1])) for _ in shape]
    room = [n * abs(step) + int(rng.random() < 0.2) or 1 for n, step in zip(shape, steps)]
    whole = whole_numbers(rng, [room[axis] for axis in order], dtype).transpose(np.argsort(order))
    part = whole[tuple(slice(None, None, step or 1) for step in steps)]
    part = part[tuple(slice(n if step else 1) for n, step in zip(shape, steps))]
    return np.broadcast_to(part, shape) if math.prod(steps) == 0 else part


def python(script, **environment):
    """Start a script in a new interpreter, which can import this module."""
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(process):
    try:
        output, _ = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output.strip()
