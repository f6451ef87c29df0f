"""On a GPU too, traced writes to parts of arrays are the imperative ones."""

import numpy as np
import pytest
from gpu_harness import GPU
from hypothesis import given, settings
from write_programs import Calling, outcome, programs

from minigluon import nd
from minigluon.core import operator_programs


@settings(max_examples=max(5, settings().max_examples // 12))
@given(programs)
def test_random_writes(statements):
    assert outcome(statements, True, GPU) == outcome(statements, False)


def decode(cache, key, position):
    cache[:, position : position + 1] = key
    position += 1
    return nd.batch_dot(key, cache, transpose_b=True)


def test_a_cache_fills_call_after_call_and_then_refuses():
    block, cache = Calling(decode), nd.zeros((2, 6, 32), GPU)
    key, position = nd.ones((2, 1, 32), GPU), nd.zeros(1, GPU, "int32")
    for step in range(1, 7):
        assert block(cache, key, position).sum().asscalar() == 64 * step
    with pytest.raises(IndexError, match="does not fit"):
        block(cache, key * 7, position).asnumpy()
    assert (cache.asnumpy() == 1).all()


def assign(x, i):
    x[:, i] = 7


def add(x, i):
    x[:, i] += 7


def assign_pairs(x, i):
    x[i * 0, i, 1:] = 7


def update(x, i):
    nd.update_slice(x, x[:, :2] + 7, i, axis=1, out=x)


@pytest.mark.parametrize(
    "write, bad, good",
    [
        (assign, [4], [3]),
        (assign, [0, -5, 1], [0, -4, 1]),
        (add, [1, 2**62], [1, 2]),
        (assign_pairs, [2, 4], [2, 3]),
        (update, [3], [2]),
    ],
)
def test_a_bad_index_loses_nothing_and_stops_no_later_write(write, bad, good):
    block, numbers = Calling(write), np.arange(24).reshape(2, 4, 3)
    x, expected = nd.array(numbers, GPU), nd.array(numbers)
    block(x, nd.array(bad, GPU, "int64"))
    block(x, nd.array(good, GPU, "int64"))
    with pytest.raises(IndexError):
        nd.waitall()
    write(expected, nd.array(good, dtype="int64"))
    assert x.asnumpy().tolist() == expected.asnumpy().tolist()


def test_the_gradient_of_a_write():
    statements = [("array", 0, (slice(None), "many")), ("add", 0, ("window",))]
    assert outcome(statements, True, GPU, recorded=True) == outcome(statements, False, None, True)


def test_an_imperative_update_serves_caches_of_new_sizes(monkeypatch):
    monkeypatch.setattr(operator_programs, "MISSES_BEFORE_FREEING", 2)
    key, position = nd.ones((2, 1, 32), GPU), nd.array([3], GPU)
    for length in range(300, 304):
        cache = nd.zeros((2, length, 32), GPU)
        nd.update_slice(cache, key, position, axis=1, out=cache)
        assert (cache * 5).asnumpy().sum((0, 2)).tolist() == [0, 0, 0, 320] + [0] * (length - 4)
