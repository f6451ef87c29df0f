"""Kernels and hand-written C, built for other processors than this one."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from native_harness import kernel, output_of, python, table_of

import minigluon as mx
from minigluon import autograd, nd
from minigluon.compiler.backend import cache
from minigluon.compiler.backend.cpu import compiler, native
from minigluon.gluon import nn
from minigluon.support import config

CROSS_COMPILER = "aarch64-linux-gnu-gcc"
ROWS, WIDE = (5, 19, 83), (83,)  # Several vectors of any width, and a remainder.


def transcendentals(F, x):
    return F.tanh(x) * F.erf(x) + F.log(F.exp(x) + 1) + F.sin(x) * F.sigmoid(x)


def short_floats(F, x):
    return sum(F.square(x.astype(t) + 1).astype("float32") for t in ("float16", "bfloat16"))


def convolution(F, x, weight):
    x = F.Convolution(x, weight, kernel=(3, 3), pad=(1, 1), num_filter=19, no_bias=True)
    return F.Pooling(x, kernel=(3, 3), stride=(2, 2), pool_type="avg")


def wide_convolution(F, x, weight):
    return F.Convolution(x, weight * 0.1, kernel=(3, 3), pad=(1, 1), num_filter=72, no_bias=True)


def depthwise(F, x, weight):
    options = {"stride": (2, 1), "pad": (1, 1), "num_filter": 13, "num_group": 13}
    return F.Convolution(x, weight, kernel=(3, 3), no_bias=True, **options)


def attend(F, x, bias):
    scores = F.broadcast_add(F.batch_dot(x, x, transpose_b=True) / 4, F.BlockGrad(bias))
    return F.batch_dot(F.Dropout(F.softmax(scores)), x)


def narrow_dense(F, x, weight):
    dtypes = ("float16", "bfloat16", "int8")
    weights = [(weight * 4).astype(dtype).astype("float32") for dtype in dtypes]
    return sum(F.dot(x, weight, transpose_b=True) for weight in weights)


def lstm(F, x, weights, state):
    return F.RNN(x, weights, state, state, state_size=20, num_layers=1, mode="lstm")


# A function and its inputs' shapes.
GENERATED = [
    (transcendentals, [ROWS]),
    (short_floats, [ROWS]),
    (lambda F, x, gamma, beta: F.LayerNorm(F.Dropout(x), gamma, beta), [ROWS, WIDE, WIDE]),
    (lambda F, x: F.softmax(x) + x.sum(axis=(0, 1)), [ROWS]),
    (lambda F, a, b: F.dot(a, b), [(37, 45), (45, 83)]),
]
ROUTINES = [
    (convolution, [(2, 5, 9, 11), (19, 5, 3, 3)]),
    (wide_convolution, [(2, 35, 9, 12), (72, 35, 3, 3)]),
    (depthwise, [(2, 13, 9, 11), (13, 1, 3, 3)]),
    (lstm, [(4, 3, 7), (80 * (7 + 20 + 2),), (1, 3, 20)]),
    (lambda F, a, b: F.dot(a, b), [(1, 45), (45, 83)]),
    (lambda F, a: F.dot(a.astype("float16"), a.astype("float16")), [(33, 33)]),
    (lambda F, x: F.cumsum(F.sort(x), axis=1), [ROWS]),
    (attend, [(2, 131, 19), (131,)]),
    (narrow_dense, [(5, 83), (70, 83)]),
    (lambda F, x: F.topk(x, k=3, ret_typ="value"), [ROWS]),
    (lambda F, x: F.take(x, F.arange(9) % 4), [ROWS]),
    (lambda F, x: F.segment_max(x, F.arange(9) % 4, 5), [(9, 37)]),
]


def prepared(function, shapes):
    rng = np.random.default_rng(0)
    inputs = [nd.array(rng.normal(0, 0.5, shape)) for shape in shapes]
    for x in inputs:
        x.attach_grad()
    block = nn.HybridLambda(function)
    block.hybridize()
    return block, inputs


def results(function, shapes, backend):
    with config.override(backend=backend):
        block, inputs = prepared(function, shapes)
        mx.random.seed(0)
        with autograd.record():
            output = block(*inputs)
        output.backward(
            nd.array(np.cos(np.arange(output.size)).reshape(output.shape), dtype=output.dtype)
        )
        return [x.asnumpy() for x in (output, *(x.grad for x in inputs))]


def compare_with_the_reference(samples):
    """Print the widest vectors that the compiler may use, once every sample has agreed."""
    for number, sample in enumerate(samples):
        for got, wanted in zip(results(*sample, "native"), results(*sample, "reference")):
            tolerance = 2e-3 if sample in ROUTINES else 1e-4  # One of those rounds sums to float16.
            np.testing.assert_allclose(
                got, wanted, tolerance, tolerance, err_msg=f"sample {number}"
            )
    print(table_of(kernel("*call->fault = __BIGGEST_ALIGNMENT__;"), 0).run(())[1])


def has_avx2():
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and {"avx2", "fma", "f16c", "bmi2"} <= set(cpu.read_text().split())


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("gcc"), reason="needs x86")
@pytest.mark.parametrize("samples", ["GENERATED", pytest.param("ROUTINES", marks=pytest.mark.slow)])
@pytest.mark.parametrize("processor, vector_bytes", [("haswell", "32"), ("x86-64", "16")])
def test_older_processors_get_the_reference_values(processor, vector_bytes, samples):
    if processor == "haswell" and not has_avx2():
        pytest.skip("needs AVX2")
    script = f"import {__name__} as tests; tests.compare_with_the_reference(tests.{samples})"
    assert output_of(python(script, CC=f"gcc -march={processor}")) == vector_bytes


@pytest.mark.skipif(not shutil.which("clang"), reason="needs Clang")
@pytest.mark.parametrize("samples", ["GENERATED", pytest.param("ROUTINES", marks=pytest.mark.slow)])
def test_clang_gets_the_reference_values(samples):
    script = f"import {__name__} as tests; tests.compare_with_the_reference(tests.{samples})"
    assert output_of(python(script, CC="clang")).isdecimal()


@pytest.mark.slow
def test_zig_gets_the_reference_values():
    pytest.importorskip("ziglang")
    script = f"import {__name__} as t; t.compare_with_the_reference(t.GENERATED + t.ROUTINES)"
    assert output_of(python(script, CC="", PATH="")).isdecimal()


def test_this_compiler_gets_the_reference_values_on_arm64():
    if platform.machine() not in ("aarch64", "arm64"):
        pytest.skip("needs arm64, or tools/test_arm64")
    compare_with_the_reference(GENERATED + ROUTINES)


def cross_compile(command, folder):
    """Build and link the runtime, every routine, and the kernels of all samples."""
    sources = {native.SOURCE}
    for sample in GENERATED + ROUTINES:
        with config.override(backend="reference"):
            block, inputs = prepared(*sample)
            with autograd.record():
                report = mx.explain(block, *inputs)
        sources |= {step.source for step in report.forward + report.backward}
    command = [*command, *compiler._FLAGS, f"-I{compiler._HEADERS}", "kernel.c", "-o", "kernel.so"]
    included = set()
    for source in sorted(sources):
        (folder / "kernel.c").write_text(source)
        done = subprocess.run([*command, "-lm"], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr + source
        included |= files_behind(source)
    written = {path.name for path in compiler._HEADERS.glob("*.[ch]")}
    assert not written - included, "add a sample that uses these files to ROUTINES"
    return (folder / "kernel.so").read_bytes()


def files_behind(source):
    names = set(re.findall(r'#include "(.+)"', source))
    return names.union(*(files_behind((compiler._HEADERS / name).read_text()) for name in names))


def test_everything_cross_compiles_for_macos_on_arm64(tmp_path, monkeypatch):
    """Zig has macOS's headers and the names in its system library, so a missing call fails."""
    zig = Path(pytest.importorskip("ziglang").__file__).with_name("zig")
    monkeypatch.setenv(
        "ZIG_GLOBAL_CACHE_DIR", str(cache.open_folder(mx.config.settings.cache_dir) / "zig")
    )
    command = [zig, "cc", "-target", "aarch64-macos", "-mcpu=apple_m1", *compiler._CLANG_FLAGS]
    assert cross_compile(command, tmp_path)[:8].hex() == "cffaedfe0c000001"  # Mach-O, for arm64.


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which(CROSS_COMPILER), reason=f"needs {CROSS_COMPILER}")
def test_everything_cross_compiles_for_arm64_with_gcc(tmp_path):
    command = [CROSS_COMPILER, *compiler._GCC_FLAGS, "-Wl,--no-undefined", "-pthread"]
    assert cross_compile(command, tmp_path)[:4] == b"\x7fELF"
