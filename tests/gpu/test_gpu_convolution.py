"""Convolutions through cuDNN and without it, and the choice of TF32."""

import numpy as np
import pytest
from gpu_harness import GPU, SIMULATED, needs_simulator, python, randn
from shorthands import block_of

import minigluon as mx
from minigluon.compiler import ir
from minigluon.compiler.backend.cuda import cudnn, driver, loading
from minigluon.compiler.ir import convolution
from minigluon.support import config

needs_cudnn = pytest.mark.skipif(bool(cudnn.absence()), reason="cuDNN is not installed")
SLIDING = {"stride": 1, "dilate": 1, "pad": 0}
CASES = {
    "plain": ("Convolution", (5, 8, 9, 7), (16, 8, 3, 3), {"pad": (1, 1)}),
    "strided": ("Convolution", (5, 3, 10, 9), (4, 3, 3, 2), {"stride": (2, 3), "pad": (2, 0)}),
    "dilated groups": (
        "Convolution",
        (5, 4, 9, 9),
        (6, 2, 2, 3),
        {"dilate": (2, 3), "num_group": 2},
    ),
    "depthwise": ("Convolution", (5, 8, 6, 6), (8, 1, 3, 3), {"num_group": 8}),
    "one axis": ("Convolution", (5, 3, 11), (2, 3, 4), {"stride": (2,)}),
    "three axes": ("Convolution", (5, 2, 4, 5, 3), (3, 2, 2, 3, 1), {"pad": (1, 0, 1)}),
    "transposed": (
        "Deconvolution",
        (5, 4, 3, 4),
        (4, 3, 3, 3),
        {"stride": (2, 2), "pad": (1, 0), "adj": (1, 1)},
    ),
}


def layer_of(case):
    name, _, weight, options = CASES[case]
    filters = weight[0] if name == "Convolution" else weight[1]
    options = {"kernel": weight[2:], "num_filter": filters, "no_bias": True, **options}
    return block_of(lambda F, x, w: F.relu(getattr(F, name)(x, w, **options)))


def whole_numbers(shape):
    """Their products and short sums are exact in every dtype."""
    return np.random.randint(-1, 2, shape)


def value_and_gradients(case, arrays, ctx, dtype):
    # Dropping the first sample leaves the rest at an odd address, for some of the shapes.
    x, w = mx.nd.array(arrays[0], ctx, dtype)[1:], mx.nd.array(arrays[1], ctx, dtype)
    x.attach_grad(), w.attach_grad()
    with mx.autograd.record():
        y = layer_of(case)(x, w)
    y.backward()
    return [each.asnumpy().astype(float) for each in (y, x.grad, w.grad)]


def agree(case, dtype):
    (batch, *rest), weight = CASES[case][1:3]
    arrays = whole_numbers((batch + 1, *rest)), whole_numbers(weight)
    with config.override(backend="reference"):
        expected = value_and_gradients(case, arrays, mx.cpu(), dtype)
    for got, due in zip(value_and_gradients(case, arrays, GPU, dtype), expected):
        np.testing.assert_array_equal(got, due)


@needs_cudnn
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_cudnn_equals_the_reference(case, dtype):
    agree(case, dtype)


@pytest.mark.parametrize("case", CASES)
def test_windows_in_chunks_equal_the_reference(case, monkeypatch):
    monkeypatch.setattr(convolution, "_MOST_WINDOW_BYTES", 3000)
    with config.override(cudnn=False):
        agree(case, "float32")


@needs_cudnn
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_convolution_goes_to_cudnn_unless_that_is_switched_off(dtype):
    inputs = [randn(*shape, dtype=dtype) for shape in CASES["plain"][1:3]]
    for switch in (True, False):
        with config.override(cudnn=switch):
            steps = mx.explain(layer_of("plain"), *inputs).forward
        assert any("cuDNN" in step.source for step in steps) == switch


@needs_cudnn
@pytest.mark.skipif(SIMULATED, reason="this asks the real library")
@pytest.mark.parametrize("case", [name for name in CASES if name != "transposed"])
def test_cudnn_reads_our_descriptors_as_we_mean_them(case):
    _, data, weight, options = CASES[case]
    rank = len(data) - 2
    how = [options.get(name, (least,) * rank) for name, least in SLIDING.items()]
    x, w = (ir.placeholder(shape, np.dtype("float16")) for shape in (data, weight))
    node = convolution.convolution(x, w, convolution.Sliding(options.get("num_group", 1), *how))
    told, sizes = cudnn.Descriptors(cudnn.Problem.of(node)), loading.integers(*[0] * max(4, x.ndim))
    ask = "cudnnGetConvolutionNdForwardOutputDim"
    cudnn._library().call(ask, told.sliding, told.x, told.w, len(sizes), sizes)
    assert tuple(sizes)[: x.ndim] == node.shape


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_tap_of_zero_lets_nothing_through(dtype):
    x, w = randn(2, 64, 12, 12, dtype=dtype), randn(64, 64, 3, 3, dtype=dtype)
    w[:, :, 2] = 0

    def upper_rows(x):
        y = mx.nd.Convolution(x, w, kernel=(3, 3), pad=(1, 1), num_filter=64, no_bias=True)
        return y[:, :, :5].asnumpy()

    expected = upper_rows(x)
    x[:, :, 5:] = 1e6
    np.testing.assert_array_equal(upper_rows(x), expected)


@needs_simulator
def test_without_cudnn_the_plain_path_runs_and_diagnose_says_so():
    script = """
import minigluon as mx, minigluon.cli.diagnose as diagnose
x = mx.nd.ones((1, 1, 3, 3), mx.gpu(0))
print(mx.nd.Convolution(x, x, kernel=(3, 3), num_filter=1, no_bias=True).asscalar())
diagnose.main([])
"""
    said = python("-c", script, SIMULATED_GPU_WITHOUT="cudnn")
    assert said.startswith("9.0") and "convolutions copy their windows" in said


def test_tf32_is_off_until_it_is_asked_for():
    fine, identity = mx.nd.full((256, 256), 1 + 2**-20, GPU), mx.nd.array(np.eye(256), GPU)
    np.testing.assert_array_equal(mx.nd.dot(fine, identity).asnumpy(), fine.asnumpy())
    picture, filters = fine.reshape((1, 256, 16, 16)), identity.reshape((256, 256, 1, 1))
    same = mx.nd.Convolution(picture, filters, kernel=(1, 1), num_filter=256, no_bias=True)
    np.testing.assert_array_equal(same.asnumpy(), picture.asnumpy())
    with config.override(tf32=True):
        rounded = mx.nd.dot(fine, identity).asnumpy()
    if int(driver.architecture(0)) >= 80:  # Older cards have no TF32.
        np.testing.assert_array_equal(rounded, 1)


def test_the_check_of_kernels_allows_for_tf32():
    a, b = randn(64, 64), randn(64, 64)
    with config.override(tf32=True, check=True):
        product = mx.nd.dot(a, b).asnumpy()
    np.testing.assert_allclose(product, a.asnumpy() @ b.asnumpy(), atol=0.1)
