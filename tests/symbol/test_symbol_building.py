"""Scopes, composition, loops and inference on symbols from `sym.var`."""

import copy
import json
import pickle
import threading

import numpy as np
import pytest
from shorthands import values

import minigluon as mx
from minigluon import autograd, cpu, gluon, nd, sym
from minigluon.base import MXNetError
from minigluon.classic.alias import formats
from minigluon.contrib import amp

x, s = sym.var("x"), sym.var("s")


def test_name_managers_name_symbols_and_blocks_in_their_own_thread():
    elsewhere = []
    with mx.name.Prefix("p_"):
        names = [sym.relu(x).name, sym.relu(x, name="r").name, sym.var("v").name]
        block = gluon.nn.Dense(1)
        thread = threading.Thread(target=lambda: elsewhere.append(sym.relu(x).name))
        thread.start()
        thread.join()
    with block.name_scope():
        names += [block.prefix, sym.relu(x).name, *elsewhere]
    assert names == ["p_relu0", "p_r", "v", "p_dense0_", "p_dense0_relu0", "relu0"]


def test_attribute_scopes_nest_and_reach_made_variables():
    with mx.AttrScope(lr_mult="2", __tag__="outer"), mx.AttrScope(__tag__="inner"):
        layer = sym.FullyConnected(x, num_hidden=1, name="fc")
        own = sym.var("own", lr_mult=3)
    notes = sym.load_json(layer.tojson()).attr_dict()["fc_weight"]
    assert (notes["lr_mult"], notes["__tag__"], own.attr("lr_mult")) == ("2", "inner", "3")
    assert sym.var("after").list_attr() == {}


def test_calling_a_symbol_replaces_its_variables_in_a_copy():
    layer = sym.relu(name="r")
    composed = layer(r_data=x - 1, name="composed")
    assert (composed.name, layer.list_arguments()) == ("composed", ["r_data"])
    assert values(composed.eval(x=nd.array([0, 3]))[0]) == [0, 2]
    with pytest.raises(MXNetError, match="no input 'data'"):
        layer(data=x)


def test_shapes_pass_back_through_operators_that_keep_them():
    weight = sym.tanh(sym.var("w") * 2 + sym.var("v"))
    net = sym.FullyConnected(x, weight, num_hidden=3, no_bias=True)
    assert net.infer_shape(x=(2, 4))[0] == [(2, 4), (3, 4), (3, 4)]
    flat = sym.FullyConnected(x, sym.flatten(s), num_hidden=3, no_bias=True)
    assert flat.infer_shape_partial(x=(2, 4))[0] == [(2, 4), ()]


def test_partial_shapes_learn_only_what_follows():
    product = sym.batch_dot(x, s)
    assert product.infer_shape_partial(x=(0, 3, 6), s=(0, 0, 2))[1] == [(0, 3, 2)]
    assert sym.where(x, x, sym.zeros((0, 0))).infer_shape(x=(2, 3))[1] == [(2, 3)]
    with mx.np_shape(True):
        assert product.infer_shape_partial(x=(-1, 3, 6)) == ([(-1, 3, 6), None], [None], [])
        assert sym.sin(x).infer_shape(x=(0, 2))[1] == [(0, 2)]


def test_arithmetic_on_open_sizes_is_written_so_that_mxnet_infers_them():
    net = (sym.tanh(sym.zeros((0, 2))) + x) * s
    ops = [node["op"] for node in json.loads(net.tojson())["nodes"]]
    assert "elemwise_add" in ops and "broadcast_mul" in ops


@pytest.mark.parametrize(
    "copy",
    [lambda y: y, lambda y: sym.load_json(y.tojson()), lambda y: pickle.loads(pickle.dumps(y))],
)
def test_a_loop_infers_and_differentiates_its_weights(copy):
    def step(row, state):
        state = state + sym.FullyConnected(row, num_hidden=1, no_bias=True, name="fc")
        return state, state

    executor = copy(sym.contrib.foreach(step, x, s)[0]).simple_bind(cpu(), x=(3, 1, 2))
    (sums,) = executor.forward(True, x=nd.ones((3, 1, 2)), fc_weight=nd.array([[1, 2]]))
    executor.backward()
    assert values(sums.reshape(-1)) == [3, 6, 9]
    assert values(executor.grad_dict["fc_weight"]) == [[6, 6]]


def test_while_loops_and_branches_take_variables():
    _, (last,) = sym.contrib.while_loop(lambda v: v < 20, lambda v: ([], [v * s]), [x], 9)
    chosen = sym.contrib.cond(last > 25, lambda: last, lambda: -last)
    assert [values(chosen.eval(x=nd.ones(1), s=nd.array([n]))[0]) for n in (3, 5)] == [[27], [-25]]


def test_a_recording_becomes_a_symbol():
    block = gluon.nn.HybridLambda(lambda F, v: F.square(v) + 1)
    block.hybridize()
    first, second = nd.array([1, 2]), nd.array([3, 4])
    first.attach_grad()
    with autograd.record():
        result = block(first * 0.5 + second) * first
    graph = sym.load_json(autograd.get_symbol(result).tojson())
    assert values(graph.eval(var0=first, null1=second)[0]) == values(result)
    with pytest.raises(MXNetError, match="recorded"):
        autograd.get_symbol(second)


@pytest.mark.parametrize("narrow", [False, True])
def test_a_converted_model_multiplies_in_16_bits(narrow):
    net = sym.softmax(sym.FullyConnected(x, num_hidden=2, no_bias=True, name="fc"))
    weights, data = {"fc_weight": nd.array([[1, 2], [2, 1]])}, nd.array([[0.1, 0.7]])
    converted, params, _ = amp.convert_model(net, weights, {}, cast_optional_params=narrow)
    assert params["fc_weight"].dtype == (np.float16 if narrow else np.float32)
    assert converted.get_internals()["fc_output"].eval(x=data, **params)[0].dtype == np.float16
    (got,), (want,) = converted.eval(x=data, **params), net.eval(x=data, **weights)
    assert got.dtype == np.float32 and np.allclose(values(got), values(want), atol=1e-3)


def test_a_summary_counts_a_shared_weight_once(capsys):
    weight = sym.var("shared_weight")
    first = sym.FullyConnected(x, weight, num_hidden=3, name="first")
    mx.viz.print_summary(sym.FullyConnected(first, weight, num_hidden=3), {"x": (2, 3)})
    lines = capsys.readouterr().out.splitlines()
    assert lines[5].split() == ["first(FullyConnected)", "3", "12", "x"]
    assert "Total params: 15" in lines


def test_a_picture_shows_shapes_and_quotes_names():
    pytest.importorskip("graphviz")
    net = sym.relu(sym.Convolution(x, kernel=(3, 3), num_filter=2, name="c"), name='<b>"r"</b>')
    source = mx.viz.plot_network(net, shape={"x": (1, 1, 5, 5)}).source
    assert '"2x3x3"' in source and r'label="<b>\"r\"</b>"' in source and "c_weight" not in source


def test_a_graph_in_old_spellings_runs():
    pooling = {"kernel": "(2L, 2L)", "pool_type": "max", "global_pool": "0"}
    nodes = [
        {"op": "null", "name": "x", "inputs": []},
        {"op": "Pooling_v1", "name": "pool", "attr": pooling, "inputs": [[0, 0]]},
        {"op": "_MulScalar", "name": "twice", "param": {"scalar": "2"}, "inputs": [[1, 0]]},
    ]
    net = sym.load_json(json.dumps({"nodes": nodes, "heads": [[2, 0]]}))
    assert values(net.eval(x=nd.arange(4).reshape(1, 1, 2, 2))[0]) == [[[[6]]]]


def test_an_old_operator_hands_a_multiplier_to_its_weight():
    nodes = [{"op": "null", "name": name, "inputs": []} for name in ("x", "w")]
    layer = {"op": "FullyConnected", "name": "fc", "inputs": [[0, 0], [1, 0]]}
    layer |= {"param": {"num_hidden": "1", "no_bias": "True"}, "attr": {"weight_lr_mult": "3"}}
    net = sym.load_json(json.dumps({"nodes": [*nodes, layer], "heads": [[2, 0]]}))
    assert mx.optimizer.SGD(sym=net).lr_mult == {"w": 3}


def test_copies_of_a_numpy_symbol_stay_numpy_symbols():
    graph = sym.var("x").as_np_ndarray() + 1
    for twin in (pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph), graph(x=sym.var("y"))):
        assert type(twin) is type(graph) is not sym.Symbol


def test_numpy_arrays_have_the_format_of_arrays():
    block = gluon.nn.HybridLambda(lambda F, x: [x, x])
    block.hybridize()
    block(nd.ones(1).as_np_ndarray())
    assert (formats.in_format.fget(block), formats.out_format.fget(block)) == ([0], [0, 0])


def test_a_symbols_method_takes_notes():
    result = sym.var("x").relu(attr={"mood": "calm"})
    assert result.attr("mood") == "calm" and result.exp().attr("mood") is None


def test_a_range_takes_its_length_from_its_consumer():
    counted = sym.arange(2, step=3, repeat=2, infer_range=True, dtype="int32")
    (result,) = (counted + sym.zeros(4, dtype="int32")).eval()
    assert result.asnumpy().tolist() == [2, 2, 5, 5]
    assert sym.arange(1, 3, infer_range=True).eval()[0].asnumpy().tolist() == [1, 2]
