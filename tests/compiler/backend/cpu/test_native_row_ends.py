"""The ends of rows, against pages that may not be touched, and the number of threads."""

import os
import platform
import shutil

import numpy as np
import pytest
from native_harness import fenced, needs_compiler, output_of, python, run_library, whole_numbers
from test_native_portability import has_avx2

from minigluon import cpu
from minigluon.base import float32, int32
from minigluon.compiler import ir
from minigluon.compiler.runtime.program import Program
from minigluon.support import config

pytestmark = needs_compiler

LENGTHS = [2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 127, 1023, 1025, 1089]
DTYPES = ["float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool"]


def masked_tails(dtype):
    """Load, gather, reduce and store rows that end where memory does."""
    rng = np.random.default_rng(0)
    for length in LENGTHS:
        data = whole_numbers(rng, (3, length), dtype)
        index = fenced(rng.integers(0, length, data.shape, np.int32))
        x, i = ir.placeholder(data.shape, data.dtype), ir.placeholder(data.shape, int32)
        chosen = ir.where(i > 1, x, ir.gather(x, i, 1))
        counts = ir.cast(ir.cast(x, np.dtype(bool)), float32)
        outputs = chosen, ir.reduce("max", x, [1]), ir.reduce("sum", counts, [0])
        program = Program(ir.Graph((x, i), outputs), cpu())
        with config.override(backend="reference"):
            expected = program.run([data, index])
        with config.override(backend="native"):
            got = program.run([data, index], [fenced(np.zeros_like(y)) for y in expected])
        for a, b in zip(got, expected, strict=True):
            assert a.tobytes() == b.tobytes(), (dtype, length)


def products_in_place(dtype):
    """Few rows read their weight where it lies. A long `k` takes several slices."""
    rng = np.random.default_rng(0)
    for m, k in [(2, 3), (5, 321), (7, 2), (11, 17), (49, 700), (64, 33)]:
        for n in [*LENGTHS[:-3], 47, 48, 49, 513, 1023]:
            a, b = whole_numbers(rng, (1, m, k), dtype), whole_numbers(rng, (1, k, n), dtype)
            for weight, threads in [(b, 1), (b[:, ::-1], 2), (b, 7)]:
                with config.override(threads=threads):
                    got = run_library("matmul", [a, weight], fenced(np.ones((1, m, n), dtype)))
                assert np.array_equal(got, a @ weight), (dtype, m, k, n, threads)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_end_of_a_row_touches_nothing_beyond_it(dtype):
    masked_tails(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_weight_that_is_read_in_place_is_not_overrun(dtype):
    products_in_place(dtype)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["gcc -march=haswell", "gcc -march=x86-64", "clang"])
def test_other_compilers_and_processors_stay_in_bounds_too(command):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"needs {command}")
    if "march" in command and not (platform.machine() == "x86_64" and has_avx2()):
        pytest.skip("needs AVX2")
    script = f"""
        import {__name__} as tests
        for dtype in tests.DTYPES:
            tests.masked_tails(dtype)
        tests.products_in_place("float32")
        print("fine")
    """
    assert output_of(python(script, CC=command)) == "fine"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
@pytest.mark.parametrize(
    "cores, asked, threads", [(1, "", 1), (2, "", 2), (2, "1", 1), (1, "5", 5), (1, "3,2", 3)]
)
def test_threads_follow_omp_num_threads_or_else_the_affinity(cores, asked, threads):
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    if len(allowed) < cores:
        pytest.skip(f"needs {cores} cores")
    script = f"""
        import os
        os.sched_setaffinity(0, {allowed})
        from minigluon import nd
        before = len(os.listdir("/proc/self/task"))
        nd.dot(nd.ones((300, 300)), nd.ones((300, 300)))
        print(1 + len(os.listdir("/proc/self/task")) - before)
    """
    started = python(script, OMP_NUM_THREADS=asked, MINIGLUON_BACKEND="native")
    assert output_of(started) == str(threads)
