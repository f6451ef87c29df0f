"""The native matrix product against NumPy's, over dtypes, sizes and layouts."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from native_harness import fenced, needs_compiler, run_library, scrambled, whole_numbers
from numpy.lib.stride_tricks import sliding_window_view

from minigluon.base import DTYPES, HALVES
from minigluon.support import config

pytestmark = needs_compiler


def check(a, b, c, batch, m, k, n):
    shapes = [(batch, m, k), (batch, k, n), (batch, m, n)]
    wide = np.float32 if a.dtype in HALVES else a.dtype
    expected = a.reshape(shapes[0]).astype(wide) @ b.reshape(shapes[1]).astype(wide)
    run_library("matmul", [a, b], c, shapes=shapes)
    np.testing.assert_array_equal(
        c.reshape(shapes[2]).astype(wide), expected.astype(c.dtype).astype(wide)
    )


def check_random_layouts(dtype, count, thin):
    rng = np.random.default_rng(count)
    sizes = [(2,), (3,), (5,), (8,), (16,), (17,), (33,), (70,), (2, 3), (3, 7), (2, 20), (2, 3, 4)]
    for _ in range(count):
        batch = [(), (3,), (2, 2)][rng.integers(3)]
        m, k, n = (sizes[i] for i in rng.integers(len(sizes), size=3))
        if thin:
            m, k, n = [((), k, n), (m, k, ()), ((), k, ()), ((), (), n)][rng.integers(4)]
        a = scrambled(rng, (1, *batch, *m, *k), dtype)
        b = scrambled(rng, (1, *batch, *k, *n), dtype)
        c = scrambled(rng, (1, *batch, *m, *n), dtype, broadcasts=False)
        check(a, b, c, *map(math.prod, (batch, m, k, n)))


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_any_axis_may_have_several_factors_with_any_strides(dtype):
    check_random_layouts(dtype, 150, thin=False)


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(
            dtype, id=name, marks=[] if name in ("float32", "float16") else pytest.mark.slow
        )
        for name, dtype in DTYPES.items()
    ],
)
def test_products_with_a_vector_take_any_layout(dtype):
    check_random_layouts(dtype, 400, thin=True)


@given(
    st.integers(1, 3),
    st.tuples(*[st.integers(1, 70) | st.sampled_from([1, 130, 330, 530])] * 3),
    st.sampled_from([1, 3]),
    st.integers(0, 2**32),
)
def test_any_sizes(batch, sizes, threads, seed):
    (m, k, n), rng = sizes, np.random.default_rng(seed)
    a, b = (scrambled(rng, (batch, *shape), "float32") for shape in [(m, k), (k, n)])
    with config.override(threads=threads):
        check(a, b, scrambled(rng, (batch, m, n), "float32", broadcasts=False), batch, m, k, n)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_many_more_layouts(dtype):
    check_random_layouts(dtype, 3000, thin=False)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize(
    "batch, m, k, n",
    [
        (1, 130, 700, 530),
        (1, 1100, 330, 40),
        (2, 13, 5000, 21),
        (1, 3, 2100, 300),
        (1, 50, 1, 600),
        (300, 5, 7, 3),
        (1, 1, 8195, 37),
        (3, 4500, 40, 1),
    ],
)
def test_sizes_that_span_several_blocks_in_every_transposition(batch, m, k, n, dtype):
    rng = np.random.default_rng(0)

    def layouts(rows, columns):
        yield whole_numbers(rng, (batch, rows, columns), dtype)
        yield whole_numbers(rng, (batch, columns, rows), dtype).transpose(0, 2, 1)

    for a in layouts(m, k):
        for b in layouts(k, n):
            for c in layouts(m, n):
                check(a, b, c, batch, m, k, n)


@pytest.mark.parametrize("groups, inputs, outputs", [(1, 5, 19), (2, 3, 4), (6, 1, 1)])
@pytest.mark.parametrize("side, stride", [(9, 1), (30, 1), (21, 2)])
def test_a_convolution_and_its_weight_gradient_read_windows_in_place(
    groups, inputs, outputs, side, stride
):
    rng = np.random.default_rng(0)
    images = whole_numbers(rng, (4, groups, inputs, side, side), "float32")
    windows = sliding_window_view(images, (3, 3), (3, 4))[:, :, :, ::stride, ::stride]
    positions = windows.shape[3:5]
    weights = whole_numbers(rng, (groups, outputs, inputs, 3, 3), "float32")
    result = whole_numbers(rng, (4, groups, outputs, *positions), "float32").transpose(
        1, 2, 0, 3, 4
    )
    taps, count = inputs * 9, 4 * math.prod(positions)
    check(weights, windows.transpose(1, 2, 5, 6, 0, 3, 4), result, groups, outputs, taps, count)
    result[...] = np.sign(result)
    check(result, windows.transpose(1, 0, 3, 4, 2, 5, 6), weights, groups, outputs, count, taps)


@pytest.mark.parametrize(
    "batch, m, k, n",
    [(1, 101, 700, 203), (1, 20, 9000, 30), (5, 40, 64, 40), (1, 1, 999, 1001), (1, 1001, 999, 1)],
)
def test_the_bits_do_not_depend_on_the_number_of_threads(batch, m, k, n):
    rng = np.random.default_rng(0)
    a = rng.standard_normal((batch, m, k), np.float32)
    b = rng.standard_normal((batch, k, n), np.float32)
    results = []
    for threads in (1, 2, 3, 16):
        with config.override(threads=threads):
            results.append(run_library("matmul", [a, b], np.empty((batch, m, n), np.float32)))
    np.testing.assert_allclose(results[0], a.astype(float) @ b, atol=3e-6 * math.sqrt(k))
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize("m, n", [(7, 19), (1, 19), (19, 1)])
def test_infinity_reaches_only_the_sums_that_it_is_part_of(m, n):
    a, b = fenced(np.ones((1, m, 21), np.float32)), fenced(np.ones((1, 21, n), np.float32))
    (a[0, -1] if m > 1 else b[0, :, -1])[15] = np.inf
    with np.errstate(invalid="ignore"):
        expected = (a[..., None] * b[:, None]).sum(2)
    result = run_library("matmul", [a, b], np.empty((1, m, n), np.float32))
    np.testing.assert_array_equal(result, expected)


def test_float16_sums_in_float32():
    a, b = np.ones((1, 2, 6000), np.float16), np.ones((1, 6000, 2), np.float16)
    assert (run_library("matmul", [a, b], np.empty((1, 2, 2), np.float16)) == 6000).all()
