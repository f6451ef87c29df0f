"""Long attention as a loop over blocks of queries: the same values, in linear memory."""

import numpy as np
import pytest
from shorthands import block_of

import minigluon as mx
from minigluon.compiler import ir
from minigluon.compiler.backend.compiling import plan_for
from minigluon.compiler.fuse import attention_blocks
from minigluon.compiler.ir.access import Access
from minigluon.compiler.runtime.program import Program
from minigluon.ops.softmax import softmax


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


@pytest.mark.gpu
@pytest.mark.parametrize(
    "function, loops",
    [
        (plain, True),
        (masked_and_dropped, True),
        (as_one_operator, True),
        (with_its_weights, False),
        (across_queries, False),
    ],
)
def test_values_and_gradients_stay(function, loops, monkeypatch):
    arrays = [*np.random.randn(3, 2, 3, 19, 4), np.random.randn(1, 3, 19, 19)]
    for name, small in {"_MOST_BYTES": 0, "_BLOCK_BYTES": 0, "_FEWEST_ROWS": 8}.items():
        monkeypatch.setattr(attention_blocks, name, small)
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


def bytes_to_train(length):
    q, k, v = (ir.placeholder((12, length, 64), np.dtype("float32")) for _ in "qkv")
    result = ir.matmul(softmax(ir.matmul(q, ir.swap_axes(k, 1, 2))), v)
    derivative = Program(ir.Graph((q, k, v), (result,)), mx.gpu()).derivative((True,) * 3)
    total = 0
    for program in (derivative.forward, derivative.backward((True,), False)[0]):
        graph = program.simplified
        plan = plan_for(graph, (), [Access.dense(x.size) for x in graph.inputs], mx.gpu())
        total += plan.arena_bytes + 4 * sum(x.size for x in graph.outputs)
    return total


def test_memory_is_linear_in_the_length():
    assert bytes_to_train(65536) < 2.1 * bytes_to_train(32768) < 12 * 32768**2
