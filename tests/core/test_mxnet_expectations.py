"""What MXNet's programs expect of errors and names, as a comparison with MXNet showed."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import gluon, nd, sym
from minigluon.alias import internal
from minigluon.alias.cached_op import CachedOp
from minigluon.gluon import nn, rnn


@pytest.mark.parametrize(
    "kind, call",
    [
        (ValueError, lambda x: x.reshape(2, 2)),
        (ValueError, lambda x: x.broadcast_to((4, 3))),
        (ValueError, lambda x: nd.moveaxis(x, 3, 0)),
        (ValueError, lambda x: nd.moveaxis(x, (0, 0), (0, 1))),
        (ValueError, lambda x: nd.moveaxis(x, 0, (0, 1))),
        (ValueError, lambda x: nd.split_v2(x, 2, axis=1)),
        (ValueError, lambda x: x.__setitem__(0, np.ones(2))),
        (ValueError, lambda x: mx.random.seed(1.5)),
        (TypeError, lambda x: x + np.ones(3)),
        (TypeError, lambda x: nd.array("a")),
        (AssertionError, lambda x: gluon.Parameter("w", stype="other")),
        (AssertionError, lambda x: nn.Conv2D(2, 3, layout="NCW")),
    ],
)
def test_errors_are_also_of_mxnets_kind(kind, call):
    with pytest.raises(kind) as caught:
        call(nd.ones((2, 3)))
    assert isinstance(caught.value, mx.MXNetError)


@pytest.mark.parametrize("member", [lambda: nn.Dense(1), lambda: gluon.Parameter("w")])
def test_plain_data_replaces_a_child_or_a_parameter(member):
    block = gluon.Block()
    block.part = member()
    block.part = (2,)  # MXNet refuses this, and so does the alias.
    assert block.part == (2,) and not block.collect_params()


@pytest.mark.parametrize("kind", [rnn.RNNCell, rnn.LSTMCell, rnn.GRUCell])
def test_a_cells_outputs_are_named_by_step(kind):
    outputs, _ = kind(4, prefix="r_").unroll(2, [sym.var("a"), sym.var("b")])
    assert sym.Group(outputs).list_outputs() == ["r_t0_out_output", "r_t1_out_output"]


def test_prelu_broadcasts_a_gamma_of_several_axes():
    gamma = nd.array([[0.5], [0.25]])
    gamma.attach_grad()
    with mx.autograd.record():
        y = nd.LeakyReLU(nd.array([[-2, 4], [-8, -4]]), gamma, act_type="prelu")
    y.backward()
    assert y.asnumpy().tolist() == [[-1, 4], [-2, -1]]
    assert gamma.grad.asnumpy().tolist() == [[-2], [-12]]


def test_a_cached_op_computes_records_and_writes_out():
    op, x, y = CachedOp(sym.var("x") * sym.var("y") + 1), nd.array([1, 2]), nd.array([3, 4])
    x.attach_grad()
    with mx.autograd.record():
        op(x, y).backward()
    assert x.grad.asnumpy().tolist() == [3, 4]
    assert op(x, y, out=y) is y
    assert y.asnumpy().tolist() == [4, 9]
    with pytest.raises(mx.MXNetError, match=r"each of \['x', 'y'\]"):
        op(x)


def test_internal_scatters_set_and_add():
    private = internal.module_for(nd, mx.ndarray.dispatch.function_for)
    values, x = nd.array([2, 3], dtype="int32"), nd.ones(3, dtype="int32")
    added = private._backward_gather_nd(values, nd.array([[1, 1]]), shape=(3,))
    assert (added.dtype, added.asnumpy().tolist()) == (np.int32, [0, 5, 0])
    private._scatter_set_nd(lhs=x, rhs=values, indices=nd.array([[2, 0]]), shape=(3,), out=x)
    assert private._copyto(x).asnumpy().tolist() == [3, 1, 2]


def test_an_optimizer_takes_lists_of_weights():
    optimizer, weights = mx.optimizer.SGD(learning_rate=0.5), [nd.ones(1), nd.ones(2)]
    optimizer.update([0, 1], weights, [nd.ones(1), nd.ones(2) * 4], [None, None])
    assert [w.asnumpy().tolist() for w in weights] == [[0.5], [-1, -1]]


def test_a_hybridized_block_may_return_a_group():
    block = nn.HybridLambda(lambda F, x: (x, F.Group([x + 1, x + 2])))
    block.hybridize()
    first, (second, third) = block(nd.zeros(1))
    assert [x.asscalar() for x in (first, second, third)] == [0, 1, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nd.array(1),
        lambda: nd.ones(()),
        lambda: nd.random.uniform(0, 1, ()).astype("float64"),
        lambda: nd.random.normal(shape=()).copy(),
        lambda: mx.test_utils.rand_ndarray(()),
    ],
)
def test_new_arrays_may_lack_axes_under_numpy_shapes(make):
    for active in (False, True, False):
        with mx.util.np_shape(active):
            assert make().shape == (() if active else (1,))


def test_checks_take_symbols_without_axes():
    with mx.util.np_shape():
        x = sym.var("x").as_np_ndarray()
        mx.test_utils.check_numeric_gradient((x * x).as_nd_ndarray(), [np.ones(())])
        with pytest.raises(AssertionError, match="differ"):
            mx.test_utils.check_symbolic_backward(x.sum().as_nd_ndarray(), [[1, 2]], [1], [[1, 2]])
