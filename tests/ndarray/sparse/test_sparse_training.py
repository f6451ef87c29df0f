"""Sparse gradients and lazy updates, against dense ones."""

import tracemalloc

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.compiler.backend.cpu import memory

BOTH = False, True
TOKENS = [[4, 1, 4], [7, 8, -1]]


def drawn(*shape, seed=0):
    return nd.array(np.random.default_rng(seed).normal(size=shape))


def gradient(function, *arrays, stype=None):
    for x in arrays:
        x.attach_grad(stype=stype)
    with autograd.record():
        loss = function(*arrays).square().sum()
    loss.backward()
    return [x.grad for x in arrays]


def close(actual, due):
    np.testing.assert_allclose(actual.asnumpy(), due.asnumpy(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("flip_a", BOTH)
@pytest.mark.parametrize("flip_b", BOTH)
@pytest.mark.parametrize("stypes", [("csr", "default"), ("csr", "row_sparse"), ("default", "csr")])
def test_gradients_of_products(stypes, flip_a, flip_b):
    def product(a, b):
        return nd.dot(a.sin(), b, flip_a, flip_b)

    dense = [drawn(4, 4, seed=seed).relu() for seed in (0, 1)]
    grads = gradient(product, *(x.tostype(stype) for x, stype in zip(dense, stypes)))
    assert tuple(grad.stype for grad in grads) == stypes
    for grad, due in zip(grads, gradient(product, *dense)):
        close(grad, due)


def test_a_product_keeps_its_operands_from_later_writes_and_has_second_derivatives():
    found = []
    for stype in ("csr", "default"):
        x, w = drawn(3, 4).relu().tostype(stype), drawn(4, 2)
        w.attach_grad()
        with autograd.record():
            (slope,) = autograd.grad((nd.dot(x, w) ** 3).sum(), [w], create_graph=True)
        x[:] = 0
        slope.backward()
        found.append(w.grad)
    close(*found)


class Twice(gluon.HybridBlock):
    def __init__(self, sparse_grad, rows=9, tied=False):
        super().__init__()
        self.table, self.tied = gluon.nn.Embedding(rows, 2, sparse_grad=sparse_grad), tied
        self.initialize("zeros")
        self.table.weight.set_data(drawn(rows, 2))

    def forward(self, x):
        y = self.table(x) * self.table(x[:1]).tanh()
        return y * self.table.weight.data().sum() if self.tied else y


@pytest.mark.parametrize("hybridized", BOTH)
@pytest.mark.parametrize("tied", BOTH)
@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_an_embedding_gets_only_the_rows_that_were_read(hybridized, tied, grad_req):
    grads = []
    for sparse_grad in BOTH:
        net = Twice(sparse_grad, tied=tied)
        net.hybridize(hybridized)
        net.table.weight.grad_req = grad_req
        for tokens in ([[2, 2, 2]], TOKENS):
            with autograd.record():
                y = net(nd.array(tokens))
            y.backward()
        grads.append(net.table.weight.grad())
    close(*grads)
    rows = range(9) if tied else sorted([0, 1, 4, 7, 8, *[2] * (grad_req == "add")])
    assert grads[1].indices.asnumpy().tolist() == list(rows)


@pytest.mark.parametrize("hybridized", BOTH)
def test_a_step_costs_no_memory_like_that_of_the_table(hybridized, monkeypatch):
    net = Twice(True, rows=500_000)
    net.hybridize(hybridized)
    trainer = gluon.Trainer(net.collect_params(), "adam")

    def step():
        with autograd.record():
            y = net(nd.array(TOKENS))
        y.backward()
        gluon.utils.clip_global_norm([net.table.weight.grad()], 0.1)
        trainer.step(1)

    step()
    monkeypatch.setattr(nd.sparse.RowSparseNDArray, "_from_dense", None)
    monkeypatch.setattr(memory, "POOLED_BYTES", 2**40)  # tracemalloc cannot see the pool.
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "name, options, stype, lazy",
    [
        ("sgd", {"momentum": 0.9, "wd": 0.1}, "default", True),
        ("sgd", {"wd": 0.1, "lazy_update": False}, "row_sparse", False),
        ("adam", {"wd": 0.1}, "default", True),
        ("adagrad", {"wd": 0.1}, "default", True),
        ("groupadagrad", {}, "default", True),
        ("lars", {"eta": 1}, "default", True),
        ("ftrl", {}, "row_sparse", True),
        ("ftrl", {}, "default", False),
        ("rmsprop", {"wd": 0.1}, "default", False),
    ],
)
def test_a_lazy_update_is_the_dense_one_of_its_rows(name, options, stype, lazy, dtype):
    start, rows = drawn(5, 2).astype(dtype), [1, 3, 4] if lazy else [0, 1, 2, 3, 4]
    weight, part = start.tostype(stype), start[rows]
    ours, dense = (
        mx.optimizer.get_updater(
            mx.optimizer.create(name, learning_rate=0.1, multi_precision=True, **options)
        )
        for _ in range(2)
    )
    for seed in (1, 2):
        grad = nd.sparse.row_sparse_array((drawn(3, 2, seed=seed), [1, 3, 4]), dtype=dtype)
        ours(0, grad, weight)
        dense(0, grad.tostype("default")[rows], part)
    start[rows] = part
    close(weight, start)


def test_update_operators_are_lazy_too():
    grad = nd.sparse.row_sparse_array(([[2]], [1]), (3, 1))
    weight, momentum = nd.ones((3, 1)), nd.ones((3, 1)).tostype("row_sparse")
    nd.sparse.sgd_mom_update(weight, grad, momentum, lr=1, momentum=0.5, wd=1, out=weight)
    assert weight.asnumpy().ravel().tolist() == [1, -1.5, 1]
    assert momentum.asnumpy().ravel().tolist() == [1, -2.5, 1]
    assert nd.sgd_update(weight, grad, 1, wd=1, lazy_update=False).sum().asscalar() == -2


def test_a_row_sparse_parameter_trains_on_two_contexts(tmp_path):
    contexts = [mx.cpu(0), mx.cpu(1)]
    table = gluon.Parameter("w", shape=(4, 1), stype="row_sparse", grad_stype="row_sparse")
    table.initialize("ones", contexts)
    trainer = gluon.Trainer([table], "sgd", {"learning_rate": 1, "wd": 0.5})
    for ctx, rows in zip(contexts, ([0, 2], [2])):
        rows = nd.array(rows, ctx)
        with autograd.record():
            y = nd.Embedding(rows, table.row_sparse_data(rows), 4, 1)
        y.backward()
    trainer.step(1)
    for part in table.list_row_sparse_data(nd.array([2, 1, 0])):
        assert part.asnumpy().ravel().tolist() == [-0.5, 1, -1.5, 0]
    table.zero_grad()
    assert table.grad(mx.cpu(1)).data.size == 0
    table.set_data(part)
    assert table.data(mx.cpu()).stype == "default"


def test_a_hybridized_block_keeps_a_csr_input_sparse():
    class Linear(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = self.params.get("w", shape=(10**6, 1), grad_stype="row_sparse")

        def hybrid_forward(self, F, x, weight):
            return F.sparse.dot(x, weight)

    net = Linear()
    net.initialize("ones")
    net.hybridize()
    with autograd.record():
        y = net(nd.sparse.csr_matrix(([2, 3], ([0, 5], [7, 7])), (10**6, 10**6)))
    y.backward()
    assert y.sum().asscalar() == net.weight.grad().data.asscalar() == 5


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_a_sparse_argument_stays_sparse_in_any_place(stype):
    class Scaled(gluon.HybridBlock):
        def forward(self, scale, given):
            return (given["x"][0] if isinstance(given, dict) else given) * scale

    net, scale, x = Scaled(), nd.array([2]), nd.eye(2).tostype(stype)
    net.hybridize()
    for y in (net(scale, x), net(scale, given=x), net(scale, {"x": [x]})):
        assert (y.stype, y.asnumpy().tolist()) == (stype, [[2, 0], [0, 2]])


def test_a_vector_times_a_csr_matrix_makes_no_dense_copy(monkeypatch):
    matrix = nd.array([[1, 0, 2], [0, 3, 0]]).tostype("csr")
    monkeypatch.setattr(nd.sparse.CSRNDArray, "_data", None)
    assert nd.dot(nd.array([1, 2]), matrix).asnumpy().tolist() == [1, 6, 2]
