"""Long attention as a loop over blocks of queries: the same values, in linear memory."""

import numpy as np
import pytest
from shorthands import block_of

import minigluon as mx
from minigluon.compiler.backend import compiling
from minigluon.compiler.fuse import attention_blocks
from minigluon.compiler.fuse.plan import Repeats
from minigluon.gluon import nn


def plain(F, q, k, v, bias):
    return F.batch_dot(F.softmax(F.batch_dot(q, k, transpose_b=True) * 0.5), v)


def masked_and_dropped(F, q, k, v, bias):
    scores = F.broadcast_add(F.batch_dot(q, k, transpose_b=True), bias)
    rows = F.arange(q.shape[2])
    later = F.broadcast_lesser(rows.reshape((1, 1, -1, 1)), rows.reshape((1, 1, 1, -1)))
    scores = F.where(F.broadcast_like(later, scores), F.ones_like(scores) * -1e4, scores)
    return F.batch_dot(F.Dropout(F.softmax(scores), 0.25), v)


def as_one_operator(F, q, k, v, bias):
    return F.attention(q, k, v, k[:, 0, :, 0] > -1, bias, causal=True, dropout=0.25)


def with_its_weights(F, q, k, v, bias):
    weights = F.softmax(F.batch_dot(q, k, transpose_b=True))
    return F.batch_dot(weights, v) + weights.sum(3, keepdims=True)


def across_queries(F, q, k, v, bias):
    return F.batch_dot(F.softmax(F.batch_dot(q, k, transpose_b=True), axis=2), v)


def recomputed(F, *arrays):
    return nn.Recompute(nn.HybridLambda(as_one_operator))(*arrays)


def in_a_loop(F, q, k, v, bias):
    def layer(scale, states):
        result = masked_and_dropped(F, states[0] * scale, k, v, bias)
        return result, [result]

    results, (last,) = F.contrib.foreach(layer, F.arange(1, 3), [q])
    return results.sum(0) + last


@pytest.fixture
def small_blocks(monkeypatch):
    for name, small in {"_MOST_SCORES": 0, "_SCORES_IN_A_BLOCK": 0, "_FEWEST_ROWS": 8}.items():
        monkeypatch.setattr(attention_blocks, name, small)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "function, loops",
    [
        (plain, True),
        (masked_and_dropped, True),
        (as_one_operator, True),
        (recomputed, True),
        (in_a_loop, True),
        (with_its_weights, False),
        (across_queries, False),
    ],
)
def test_values_and_gradients_stay(function, loops, small_blocks, monkeypatch):
    arrays = [*np.random.randn(3, 2, 3, 19, 4), np.random.randn(1, 3, 19, 19)]
    looped, looping = [], attention_blocks._looped
    monkeypatch.setattr(attention_blocks, "_looped", lambda x: looped.append(x) or looping(x))

    def run(ctx):
        mx.random.seed(1)
        inputs = [mx.nd.array(x, ctx) for x in arrays]
        for x in inputs:
            x.attach_grad()
        with mx.autograd.record():
            result = block_of(function)(*inputs)
        result.backward(result)
        return [x.asnumpy() for x in (result, *(x.grad for x in inputs))]

    with mx.config.override(backend="reference"):
        expected = run(mx.cpu())
    for got, due in zip(run(mx.gpu(0)), expected):
        np.testing.assert_allclose(got, due, 1e-4, 1e-5)
    assert bool(looped) == loops


def training_step(function):
    def step(*inputs):
        with mx.autograd.record():
            result = function(*inputs)
        result.backward()
        return result

    return step


def causal(F, q, k, v):
    return F.attention(q, k, v, causal=True)


def sharing_keys(F, q, k, v):
    return F.attention(q, k[:, :2], v[:, :2], k[:, 0, :, 0] > -1, causal=True, dropout=0.1)


def written_out(F, q, k, v):
    return masked_and_dropped(F, q, k, v, k[:, :, None, :, 0])


def causal_recomputed(F, *arrays):
    return nn.Recompute(nn.HybridLambda(causal))(*arrays)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "function, dtype, whole_step",
    [
        (causal, "float32", False),
        (causal, "float16", True),
        (sharing_keys, "bfloat16", False),
        (written_out, "float32", True),
        (written_out, "bfloat16", False),
        (causal_recomputed, "float32", False),
    ],
)
def test_memory_is_linear_in_the_length(function, dtype, whole_step):
    simulated = pytest.importorskip("simulated_gpu.machine")

    def bytes_to_train(length):
        inputs = [mx.nd.zeros((1, 8, length, 64), mx.gpu(), dtype) for _ in "qkv"]
        for x in inputs:
            x.attach_grad()
        step = training_step(block_of(function))
        before = simulated.memory.peaks[0] = simulated.memory.used[0]
        (mx.hybridize(step) if whole_step else step)(*inputs)
        return simulated.memory.peaks[0] - before

    with simulated.idle():
        short, long = bytes_to_train(4096), bytes_to_train(16384)
    all_scores = 8 * 4096**2 * 4
    assert short < all_scores and long < 4 * short


@pytest.mark.gpu
@pytest.mark.parametrize("function", [plain, recomputed])
def test_a_hybridized_step_runs_the_forward_loops_once(function, small_blocks, monkeypatch):
    inputs = [mx.nd.ones((2, 3, 16, n), mx.gpu()) for n in (4, 4, 4, 16)]
    inputs[0].attach_grad()
    plans, plan = [], compiling.make_plan
    monkeypatch.setattr(compiling, "make_plan", lambda *x: plans.append(plan(*x)) or plans[-1])
    block = block_of(function)
    mx.hybridize(training_step(lambda *xs: block(*xs).sin()))(*inputs)
    steps = [step for plan in plans for step in plan.steps if isinstance(step, Repeats)]
    assert sum(len(step.loops) for step in steps) == 2  # One forward, and one backward.
