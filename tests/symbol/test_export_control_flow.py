"""Loops and branches in symbol files."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nd, sym
from minigluon.gluon import nn, rnn

# MXNet 1.9.1 exported these from the functions of the same names below.
FROM_MXNET = json.loads(Path(__file__).with_name("mxnet_control_flow.json").read_text())
NAMES = ["data0", "data1"]


def swapping(F, x, h):
    return F.contrib.foreach(lambda a, s: ([s[0], s[0], h], [s[1], s[0] * a]), x, [h, h * h])


def counting(F, x, h):
    def step(i, s):
        return [], [i + 1, s * F.take(x, i).reshape((2,))]

    start = [F.zeros((1,), dtype="int64"), h]
    return F.contrib.while_loop(lambda i, s: i < 3, step, start, max_iterations=5)[1]


def choosing(F, x, h):
    return F.contrib.cond(h.sum() < 0, lambda: [h * h, x], lambda: [h, x * x])


def ignoring(F, x, h):
    return F.contrib.foreach(lambda a, s: (a[1] * s[1], [h, s[1] + 1]), [x, x * 2], [h, h * 2])


def nesting(F, x, h):
    def step(row, s):
        s = F.contrib.cond(row.min() > 0, lambda: s * row, lambda: s + h[..., ::-1])
        return s, s

    return F.contrib.foreach(step, x, h)


def flat(nest):
    return [x for item in nest for x in flat(item)] if isinstance(nest, list | tuple) else [nest]


def values_and_gradients(function, steps=3):
    x, h = nd.array([[1, 2], [0.5, -1], [2, 0.25], [3, 1]][:steps]), nd.array([1.5, 0.5])
    x.attach_grad(), h.attach_grad()
    with autograd.record():
        results = flat(function(x, h))
        loss = sum((y * y).sum() for y in results if y.dtype == np.float32)
    loss.backward()
    return [y.asnumpy() for y in (*results, x.grad, h.grad)]


def check(block, function, steps=3):
    expected = values_and_gradients(lambda x, h: function(nd, x, h), steps)
    for active in (True, False):
        block.hybridize(active)
        for got, wanted in zip(values_and_gradients(block, steps), expected, strict=True):
            assert got.shape == wanted.shape and got.dtype == wanted.dtype
            np.testing.assert_allclose(got, wanted, 1e-5)


def block_for(document):
    graph = pickle.loads(pickle.dumps(sym.load_json(json.dumps(document))))
    return gluon.SymbolBlock(graph, [sym.var(name) for name in NAMES])


def exported(function, tmp_path):
    net = nn.HybridLambda(function)
    net.hybridize()
    values_and_gradients(net)
    net.export(tmp_path / "net")
    return json.loads((tmp_path / "net-symbol.json").read_text())


@pytest.mark.parametrize("function", [swapping, counting, choosing, ignoring, nesting])
def test_an_export_keeps_values_and_gradients_at_another_length(function, tmp_path):
    check(block_for(exported(function, tmp_path)), function, steps=4)


@pytest.mark.parametrize("function", [swapping, counting, choosing])
def test_files_of_mxnet_run_and_can_be_saved_again(function):
    document = FROM_MXNET[function.__name__]
    check(block_for(document), function)
    check(block_for(json.loads(sym.load_json(json.dumps(document)).tojson())), function)


def test_a_subgraph_uses_all_its_states_as_mxnet_requires(tmp_path):
    (loop,) = [x for x in exported(ignoring, tmp_path)["nodes"] if x["op"] == "_foreach"]
    keys = ("in_data_locs", "in_state_locs", "remain_locs")
    assert [len(json.loads(loop["attrs"][key])) for key in keys] == [2, 2, 1]
    assert len(loop["subgraphs"][0]["arg_nodes"]) == 5


def test_shapes_and_dtypes_are_inferred_through_a_loop():
    graph = sym.load_json(json.dumps(FROM_MXNET["counting"]))
    assert graph.infer_shape(data0=(3, 2), data1=(2,))[1] == [(1,), (2,)]
    assert graph.infer_type(data0="float64")[1] == [np.int64, np.float64]


class Recurrent(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.cell, self.norm = rnn.GRUCell(2), nn.BatchNorm()

    def forward(self, x):
        return nd.contrib.foreach(lambda a, s: self.cell(self.norm(a), s), x, [x[0]])[0]


def test_layers_in_an_imported_loop_follow_the_mode_and_train(tmp_path):
    net, x = Recurrent(), nd.array(np.random.RandomState(0).randn(3, 4, 2))
    net.initialize()
    net.hybridize()
    predicted = net(x).asnumpy()
    net.export(tmp_path / "net")
    loaded = gluon.SymbolBlock.imports(
        tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params"
    )
    np.testing.assert_allclose(loaded(x).asnumpy(), predicted, 1e-5)
    for block in (net, loaded):
        with autograd.record():
            y = block(x)
        y.backward()
    for name, parameter in net.collect_params().items():
        twin = loaded.params[name]
        assert twin.grad_req == parameter.grad_req
        read = "data" if twin.grad_req == "null" else "grad"
        got, wanted = (getattr(each, read)().asnumpy() for each in (twin, parameter))
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-7)


@pytest.mark.parametrize(
    "name, change, words",
    [
        ("swapping", {"in_state_locs": "[0, 0]"}, "distinct numbers"),
        ("swapping", {"remain_locs": "[]"}, "do not fit"),
        ("counting", {"func_var_locs": "nonsense"}, "func_var_locs"),
        ("counting", {"max_iterations": "many"}, "max_iterations"),
        ("choosing", {"then_input_locs": "[]"}, "do not match"),
    ],
)
def test_a_damaged_node_is_named(name, change, words):
    document = json.loads(json.dumps(FROM_MXNET[name]))
    document["nodes"][-1]["attrs"].update(change)
    with pytest.raises(mx.MXNetError, match=f"node .*{words}"):
        sym.load_json(json.dumps(document))
