"""Attention that is written with products and a softmax becomes one node, with the same values."""

import numpy as np
import pytest
from shorthands import block_of

import minigluon as mx
from minigluon import autograd, nd
from minigluon.compiler import ir
from minigluon.compiler.backend import devices
from minigluon.compiler.fuse import attention

BATCH, HEADS, LENGTH, WIDTH = 2, 3, 130, 8


def scores_of(q, k):
    return nd.batch_dot(q, k, transpose_b=True)


def hide(visible, scores, fill):
    return nd.where(nd.broadcast_like(visible, scores), scores, nd.ones_like(scores) * fill)


def plain(q, k, v, visible):
    return nd.batch_dot(nd.softmax(scores_of(q, k) / 3), v)


def padded_and_dropped(q, k, v, visible):
    q, k, v = (x.reshape((-3, 0, 0)) for x in (q, k, v))
    scores = scores_of(q, k).reshape((-4, -1, HEADS, 0, 0)) * 0.5 + (visible - 1) * 1e4
    return nd.batch_dot(nd.Dropout(nd.softmax(scores), 0.25).reshape((-3, 0, 0)), v)


def causal(q, k, v, visible):
    places = nd.arange(LENGTH)
    later = places.reshape((1, -1)) > places.reshape((-1, 1))
    return nd.batch_dot(nd.softmax(0.25 * scores_of(q, k) - 1e9 * later), v)


def masked_with_a_temperature(q, k, v, visible):
    scores = hide(visible, scores_of(q, k) + visible.swapaxes(2, 3), -3)
    return nd.batch_dot(nd.softmax(scores, temperature=2), v)


def masked_the_other_way(q, k, v, visible):
    scores = scores_of(q, k)
    hidden = nd.broadcast_like(1 - visible, scores)
    return nd.batch_dot(nd.softmax(nd.where(hidden, nd.ones_like(scores) * -1e18, scores)), v)


def with_lengths(q, k, v, visible):
    lengths = nd.broadcast_to(visible.sum(3), (BATCH, HEADS, LENGTH))
    return nd.batch_dot(nd.softmax(scores_of(q, k), lengths, use_length=True), v)


def interleaved(q, k, v, visible):
    parts = nd.concat(q, k, v, dim=3).transpose((2, 0, 1, 3)).reshape((0, 0, -1))
    scores = nd.contrib.interleaved_matmul_selfatt_qk(parts, heads=HEADS)
    return nd.contrib.interleaved_matmul_selfatt_valatt(parts, nd.softmax(scores), heads=HEADS)


def with_a_learned_bias(q, k, v, visible):
    return nd.batch_dot(nd.softmax(scores_of(q, k) + v[:, :, :, :1].swapaxes(2, 3)), v)


def with_its_weights(q, k, v, visible):
    weights = nd.softmax(scores_of(q, k))
    return nd.batch_dot(weights, v) + weights.max(3, keepdims=True)


def across_queries(q, k, v, visible):
    return nd.batch_dot(nd.softmax(scores_of(q, k), axis=2), v)


def capped(q, k, v, visible):
    return nd.batch_dot(nd.softmax(nd.tanh(scores_of(q, k))), v)


def masked_and_then_shifted(q, k, v, visible):
    return nd.batch_dot(nd.softmax(hide(visible, scores_of(q, k), -1) + visible), v)


def masked_after_the_softmax(q, k, v, visible):
    return nd.batch_dot(hide(visible, nd.softmax(scores_of(q, k)), 0), v)


def dropped_by_columns(q, k, v, visible):
    return nd.batch_dot(nd.Dropout(nd.softmax(scores_of(q, k)), 0.25, axes=(2,)), v)


def subtracted(q, k, v, visible):
    return nd.batch_dot(nd.softmax(visible - scores_of(q, k)), v)


USUAL = [plain, padded_and_dropped, causal, masked_with_a_temperature, masked_the_other_way]
USUAL += [with_lengths, interleaved, with_a_learned_bias]
UNUSUAL = [with_its_weights, across_queries, capped, masked_and_then_shifted]
UNUSUAL += [masked_after_the_softmax, dropped_by_columns, subtracted]


@pytest.fixture
def found(monkeypatch):
    """The attention nodes that the pass leaves in graphs."""
    nodes = []

    def noting(graph):
        named = attention.with_attention_named(graph)
        if named is not graph:
            nodes.extend(node for node in named.nodes if node.op == "attention")
        return named

    monkeypatch.setattr(devices, "with_attention_named", noting)
    return nodes


def derivatives(function, order):
    """Return the result, and the gradients of each order. One sample has no visible key."""
    rng = np.random.default_rng(0)
    inputs = [nd.array(x) for x in rng.normal(0, 0.7, (3, BATCH, HEADS, LENGTH, WIDTH))]
    visible = nd.array(np.arange(LENGTH) < np.array([50, 0]).reshape(BATCH, 1, 1, 1))
    for x in inputs:
        x.attach_grad()
    mx.random.seed(1)
    with autograd.record():
        results = last = [function(*inputs, visible)]
        for _ in range(order):
            total = sum(nd.sin(x).sum() for x in last)
            last = autograd.grad(total, inputs, create_graph=order > 1)
            results = [*results, *last]
    return [x.asnumpy() for x in results]


def check(function, order=1):
    with mx.config.override(backend="reference"):
        expected = derivatives(function, order)  # One operator at a time, so nothing is found.
    hybrid = block_of(lambda F, *inputs: function(*inputs))
    for got, due in zip(derivatives(hybrid, order), expected, strict=True):
        np.testing.assert_allclose(got, due, 2e-3, 2e-3 * np.abs(due).max())


@pytest.mark.parametrize("function", USUAL + UNUSUAL)
def test_values_and_gradients_stay(function, found, on_reference):
    check(function)
    assert bool(found) == (function in USUAL)


@pytest.mark.parametrize("function", [padded_and_dropped, with_lengths, with_a_learned_bias])
def test_second_derivatives_stay(function, found, on_reference):
    check(function, order=2)
    assert found


@pytest.mark.parametrize("function", [padded_and_dropped, causal, masked_the_other_way])
def test_the_routines_take_what_is_found(function, found):
    check(function)
    assert found


@pytest.mark.parametrize("function", [causal, masked_the_other_way, masked_with_a_temperature])
def test_a_broadcast_mask_stays_small(function, found, on_reference):
    derivatives(block_of(lambda F, *inputs: function(*inputs)), 0)
    (node,) = found
    assert max(ir.views.beneath_views(mask).size for mask in node.inputs[3:]) <= LENGTH**2


@pytest.mark.parametrize("queries, keys, width", [(20, 20, 8), (1, 500, 8), (200, 200, 512)])
def test_small_scores_are_left_alone(queries, keys, width, found, on_reference):
    q, k = nd.ones((2, queries, width)), nd.ones((2, keys, width))
    result = block_of(lambda F, q, k: plain(q, k, k, None))(q, k)
    np.testing.assert_allclose(result.asnumpy(), 1, 1e-5)
    assert not found
