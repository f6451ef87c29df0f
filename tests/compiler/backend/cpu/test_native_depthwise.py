"""Depthwise and grouped convolutions and their gradients, against their decompositions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from native_harness import needs_compiler, run_library, scrambled

from minigluon import autograd, gluon, nd
from minigluon.compiler import ir
from minigluon.compiler.backend import reference
from minigluon.compiler.backend.cpu import library
from minigluon.compiler.ir.convolution import (
    Sliding,
    convolution,
    convolution_data,
    convolution_weight,
)
from minigluon.compiler.ir.named import graph_of
from minigluon.compiler.ir.simplify import simplify
from minigluon.support import config

pytestmark = needs_compiler


def three_nodes(batch, space, kernel, how, members=1):
    x = ir.placeholder((batch, how.groups * members, *space), np.dtype("float32"))
    w = ir.placeholder((how.groups * members, members, *kernel), x.dtype)
    y = convolution(x, w, how)
    return y, convolution_data(y, w, space, how), convolution_weight(x, y, kernel, how)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@pytest.mark.parametrize("members", [1, 4, pytest.param(2, marks=pytest.mark.slow)])
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    batch=st.integers(1, 3),
    how=st.builds(Sliding, st.integers(8, 21), pairs(1, 3), pairs(1, 2), pairs(0, 3)),
    kernel=pairs(1, 5),
    spare=pairs(0, 20) | st.tuples(st.integers(0, 70), st.sampled_from([100, 300])),  # In bands.
    seed=st.integers(0, 1000),
)
def test_any_sizes_and_layouts_give_the_decompositions_values(
    members, batch, how, kernel, spare, seed
):
    how = how._replace(groups=-(-how.groups // members))
    rng = np.random.default_rng(seed)
    least = [max(1, (k - 1) * d + 1 - 2 * p) for k, d, p in zip(kernel, how.dilate, how.pad)]
    space = tuple(n + more for n, more in zip(least, spare))
    for node in three_nodes(batch, space, kernel, how, members):
        inputs = [scrambled(rng, *value.type) for value in node.inputs]
        result = scrambled(rng, *node.type, broadcasts=False)
        (expected,) = reference.Executable(simplify(graph_of(node)), ())(inputs, ())
        np.testing.assert_array_equal(run_library(node.op, inputs, result, how), expected)


def test_the_bits_do_not_depend_on_the_threads():
    rng, how = np.random.default_rng(0), Sliding(12, (1, 1), (1, 1), (1, 1))
    for node in three_nodes(7, (50, 99), (3, 3), how):
        inputs = [rng.standard_normal(value.shape, np.float32) for value in node.inputs]
        results = set()
        for threads in (1, 2, 5):
            with config.override(threads=threads):
                results.add(run_library(node.op, inputs, np.empty(*node.type), how).tobytes())
        assert len(results) == 1


def test_a_long_sum_for_the_weights_stays_accurate():
    x, how = np.broadcast_to(np.float32(0.1), (64, 8, 128, 128)), Sliding(8, (1, 1), (1, 1), (0, 0))
    found = run_library("convolution_weight", [x, x], np.empty((8, 1, 1, 1), np.float32), how)
    np.testing.assert_allclose(found, 64 * 128 * 128 * 0.01, rtol=1e-5)


@pytest.mark.parametrize("stride, groups", [(1, 12), (2, 12), (1, 3)])
def test_a_layer_takes_the_routine_at_each_new_size(monkeypatch, stride, groups):
    chosen, source = [], library._source
    monkeypatch.setattr(library, "_source", lambda *a, **k: chosen.append(a[0]) or source(*a, **k))
    layer = gluon.nn.Conv2D(12, 3, stride, 1, groups=groups, in_channels=12)
    layer.initialize()

    def results(x, backend):
        with config.override(backend=backend):
            x.attach_grad()
            with autograd.record():
                y = layer(x)
            y.backward(y.detach())
            return [each.asnumpy() for each in (y, x.grad, layer.weight.grad())]

    inputs = [nd.random.normal(shape=(n, 12, n + 5, 2 * n)) for n in (2, 3, 5, 7)]
    expected = [results(x, "reference") for x in inputs]
    layer.hybridize()
    for x, wanted in zip(inputs, expected):
        for found, right in zip(results(x, "native"), wanted):
            np.testing.assert_allclose(found, right, rtol=1e-4, atol=1e-4)
    assert set(chosen) == {"depthwise.c"}
