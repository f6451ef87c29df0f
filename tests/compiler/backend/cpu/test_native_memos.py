"""Products whose weights have a memo give the values, and the bits, of those that have none."""

import contextlib

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from native_harness import fenced, needs_compiler

import minigluon as mx
from minigluon.compiler import ir
from minigluon.compiler.backend.cpu import native
from minigluon.compiler.backend.watching import Watch
from minigluon.compiler.fuse.channels_last import with_channels_last
from minigluon.compiler.ir.convolution import Sliding, convolution
from minigluon.compiler.runtime.program import Program
from minigluon.support import config

pytestmark = needs_compiler
SEEDS = st.integers(0, 2**32)
DTYPES = st.sampled_from(["float32", "float32", "float64"])


@contextlib.contextmanager
def pinned(weight):
    watch = Watch([weight])
    watch.pin([weight])
    try:
        yield
    finally:
        watch.end()


def check(function, shapes, dtype, seed, prepare=lambda graph: graph):
    """The second operand is the weight. Return whether it got a memo."""
    rng = np.random.default_rng(seed)
    arrays = [fenced(rng.standard_normal(shape).astype(dtype)) for shape in shapes]
    inputs = tuple(ir.placeholder(x.shape, x.dtype) for x in arrays)
    graph = ir.Graph(inputs, (function(*inputs),))
    with config.override(backend="reference"):
        (expected,) = Program(graph, mx.cpu()).run(arrays)
    program = Program(prepare(graph), mx.cpu())
    with config.override(backend="native", threads=1):
        (plain,) = program.run(arrays)
    np.testing.assert_allclose(plain, expected, 0, 1e-5 * np.abs(expected).max())
    before = native.memo_bytes()
    with pinned(arrays[1]):
        for threads in (3, 1, 2):
            with config.override(backend="native", threads=threads):
                np.testing.assert_array_equal(program.run(arrays)[0], plain)
        return native.memo_bytes() > before


def dense_layer(transposed):
    def layer(x, weight, bias):
        weight = ir.swap_axes(weight, 1, 2) if transposed else weight
        return ir.apply("tanh", (ir.matmul(x, weight) + bias) / 64)

    return layer


@given(
    st.integers(1, 2),
    st.integers(2, 140),
    st.integers(60, 400) | st.just(2100),
    st.integers(2, 200) | st.just(530),
    st.booleans(),
    DTYPES,
    SEEDS,
)
def test_dense_layers(batch, m, k, n, transposed, dtype, seed):
    shapes = (batch, m, k), (batch, n, k) if transposed else (batch, k, n), (n,)
    check(dense_layer(transposed), shapes, dtype, seed)


def convolution_layer(kernel, stride):
    how = Sliding(1, (stride, stride), (1, 1), (kernel // 2, kernel // 2))
    return lambda x, weight, bias: ir.apply("relu", convolution(x, weight, how) + bias)


@given(
    st.tuples(st.integers(1, 2), st.integers(32, 70), st.integers(4, 36), st.integers(8, 20)),
    st.integers(32, 135),
    st.sampled_from([(3, 1), (3, 1), (3, 2), (1, 1)]),  # The first takes Winograd's way.
    st.sampled_from([with_channels_last, lambda graph: graph]),
    DTYPES,
    SEEDS,
)
def test_convolutions(shape, filters, kind, prepare, dtype, seed):
    shapes = shape, (filters, shape[1], kind[0], kind[0]), (filters, 1, 1)
    check(convolution_layer(*kind), shapes, dtype, seed, prepare)


def test_those_layers_do_get_memos():
    mx.cpu().empty_cache()
    assert check(dense_layer(True), [(1, 40, 200), (1, 130, 200), (130,)], "float32", 0)
    shapes = (1, 40, 20, 20), (70, 40, 3, 3), (70, 1, 1)
    for stride in (1, 2):
        assert check(convolution_layer(3, stride), shapes, "float32", 0, with_channels_last)
