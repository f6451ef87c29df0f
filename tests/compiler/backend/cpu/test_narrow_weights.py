"""Products that read 16-bit and 8-bit operands as they are stored."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from native_harness import fenced, needs_compiler, run_library, scrambled, whole_numbers
from shorthands import block_of

import minigluon as mx
from minigluon.base import bfloat16, float16, float32, int8
from minigluon.compiler import ir
from minigluon.compiler.backend.compiling import plan_for
from minigluon.compiler.ir.access import Access
from minigluon.compiler.runtime.program import Program
from minigluon.support import config

pytestmark = needs_compiler

NARROW = (float16, bfloat16, int8)
each_narrow_dtype = pytest.mark.parametrize("dtype", NARROW, ids=str)
SEEDS = st.integers(0, 2**32 - 1)


def check(a, b, c):
    """The operands hold whole numbers, whose sums are exact."""
    expected = (a.astype(float32) @ b.astype(float32)).astype(c.dtype)
    run_library("matmul", [a, b], c)
    np.testing.assert_array_equal(c.astype(float32), expected.astype(float32))


@pytest.mark.parametrize(
    "of_x, of_weight, of_result",
    [
        *[(float32, dtype, float32) for dtype in (float32, *NARROW)],
        (float16, float16, float16),
        pytest.param(bfloat16, int8, bfloat16, marks=pytest.mark.slow),
        pytest.param(float16, bfloat16, float32, marks=pytest.mark.slow),
    ],
    ids=str,
)
@given(st.integers(1, 2), st.integers(1, 12), st.integers(64, 150), st.integers(64, 600), SEEDS)
def test_a_few_tokens_pass_through_a_dense_layer(of_x, of_weight, of_result, batch, m, k, n, seed):
    rng = np.random.default_rng(seed)
    x, weight = scrambled(rng, (batch, m, k), of_x), whole_numbers(rng, (batch, n, k), of_weight)
    result = scrambled(rng, (batch, m, n), of_result, broadcasts=False)
    check(x, weight.transpose(0, 2, 1), result)
    check(weight, x.transpose(0, 2, 1), result.transpose(0, 2, 1))


@pytest.mark.parametrize(
    "dtype",
    [int8, *(pytest.param(half, marks=pytest.mark.slow) for half in (float16, bfloat16))],
    ids=str,
)
@given(st.tuples(*[st.sampled_from([1, 17, 40, 70])] * 3), SEEDS)
def test_a_narrow_operand_may_lie_anyhow(dtype, sizes, seed):
    (m, k, n), rng = sizes, np.random.default_rng(seed)
    result = scrambled(rng, (2, m, n), float32, broadcasts=False)
    check(scrambled(rng, (2, m, k), float32), scrambled(rng, (2, k, n), dtype), result)


@pytest.mark.parametrize(
    "of_b, of_result", [(bfloat16, bfloat16), pytest.param(int8, float32, marks=pytest.mark.slow)]
)
@given(st.tuples(*[st.sampled_from([1, 2, 17, 70, 321, 2049])] * 3), SEEDS)
def test_bfloat16_products_of_odd_and_even_lengths(of_b, of_result, sizes, seed):
    (m, k, n), rng = sizes, np.random.default_rng(seed)
    m, n = min(m, 70), min(n, 321)
    result = scrambled(rng, (1, m, n), of_result, broadcasts=False)
    check(scrambled(rng, (1, m, k), bfloat16), scrambled(rng, (1, k, n), of_b), result)


@each_narrow_dtype
def test_every_stored_value_is_read_exactly(dtype):
    values = np.arange(2**16).astype(f"u{dtype.itemsize}").view(dtype)
    weight = np.zeros((1, len(values), 67), dtype)
    weight[0, np.arange(len(values)), np.arange(len(values)) % 67] = values
    result = np.zeros((1, 1, len(values)), float32)
    run_library("matmul", [np.ones((1, 1, 67), float32), fenced(weight).transpose(0, 2, 1)], result)
    np.testing.assert_array_equal(result.ravel(), values.astype(float32))


def test_long_sums_have_the_same_bits_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((1, 5, 9001), float32), rng.standard_normal((1, 301, 9001))
    weight, results = weight.astype(bfloat16).transpose(0, 2, 1), []
    for threads in (1, 2, 5):
        with config.override(threads=threads):
            results.append(run_library("matmul", [x, weight], np.zeros((1, 5, 301), float32)))
        np.testing.assert_array_equal(results[-1], results[0])
    np.testing.assert_allclose(results[0], x.astype(float) @ weight.astype(float), atol=2e-4)


@each_narrow_dtype
def test_neither_pass_makes_a_wide_copy_of_the_weight(dtype):
    x, weight = ir.placeholder((1, 3, 512), float32), ir.placeholder((1, 256, 512), dtype)
    product = ir.matmul(x, ir.swap_axes(ir.cast(weight, float32), 1, 2))
    derivative = Program(ir.Graph((x, weight), (product,)), mx.cpu()).derivative((True, False))
    for program in (derivative.forward, derivative.backward((True,), False)[0]):
        graph = program.simplified
        plan = plan_for(graph, (), [Access.dense(value.size) for value in graph.inputs])
        assert (len(plan.steps), len(plan.results), plan.arena_bytes) == (1, 1, 0)


def test_both_operands_get_their_gradients():
    rng = np.random.default_rng(0)
    x, weight = whole_numbers(rng, (3, 70), float32), whole_numbers(rng, (80, 70), float16)
    inputs = [mx.nd.array(array, dtype=array.dtype) for array in (x, weight)]
    for array in inputs:
        array.attach_grad()
    block = block_of(lambda F, x, w: F.dot(x, w.astype("float32"), transpose_b=True))
    with mx.autograd.record():
        result = block(*inputs)
    head = whole_numbers(rng, (3, 80), float32)
    result.backward(mx.nd.array(head))
    np.testing.assert_array_equal(result.asnumpy(), x @ weight.T)
    np.testing.assert_array_equal(inputs[0].grad.asnumpy(), head @ weight)
    np.testing.assert_array_equal(inputs[1].grad.asnumpy(), head.T @ x)
