"""Stores, shards and the alias in one process. Local results are those of MXNet 1.9.1."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigluon as mx
from minigluon import autograd, gluon, nd

SHAPE = (3, 2)


def full(value):
    return nd.full(SHAPE, value)


def pulled(store, key):
    out = full(-1)
    store.pull(key, out)
    return out.asnumpy()


@pytest.fixture
def store():
    store = mx.kv.create()
    store.init([3, 4], [full(1), full(2)])
    return store


def test_a_push_replaces_the_value_with_the_sum_of_its_key(store):
    given = full(1)
    store.push([3, 4, 3], [[given, nd.full(SHAPE, 2, mx.cpu(1))], given, full(5)])
    given[:] = 0
    assert_array_equal(pulled(store, 3), 8)
    assert_array_equal(pulled(store, 4), 1)


def test_pushpull_writes_back_without_out(store):
    values = [full(1), full(2)]
    store.pushpull(3, values)
    assert_array_equal(nd.stack(*values), 3)


def test_an_optimizer_updates_the_store_and_resumes(store, tmp_path):
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.5, momentum=0.5))
    store.push(3, full(1))
    store.save_optimizer_states(tmp_path / "states")
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.5, momentum=0.5))
    store.load_optimizer_states(tmp_path / "states")
    store.push(3, full(0))
    assert_allclose(pulled(store, 3), 0.25)


def test_rows_are_pulled_once_each_and_in_order():
    store, outs = mx.kv.create(), [nd.sparse.zeros("row_sparse", SHAPE) for _ in range(2)]
    store.init("w", nd.arange(6).reshape(SHAPE).tostype("row_sparse"))
    store.row_sparse_pull("w", outs, row_ids=[nd.array([2, 0, 2]), nd.array([[1]])])
    assert [out.indices.asnumpy().tolist() for out in outs] == [[0, 2], [1]]
    assert_array_equal(outs[0].data, [[0, 1], [4, 5]])
    store.pull("w", outs[1], ignore_sparse=True)
    assert_array_equal(outs[1].indices, [1])
    store.pull("w", outs[1])
    assert_array_equal(outs[1].indices, [0, 1, 2])


def test_compression_carries_what_it_rounds_away(store):
    store.set_gradient_compression({"type": "2bit", "threshold": 0.5})
    sums = []
    for _ in range(3):
        store.push(3, [full(0.25), full(-4)])
        sums.append(pulled(store, 3)[0, 0])
    assert sums == [-0.5, 0, -0.5]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda store: mx.kv.create("dist_async"), "dist_sync"),
        (lambda store: store.init(3, full(0)), "only once"),
        (lambda store: store.init("w", full(0)), "all integers or all strings"),
        (lambda store: store.push(5, full(0)), "Call init"),
        (lambda store: store.push([3, 4], [full(0), nd.ones(2)]), "shape"),
        (lambda store: store.push([3, 4], [full(0)]), "each of 2 keys"),
        (lambda store: store.pull(3), "out must be"),
        (lambda store: store.row_sparse_pull(3, full(0), row_ids=nd.ones(1)), "row_sparse"),
        (lambda store: store.save_optimizer_states("unused"), "set_optimizer"),
        (lambda store: mx.kv.KVStoreServer(store).run(), "mpiexec"),
        (lambda store: gluon.Trainer([], "sgd", kvstore=3), "kvstore must be"),
        (lambda store: mx.distributed.ShardSampler(1, num_parts=2, part_index=0), "length"),
    ],
)
def test_bad_calls_are_named_and_change_nothing(store, call, words):
    with pytest.raises(mx.MXNetError, match=words):
        call(store)
    assert_array_equal(pulled(store, 3), 1)


def test_a_trainer_sums_through_a_registered_store(monkeypatch):
    monkeypatch.setattr(mx.kv.KVStoreBase, "kv_registry", {})

    @mx.kv.KVStoreBase.register
    class Doubling(mx.kv.KVStoreBase):
        def broadcast(self, key, value, out, priority=0):
            value.copyto(out[0])

        def pushpull(self, key, value, out=None, priority=0):
            (2 * value).copyto(out[0])

    weight = gluon.Parameter("weight", shape=1, init="ones")
    weight.initialize()
    trainer = gluon.Trainer([weight], "sgd", {"learning_rate": 1}, kvstore="doubling")
    with autograd.record():
        (weight.data() * 3).backward()
    trainer.step(1)
    assert weight.data().asscalar() == -5


def test_shards_are_disjoint_equal_and_new_in_each_pass():
    samplers = [mx.distributed.ShardSampler(20, num_parts=3, part_index=i) for i in range(3)]
    first, second = (np.array([list(each) for each in samplers]) for _ in range(2))
    assert first.shape == second.shape == (3, 6)
    assert len(np.unique(first)) == len(np.unique(second)) == 18
    assert (first != second).any()


@pytest.mark.parametrize("installed", [False, True])
def test_the_alias_offers_horovod_unless_it_is_installed(installed, tmp_path):
    if installed:
        (tmp_path / "horovod").mkdir()
        (tmp_path / "horovod/__init__.py").touch()
        (tmp_path / "horovod/mxnet.py").touch()
    program = "import horovod.mxnet as hvd; print(hvd.__name__)"
    command = [sys.executable, "-m", "minigluon", "run", "-c", program]
    name = subprocess.check_output(
        command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, text=True
    )
    assert name.strip() == ("horovod.mxnet" if installed else "minigluon.distributed")
