"""The scatters, fold, cumsum, argsort and top against NumPy, over dtypes, sizes and layouts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from native_harness import needs_compiler, run_library, scrambled, whole_numbers

from minigluon.base import DTYPES, computing_dtype
from minigluon.compiler import ir
from minigluon.compiler.backend import reference
from minigluon.compiler.ir.named import graph_of
from minigluon.compiler.ir.primitives import Along, Sort
from minigluon.compiler.ir.views import Window
from minigluon.support import config

pytestmark = needs_compiler

COMMON = ("float32", "float16", "int8", "int64")
each_dtype = pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(dtype, id=name, marks=[] if name in COMMON else pytest.mark.slow)
        for name, dtype in DTYPES.items()
    ],
)
SEEDS = st.integers(0, 2**32)
SIZES = st.integers(1, 40) | st.sampled_from([97, 530, 1100])
SHAPES = [(1,), (37,), (5, 19), (3, 1, 4), (2, 9, 3, 5), (130, 7), (3, 2100), (40, 50, 30)]


def widened(x):
    return x.astype(computing_dtype(x.dtype))


def check(op, inputs, attrs, expected, dtype):
    for threads in (1, 3):
        result = whole_numbers(np.random.default_rng(1), expected.shape, dtype)
        with config.override(threads=threads):
            run_library(op, inputs, result, attrs)
        np.testing.assert_array_equal(widened(result), widened(expected.astype(dtype)))


def check_scatter(updates, index, axis, length):
    places = list(np.indices(updates.shape, sparse=True))
    places[axis] = np.clip(index, 0, length - 1)
    shape = (*updates.shape[:axis], length, *updates.shape[axis + 1 :])
    expected = np.zeros(shape, computing_dtype(updates.dtype))
    np.add.at(expected, tuple(places), widened(updates))
    check("scatter_add", [updates, index], Along(axis), expected, updates.dtype)


@each_dtype
def test_scatter_add_sums_at_clipped_indices(dtype):
    rng = np.random.default_rng(0)
    for shape in SHAPES * 3:
        for axis in range(len(shape)):
            length = int(rng.integers(1, 12))
            varying = [n if rng.random() < 0.6 else 1 for n in shape]
            index = np.broadcast_to(rng.integers(-2, length + 2, varying, np.int32), shape)
            check_scatter(scrambled(rng, shape, dtype), index, axis, length)


@given(st.sampled_from(COMMON), st.tuples(SIZES, SIZES), SIZES, st.booleans(), SEEDS)
def test_scatter_add_at_any_sizes(dtype, sizes, length, by_rows, seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(1, 4) if max(sizes) < 100 else 1, *sizes)
    index = rng.integers(-1, length + 1, (*shape[:2], 1) if by_rows else shape)
    check_scatter(scrambled(rng, shape, dtype), np.broadcast_to(index, shape), 1, length)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
@given(st.tuples(SIZES, st.integers(1, 130)), SIZES, SEEDS)
def test_scatter_max_gives_its_decompositions_values(dtype, shape, length, seed):
    rng, dtype = np.random.default_rng(seed), DTYPES[dtype]
    rows = scrambled(rng, shape, dtype, broadcasts=False)
    for number in (np.nan, np.inf, -np.inf):
        rows[rng.random(shape) < 0.02] = number
    ids = rng.integers(0, length, 2 * shape[0], rng.choice(["int32", "int64"]))[::2]
    node = ir.scatter_max(*(ir.placeholder(x.shape, x.dtype) for x in (rows, ids)), length)
    (expected,) = reference.Executable(graph_of(node), ())([rows, ids])
    check("scatter_max", [rows, ids], node.attrs, expected, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("words, width", [(3000, 100), (500, 1100), (40000, 3)])
def test_an_embedding_gradient_adds_each_row_in_order(words, width, dtype):
    rng = np.random.default_rng(0)
    index = rng.integers(0, words, (700, 1))
    index[::3], index[1], index[2] = 7, np.iinfo(np.int64).min, np.iinfo(np.int64).max
    updates = rng.standard_normal((700, width)).astype(dtype)
    check_scatter(updates, np.broadcast_to(index, updates.shape), 0, words)


@each_dtype
@pytest.mark.parametrize(
    "lead, space, kernel, stride, dilation",
    [
        ((), (9,), (3,), (1,), (1,)),
        ((2, 3), (8, 23), (3, 3), (1, 1), (1, 1)),
        ((3,), (11, 14), (2, 3), (2, 3), (2, 1)),
        ((2,), (6, 7), (6, 7), (1, 1), (1, 1)),
        ((2, 1), (5, 6, 7), (2, 1, 3), (1, 2, 1), (1, 1, 2)),
        ((8, 9), (20, 20), (2, 2), (2, 2), (1, 1)),
    ],
)
def test_fold_adds_windows_back(lead, space, kernel, stride, dilation, dtype):
    check_fold(lead, space, kernel, stride, dilation, dtype)


@given(st.lists(st.tuples(st.integers(0, 20), *[st.integers(1, 3)] * 3), min_size=1, max_size=3))
def test_fold_at_any_sizes(axes):
    _, kernel, stride, dilation = zip(*axes)
    space = tuple((taps - 1) * apart + 1 + spare for spare, taps, _, apart in axes)
    check_fold((3,), space, kernel, stride, dilation, DTYPES["float32"])


def check_fold(lead, space, kernel, stride, dilation, dtype):
    rng, rank = np.random.default_rng(0), len(space)
    positions = [
        (n - (k - 1) * d - 1) // s + 1 for n, k, s, d in zip(space, kernel, stride, dilation)
    ]
    taps_first = whole_numbers(rng, (*kernel, *lead, *positions), dtype)
    layouts = [scrambled(rng, (*lead, *positions, *kernel), dtype) for _ in range(3)]
    for windows in [np.moveaxis(taps_first, range(rank), range(-rank, 0)), *layouts]:
        expected = np.zeros((*lead, *space), computing_dtype(dtype))
        for tap in np.ndindex(*kernel):
            region = [
                slice(t * d, t * d + (p - 1) * s + 1, s)
                for t, d, p, s in zip(tap, dilation, positions, stride)
            ]
            expected[(..., *region)] += widened(windows[(..., *tap)])
        check("fold", [windows], Window(stride, dilation), expected, dtype)


@each_dtype
def test_cumsum_runs_along_any_axis(dtype):
    rng = np.random.default_rng(0)
    for shape in SHAPES * 2:
        for axis in range(len(shape)):
            x = scrambled(rng, shape, dtype)
            check(
                "cumsum",
                [x],
                Along(axis),
                np.cumsum(widened(x), axis, computing_dtype(dtype)),
                dtype,
            )


def check_argsort(x, axis):
    # Ranks stand for the values, so that negating them reverses the order and keeps the ties.
    ranks = np.unique(widened(x), return_inverse=True)[1].reshape(x.shape)
    for descending in (False, True):
        expected = np.argsort(-ranks if descending else ranks, axis, kind="stable")
        check("argsort", [x], Sort(axis, descending), expected, np.int64)


@each_dtype
def test_argsort_keeps_ties_in_order(dtype):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        for axis in range(len(shape)):
            check_argsort(scrambled(rng, shape, dtype), axis)


@given(st.sampled_from(COMMON), st.tuples(SIZES, st.integers(1, 40)), st.integers(0, 1), SEEDS)
def test_cumsum_and_argsort_at_any_sizes(dtype, shape, axis, seed):
    x = scrambled(np.random.default_rng(seed), shape, dtype)
    check("cumsum", [x], Along(axis), np.cumsum(widened(x), axis, computing_dtype(x.dtype)), dtype)
    check_argsort(x, axis)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [30, 3000])
def test_argsort_takes_nan_for_the_largest_and_both_zeros_for_equal(length, dtype):
    rng = np.random.default_rng(0)
    special = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40], (4, length))
    x = np.where(rng.random(special.shape) < 0.5, special, rng.standard_normal(special.shape))
    check_argsort(x.astype(dtype), 1)


@each_dtype
@given(st.integers(1, 3000), st.integers(1, 200), st.booleans(), st.integers(0, 2**32))
def test_top_gives_the_start_of_the_sorted_order(dtype, length, count, descending, seed):
    rng, count = np.random.default_rng(seed), min(count, length)
    x = scrambled(rng, (rng.integers(1, 4), length, rng.integers(1, 3)), dtype, broadcasts=False)
    if computing_dtype(dtype).kind == "f" and rng.random() < 0.7:
        numbers = np.append(rng.standard_normal(1000), [np.nan, np.inf, -np.inf, 0.0, -0.0] * 3)
        x[...] = rng.choice(numbers, x.shape).astype(dtype)
    node = ir.top(ir.placeholder(x.shape, dtype), 1, count, descending)
    (expected,) = reference.Executable(graph_of(node), ())([x])
    check("top", [x], node.attrs, expected, np.int64)
