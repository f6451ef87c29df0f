"""Results that fit are right, however large, small, tied or many the numbers on the way."""

import math

import numpy
import pytest
from scipy import stats
from shorthands import block_of, tracked, values

import minigluon as mx
from minigluon import autograd, nd, np

both = pytest.mark.parametrize("hybridized", [False, True])


@pytest.fixture(params=["reference", "native"])
def backend(request):
    with mx.config.override(backend=request.param):
        yield


def gradient(function, x, head=None):
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward(head)
    return x.grad.asnumpy()


def test_tied_extremes_share_their_gradient(backend):
    block = block_of(lambda F, x: F.max(x, axis=1) + F.np.min(x, 1).as_nd_ndarray() * 4)
    got = gradient(block, nd.array([[1, 3, 3, 1], [2, 2, 2, 2]]))
    assert got.tolist() == [[2, 0.5, 0.5, 2], [1.25] * 4]


def test_tied_integers_lose_none_of_their_gradient(on_reference):
    assert gradient(np.max, np.array([1, 3, 3], "int32")).tolist() == [0, 1, 0]


@pytest.mark.parametrize("value", [1.1, -12345.678])
def test_equal_elements_are_standardized_to_zero(backend, value):
    def function(F, x, ones):
        tiny, rows = {"eps": 1e-12}, x.reshape((3, -1))
        batch = F.BatchNorm(x, ones, ones * 0, ones * 0, ones * 1, **tiny)
        return [
            F.LayerNorm(rows, F.ones_like(rows[0]), F.zeros_like(rows[0]), **tiny),
            F.GroupNorm(x, ones[:1], ones[:1] * 0, **tiny),
            F.InstanceNorm(x, ones, ones * 0, **tiny),
            batch,
            F.moments(rows, axes=1)[0] - value,
        ]

    with autograd.train_mode():
        results = block_of(function)(nd.full((3, 5, 777), value), nd.ones(5))
    assert [numpy.abs(y.asnumpy()).max() for y in results] == [0] * 5


def test_a_variance_that_overflows_gives_nan_and_not_zeros(backend):
    x = nd.array([[1e18, -1e18], [1e20, -1e20]])
    got = nd.LayerNorm(x, nd.ones(2), nd.zeros(2)).asnumpy()
    numpy.testing.assert_allclose(got, [[1, -1], [math.nan] * 2], 1e-6)


def test_an_infinite_mean_stays_infinite(on_reference):
    assert values(nd.moments(nd.array([1, math.inf]))[0]) == [math.inf]


def test_products_and_lengths_leave_float32_only_on_the_way(backend):
    def function(F, x):
        return F.prod(x), F.L2Normalization(x[None, :2])

    product, unit = block_of(function)(nd.array([4e30, 4e30, 1e-30, 1e-30]))
    numpy.testing.assert_allclose(product.asnumpy(), 16, 1e-5)
    numpy.testing.assert_allclose(unit.asnumpy(), 0.5**0.5, 1e-6)


LOOKUPS = {
    "rows": lambda table, at: nd.take(table, at),
    "elements": lambda table, at: np.take_along_axis(table, nd.stack(at, at, at, axis=1), 0),
    "gather_nd": lambda table, at: nd.gather_nd(table, at[None]),
}


@pytest.mark.parametrize("lookup", LOOKUPS)
def test_a_much_read_row_gets_an_accurate_gradient(backend, lookup):
    counts = [3, 2**17, 0, 512, 513, 2**15]
    at = nd.array(numpy.random.permutation(numpy.repeat(range(6), counts)))
    got = gradient(lambda table: LOOKUPS[lookup](table, at) * 0.1, nd.zeros((6, 3)))
    numpy.testing.assert_allclose(got, numpy.outer(counts, [0.1] * 3), 1e-5)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_a_much_read_row_gets_an_accurate_sparse_gradient(on_reference, stype):
    table = nd.ones((2, 2)).tostype(stype)
    table.attach_grad(stype="row_sparse")
    with autograd.record():
        y = nd.Embedding(nd.zeros(2**17), table, input_dim=2, output_dim=2) * 0.1
    y.backward()
    numpy.testing.assert_allclose(table.grad.asnumpy(), [[2**17 * 0.1] * 2, [0, 0]], 1e-5)


def test_a_loop_carries_back_the_least_normal_gradient(on_reference):
    def halved(x):
        return nd.RNN(nd.zeros((120, 1, 1)), nd.array([0, 0.5, 0, 0]), x, **options)[-1]

    options = {"state_size": 1, "num_layers": 1, "mode": "rnn_tanh"}
    assert gradient(halved, nd.zeros((1, 1, 1))).item() == 2.0**-120


@both
def test_labels_that_no_path_spells_cost_infinity(on_reference, hybridized):
    loss, scores = mx.gluon.loss.CTCLoss(), tracked(numpy.zeros((2, 2, 2)))
    loss.hybridize(hybridized)
    with autograd.record():
        value = loss(scores, nd.array([[0, 0], [0, -1]]))
    value.backward()
    assert values(value) == [math.inf, pytest.approx(-math.log(0.75))]
    assert not scores.grad[0].asnumpy().any() and numpy.isfinite(scores.grad[1].asnumpy()).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("high", [1, 0.1])
def test_16_bit_samples_stay_below_their_bound(on_reference, dtype, high):
    samples = [
        nd.random.uniform(0, high, 50_000, dtype),
        np.random.uniform(0, high, 50_000, dtype),
        np.random.uniform(0, high, out=np.zeros(50_000, dtype)),
        mx.npx.random.uniform_n(0, high, 50_000, dtype),
    ]
    assert [bool((x >= high).max()) for x in samples] == [False] * 4


def test_uniform_spans_the_whole_range_of_float32(on_reference):
    samples = nd.random.uniform(-3e38, 3e38, 1000).asnumpy().astype(float)
    assert stats.kstest(samples, stats.uniform(-3e38, 6e38).cdf).pvalue > 0.01


@pytest.mark.parametrize("span", [3 * 2**61, 2**62 + 1])
def test_randint_is_even_over_a_huge_span(backend, span):
    samples = nd.random.randint(-5, span - 5, 20_000, "int64").asnumpy() + 5
    assert samples.min() >= 0 and samples.max() < span
    assert stats.kstest(samples / span, stats.uniform().cdf).pvalue > 0.01


def test_a_huge_span_takes_the_same_part_of_the_stream(on_reference):
    def drawn(span):
        mx.random.seed(1)
        return nd.random.randint(0, span, 50, "int64").asnumpy(), values(nd.random.uniform())

    (bits, after_bits), (samples, after_samples) = drawn(2**63 - 1), drawn(3 * 2**61)
    kept = bits < 3 * 2**61
    assert kept.any() and (samples[kept] == bits[kept]).all() and after_samples == after_bits


def test_a_factor_brings_a_float16_product_back_into_range(on_reference):
    x, factor = nd.array([[1024]], dtype="float16"), {"alpha": 2**-10}
    got = (
        nd.linalg.gemm2(x, x, **factor),
        nd.linalg.syrk(x, **factor),
        nd.linalg.trmm(x, x, **factor),
    )
    assert [(y.dtype, y.asscalar()) for y in got] == [(numpy.float16, 1024)] * 3
