"""MXNet's private names, which libraries built on it use."""

import subprocess
import sys

import numpy as np
import pytest
from shorthands import run_aliased

import minigluon as mx
from minigluon import nd, sym
from minigluon.classic.alias import internal
from minigluon.classic.alias.cached_op import CachedOp
from minigluon.core.dispatch import function_for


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
    private = internal.module_for(nd, function_for)
    values, x = nd.array([2, 3], dtype="int32"), nd.ones(3, dtype="int32")
    added = private._backward_gather_nd(values, nd.array([[1, 1]]), shape=(3,))
    assert (added.dtype, added.asnumpy().tolist()) == (np.int32, [0, 5, 0])
    private._scatter_set_nd(lhs=x, rhs=values, indices=nd.array([[2, 0]]), shape=(3,), out=x)
    assert private._copyto(x).asnumpy().tolist() == [3, 1, 2]


def test_internal_operators_have_the_names_of_the_files():
    module, x = internal.module_for(nd, function_for), nd.array([1, 4])
    assert module._plus(x, x).asnumpy().tolist() == [2, 8]
    assert module._rdiv_scalar(x, scalar=2).asnumpy().tolist() == [2, 0.5]
    assert module._MinusScalar(x, 1).asnumpy().tolist() == [0, 3]
    assert module._square_sum(x, axis=0).asscalar() == module._full(1, value=17).asscalar()
    assert not hasattr(module, "_absent")


UNDER_THE_ALIAS = """
import minigluon, numpy as np
minigluon.alias_as_mxnet()
import mxnet as mx
from mxnet.gluon.block import _BlockScope

with minigluon.support.config.override(backend="reference"):
    x = mx.nd.random.normal(shape=(3, 2, 4))
    net = mx.gluon.nn.Dense(2)
    net.initialize()
    net.hybridize()
    assert net._cached_graph == () and net._cached_op is None
    due = net(x).asnumpy()
    inputs, graph = net._cached_graph
    assert (mx.gluon.SymbolBlock(graph, inputs, net.params)(x).asnumpy() == due).all()
    assert (net._cached_op(x, net.weight.data(), net.bias.data()).asnumpy() == due).all()
    net._cached_op = None
    assert net._cached_graph == ()
    with _BlockScope(net):
        assert _BlockScope.create(None, None, "part")[0] == net.prefix + "part0_"

    for kind in (mx.gluon.rnn.RNN, mx.gluon.rnn.LSTM, mx.gluon.rnn.GRU):
        layer = kind(3, 2, bidirectional=True, dropout=0.5)
        layer.initialize("xavier")
        due = layer(x).asnumpy()
        got = layer._unfuse().unroll(3, x, layout="TNC", merge_outputs=True)[0]
        np.testing.assert_allclose(got.asnumpy(), due, atol=1e-5)
    assert (mx.nd.ones(1, ctx=mx.cpu_pinned()) + 1).context is mx.cpu()
"""


def test_the_insides_of_blocks_under_the_alias():
    done = subprocess.run([sys.executable, "-c", UNDER_THE_ALIAS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_private_names_and_the_executor_group():
    run_aliased("""
        import numpy, mxnet as mx
        from mxnet.module.executor_group import DataParallelExecutorGroup
        from mxnet.ndarray.ndarray import _STORAGE_TYPE_STR_TO_ID
        from mxnet.symbol.numpy import _Symbol

        assert _STORAGE_TYPE_STR_TO_ID["csr"] == 2 and mx.nd.numpy.ones(()).shape == ()
        csr = mx.nd.eye(2).tostype("csr")
        assert csr._num_aux == 2 and csr._aux_type(0) is numpy.int64
        assert csr._aux_data(0).asnumpy().tolist() == [0, 1, 2]

        internal, x = mx.nd._internal, mx.nd.zeros(2)
        assert internal._slice_assign_scalar(x, 2, (1,), (2,)).asnumpy().tolist() == [0, 2]
        assert internal._slice_assign(x, x[:1] + 3, (0,), (1,)).asnumpy().tolist() == [3, 0]
        assert internal._set_value(5, out=x).asnumpy().tolist() == [5, 5]
        rows = mx.nd.eye(2).tostype("row_sparse")
        assert internal._square_sum(rows, axis=1, keepdims=True).stype == "row_sparse"

        net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="f")
        group = DataParallelExecutorGroup(
            net, [mx.cpu(0), mx.cpu(1)], [1, 1], [("data", (2, 1))], None, ["f_weight"], True, True
        )
        group.set_params({"f_weight": mx.nd.array([[3]])}, {})
        group.forward(mx.io.DataBatch([mx.nd.array([[1], [2]])]))
        group.backward([mx.nd.ones((2, 1))])
        assert group.get_outputs()[0].asnumpy().tolist() == [[3], [6]]
        assert [x.asscalar() for x in group.grad_arrays[0]] == [1, 2]
        weights = {"f_weight": mx.nd.zeros((1, 1))}
        group.get_params(weights, {})
        assert weights["f_weight"].asscalar() == 3
    """)
