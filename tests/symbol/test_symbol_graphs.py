"""Graphs that are built from `sym.var`: their names, parts and inferred types."""

import copy
import pickle

import numpy as np
import pytest

import minigluon as mx
from minigluon import gluon, nd, sym
from minigluon.gluon import nn


def network():
    net = nn.HybridSequential(prefix="m_")
    with net.name_scope():
        net.add(nn.Dense(3, activation="relu"), nn.BatchNorm(), nn.Flatten())
        net.add(nn.HybridLambda(lambda F, x: x + x + 1, prefix="last_"))
    return net


def test_a_block_gives_its_graph_under_mxnets_names():
    graph = network()(sym.var("data"))
    weights = ["m_dense0_weight", "m_dense0_bias", "m_batchnorm0_gamma", "m_batchnorm0_beta"]
    states = ["m_batchnorm0_running_mean", "m_batchnorm0_running_var"]
    assert graph.list_arguments() == ["data", *weights]
    assert graph.list_auxiliary_states() == states
    assert graph.list_inputs() == ["data", *weights, *states]
    assert [name for name in graph.get_internals().list_outputs() if "output" in name] == [
        "m_dense0_fwd_output",
        "m_dense0_relu_fwd_output",
        "m_batchnorm0_fwd_output",
        "m_flatten0_flatten0_output",
        "m_last__plus0_output",
        "m_last__plusscalar0_output",
    ]
    assert graph.infer_shape(data=(2, 5)) == (
        [(2, 5), (3, 5), (3,), (3,), (3,)],
        [(2, 3)],
        [(3,)] * 2,
    )


def test_a_hybridized_block_and_the_forward_style_give_graphs_too():
    class Scale(gluon.HybridBlock):
        def __init__(self):
            super().__init__(prefix="scale_")
            self.weight = self.params.get("weight", shape=(2,), lr_mult=2, init=mx.init.One())

        def forward(self, x):
            return x[0] * self.weight.data()

    block = Scale()
    block.hybridize()
    graph = sym.Group([block(sym.var("a")), block(sym.var("b"))])
    assert graph.list_arguments() == ["a", "scale_weight", "b"]  # One variable for both calls.
    assert graph.infer_shape(a=(4, 2), b=(5, 3, 2))[1] == [(2,), (3, 2)]
    assert block.weight.var().attr("lr_mult") == "2"
    assert block.weight.var().attr("__init__") == '["one", {}]'


def test_missing_arrays_become_variables():
    data = sym.Variable("data")
    assert sym.FullyConnected(data, num_hidden=2, no_bias=True, name="f").list_inputs() == [
        "data",
        "f_weight",
    ]
    norm = sym.BatchNorm(data=data, beta=sym.var("shift"), name="n")
    assert norm.list_arguments() == ["data", "n_gamma", "shift"]
    assert norm.list_auxiliary_states() == ["n_moving_mean", "n_moving_var"]
    assert sym.LeakyReLU(data, act_type="prelu", name="p").list_inputs() == ["data", "p_gamma"]
    assert sym.SoftmaxOutput(data, name="s").infer_shape((4, 7))[0] == [(4, 7), (4,)]


def test_unnamed_nodes_are_numbered():
    first, second = (sym.split(sym.var("x"), 2).name for _ in range(2))
    assert second == f"split{int(first.removeprefix('split')) + 1}"


def test_outputs_are_picked_by_position_and_name():
    parts = sym.split(sym.var("x"), num_outputs=3, name="s")
    assert parts.list_outputs() == ["s_output0", "s_output1", "s_output2"]
    assert [part.list_outputs() for part in parts] == [[name] for name in parts.list_outputs()]
    assert parts[-1].list_outputs() == parts["s_output2"].list_outputs() == ["s_output2"]
    assert len(parts[1:]) == 2 and parts.name == "s"
    group = sym.Group([parts, sym.var("y")])
    assert len(group) == 4 and group.name is None
    assert parts.get_children().list_outputs() == ["x"]
    assert group[3].get_children() is None
    with pytest.raises(IndexError):
        parts[3]
    with pytest.raises(ValueError, match="0 outputs named 'z'"):
        parts["z"]
    with pytest.raises(mx.MXNetError, match=r"3 outputs\. Pick one"):
        parts + 1


def test_attributes_and_notes_are_strings():
    layer = sym.FullyConnected(sym.var("x"), num_hidden=2, name="f", attr={"__k__": "v"}, lr_mult=3)
    assert layer.list_attr() == {
        "num_hidden": "2",
        "__k__": "v",
        "__lr_mult__": "3",
        "lr_mult": "3",
    }
    assert layer.attr("nothing") is None
    assert sym.load_json(layer.tojson()).attr_dict()["f_weight"]["lr_mult"] == "3"


def test_an_in_place_operator_leaves_the_variable_alone():
    x = data = sym.var("data")
    x += 1
    assert data.list_outputs() == ["data"] and x.get_children().list_outputs() == ["data"]


def test_partial_inference_tells_what_it_can():
    x = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=4, name="c")
    graph = sym.FullyConnected(x, num_hidden=2, name="f")
    assert graph.infer_shape_partial() == ([()] * 5, [()], [])
    arguments, outputs, _ = graph.infer_shape_partial(data=(0, 3, 5, 6))
    assert arguments[1:] == [(4, 3, 3, 3), (4,), (2, 48), (2,)] and outputs == [(0, 2)]
    assert graph.infer_shape_partial(data=(0, 3, 0, 6))[0][3] == (2, 0)
    assert x.infer_shape_partial(data=(2, 3, 0, 6))[1] == [(2, 4, 0, 4)]
    with pytest.warns(UserWarning, match="Cannot decide the shape of data"):
        assert graph.infer_shape(data=(0, 3, 5, 6)) == (None, None, None)


@pytest.mark.parametrize("batch", [1, 6])
@pytest.mark.parametrize("add", [sym.elemwise_add, sym.add])
def test_zeros_learn_a_size_from_a_distant_consumer(batch, add):
    state = sym.zeros((0, 4))
    total = add(sym.FullyConnected(state, num_hidden=3, name="h"), sym.var("x"))
    assert sym.Group([total, state]).infer_shape(x=(batch, 3))[1] == [(batch, 3), (batch, 4)]


def test_zeros_learn_a_size_from_a_recurrent_operator():
    states = [sym.zeros((1, 0, 4)) for _ in range(2)]
    options = {"mode": "lstm", "state_size": 4, "num_layers": 1, "state_outputs": True}
    graph = sym.RNN(sym.var("x"), sym.var("p"), *states, name="r", **options)
    assert graph.list_outputs() == ["r_output", "r_state_output", "r_statecell_output"]
    assert graph.infer_shape(x=(5, 2, 3))[:2] == (
        [(5, 2, 3), (144,)],
        [(5, 2, 4), *[(1, 2, 4)] * 2],
    )


def test_a_recurrent_layer_learns_its_input_size():
    graph = gluon.rnn.GRU(4, bidirectional=True, prefix="g_")(sym.var("x"))
    shapes = dict(zip(graph.list_arguments(), graph.infer_shape(x=(5, 2, 3))[0]))
    assert shapes["g_l0_i2h_weight"] == shapes["g_r0_i2h_weight"] == (12, 3)


def test_a_shape_passes_back_through_a_cast():
    weight = sym.var("w").astype("float32")
    graph = sym.FullyConnected(sym.var("x"), weight, num_hidden=2, no_bias=True)
    assert graph.infer_shape(x=(1, 7))[0] == [(1, 7), (2, 7)]


def test_dtypes_spread_both_ways():
    graph = sym.BatchNorm(sym.FullyConnected(sym.var("x") * 2, num_hidden=2, name="f"))
    half, single = np.float16, np.float32
    expected = ([half] * 3 + [single] * 2, [half], [single] * 2)
    assert graph.infer_type(x="float16") == graph.infer_type(f_weight=half) == expected
    assert graph.infer_type_partial()[1] == [None]
    with pytest.raises(mx.MXNetError, match="f needs one dtype"):
        graph.infer_type(x=half, f_bias=single)


def test_a_very_deep_graph_is_walked_copied_and_saved():
    graph = sym.var("x")
    for _ in range(3000):
        graph = graph + 1
    assert graph.infer_shape(x=(2,))[1] == [(2,)]
    for twin in copy.deepcopy(graph), pickle.loads(pickle.dumps(graph)):
        assert twin.tojson() == graph.tojson()
    block = gluon.SymbolBlock(sym.load_json(graph.tojson()), sym.var("x"))
    block.hybridize(False)
    assert block(nd.zeros(1)).asscalar() == 3000


X = sym.var("x")


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: X.shape, "no shape or dtype"),
        (lambda: bool(X), "no values"),
        (lambda: X + nd.ones(1), "add: rhs: .* only such symbols"),
        (lambda: sym.relu(3), "relu: data must be a Symbol"),
        (lambda: sym.split(X, 0), "from 1 to"),
        (lambda: sym.var(3), "name must be a string"),
        (lambda: sym.var("x", shape="wide"), "shape must be a tuple"),
        (lambda: sym.var("x", size=3), "no argument 'size'"),
        (lambda: sym.relu(X, attr={"k": 1}), "dict of strings"),
        (lambda: sym.Group([]), "list of Symbols"),
        (lambda: X.infer_shape(y=(1,)), "no input 'y'"),
        (lambda: sym.dot(X, X, name="d").infer_shape(x=(2, 3)), "at the node 'd'"),
        (lambda: X[..., 0].tojson(), "needs its input's number of axes"),
    ],
)
def test_misuse_is_named(call, words):
    with pytest.raises(mx.MXNetError, match=words):
        call()
