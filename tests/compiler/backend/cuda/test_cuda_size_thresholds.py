"""Each schedule and library kernel at the sizes where it changes, against the reference."""

import contextlib

import numpy as np
import pytest
from cuda_sizes import as_if_large

import minigluon as mx
from minigluon.base import DTYPES
from minigluon.compiler import ir
from minigluon.compiler.ir.numerics import convert
from minigluon.compiler.runtime.program import Program
from minigluon.support import config

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True, params=["small", "as if large"])
def both_classes_of_size(request):
    with as_if_large() if request.param == "as if large" else contextlib.nullcontext():
        yield


def numbers(shape, dtype="float32", low=-4, high=5):
    """Small integers, whose sums are exact in any order."""
    return convert(np.random.randint(low, high, shape), DTYPES[dtype])


def agree(function, *arrays, updates=()):
    inputs = tuple(ir.placeholder(x.shape, x.dtype) for x in arrays)
    outputs = function(*inputs)
    graph = ir.Graph(inputs, outputs if isinstance(outputs, tuple) else (outputs,))

    def run(ctx):
        data = [ctx.device.copy_of(x) for x in arrays]
        return [np.asarray(x) for x in Program(graph, ctx, updates).run(data) + data]

    with config.override(backend="reference"):
        expected = run(mx.cpu())
    for got, due in zip(run(mx.gpu(0)), expected, strict=True):
        assert (got.shape, got.dtype) == (due.shape, due.dtype)
        wide = np.int64 if got.dtype.kind in "iu" else float
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(got.astype(wide), due.astype(wide))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        *(((9, n), [1]) for n in (2, 16, 17, 33, 127, 130, 384, 1025, 4200)),
        ((5, 40_001), [1]),
        ((5, 33, 131), [0, 2]),
        ((4, 150, 3, 129), [1, 3]),
        ((3, 20, 45), [1]),
        ((3, 50, 45), [1]),
        ((2, 700, 45), [1]),
        ((3, 40, 24), [1]),
        ((2, 900, 72), [1]),
        ((6, 40, 32), [0, 2]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_passes_over_rows(shape, axes, dtype):
    def passes(x):
        centered = ir.widen(x - ir.reduce("max", x, axes))
        total = ir.reduce("sum", centered, axes)
        return centered * 2 - total, total

    agree(passes, numbers(shape, dtype))


@pytest.mark.parametrize("shape", [(7, 40), (600, 70), (9000, 3), (70, 384), (65, 5000)])
def test_columns_beside_rows(shape):
    def both(x):
        shifted = x - ir.reduce("sum", x, [1])
        return shifted, ir.reduce("sum", shifted, [0]), ir.reduce("min", x, [0])

    agree(both, numbers(shape))


def test_columns_that_cut_across_each_other():
    def columns(x):
        y = x * 2
        return y, *(ir.reduce("sum", ir.reshape(y, (-(-420 // n), n)), [0]) for n in (6, 10))

    agree(columns, numbers((420,)))


@pytest.mark.parametrize("length", [300, 2000, 40_000])
def test_a_state_is_replaced_after_its_row_has_read_it(length):
    def step(x, state):
        total = ir.reduce("sum", x, [1])
        return x * (state + total), state + total

    agree(step, numbers((5, length)), numbers((5, 1)), updates=[1])


@pytest.mark.parametrize("dtype", ["float64", "float16", "uint8"])
def test_tiles_turn_loads_and_stores(dtype):
    def turned(x, y):
        total = ir.swap_axes(x, 1, 2) + y
        return total, ir.swap_axes(total * y, 1, 2)

    agree(turned, numbers((2, 33, 70), dtype), numbers((2, 70, 33), dtype))


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "int8"])
def test_vectors_at_every_alignment(dtype):
    def shifted(x):
        return ir.slices(x, [slice(None), slice(1, None)]) + ir.slices(x, [slice(None), slice(-1)])

    agree(shifted, numbers((5, 39), dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_float_and_every_tie_converts_exactly(dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(DTYPES[dtype])
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        ties = wide / 2 + np.roll(wide, 1) / 2
        near = np.concatenate(
            [ties, *(np.nextafter(ties, to) for to in (-np.inf, np.inf)), wide * 2]
        )
        agree(lambda x, y: (ir.cast(x, y.dtype), ir.cast(y, x.dtype)), halves, near)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_wrap_and_casts_saturate(dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, -1, 0, 1, 7], dtype)

    def arithmetic(a, b, x):
        pairs = (ir.apply(op, a, b) for op in ("add", "sub", "mul", "div", "mod"))
        return *pairs, -a, ir.apply("abs", a), ir.cast(x, a.dtype), ir.reduce("prod", a, [0])

    floats = np.array([np.nan, np.inf, -np.inf, 2**31, -(2**31), 2**63, -1.9], np.float32)
    agree(arithmetic, np.repeat(edges, 6), np.tile(edges, 6), floats)


@pytest.mark.parametrize("shape", [(2, 1, 3), (2, 64, 1), (1, 65, 3), (2, 200, 2), (1, 700, 1)])
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable(shape, descending):
    values = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, 2], np.float32)
    agree(lambda x: ir.argsort(x, 1, descending), np.random.choice(values, shape))


@pytest.mark.parametrize("dtype", ["float16", "int64"])
@pytest.mark.parametrize("index", [(1, 150, 1), (2, 150, 1), (1, 150, 3), (2, 150, 3), (2, 1, 3)])
def test_scatter_adds_repeats_and_clips(dtype, index):
    updates, index = numbers((2, 150, 3), dtype), numbers(index, "int32", -2, 9)
    agree(lambda x, i: ir.scatter_add(x, i, 1, 7), updates, index)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("shape", [(2, 5, 3), (2, 1001, 3)])
def test_running_sums(dtype, shape):
    agree(lambda x: ir.cumsum(x, 1), numbers(shape, dtype))


def test_folding_strided_and_dilated_windows():
    agree(lambda x: ir.fold(x, (10, 9), (2, 3), (2, 1)), numbers((2, 3, 3, 3, 3, 2)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "bool"])
@pytest.mark.parametrize("sizes", [(2, 3, 4, 5), (2, 1, 4, 40), (1, 3, 1, 40), (3, 2, 4, 1)])
def test_products_in_every_orientation(dtype, sizes):
    batch, m, n, k = sizes

    def products(a, b, a_turned, b_turned):
        lefts, rights = (a, ir.swap_axes(a_turned, 1, 2)), (b, ir.swap_axes(b_turned, 1, 2))
        plain = [ir.matmul(left, right) for left in lefts for right in rights]
        return *plain[:2], *(ir.swap_axes(x, 1, 2) for x in plain[2:])

    shapes = (batch, m, k), (batch, k, n), (batch, k, m), (batch, n, k)
    agree(products, *(numbers(shape, dtype) for shape in shapes))


def test_random_bits_equal_the_reference():
    agree(lambda key: ir.random_bits(key, 3, (7, 41)), np.array([-(2**62) + 5, 2**32 - 2]))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("axes", [[], [0], [1]])
def test_threads_that_share_philox_blocks_get_the_reference_bits(dtype, axes):
    def dropped(x, key):
        kept = ir.where(ir.random_bits(key, 2, x.shape) > 0, x, 0)
        return kept, ir.reduce("sum", kept, axes)

    agree(dropped, numbers((20, 320), dtype), np.array([7, 2**32 - 1]))


@pytest.mark.parametrize("op", ["add", "sub", "mul"])
def test_bfloat16_arithmetic_rounds_as_the_reference_does(op):
    a = np.arange(2**16, dtype=np.uint16).view(DTYPES["bfloat16"])

    def both_ways(a, b):
        return ir.apply(op, a, b), ir.cast(ir.apply(op, ir.widen(b), ir.widen(a)), a.dtype)

    for b in (np.random.permutation(a), np.roll(a, 1), np.roll(a, 2**15)):
        agree(both_ways, a, b)


@pytest.mark.parametrize("how", ["max", "min"])
def test_extremes_keep_nan_and_infinities(how):
    x = numbers((4, 64))
    x[0, 5], x[1], x[2] = np.nan, -np.inf, np.inf
    agree(lambda x: ir.reduce(how, x, [1]), x)


def test_a_long_run_of_one_index_is_added_in_chunks():
    index = np.random.permutation(np.repeat([-3, 0, 2, 3, 4, 9], [40, 25, 1, 300, 15, 50]))
    agree(lambda x, i: ir.scatter_add(x, i, 0, 5), numbers((431, 3)), index.reshape(-1, 1))


def test_short_rows_of_a_large_array_go_as_vectors():
    agree(lambda x, y: x + y, numbers((5000, 8)), numbers((5000, 1)))


def test_a_loop_repeats_its_steps():
    def looped(xs, state, weight):
        def step(carries, slices):
            new = ir.matmul(carries[0], weight) + slices[0]
            return [new], [new * 2]

        last, stacks = ir.scan(step, [state], [xs])
        return *last, *stacks

    agree(looped, numbers((4, 1, 2, 3)), numbers((1, 2, 3)), numbers((1, 3, 3)))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_guard_runs_or_skips_its_steps(sign):
    def roots(x):
        positive = ir.reduce("min", x, [0]) > 0
        return tuple(ir.region(lambda xs: [ir.apply("sqrt", xs[0])], [x], positive))

    agree(roots, sign * np.array([1.0, 4, 9]))
