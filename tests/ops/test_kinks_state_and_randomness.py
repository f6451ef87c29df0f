"""What the table cannot say: gradients at kinks, extreme numbers, state, and randomness."""

import numpy as np
import pytest
from op_harness import TARGETS, Traced

import minigluon as mx
from minigluon import autograd, nd
from minigluon.compiler import ir
from minigluon.compiler.backend import reference


@pytest.fixture(autouse=True, params=TARGETS, ids=str)
def target(request):
    with request.param.in_use():
        yield


def value_and_gradient(function, values, dtype="float32"):
    x = nd.array(values, dtype=dtype)
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    return y.asnumpy(), x.grad.asnumpy()


GRADIENTS = {
    "max shares it among ties": (nd.max, [1, 3, 3], [0, 0.5, 0.5]),
    "max pooling to the first": (lambda x: nd.Pooling(x, 2), [[[3, 3, 3, 1]]], [[[1, 1, 1, 0]]]),
    "global pooling too": (lambda x: nd.Pooling(x, global_pool=True), [[[1, 3, 3]]], [[[0, 1, 0]]]),
    "clip passes it at its ends": (lambda x: x.clip(0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "make_loss ignores it": (lambda x: nd.make_loss(x) * 3, [2, 5], [1, 1]),
    "norm at zero": (nd.norm, [0, 0], [0, 0]),
    "lp pooling at zero": (lambda x: nd.Pooling(x, 2, "lp", p_value=2), [[[0, 0]]], [[[0, 0]]]),
    "prod with a zero": (nd.prod, [2, 0, 3], [0, 6, 0]),
    "nansum skips NaN": (nd.nansum, [2, np.nan], [1, 0]),
    "softrelu": (lambda x: nd.Activation(x, "softrelu"), [-1000, 0, 1000], [0, 0.5, 1]),
    "elu": (lambda x: nd.LeakyReLU(x, act_type="elu"), [-1000, 1000], [0, 1]),
    "softsign": (nd.softsign, [0, 1e9], [1, 1e-18]),
    "smooth_l1": (nd.smooth_l1, [-np.inf, 1e30], [-1, 1]),
    "log_softmax": (lambda x: nd.log_softmax(x)[0], [-1000, 0, -np.inf], [1, -1, 0]),
}


@pytest.mark.parametrize("case", GRADIENTS)
def test_gradient_at_an_edge(case):
    function, values, expected = GRADIENTS[case]
    np.testing.assert_allclose(value_and_gradient(function, values)[1], expected, rtol=1e-6)


def test_a_gradient_may_be_a_transposed_slice():
    def padded(x):
        return nd.Convolution(x, nd.ones((1, 3, 2)), None, 3, pad=1, **options)

    options = {"num_filter": 1, "no_bias": True, "layout": "NWC"}
    _, grad = value_and_gradient(padded, np.ones((1, 3, 2)))
    assert grad.tolist() == [[[2, 2], [3, 3], [2, 2]]]


def test_softmax_keeps_padding_out_of_values_and_gradients():
    def entropy_terms(x):
        return nd.softmax(x, nd.array([2, 0]), use_length=True).log()

    y, grad = value_and_gradient(entropy_terms, [[1, 1, np.nan], [np.inf, 0, 0]])
    np.testing.assert_allclose(np.exp(y), [[0.5, 0.5, 0], [0, 0, 0]], rtol=1e-6)
    np.testing.assert_array_equal(grad, np.zeros((2, 3)))


@pytest.mark.parametrize(
    "dtype, unit", [("float16", 1e3), ("float32", 1e30), ("float32", 1e-30), ("float64", 1e300)]
)
def test_norm_survives_squares_out_of_range(dtype, unit):
    y, grad = value_and_gradient(nd.norm, [3 * unit, 4 * unit], dtype)
    np.testing.assert_allclose([y[0] / unit, *grad], [5, 0.6, 0.8], rtol=1e-3)


def test_mean_does_not_overflow_narrow_dtypes():
    assert nd.array([100, 100, 103], dtype="int8").mean().asscalar() == 101
    assert nd.full(5000, 300, dtype="float16").mean().asscalar() == 300


def test_argmax_widens_a_dtype_that_cannot_hold_the_index():
    x = nd.one_hot(nd.array([2049]), 2051, dtype="float16")
    assert x.argmax(axis=1).asscalar() == 2049


def test_huge_indices_clip_rather_than_wrap():
    indices = nd.array([2**32, -(2**32) + 1], dtype="int64")
    x = nd.array([[1, 2, 3], [4, 5, 6]])
    assert nd.pick(x, indices).asnumpy().tolist() == [3, 4]
    assert nd.take(x[0], indices).asnumpy().tolist() == [3, 1]
    assert not nd.one_hot(indices, 3).asnumpy().any()


def test_attributes_may_come_as_text():
    x = nd.arange(6).reshape(2, 3)
    assert nd.sum(x, axis="(1,)", keepdims="True").asnumpy().tolist() == [[3], [12]]
    assert nd.slice(x, "(None, 1)", "(1, None)").asnumpy().tolist() == [[1, 2]]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_batch_norm_updates_float32_statistics_once_in_each_training_pass(dtype):
    x = nd.array([[1, 300], [3, 700]], dtype=dtype)
    mean, variance = nd.zeros(2), nd.ones(2)

    def call(data):
        return nd.BatchNorm(data, nd.ones(2), nd.zeros(2), mean, variance, momentum=0.75)

    x.attach_grad()
    with autograd.record():
        y = call(x)
        call(nd.zeros((0, 2), dtype=dtype))  # An empty batch has no statistics.
    y.backward()
    call(x)
    assert y.dtype == x.dtype
    np.testing.assert_allclose(y.asnumpy().astype(float), [[-1, -1], [1, 1]], rtol=1e-2)
    assert mean.asnumpy().tolist() == [0.5, 125]
    assert variance.asnumpy().tolist() == [1, 10000.75]


def test_dropout_drops_its_share_and_differentiates_with_its_mask():
    y, grad = value_and_gradient(lambda x: nd.Dropout(x, p=0.2), np.ones((100, 100)))
    assert set(np.unique(y)) == {0, 1.25}
    assert abs((y == 0).mean() - 0.2) < 0.02
    np.testing.assert_array_equal(grad, y)


def test_dropout_shares_a_draw_along_axes_and_can_run_in_prediction():
    y = nd.Dropout(nd.ones((5, 100)), axes=0, mode="always").asnumpy()
    assert set(np.unique(y)) == {0, 2}
    assert (y == y[0]).all()


def test_rrelu_draws_slopes_between_its_bounds_in_training():
    def function(x):
        return nd.LeakyReLU(x, act_type="rrelu", lower_bound=0.25, upper_bound=0.5)

    y, grad = value_and_gradient(function, -np.ones(1000))
    assert 0.25 <= grad.min() < 0.26 and 0.49 < grad.max() <= 0.5
    np.testing.assert_array_equal(y, -grad)


@pytest.mark.parametrize(
    "dtype, low", [("float16", 2**10), ("bfloat16", 2**7), ("float32", 2**23), ("float64", 2**52)]
)
def test_uniform_stays_below_high_where_half_a_step_rounds_up(dtype, low):
    samples = nd.random.uniform(low, low + 4, 4000, dtype).asnumpy().astype(float)
    values, counts = np.unique(samples - low, return_counts=True)
    assert values.tolist() == [0, 1, 2, 3]
    assert counts.min() > 850


def test_multinomial_draws_from_each_row_and_differentiates_its_log_probability():
    chances = nd.array([[0, 1, 0], [0.25, 0, 0.75]])
    chances.attach_grad()
    with autograd.record():
        drawn, logs = nd.random.multinomial(chances, shape=400, get_prob=True)
    logs.backward()
    drawn = drawn.asnumpy()
    counts = np.stack([np.bincount(row, minlength=3) for row in drawn])
    assert counts[0, 1] == 400 and counts[1, 1] == 0 and 60 < counts[1, 0] < 140
    expected = np.log(np.take_along_axis(chances.asnumpy(), drawn, 1))
    np.testing.assert_allclose(logs.asnumpy(), expected, rtol=1e-6)
    np.testing.assert_allclose((chances.grad * chances).asnumpy(), counts, rtol=1e-6)


def test_shuffle_moves_whole_rows_and_repeats_under_a_seed():
    rows = np.arange(60).reshape(30, 2)
    mx.random.seed(1)
    first, second = (nd.shuffle(nd.array(rows)).asnumpy() for _ in range(2))
    mx.random.seed(1)
    assert sorted(first.tolist()) == rows.tolist() != first.tolist() != second.tolist()
    np.testing.assert_array_equal(nd.shuffle(nd.array(rows)).asnumpy(), first)


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("dtype, scale", [("int32", 0.5), ("float16", 1e5)])
def test_a_sampler_keeps_a_number_that_its_array_could_not_hold(dtype, scale, hybridized):
    def draw(F, loc):
        return F.random.normal(loc, scale, shape=4)

    mx.random.seed(1)
    due = draw(nd, nd.array([1, 2])).asnumpy()
    mx.random.seed(1)
    loc = nd.array([1, 2], dtype=dtype)
    drawn = Traced(draw, [loc])(loc, loc) if hybridized else draw(nd, loc)
    np.testing.assert_allclose(drawn.asnumpy(), due, rtol=1e-5)


@pytest.mark.parametrize("small, large", [(1e-30, 1e-30), (1e-40, 1)])
def test_det_has_a_gradient_where_it_underflows_itself(small, large):
    _, gradient = value_and_gradient(nd.linalg.det, np.diag([small, large]))
    np.testing.assert_allclose(gradient, np.diag([large, small]), rtol=1e-4)


def test_deformable_pooling_refuses_a_region_in_an_image_past_the_batch():
    sizes = dict.fromkeys(["spatial_scale", "output_dim", "group_size", "pooled_size"], 1)
    maps, regions = nd.ones((1, 1, 4, 4)), nd.array([[1, 0, 0, 2, 2]])
    with pytest.raises(mx.MXNetError, match="past the batch of 1"):
        nd.contrib.DeformablePSROIPooling(maps, regions, no_trans=True, **sizes).asnumpy()


def test_composed_functions_name_an_argument_that_is_no_array():
    for name, call in {
        "index": lambda: nd.contrib.boolean_mask(nd.ones(2), [1, 0]),
        "out": lambda: nd.onehot_encode(nd.ones(2), None),
        "true_classes": lambda: nd.contrib.rand_zipfian([1], 2, 3),
        r"data\[0\]": lambda: nd.reset_arrays(3),
    }.items():
        with pytest.raises(mx.MXNetError, match=f"{name} must be an NDArray"):
            call()


def test_a_target_shape_replaces_pad_and_adj():
    options = {"kernel": (3, 3), "stride": (2, 2), "num_filter": 1, "target_shape": (8, 8)}
    x, w = nd.ones((1, 1, 4, 4)), nd.ones((1, 1, 3, 3))
    y = nd.Deconvolution(x, w, pad=(99, 99), adj=(101, 101), **options)
    assert (y == nd.Deconvolution(x, w, **options)).min().asscalar() == 1


def test_prelu_broadcasts_a_gamma_of_several_axes():
    gamma = nd.array([[0.5], [0.25]])
    gamma.attach_grad()
    with mx.autograd.record():
        y = nd.LeakyReLU(nd.array([[-2, 4], [-8, -4]]), gamma, act_type="prelu")
    y.backward()
    assert y.asnumpy().tolist() == [[-1, 4], [-2, -1]]
    assert gamma.grad.asnumpy().tolist() == [[-2], [-12]]


@pytest.mark.parametrize("op", ["floor", "ceil", "trunc"])
def test_rounding_integers_on_numpy_gives_new_memory(op):
    data = np.array([1, -2], np.int32)
    x = ir.placeholder(data.shape, data.dtype)
    (result,) = reference.Executable(ir.Graph((x,), (ir.apply(op, x),)), ())([data])
    assert result.tolist() == [1, -2] and not np.shares_memory(result, data)
