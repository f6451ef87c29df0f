"""MXNet's private names, which libraries built on it use."""

import subprocess
import sys

import numpy as np
import pytest

import minigluon as mx
from minigluon import nd, sym
from minigluon.alias import internal
from minigluon.alias.cached_op import CachedOp
from minigluon.ndarray.dispatch import function_for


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

with minigluon.config.override(backend="reference"):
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
