"""Arrays on a GPU are read, written, copied and shared as those on the CPU are."""

import copy
import pickle

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, nd
from minigluon.support import config

pytestmark = pytest.mark.gpu

GPU = mx.gpu(0)
KEYS = [
    -1,
    slice(None),
    slice(2, 1),
    (1, 2, 3),
    (slice(None, None, -1), slice(1, None, 2)),
    (None, ..., 2),
    ([0, 2, 0],),
    ([],),
    (slice(None), [1, 1], [0, 3]),
    ([0, 1], slice(None), [1, 2]),
    np.array([True, False, True]),
]


def same(first, second):
    np.testing.assert_array_equal(first.asnumpy(), second.asnumpy())
    assert first.shape == second.shape


@pytest.mark.parametrize("key", KEYS, ids=str)
@pytest.mark.parametrize("source", ["numpy", "cpu", "first GPU", "last GPU"])
def test_indexing_reads_and_writes(key, source):
    ctx = {"cpu": mx.cpu(), "first GPU": GPU, "last GPU": mx.gpu(mx.context.num_gpus() - 1)}
    host = nd.array(np.random.randn(3, 4, 5))
    x = host.as_in_context(GPU)
    same(x[key], host[key])
    for value in (np.random.randn(*host[key].shape), np.random.randn(1, 1, 1, 1), np.zeros(1)):
        x[key] = host[key] = nd.array(value, ctx[source], "float64") if source in ctx else value
        same(x, host)


def test_a_write_may_overlap_its_source():
    x = nd.arange(6, ctx=GPU)
    x[1:] = x[:-1]
    x[::-1] = x
    x += x
    assert x.asnumpy().tolist() == [8, 6, 4, 2, 0, 0]


@pytest.mark.parametrize("key", [slice(2), [1, 2]])
def test_a_value_that_does_not_fit_is_refused(key):
    with pytest.raises(mx.MXNetError, match=r"shape \(3,\) does not broadcast.*shape \(2,\)"):
        nd.zeros(5, GPU)[key] = nd.ones(3, GPU)


def test_a_bad_index_is_raised_once_and_at_once_by_the_naive_engine():
    x = nd.ones(3, GPU)
    x[[3]]
    with pytest.raises(IndexError, match="out of range"):
        nd.waitall()
    nd.waitall()
    with config.override(naive=True), pytest.raises(IndexError, match="out of range"):
        x[[3]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_has_its_own_memory_on_the_same_gpu(duplicate):
    x = nd.arange(3, ctx=GPU)
    y = duplicate(x)
    x[:] = 7
    assert repr(y) == "\n[0. 1. 2.]\n<NDArray 3 @gpu(0)>"


@pytest.mark.parametrize("export", [lambda x: x, nd.to_dlpack_for_write])
def test_dlpack_shares_memory(export):
    x = nd.zeros((2, 3), GPU)
    shared = nd.from_dlpack(export(x[1]))
    shared[:] = 5
    assert shared.context is GPU and x.asnumpy().tolist() == [[0] * 3, [5] * 3]
    assert shared.__cuda_array_interface__["data"][0] == x.__cuda_array_interface__["data"][0] + 12


def test_the_tape_keeps_what_is_overwritten_and_crosses_devices():
    x = nd.arange(3, ctx=GPU)
    x.attach_grad()
    with autograd.record():
        y = (x * x).as_in_context(mx.cpu()).sum()
    x[1:] = 0
    y.backward()
    assert x.grad.context is GPU and x.grad.asnumpy().tolist() == [0, 2, 4]
