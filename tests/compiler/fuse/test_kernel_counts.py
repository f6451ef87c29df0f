"""Known patterns become exactly so many kernels, and those give the reference's values."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, nd
from minigluon.gluon import nn
from minigluon.support import config

ROWS, WIDE = (6, 20, 48), (48,)


def gelu_chain(F, x, bias):
    x = x + bias
    return 0.5 * x * (1 + F.tanh(0.8 * (x + 0.04 * x**3)))


def gates(F, x, cell):
    keep, forget, new = F.split(x * 2 + 1, 3, axis=2)
    return F.sigmoid(keep) * F.tanh(new) + F.sigmoid(forget) * cell


def attention(F, x):
    heads = x.reshape((0, 0, 4, -1)).transpose((0, 2, 1, 3)).reshape((-3, 0, 0))
    return F.batch_dot(F.softmax(F.batch_dot(heads, heads, transpose_b=True)), heads)


def shared_mask(F, x, mask):
    bias = F.BlockGrad((mask - 1) * 9)
    return F.softmax(F.softmax(x + bias)[::-1] + bias)


def shared_weight(F, x, weight):
    for _ in range(4):
        x = F.tanh(F.dot(x, weight))
    return x


# The function, its inputs' shapes, and the first letter of each step's kind, forward and backward.
PATTERNS = {
    "chain with a broadcast": (gelu_chain, [ROWS, WIDE], "f", "f"),
    "softmax": (lambda F, x, mask: F.softmax(x * 0.5 + (mask - 1) * 9), [ROWS, WIDE], "f", "ff"),
    "softmax across columns": (lambda F, x: F.softmax(x, axis=1), [ROWS], "f", "f"),
    "dropout, add, norm": (
        lambda F, x, skip, g, b: F.LayerNorm(F.Dropout(x) + skip, g, b),
        [ROWS, ROWS, WIDE, WIDE], "f", "f"),
    "rows and columns": (lambda F, x: (x.sum(axis=2), F.exp(x).sum(axis=(0, 1))), [ROWS], "f", "f"),
    "cross-entropy": (lambda F, x: F.pick(F.log_softmax(x), F.ones((6, 20))), [ROWS], "f", "f"),
    "views in a chain": (
        lambda F, x, bias: F.tanh(F.exp(x + bias).transpose((1, 0, 2)).reshape((20, -1))),
        [ROWS, WIDE], "f", "f"),
    "views that share no axes": (
        lambda F, a, b: F.exp(a).T.reshape(-1) * b.T.reshape(-1), [(4, 6), (6, 4)], "f", "f"),
    "gates": (gates, [ROWS, (6, 20, 16)], "f", "ff"),
    "a mask in two kernels": (shared_mask, [ROWS, WIDE], "ff", "ff"),
    "a weight used four times": (shared_weight, [(3, 48), (48, 48)], "lf" * 4, "flflflfccccll"),
    "attention": (attention, [ROWS], "lfl", "llfllf"),
}  # fmt: skip


def results(block, inputs):
    mx.random.seed(0)
    with autograd.record():
        outputs = block(*inputs)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    autograd.backward(outputs, [nd.cos(nd.arange(y.size)).reshape(y.shape) for y in outputs])
    return [x.asnumpy() for x in (*outputs, *(x.grad for x in inputs))]


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_fuses_as_expected(name):
    function, shapes, forward, backward = PATTERNS[name]
    block, inputs = nn.HybridLambda(function), [nd.random.normal(0, 0.3, s) for s in shapes]
    for x in inputs:
        x.attach_grad()
    with config.override(backend="reference"):
        expected = results(block, inputs)
    block.hybridize()
    for fusion in (True, False):
        with config.override(backend="native", fusion=fusion):
            for got, wanted in zip(results(block, inputs), expected, strict=True):
                np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
    with autograd.record():
        report = mx.explain(block, *inputs)
    kinds = ["".join(step.kind[0] for step in steps) for steps in (report.forward, report.backward)]
    assert kinds == [forward, backward]


def test_a_long_chain_of_tangled_views_is_cut_into_kernels_of_bounded_size():
    def shuffled(F, x):
        for _ in range(120):
            x = x.T.reshape((4, 6))
        return x

    block, x = nn.HybridLambda(shuffled), nd.arange(24).reshape(4, 6)
    expected = block(x).asnumpy()
    block.hybridize()
    np.testing.assert_array_equal(block(x).asnumpy(), expected)
    assert max(step.source.count(" % ") for step in mx.explain(block, x).forward) < 40


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_long_sums_are_accurate_and_the_same_on_any_number_of_threads(axis):
    x = nd.random.uniform(shape=(1_500_000, 2))
    sums = []
    for threads in (1, 2, 7):
        with config.override(threads=threads):
            sums.append(nd.sum(x, axis=axis).asnumpy())
    assert sums[0].tobytes() == sums[1].tobytes() == sums[2].tobytes()
    np.testing.assert_allclose(sums[0], x.asnumpy().sum(axis, "float64"), rtol=1e-6)
