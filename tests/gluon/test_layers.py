"""Every layer against a NumPy formula, and what layers add to their operators."""

import itertools
import pickle

import numpy as np
import pytest
from scipy.special import erf, expit

import minigluon as mx
from minigluon import autograd, nd
from minigluon.gluon import nn

both_modes = pytest.mark.parametrize("hybridize", [False, True], ids=["imperative", "hybridized"])


def along(vector, axis, ndim):
    return vector.reshape([-1 if index == axis % ndim else 1 for index in range(ndim)])


def normalized(x, axes, gamma, beta, axis, epsilon=1e-5):
    unit = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)
    return unit * along(gamma, axis, x.ndim) + along(beta, axis, x.ndim)


def padded(x, width, **kwargs):
    return np.pad(x, [(0, 0)] * 2 + [(width, width)] * (x.ndim - 2), **kwargs)


def taps(kernel, outputs, stride, dilation):
    """Yield each place in a kernel, with the index of the inputs that it meets."""
    for place in itertools.product(*map(range, kernel)):
        starts = [offset * dilation for offset in place]
        slices = (slice(s, s + (n - 1) * stride + 1, stride) for s, n in zip(starts, outputs))
        yield (..., *place), (..., *slices)


def convolved(x, weight, bias, stride=1, padding=0, dilation=1, groups=1):
    x, kernel = padded(x, padding), weight.shape[2:]
    outputs = [(n - dilation * (k - 1) - 1) // stride + 1 for n, k in zip(x.shape[2:], kernel)]
    parts = [
        sum(
            np.einsum("ni...,oi->no...", inputs[met], filters[place])
            for place, met in taps(kernel, outputs, stride, dilation)
        )
        for inputs, filters in zip(np.split(x, groups, 1), np.split(weight, groups))
    ]
    return np.concatenate(parts, 1) + along(bias, 1, x.ndim)


def spread(x, weight, bias, stride=1, extra=0):
    kernel = weight.shape[2:]
    outputs = [(n - 1) * stride + k + extra for n, k in zip(x.shape[2:], kernel)]
    y = np.zeros((len(x), weight.shape[1], *outputs))
    for place, met in taps(kernel, x.shape[2:], stride, 1):
        y[met] += np.einsum("ni...,io->no...", x, weight[place])
    return y + along(bias, 1, x.ndim)


def pooled(reduce, x, size=2, stride=2):
    outputs = [(n - size) // stride + 1 for n in x.shape[2:]]
    return reduce([x[met] for _, met in taps([size] * len(outputs), outputs, stride, 1)], axis=0)


def everywhere(reduce):
    return lambda x: reduce(x, axis=tuple(range(2, x.ndim)), keepdims=True)


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


ROWS, LINE, IMAGE, VOLUME = (3, 4), (2, 4, 7), (2, 4, 5, 6), (2, 2, 4, 4, 5)

# The layer, its input's shape, and its output in training, from the input and the parameters.
CASES = [
    (lambda: nn.Dense(3, "tanh"), LINE, lambda x, w, b: np.tanh(x.reshape(2, -1) @ w.T + b)),
    (lambda: nn.Dense(3, use_bias=False, flatten=False), LINE, lambda x, w: x @ w.T),
    (nn.Flatten, IMAGE, lambda x: x.reshape(2, -1)),
    (lambda: nn.Dropout(0), ROWS, lambda x: x),
    (lambda: nn.Lambda("tanh"), ROWS, np.tanh),
    (lambda: nn.HybridLambda("exp"), ROWS, np.exp),
    (lambda: nn.Activation("softsign"), ROWS, lambda x: x / (1 + abs(x))),
    (lambda: nn.LeakyReLU(0.1), ROWS, lambda x: np.maximum(x, 0.1 * x)),
    (lambda: nn.PReLU(in_channels=4), LINE, lambda x, a: np.where(x > 0, x, a[:, None] * x)),
    (lambda: nn.ELU(0.5), ROWS, lambda x: elu(x, 0.5)),
    (nn.SELU, ROWS, lambda x: 1.05070099 * elu(x, 1.67326324)),
    (nn.GELU, ROWS, lambda x: x * (1 + erf(x / 2**0.5)) / 2),
    (lambda: nn.Swish(2), ROWS, lambda x: x * expit(2 * x)),
    (nn.BatchNorm, IMAGE, lambda x, g, b, *_: normalized(x, (0, 2, 3), g, b, 1)),
    (
        lambda: nn.BatchNorm(axis=-1, epsilon=0.1, scale=False),
        LINE,
        lambda x, g, b, *_: normalized(x, (0, 1), np.ones(7), b, -1, 0.1),
    ),
    (nn.BatchNormReLU, ROWS, lambda x, g, b, *_: normalized(x, 0, g, b, 1).clip(0)),
    (nn.LayerNorm, LINE, lambda x, g, b: normalized(x, 2, g, b, 2)),
    (lambda: nn.LayerNorm(1, 0.1), LINE, lambda x, g, b: normalized(x, 1, g, b, 1, 0.1)),
    (
        lambda: nn.GroupNorm(2),
        LINE,
        lambda x, g, b: normalized(x.reshape(2, 2, -1), 2, g, b, 1).reshape(LINE),
    ),
    (nn.InstanceNorm, IMAGE, lambda x, g, b: normalized(x, (2, 3), g, b, 1)),
    (lambda: nn.InstanceNorm(axis=-1), IMAGE, lambda x, g, b: normalized(x, (1, 2), g, b, 3)),
    (lambda: nn.Conv1D(3, 2, 2, 1, 3), LINE, lambda *a: convolved(*a, 2, 1, 3)),
    (
        lambda: nn.Conv2D(6, (2, 3), groups=2, activation="relu"),
        IMAGE,
        lambda *a: convolved(*a, groups=2).clip(0),
    ),
    (
        lambda: nn.Conv2D(3, 2, layout="NHWC"),
        IMAGE,
        lambda x, w, b: np.moveaxis(convolved(np.moveaxis(x, 3, 1), np.moveaxis(w, 3, 1), b), 1, 3),
    ),
    (lambda: nn.Conv3D(3, 2, use_bias=False), VOLUME, lambda *a: convolved(*a, np.zeros(3))),
    (lambda: nn.Conv1DTranspose(3, 3, 2, output_padding=1), LINE, lambda *a: spread(*a, 2, 1)),
    (lambda: nn.Conv2DTranspose(3, 3, 2, 1), IMAGE, lambda *a: spread(*a, 2)[..., 1:-1, 1:-1]),
    (lambda: nn.Conv3DTranspose(3, 2), VOLUME, spread),
    (lambda: nn.ReflectionPad2D(2), IMAGE, lambda x: padded(x, 2, mode="reflect")),
    (
        lambda: nn.MaxPool1D(ceil_mode=True),
        LINE,
        lambda x: np.concatenate([pooled(np.max, x), x[..., -1:]], axis=2),
    ),
    (lambda: nn.MaxPool2D(3, 1), IMAGE, lambda x: pooled(np.max, x, 3, 1)),
    (nn.MaxPool3D, VOLUME, lambda x: pooled(np.max, x)),
    (lambda: nn.AvgPool1D(padding=1), LINE, lambda x: pooled(np.mean, padded(x, 1))),
    (
        lambda: nn.AvgPool2D(padding=1, count_include_pad=False),
        IMAGE,
        lambda x: pooled(np.nanmean, padded(x, 1, constant_values=np.nan)),
    ),
    (nn.AvgPool3D, VOLUME, lambda x: pooled(np.mean, x)),
    (nn.RMSNorm, LINE, lambda x, g: g * x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)),
    (nn.GlobalMaxPool1D, LINE, everywhere(np.max)),
    (nn.GlobalMaxPool2D, IMAGE, everywhere(np.max)),
    (nn.GlobalMaxPool3D, VOLUME, everywhere(np.max)),
    (lambda: nn.GlobalAvgPool1D("NWC"), LINE, lambda x: x.mean(1, keepdims=True)),
    (nn.GlobalAvgPool2D, IMAGE, everywhere(np.mean)),
    (nn.GlobalAvgPool3D, VOLUME, everywhere(np.mean)),
]
NAMES = [type(make()).__name__ for make, _, _ in CASES]


def test_every_layer_has_a_case():
    tested_elsewhere = {"Block", "HybridBlock", "Sequential", "HybridSequential", "Embedding"}
    tested_elsewhere |= {"Recompute", "SymbolBlock"}
    tested_elsewhere |= {"KeyValueCache", "MultiHeadAttention", "RotaryPositions"}
    assert set(NAMES) == set(nn.__all__) - tested_elsewhere


@both_modes
@pytest.mark.parametrize(("make", "shape", "formula"), CASES, ids=NAMES)
def test_values_and_gradients_follow_the_formula(make, shape, formula, hybridize):
    random = np.random.default_rng(0)
    layer, x = pickle.loads(pickle.dumps(make())), nd.array(random.normal(size=shape))
    layer.initialize()
    layer.hybridize(hybridize)
    layer(x)
    parameters = list(layer.collect_params().values())
    for parameter in parameters:
        parameter.set_data(random.normal(size=parameter.shape))
    arrays = [x, *(parameter.data() for parameter in parameters)]
    points = [array.asnumpy().astype(np.float64) for array in arrays]
    expected = formula(*points)
    head = random.normal(size=expected.shape)

    x.attach_grad()
    with autograd.record():
        output = layer(x)
    output.backward(nd.array(head))

    np.testing.assert_allclose(output.asnumpy(), expected, rtol=1e-4, atol=1e-5)
    for index, array in enumerate(arrays):
        if array.grad is not None:
            direction = random.normal(size=array.shape)
            moved = [*points[:index], points[index] + 1e-7 * direction, *points[index + 1 :]]
            slope = np.sum((formula(*moved) - expected) * head) / 1e-7
            assert np.sum(array.grad.asnumpy() * direction) == pytest.approx(slope, 1e-3, 1e-4)


@both_modes
def test_embedding_gathers_rows_and_sums_their_gradients(hybridize):
    layer = nn.Embedding(3, 2)
    layer.initialize()
    layer.hybridize(hybridize)
    layer.cast("float64")
    with autograd.record():
        output = layer(nd.array([[2, 0, 2]], dtype="int32"))
    output.backward()
    np.testing.assert_array_equal(output.asnumpy()[0], layer.weight.data().asnumpy()[[2, 0, 2]])
    assert layer.weight.grad().asnumpy().tolist() == [[1, 1], [0, 0], [2, 2]]


@both_modes
def test_dropout_acts_only_in_training_and_shares_draws_along_axes(hybridize):
    mx.random.seed(0)
    layer, x = nn.Dropout(0.75, axes=(0,)), nd.ones((2, 400))
    layer.hybridize(hybridize)
    assert (layer(x).asnumpy() == 1).all()
    with autograd.train_mode():
        first, second = layer(x).asnumpy()
    assert set(first) == {0, 4}
    assert 0.65 < (first == 0).mean() < 0.85
    np.testing.assert_array_equal(first, second)


@both_modes
def test_batch_norm_updates_its_statistics_once_and_predicts_with_them(hybridize):
    layer, x = nn.BatchNorm(momentum=0.5, epsilon=0), nd.array([[0], [4]])
    layer.initialize()
    layer.hybridize(hybridize)
    with autograd.record():
        layer(x)
    np.testing.assert_allclose(layer(x).asnumpy(), np.array([[-1], [3]]) / 2.5**0.5, rtol=1e-6)
    assert (layer.running_mean.data().asscalar(), layer.running_var.data().asscalar()) == (1, 2.5)


def test_batch_norm_with_global_stats_ignores_the_batch():
    layer = nn.BatchNorm(use_global_stats=True, epsilon=0)
    layer.initialize()
    with autograd.record():
        assert layer(nd.array([[0], [4]])).asnumpy().tolist() == [[0], [4]]
    assert layer.running_mean.data().asscalar() == 0


@both_modes
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_network_keeps_float32_batch_statistics(dtype, hybridize):
    net = nn.HybridSequential()
    net.add(nn.Dense(2), nn.BatchNorm())
    net.initialize()
    net.cast(dtype)
    net.hybridize(hybridize)
    assert np.dtype(net(nd.ones((2, 3), dtype=dtype)).dtype) == net[0].weight.dtype == dtype
    assert net[1].running_var.data().dtype == np.float32


def test_scale_and_center_say_what_is_trained():
    def trained(layer):
        return [name for name, p in layer._reg_params.items() if p.grad_req == "write"]

    assert trained(nn.BatchNorm()) == trained(nn.LayerNorm()) == ["gamma", "beta"]
    assert trained(nn.InstanceNorm()) == trained(nn.GroupNorm(scale=False)) == ["beta"]
    thawed = nn.BatchNorm(center=False)
    thawed.collect_params().setattr("grad_req", "write")
    assert trained(thawed) == ["gamma"]


def test_a_layers_own_initializers_win():
    net = nn.HybridSequential()
    net.add(nn.Dense(1, in_units=1), nn.PReLU(), nn.BatchNorm(in_channels=1))
    net.initialize(mx.init.Constant(7))
    assert [p.data().asscalar() for p in net.collect_params().values()] == [7, 0, 0.25, 1, 0, 0, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Dense(0), "Dense: units"),
        (lambda: nn.Dense(2.5), r"Dense: units.*2\.5"),
        (lambda: nn.Dense(2, 3), "activation"),
        (lambda: nn.Dropout(1.5), "Dropout: rate"),
        (lambda: nn.Embedding(0, 2, sparse_grad=True), "Embedding: input_dim"),
        (lambda: nn.HybridLambda("no_such_operator"), "no_such_operator"),
        (lambda: nn.LeakyReLU(-1), "LeakyReLU: alpha"),
        (lambda: nn.BatchNorm(in_channels=-3), "BatchNorm: in_channels"),
        (lambda: nn.Conv2D(4, (3, 3, 3)), "Conv2D: kernel_size"),
        (lambda: nn.Conv2D(4, 3, strides=0), "Conv2D: strides"),
        (lambda: nn.Conv2D(4, 3, groups=3), "channels must be a multiple of groups=3"),
        (lambda: nn.Conv1D(4, 3, layout="NCHW"), "Conv1D: layout"),
        (lambda: nn.MaxPool2D(padding=-1), "MaxPool2D: padding"),
    ],
)
def test_a_wrong_argument_is_named_when_the_layer_is_built(make, message):
    with pytest.raises(mx.MXNetError, match=message):
        make()
