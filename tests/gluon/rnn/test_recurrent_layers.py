"""RNN, LSTM and GRU as blocks. The operator table checks their arithmetic."""

import copy

import numpy as np
import pytest
from sequence_tools import Around, assert_close, normal, randomized, values_and_gradients
from shorthands import times_traced

import minigluon as mx
from minigluon import autograd, nd
from minigluon.base import float32
from minigluon.compiler import ir
from minigluon.compiler.grad.backward import gradients
from minigluon.gluon import rnn
from minigluon.ops import recurrent
from minigluon.ops.scope import Scope
from minigluon.support import config

on_numpy = pytest.mark.usefixtures("on_reference")


@pytest.mark.parametrize("naive", [False, True])
@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("dtype, tolerance", [("float16", 3e-3), ("bfloat16", 3e-2)])
def test_a_16_bit_lstm_makes_its_own_state(dtype, tolerance, hybridize, naive):
    layer = rnn.LSTM(4, num_layers=2, bidirectional=True)
    layer.cast(dtype)
    randomized(layer).hybridize(hybridize)
    x = normal(0, 30, 3, 8, dtype=dtype)
    with config.override(naive=naive):
        narrow = values_and_gradients(layer, layer, x)
    assert {np.dtype(y.dtype).name for y in [*narrow, *layer.begin_state(3)]} == {dtype}
    with config.override(backend="reference"):
        layer.cast("float32")
        assert_close(narrow, values_and_gradients(layer, layer, x.astype("float32")), tolerance)


@pytest.mark.parametrize("naive", [False, True])
@pytest.mark.parametrize("hybridize", [False, True])
def test_a_conflicting_dtype_is_refused_by_name(hybridize, naive):
    layer = randomized(rnn.LSTM(4, dtype="float16"))
    layer.hybridize(hybridize)
    x, (h, c) = nd.ones((2, 3, 5), dtype="float16"), layer.begin_state(3)
    with config.override(naive=naive):
        with pytest.raises(mx.MXNetError, match=r"state_cell is float32.* but data is float16"):
            layer(x, [h, c.astype("float32")])
        with pytest.raises(mx.MXNetError, match=r"parameters is float16.* but data is float32"):
            layer(x.astype("float32"))


@on_numpy
@pytest.mark.parametrize("hybridize", [False, True])
def test_a_missing_state_is_zeros_on_the_device_of_the_data(hybridize):
    layer, ctx = rnn.GRU(4, layout="NTC"), mx.cpu(1)
    layer.initialize(ctx=ctx)
    layer.hybridize(hybridize)
    x = normal(0, 3, 5, 2).as_in_context(ctx)
    outputs, (h,) = layer(x, layer.begin_state(3, ctx=ctx)[0])
    assert layer(x).context == ctx and layer.l0_i2h_weight.shape == (12, 2)
    assert_close([layer(x), h[0]], [outputs, outputs[:, -1]])


@on_numpy
def test_one_trace_serves_every_length_and_batch_size():
    layer = randomized(rnn.LSTM(3, bidirectional=True))
    net = Around(layer, lambda F, layer, x: layer(x))
    for shape in [(4, 2, 5), (7, 1, 5), (2, 6, 5), (3, 0, 5)]:
        x = normal(0, *shape)
        assert_close(net(x), copy.deepcopy(layer)(x))
    assert times_traced(net) == 1


@on_numpy
def test_a_traced_state_needs_no_batch_size():
    layer, x = randomized(rnn.LSTM(3)), normal(0, 4, 2, 5)
    net = Around(layer, lambda F, layer, x: layer(x, layer.begin_state(func=F.zeros))[0])
    assert_close(net(x), layer(x))


@pytest.mark.parametrize("kind", [rnn.RNN, rnn.GRU, rnn.LSTM])
def test_padding_changes_no_value_and_no_gradient(kind):
    layer = randomized(kind(3, 2, bidirectional=True, use_sequence_length=True))
    layer.hybridize()
    x, lengths = normal(0, 4, 3, 2).asnumpy(), nd.array([2, 0, 4], dtype="int32")
    states = layer.begin_state(3, func=nd.random.normal)

    def run(x):
        return values_and_gradients(lambda x: layer(x, states, lengths), layer, nd.array(x))

    with config.override(backend="reference"):
        clean = run(x)
        alone = layer(nd.array(x[:2, :1]), [s[:, :1] for s in states], lengths[:1])
    x[2:, 0] = x[:, 1] = np.nan
    assert_close(run(x), clean)
    assert_close([clean[0][:2, :1], clean[1][:, :1]], [alone[0], alone[1][0]])
    assert_close([clean[0][:, 1], clean[1][:, 1]], [np.zeros((4, 6)), states[0][:, 1]])


@on_numpy
def test_dropout_comes_between_layers_in_training_only():
    layer = rnn.RNN(50, num_layers=2, dropout=0.25, input_size=50)
    layer.initialize("zeros")
    for weight in (layer.l0_i2h_weight, layer.l1_i2h_weight):
        weight.set_data(nd.eye(50))
    x = nd.ones((10, 8, 50))
    assert_close(layer(x), x)
    x.attach_grad()
    with autograd.record():
        y = layer(x)
    y.backward()
    kept = y.asnumpy() > 0
    assert 0.72 < kept.mean() < 0.78 and (kept[0] != kept[1]).any()
    assert_close([y, x.grad], [kept / 0.75, kept / 0.75])


@on_numpy
@pytest.mark.parametrize("clip_nan", [False, True])
def test_the_cell_state_is_clipped(clip_nan):
    layer = randomized(
        rnn.LSTM(2, state_clip_min=-0.1, state_clip_max=0.2, state_clip_nan=clip_nan)
    )
    c = nd.array([[[90, -90], [np.nan, np.nan]]])
    _, (_, c) = layer(nd.ones((1, 2, 3)), [nd.zeros_like(c), c])
    np.testing.assert_allclose(
        c.asnumpy(), [[[0.2, -0.1], [-0.1 if clip_nan else np.nan] * 2]], 1e-6
    )


def test_parameters_have_the_names_and_file_keys_of_mxnet(tmp_path):
    def make():
        return rnn.LSTM(3, 2, bidirectional=True, projection_size=2, input_size=5, prefix="a_")

    layer, other, path = randomized(make()), make(), tmp_path / "lstm.params"
    shapes = {name: parameter.shape for name, parameter in layer.collect_params().items()}
    assert list(shapes.items())[:6] == [
        ("a_l0_i2h_weight", (12, 5)),
        ("a_l0_h2h_weight", (12, 2)),
        ("a_l0_i2h_bias", (12,)),
        ("a_l0_h2h_bias", (12,)),
        ("a_l0_h2r_weight", (2, 3)),
        ("a_r0_i2h_weight", (12, 5)),
    ]
    assert shapes["a_r1_i2h_weight"] == (12, 4)
    assert repr(layer) == "LSTM(5 -> 3, TNC, num_layers=2, bidirectional)"
    layer.save_parameters(path)
    assert_close(nd.load(path)["_unfused.1.r_cell.h2h_bias"], layer.r1_h2h_bias.data(), 0)
    other.load_parameters(path)
    assert_close(other.l1_h2r_weight.data(), layer.l1_h2r_weight.data(), 0)
    randomized(rnn.GRU(3, input_size=1)).save_parameters(path)
    assert "_unfused.0.i2h_weight" in nd.load(path)


X = np.ones((4, 2, 3))


@pytest.mark.parametrize(
    "complaint, call",
    [
        ("LSTM: hidden_size", lambda: rnn.LSTM(0)),
        ("GRU: layout", lambda: rnn.GRU(2, layout="NCT")),
        ("RNN: activation", lambda: rnn.RNN(2, activation="sigmoid")),
        ("LSTM: dropout", lambda: rnn.LSTM(2, dropout=2)),
        ("LSTM: state_clip_min must not", lambda: rnn.LSTM(2, state_clip_min=1, state_clip_max=0)),
        ("LSTM: state_clip_nan needs", lambda: rnn.LSTM(2, state_clip_nan=True)),
        ("GRU: inputs must be an NDArray", lambda: rnn.GRU(2)(X)),
        ("GRU: inputs must be of 3 axes", lambda: rnn.GRU(2)(nd.array(X[0]))),
        ("use_sequence_length=True", lambda: rnn.GRU(2)(nd.array(X), None, nd.ones(2))),
        ("must be given", lambda: rnn.GRU(2, use_sequence_length=True)(nd.array(X))),
        ("a list of 2", lambda: randomized(rnn.LSTM(2))(nd.array(X), nd.ones((1, 2, 2)))),
        ("suits an input size of 7", lambda: randomized(rnn.GRU(2, input_size=7))(nd.array(X))),
    ],
)
def test_wrong_arguments_are_named(complaint, call):
    with pytest.raises(mx.MXNetError, match=complaint):
        call()


@on_numpy
def test_a_layer_builds_a_graph_without_shapes():
    graph = rnn.LSTM(3, 2, "NTC", bidirectional=True, input_size=5)(mx.sym.var("data"))
    assert graph.infer_shape(data=(2, 7, 5))[1] == [(2, 7, 6)]


@pytest.mark.parametrize("mode, size, count", [("lstm", 120, 2), ("gru", 90, 1)])
def test_the_backward_loop_carries_the_states_gradients_alone(mode, size, count):
    # Those of the weights and biases are products and sums that come after it.
    shapes = [(10, 2, 5), (size,), *[(1, 2, 3)] * count]
    inputs = tuple(ir.placeholder(shape, float32) for shape in shapes)
    y = recurrent.rnn(*inputs, state_size=3, num_layers=1, mode=mode, scope=Scope(True))
    grads = gradients(ir.Graph(inputs, (y,)), [ir.placeholder(*y.type)], inputs)
    _, backward = (node.attrs for node in ir.graph.ancestors(grads) if node.op == "loop")
    assert backward.reverse and [carry.shape for carry in backward.carries] == [(2, 3)] * count


def test_a_vanishing_gradient_ends_in_zeros_and_not_in_slow_denormals():
    layer = rnn.LSTM(8, input_size=4)
    layer.initialize(mx.init.Xavier())
    x = nd.random.normal(shape=(400, 2, 4))
    x.attach_grad()
    with autograd.record():
        last = layer(x)[-1]
    last.backward()
    sizes = np.abs(x.grad.asnumpy())
    assert sizes[-1].all() and not sizes[0].any()
    tiny = np.finfo("float32").tiny
    assert sizes[sizes >= tiny].min() < 4 * tiny  # No normal number is dropped.
    assert ((sizes > 0) & (sizes < tiny)).any(axis=(1, 2)).sum() < 30
