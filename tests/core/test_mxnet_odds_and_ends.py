"""Rarely used parts of MXNet's interface: arrays without axes, open ranges, private names."""

import json
import subprocess
import sys

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, config, nd, sym


@pytest.fixture(autouse=True)
def on_reference():
    with config.override(backend="reference"):
        yield


def test_elementwise_operators_keep_a_lack_of_axes():
    with mx.np_shape():
        a = nd.array(3.0)
        a.attach_grad()
        with autograd.record():
            results = [a * a, 2 - a, a > 1, nd.add_n(a, a), nd.where(a, a, a)]
        results[0].backward()
        assert [x.asnumpy().tolist() for x in (*results, a.grad)] == [9, -1, 1, 6, 3, 6]
        assert (a + nd.ones(1)).shape == (1,)


def test_numbers_alone_give_an_axis():
    assert nd.add(1, 2, ctx=mx.cpu()).shape == nd.hypot(5, 12, ctx=mx.cpu()).shape == (1,)
    assert nd.add(1, 7, out=nd.zeros(1)).asscalar() == 8


def test_a_variable_without_axes_is_known_under_np_shape():
    with mx.np_shape():
        graph = sym.var("x", shape=()) * 2
        assert graph.infer_shape() == ([()], [()], [])
        assert graph.simple_bind(mx.cpu()).forward()[0].shape == ()
    assert graph.infer_shape_partial(x=(2,))[1] == [(2,)]


def test_a_symbols_method_takes_notes():
    result = sym.var("x").relu(attr={"mood": "calm"})
    assert result.attr("mood") == "calm" and result.exp().attr("mood") is None


def test_a_range_takes_its_length_from_its_consumer():
    counted = sym.arange(2, step=3, repeat=2, infer_range=True, dtype="int32")
    (result,) = (counted + sym.zeros(4, dtype="int32")).eval()
    assert result.asnumpy().tolist() == [2, 2, 5, 5]
    assert sym.arange(1, 3, infer_range=True).eval()[0].asnumpy().tolist() == [1, 2]


def test_the_default_context_can_be_assigned():
    with mx.cpu(1):
        assert mx.Context.default_ctx is mx.cpu(1)
        mx.Context.default_ctx = mx.cpu(2)
        assert nd.ones(1).context is mx.cpu(2)
    assert mx.current_context() is mx.cpu()


def test_results_stay_in_pinned_memory():
    pinned = nd.ones(2, ctx=mx.cpu_pinned())
    assert (pinned + 1).context is mx.cpu_pinned()
    assert (pinned + nd.ones(2)).context is mx.cpu()
    net = mx.gluon.nn.Dense(1)
    net.initialize()
    assert net(pinned * 2).context is mx.cpu()


def test_a_custom_operator_is_told_that_backward_cannot_write_its_state():
    class Counting(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0])

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            aux[0][:] += 1

    @mx.operator.register("counting_backward")
    class Prop(mx.operator.CustomOpProp):
        def list_auxiliary_states(self):
            return ["count"]

        def infer_shape(self, in_shape):
            return in_shape, in_shape, [(1,)]

        def create_operator(self, ctx, shapes, dtypes):
            return Counting()

    x = nd.ones(2)
    x.attach_grad()
    with autograd.record():
        y = nd.Custom(x, nd.zeros(1), op_type="counting_backward")
    with pytest.warns(UserWarning, match="state count is not kept"):
        y.backward()


def evaluated(graph, x):
    return graph.eval(a=nd.array(x))[0].asnumpy()


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 1, 3)])
@pytest.mark.parametrize(
    "build",
    [
        lambda np, a: np.vstack([a, a * 2]),
        lambda np, a: np.hstack([a, a * 2]),
        lambda np, a: np.dstack([a, a * 2]),
        lambda np, a: np.column_stack([a, a * 2]),
        lambda np, a: np.pad(a, 1, constant_values=7),
        *(
            lambda np, a, mode=mode: np.pad(a, (2, 7), mode)
            for mode in ("edge", "reflect", "symmetric", "maximum", "minimum")
        ),
        lambda np, a: np.diff(a, 2),
        lambda np, a: np.roll(a, -4),
        lambda np, a: np.roll(a, (2, 3), (0, -1)),
    ],
)
def test_compound_functions_take_symbols_without_shapes(build, shape):
    x = np.arange(np.prod(shape)).reshape(shape)
    graph = sym.load_json(build(sym.np, sym.var("a").as_np_ndarray()).tojson())
    np.testing.assert_array_equal(evaluated(graph, x), build(np, x))


@pytest.mark.parametrize(
    ("node", "attributes"),
    [
        ("_npi_diff", {"n": 2, "axis": 0}),
        ("_npi_rot90", {"k": 3, "axes": (1, 0)}),
        ("_np_trace", {"offset": 1}),
        ("_np_diagflat", {"k": -1}),
        ("_np_roll", {"shift": 1}),
    ],
)
def test_mxnets_compound_nodes_load(node, attributes):
    texts = {key: str(x) for key, x in attributes.items()}
    nodes = [
        {"op": "null", "name": "a", "inputs": []},
        {"op": node, "name": "b", "attrs": texts, "inputs": [[0, 0, 0]]},
    ]
    text = json.dumps({"nodes": nodes, "arg_nodes": [0], "heads": [[1, 0, 0]]})
    x = np.arange(12).reshape(4, 3) ** 2
    due = getattr(np, node.rpartition("_")[2])(x, **attributes)
    np.testing.assert_array_equal(evaluated(sym.load_json(text), x), due)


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
