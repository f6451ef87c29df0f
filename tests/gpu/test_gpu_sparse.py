"""Sparse arrays on a GPU, whose stored values lie on the host."""

import pytest
from gpu_harness import GPU

import minigluon as mx
from minigluon import nd


def sparse_ones(*shape):
    return nd.ones(shape, GPU).tostype("row_sparse")


def test_an_operator_refuses_to_write_a_sparse_state_rather_than_lose_the_write():
    x, gamma, beta, variance = (nd.ones(shape, GPU) for shape in [(2, 3), 3, 3, 3])
    mean = sparse_ones(3)
    with mx.autograd.train_mode(), pytest.raises(mx.MXNetError, match="read-only"):
        nd.BatchNorm(x * 5, gamma, beta, mean, variance)
    assert mean.asnumpy().tolist() == variance.asnumpy().tolist() == [1, 1, 1]


def test_an_update_operator_writes_a_sparse_state():
    grad = nd.sparse.row_sparse_array(([[2]], [1]), (3, 1), GPU)
    weight, momentum = nd.ones((3, 1), GPU), sparse_ones(3, 1)
    nd.sparse.sgd_mom_update(weight, grad, momentum, lr=1, momentum=0.5, wd=1, out=weight)
    assert weight.asnumpy().ravel().tolist() == [1, -1.5, 1]
    assert momentum.asnumpy().ravel().tolist() == [1, -2.5, 1]
