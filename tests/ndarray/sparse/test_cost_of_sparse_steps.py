"""A lazy step touches the gradient's rows alone, and what was copied before keeps its values."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.support import config

pytestmark = pytest.mark.usefixtures("on_reference")
HEIGHT = 400_000


def peak_bytes(step):
    step(), step()
    tracemalloc.start()
    try:
        step()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("optimizer", ["adam", "sgd", "adagrad", "ftrl"])
def test_a_modules_step_makes_nothing_of_the_tables_size(optimizer, dtype):
    pytest.importorskip("scipy")
    x = nd.sparse.csr_matrix(([1, 2, 3], [5, 9, 5], [0, 2, 3]), (2, HEIGHT), dtype=dtype)
    weight = mx.sym.var("weight", shape=(HEIGHT, 2), stype="row_sparse")
    scores = mx.sym.sparse.dot(mx.sym.var("data", stype="csr"), weight)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
    module.bind([mx.io.DataDesc("data", x.shape, dtype)], [("softmax_label", (2,))])
    module.init_params(mx.init.One())
    module.init_optimizer(optimizer=optimizer)
    batch = mx.io.DataBatch([x], [nd.zeros(2)])
    assert peak_bytes(lambda: (module.forward_backward(batch), module.update())) < HEIGHT
    changed = module.get_params()[0]["weight"].asnumpy() != 1
    assert np.flatnonzero(changed.any(1)).tolist() == [5, 9]


def test_a_trainers_step_makes_nothing_of_the_tables_size():
    layer = gluon.nn.Embedding(HEIGHT, 2, sparse_grad=True)
    layer.initialize()
    trainer = gluon.Trainer(layer.collect_params(), "adam")

    def step():
        with autograd.record():
            loss = layer(nd.array([3, 7])).square()
        loss.backward()
        trainer.step(2)

    assert peak_bytes(step) < HEIGHT


@pytest.mark.parametrize("stype", ["row_sparse", "default"])
def test_a_stores_step_makes_nothing_of_the_tables_size(stype):
    store, pulled = mx.kv.create(), nd.sparse.zeros("row_sparse", (HEIGHT, 2))
    store.init(0, nd.ones((HEIGHT, 2)).tostype(stype))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1))
    grad = nd.sparse.row_sparse_array(([[1, 2]], [2]), (HEIGHT, 2))

    def step():
        store.push(0, grad)
        store.row_sparse_pull(0, pulled, row_ids=nd.array([5, 2, 5]))

    assert peak_bytes(step) < HEIGHT
    store.push(0, grad)  # It must not reach what was pulled.
    assert pulled.indices.asnumpy().tolist() == [2, 5]
    assert pulled.data.asnumpy().tolist() == [[-2, -5], [1, 1]]
    store.row_sparse_pull(0, pulled, row_ids=nd.zeros(0))
    assert pulled.indices.size == 0


def test_infinity_meets_no_row_that_is_not_stored():
    pytest.importorskip("scipy")
    weight, x = nd.sparse.zeros("row_sparse", (2, 1)), nd.array([[np.inf, 3]]).tostype("csr")
    nd.sgd_update(weight, nd.sparse.row_sparse_array(([[1]], [1]), (2, 1)), lr=1, out=weight)
    assert nd.dot(x, weight).asnumpy().tolist() == [[-3]]


def assigned(weight):
    other = nd.sparse.zeros("row_sparse", weight.shape)
    other[:] = weight
    return other


@pytest.mark.parametrize(
    "copied",
    [
        assigned,
        copy.copy,
        lambda weight: weight.copy(),
        lambda weight: weight.detach(),
        lambda weight: weight.as_in_context(mx.cpu(1)),
        lambda weight: weight.tostype("default"),
        lambda weight: pickle.loads(pickle.dumps(weight)),
    ],
)
def test_an_update_in_place_leaves_copies_alone(copied):
    weight = nd.sparse.zeros("row_sparse", (4, 1))
    grad = nd.sparse.row_sparse_array(([[1]], [2]), (4, 1))
    nd.sgd_update(weight, grad, lr=1, out=weight)
    assert weight.indices.asnumpy().tolist() == [2]
    earlier = copied(weight)
    nd.sgd_update(weight, grad, lr=-1, out=weight)
    assert earlier.asnumpy().ravel().tolist() == [0, 0, -1, 0]
    assert weight.indices.size == 0


def test_a_gradient_belongs_to_the_table_as_it_was_recorded():
    pytest.importorskip("scipy")
    weight, x = nd.ones((3, 1)).tostype("row_sparse"), nd.ones((1, 3)).tostype("csr")
    grad = nd.sparse.row_sparse_array(([[1]], [2]), (3, 1))
    nd.sgd_update(weight, grad, lr=1, out=weight)
    x.attach_grad(stype="default")
    with autograd.record():
        product = nd.dot(x, weight)
    nd.sgd_update(weight, grad, lr=1, out=weight)
    product.backward()
    assert x.grad.asnumpy().tolist() == [[1, 1, 0]]


def test_a_state_with_too_few_rows_is_refused_before_the_weight_changes():
    weight, grad = nd.ones((4, 2)), nd.ones((4, 2)).tostype("row_sparse")
    with pytest.raises(mx.MXNetError, match="need the gradient's 4 rows"):
        mx.optimizer.SGD(momentum=0.9).update(0, weight, grad, nd.zeros((3, 2)))
    assert (weight.asnumpy() == 1).all()


@pytest.mark.parametrize("backend", ["reference", "auto"])
def test_rows_that_a_large_batch_repeats_add_up(backend):
    tokens = np.random.RandomState(0).zipf(1.3, 3000) % 500
    layer = gluon.nn.Embedding(500, 8, sparse_grad=True)
    layer.initialize()
    with config.override(backend=backend):
        with autograd.record():
            rows = layer(nd.array(tokens))
        rows.backward()
    distinct, counts = np.unique(tokens, return_counts=True)
    np.testing.assert_array_equal(layer.weight.grad().indices.asnumpy(), distinct)
    np.testing.assert_array_equal(layer.weight.grad().data.asnumpy().T, [counts] * 8)
