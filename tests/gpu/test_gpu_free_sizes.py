"""Free sizes on a GPU: one plan serves them all, with the bits of a plan for each."""

import random

import numpy as np
import pytest
from fuzz import resized_graphs
from shorthands import block_of

import minigluon as mx
from minigluon import autograd, nd
from minigluon.compiler.backend import compiling

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))]
)
def test_each_call_has_the_bits_of_a_new_block(seed, monkeypatch):
    monkeypatch.setattr(resized_graphs, "MOST_ELEMENTS", 20_000)  # The simulator is slow.
    with mx.gpu():
        resized_graphs.check_calls(random.Random(seed), calls=4)


def test_a_third_size_needs_no_plan_forward_or_backward(monkeypatch):
    def attend(F, x):
        return F.batch_dot(F.softmax(F.batch_dot(x, x, transpose_b=True) / x.shape[1]), x)

    def gradient(function, length, ctx):
        x = nd.array(np.random.RandomState(0).randn(2, length, 4), ctx)
        x.attach_grad()
        with autograd.record():
            y = function(x)
        y.backward()
        return x.grad.asnumpy()

    block = block_of(attend)
    expected = gradient(lambda x: attend(nd, x), 23, mx.cpu())
    for length in (18, 21):
        gradient(block, length, mx.gpu())
    nd.ones((2, 23, 4), mx.gpu()), nd.zeros((2, 23, 4), mx.gpu())  # What `backward` makes besides.
    monkeypatch.setattr(compiling, "make_plan", None)
    np.testing.assert_allclose(gradient(block, 23, mx.gpu()), expected, atol=1e-5)
