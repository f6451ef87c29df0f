"""Products with windows of 3 by 3. Their halves and sums of small whole numbers are all exact."""

import math

import numpy as np
import pytest
from native_harness import needs_compiler, run_library, scrambled, whole_numbers
from numpy.lib.stride_tricks import sliding_window_view

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.base import DTYPES
from minigluon.compiler.backend.cpu import library
from minigluon.support import config

pytestmark = needs_compiler


@pytest.fixture
def chosen(monkeypatch):
    """The names of the routines that were asked for."""
    names, source = [], library._source
    monkeypatch.setattr(library, "_source", lambda *a, **k: names.append(a[0]) or source(*a, **k))
    return names


def product(x, other, result, of_weights, swapped=False):
    """Multiply the windows of `x` by `other`, natively into `result`, and by NumPy."""
    windows = sliding_window_view(x, (3, 3), (2, 3))
    a = windows.transpose((1, 4, 5, 0, 2, 3) if of_weights else (0, 2, 3, 1, 4, 5))
    m, k, n = math.prod(a.shape[:3]), math.prod(a.shape[3:]), other.shape[-1]
    with np.errstate(invalid="ignore"):
        expected = a.reshape(m, k).astype(float) @ other.reshape(k, n).astype(float)
    if swapped:
        a, b, c = np.moveaxis(other, 3, 0), a.transpose(3, 4, 5, 0, 1, 2), np.moveaxis(result, 3, 0)
        run_library("matmul", [a, b], c, shapes=[(1, n, k), (1, k, m), (1, n, m)])
    else:
        run_library("matmul", [a, other], result, shapes=[(1, m, k), (1, k, n), (1, m, n)])
    return result.reshape(m, n), expected


def shapes_for(images, channels, height, width, filters, of_weights):
    kinds = [(channels, 3, 3, filters), (images, height, width, filters)]
    return (images, channels, height + 2, width + 2), *kinds[:: -1 if of_weights else 1]


@pytest.mark.parametrize("of_weights", [False, True])
@pytest.mark.parametrize(
    ("dtype", "count"),
    [
        ("float32", 12),
        *(pytest.param(name, 60, marks=pytest.mark.slow) for name in DTYPES if "float" in name),
    ],
)
def test_any_sizes_and_layouts(chosen, dtype, count, of_weights):
    rng, dtype = np.random.default_rng(count), DTYPES[dtype]
    for _ in range(count):
        height, width = rng.choice([4, 7, 10, 33, 38], 2)
        images = max(rng.choice([1, 3]), -(-300 // (height * width)))
        channels, filters = rng.choice([32, 35, 64, 65, 132], 2)
        of_x, of_other, of_result = shapes_for(images, channels, height, width, filters, of_weights)
        x, other = (scrambled(rng, shape, dtype, False) for shape in (of_x, of_other))
        other[other == 0] = 1  # A tap of zero would send it the usual way.
        result = scrambled(rng, of_result, dtype, False)
        if rng.random() < 0.5:  # As a convolution has it.
            result = np.moveaxis(whole_numbers(rng, np.roll(of_result, 1), dtype), 0, 3)
        with config.override(threads=int(rng.choice([1, 2, 7]))):
            got, expected = product(x, other, result, of_weights, rng.random() < 0.5)
        np.testing.assert_array_equal(got.astype(float), expected.astype(dtype).astype(float))
    assert set(chosen) == {"winograd.c"}


@pytest.mark.parametrize("of_weights", [False, True])
@pytest.mark.parametrize("operand", [0, 1])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_what_is_not_finite_spreads_as_in_a_plain_sum(chosen, of_weights, operand, value):
    arrays = [np.ones(shape, "float32") for shape in shapes_for(3, 32, 29, 30, 33, of_weights)]
    arrays[operand][1, 2, 2, 5] = value
    np.testing.assert_array_equal(*product(*arrays, of_weights))
    assert chosen == ["winograd.c"]


@pytest.mark.parametrize("of_weights", [False, True])
def test_rounding_is_small_and_the_same_on_any_threads(of_weights):
    rng, found = np.random.default_rng(0), []
    arrays = [rng.normal(size=x).astype("f") for x in shapes_for(4, 70, 30, 21, 200, of_weights)]
    for threads in (1, 2, 7):
        with config.override(threads=threads):
            got, expected = product(*arrays, of_weights)
        found.append(got.tobytes())
    assert found == found[:1] * 3
    assert np.abs(got - expected).max() < 1e-6 * np.abs(expected).max()


@pytest.mark.parametrize(("layout", "shape"), [("NCHW", (2, 32, 9, 10)), ("NHWC", (2, 9, 10, 32))])
def test_a_layer_uses_it_for_its_result_and_both_gradients(chosen, layout, shape):
    layer, rng = gluon.nn.Conv2D(40, 3, padding=1, layout=layout), np.random.default_rng(0)
    layer.initialize(mx.init.Xavier())
    x, found = nd.array(rng.normal(size=shape)), []
    x.attach_grad()
    layer.hybridize()
    for backend in ("reference", "native"):
        with config.override(backend=backend):
            with autograd.record():
                y = layer(x)
            y.backward(y.detach())
            found.append([each.asnumpy() for each in (y, x.grad, layer.weight.grad())])
    for wanted, got in zip(*found):
        np.testing.assert_allclose(got, wanted, atol=3e-6 * np.abs(wanted).max())
    assert chosen == ["winograd.c"] * 3


@pytest.mark.parametrize("masked", ["all filters", "one filter", "one channel"])
def test_a_masked_layer_sees_nothing_of_later_pixels(masked):
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(32, 32, 3, 3)).astype("f")
    filters = slice(1) if masked == "one filter" else slice(None)
    channels = slice(1) if masked == "one channel" else slice(None)
    weight[filters, channels, 2] = 0
    picture, head = rng.normal(size=(2, 2, 32, 16, 16)).astype("f")
    head[:, :, 9:] = 0
    if masked == "one filter":
        head[:, 1:] = 0

    def run(picture):
        x, w = nd.array(picture), nd.array(weight)
        x.attach_grad(), w.attach_grad()
        with autograd.record():
            y = nd.Convolution(x, w, kernel=(3, 3), pad=(1, 1), num_filter=32, no_bias=True)
        y.backward(nd.array(head))
        return y.asnumpy()[:, filters, :9], x.grad.asnumpy(), w.grad.asnumpy()[:, :, :2]

    changed = picture.copy()
    changed[:, channels, 9:] = -1e9
    (y, _, of_weight), (y_changed, of_data, of_weight_changed) = run(picture), run(changed)
    np.testing.assert_array_equal(y_changed, y)
    assert not of_data[:, channels, 9:].any()
    np.testing.assert_allclose(of_weight_changed, of_weight, atol=1e-3)
