"""Whole models on ONNX Runtime, at other sizes than the traced ones."""

from pathlib import Path

import numpy as np
import pytest
from hub_support import TINY_GPT2, TINY_LLAMA, tiny
from onnx_support import assert_agrees, session_of
from shape_readers import READING_SHAPES

import minigluon as mx
from minigluon import gluon, nd, sym
from minigluon.gluon import nn
from minigluon.gluon.model_zoo import bert, vision

FACE = Path(__file__).parents[3] / "shared" / "mxnet_files" / "mobileface"


@pytest.fixture
def file(tmp_path):
    mx.random.seed(0)
    return tmp_path / "model.onnx"


def normal(*shape):
    return nd.random.normal(shape=shape)


def exported(net, file, *inputs, **options):
    net.initialize(mx.init.Xavier())
    net.hybridize()
    net(*inputs)
    for name, parameter in net.collect_params().items():
        if name.endswith(("bias", "beta", "gamma", "mean", "var")):
            parameter.set_data(parameter.data() + nd.random.uniform_like(parameter.data()) / 4)
    mx.onnx.export(net, file, **options)
    return net


def test_a_resnet(file):
    net = vision.ResNetV1(vision.BottleneckV1, [1, 1], [4, 8, 16], classes=5)
    assert_agrees(file, exported(net, file, normal(1, 3, 32, 32)), normal(3, 3, 45, 38))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["resnet18_v1", "resnet50_v2", "squeezenet1.1", "mobilenetv2_0.25"]
)
def test_a_model_of_the_zoo(name, file):
    net = exported(vision.get_model(name), file, normal(1, 3, 224, 224))
    assert_agrees(file, net, normal(2, 3, 224, 224))


class Tagger(gluon.HybridBlock):
    def __init__(self, layer, lengths):
        super().__init__()
        self.words, self.tags = nn.Embedding(20, 6), nn.Dense(4, flatten=False)
        options = {"use_sequence_length": True} if lengths else {}
        self.layer = layer(5, 2, layout="NTC", dropout=0.5, bidirectional=True, **options)

    def hybrid_forward(self, F, words, *lengths):
        options = {"sequence_length": lengths[0]} if lengths else {}
        return self.tags(self.layer(self.words(words), **options))


@pytest.mark.parametrize("lengths", [False, True])
@pytest.mark.parametrize("layer", [gluon.rnn.LSTM, gluon.rnn.GRU, gluon.rnn.RNN])
def test_a_bidirectional_tagger(layer, lengths, file):
    def batch(steps, *ends):
        return [nd.random.randint(0, 20, (len(ends), steps)), nd.array(ends)][: 1 + lengths]

    net = exported(Tagger(layer, lengths), file, *batch(4, 4, 2))
    assert_agrees(file, net, *batch(7, 7, 0, 3, 9, 1))
    assert_agrees(file, net, *batch(1, 1))


class Patched(gluon.HybridBlock):
    def forward(self, x, i):
        y = x * 2
        y[:, i : i + 2] += x[:, i - 4 : i - 2]
        y[[1, 0, 1], -1] = x[0, :3]
        y[0][1:3] = 7
        return y


def test_writes_to_parts_and_slices_at_an_array(file):
    net = exported(Patched(), file, normal(2, 5), nd.array([0], dtype="int32"))
    assert_agrees(file, net, normal(3, 6), nd.array([1], dtype="int32"))


def test_bert(file):
    def batch(steps, *ends):
        shape = len(ends), steps
        return nd.random.randint(0, 50, shape), nd.random.randint(0, 2, shape), nd.array(ends)

    net = exported(bert.BERTModel(bert.BERTConfig(50, 16, 2, 4, 32)), file, *batch(1, 1))
    assert_agrees(file, net, *batch(11, 11, 4, 1))


@pytest.mark.skipif(not FACE.parent.is_dir(), reason="the published files are not here")
def test_a_published_face_model(file):
    files, shape = (f"{FACE}-symbol.json", f"{FACE}-0000.params"), (3, 112, 112)
    free = {"dynamic": True, "dynamic_input_shapes": [(None, *shape)]}
    assert mx.onnx.export_model(*files, [(1, *shape)], [np.float32], file, **free) == file
    net = gluon.SymbolBlock.imports(files[0], "data", files[1])
    assert_agrees(file, net, nd.random.uniform(0, 255, (2, *shape)))


@pytest.mark.parametrize("fused", [False, True])
def test_an_old_recurrent_checkpoint_needs_no_label_and_no_batch_size(fused, file):
    cell = mx.rnn.FusedRNNCell(4, prefix="r_") if fused else mx.rnn.LSTMCell(4, prefix="r_")
    steps, _ = cell.unroll(3, sym.var("data"), merge_outputs=True)
    scores = sym.FullyConnected(steps, num_hidden=5)
    shapes = zip(scores.list_arguments(), scores.infer_shape(data=(2, 3, 6))[0])
    arrays = {name: normal(*shape) for name, shape in shapes if name != "data"}
    free = {"dynamic": fused, "dynamic_input_shapes": [(None, 3, 6)], "run_shape_inference": True}
    mx.contrib.onnx.export_model(
        sym.SoftmaxOutput(scores), arrays, [(2, 3, 6)], "float32", file, **free
    )
    net = gluon.SymbolBlock(scores.softmax(), sym.var("data"))
    net.collect_params().load_dict(arrays)
    assert_agrees(file, net, normal(5, 3, 6))
    mx.onnx.export(net, file)
    assert_agrees(file, net, normal(4, 3, 6))


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: x[1:, -1, None, ::-2],
        lambda F, x: x[..., 0, 0][0],
        lambda F, x: x[:, F.arange(2), F.arange(2)],
        lambda F, x: x[0, :, F.arange(2)],
        lambda F, x: x.reshape((-3, -4, -1, 1, -2)),
        lambda F, x: F.Pooling(
            x, (2, 3), "avg", stride=(3, 2), pad=(1, 1), pooling_convention="full"
        ),
        lambda F, x: F.Pooling(x, (3, 3), stride=(2, 2), pad=(1, 1), pooling_convention="full"),
        lambda F, x: F.contrib.AdaptiveAvgPooling2D(x, (3, 2)),
        lambda F, x: F.contrib.BilinearResize2D(x, scale_height=1.5, scale_width=2),
        lambda F, x: x.astype("int32") * 3 % 2,
        lambda F, x: (x.astype("bfloat16") * 2).astype("float32"),
    ],
)
def test_every_size_is_free(function, file):
    net = exported(nn.HybridLambda(function), file, normal(2, 2, 6, 4))
    assert_agrees(file, net, normal(3, 4, 7, 9))


class Controlled(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.cell, self.dense = gluon.rnn.GRUCell(3), nn.Dense(2, flatten=False)

    def hybrid_forward(self, F, x, state):
        steps, (state,) = F.contrib.foreach(self.cell, x, [state])
        counts, _ = F.contrib.foreach(lambda n, _: (n * 2, []), x.sum(axis=(1, 2)), [])
        scores = self.dense(steps)
        return F.contrib.cond(x.sum() > 0, lambda: scores * 2, lambda: -scores), state, counts


def test_loops_and_branches(file, tmp_path):
    net = exported(Controlled(), file, normal(2, 1, 4), normal(1, 3))
    net.export(tmp_path / "m")
    files, other = (tmp_path / "m-symbol.json", tmp_path / "m-0000.params"), tmp_path / "m.onnx"
    mx.onnx.export_model(*files, [(5, 2, 4), (2, 3)], onnx_file_path=other)
    for shift in (-1, 1):
        for path in (file, other):
            assert_agrees(path, net, normal(5, 2, 4) + shift, normal(2, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: F.npx.softmax(F.np.matmul(x, x.swapaxes(1, 2)) / 2).mean(axis=0),
        lambda F, x: F.np.concatenate([x, x > 0], axis=1).std(axis=(0, 1), ddof=1),
        lambda F, x: F.np.where(x > 0, x, 0.5)[:, -1].max(axis=1, keepdims=True),
        lambda F, x: F.np.stack([x, F.np.ones_like(x)], -1).sum() + x.var() * x.argmax(),
        lambda F, x: F.npx.reshape(F.np.tanh(x), (-5, -4)).transpose().reshape(-1).cumsum(),
        lambda F, x: F.np.dot(F.np.expand_dims(x, 0), x[0, 0]) + F.np.take(x, F.np.zeros(())),
    ],
)
def test_blocks_on_numpy_arrays(function, file):
    with mx.util.np_shape(True), mx.util.np_array(True):
        net = exported(nn.HybridLambda(function), file, normal(2, 3, 4).as_np_ndarray())
        assert_agrees(file, net, normal(3, 5, 2).as_np_ndarray())


def test_a_float16_block(file):
    net = nn.HybridSequential()
    net.add(nn.Dense(4), nn.BatchNorm())
    net.cast("float16")
    exported(net, file, normal(2, 3).astype("float16"))
    assert_agrees(file, net, normal(5, 3).astype("float16"), tolerance=5e-3)


def test_backward_slices_of_short_inputs_and_huge_sides(file):
    def function(F, x):
        return (
            x[-3::-1],
            x[-2:0:-2],
            x[-2:-5:-1],
            F.hypot(x * 1e25, x[:1] * 1e25),
            F.hypot(0 * x, x),
        )

    net = exported(nn.HybridLambda(function), file, normal(6, 2))
    for length in (1, 2, 3, 7):
        assert_agrees(file, net, normal(length, 2))


def test_free_axes_are_chosen_and_named(file):
    net = exported(nn.Dense(2), file, normal(4, 3), free_axes={"data": {0: "batch"}})
    assert session_of(file).get_inputs()[0].shape == ["batch", 3]
    for bad in ({"x": [0]}, {"data": [2]}, {"data": 0}, [0]):
        with pytest.raises(mx.MXNetError, match=r"ax[ei]s"):
            mx.onnx.export(net, file, bad)


@pytest.mark.parametrize("name", READING_SHAPES)
def test_sizes_that_the_code_only_computes_with_are_free(file, name):
    net = exported(nn.HybridLambda(READING_SHAPES[name]), file, normal(3, 5, 4))
    for shape in [(2, 7, 4), (1, 2, 8), (6, 4, 2)]:
        assert_agrees(file, net, normal(*shape))


def test_sizes_whose_values_the_code_needs_are_fixed(file):
    with pytest.warns(UserWarning, match="reads a shape"):
        exported(nn.HybridLambda(lambda F, x: x / len(x)), file, normal(4, 3))
    assert session_of(file).get_inputs()[0].shape == [4, "data_1"]


def test_all_operators_without_a_form_are_named_and_the_old_file_stays(file):
    def function(F, x):
        return F.contrib.foreach(lambda row, states: (F.diag(row), states), F.gammaln(x), [])[0]

    file.write_bytes(b"old")
    with pytest.raises(mx.MXNetError, match=r"gammaln .*test_onnx_models\.py.*\n.*diag"):
        exported(nn.HybridLambda(function), file, normal(2, 3))
    assert file.read_bytes() == b"old"


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: F.reshape(x, (0, -1)),
        lambda F, x: F.reshape(x, (-1, 0), reverse=True),
        lambda F, x: F.reshape(x, (-4, 1, -1, -3)),
        lambda F, x: F.reshape_like(x, F.transpose(x)),
        lambda F, x: F.contrib.arange_like(x),
        lambda F, x: F.mean(x, axis=1),
        lambda F, x: x.as_np_ndarray().mean(axis=(0, 2)),
    ],
)
def test_any_axis_may_be_empty(file, function):
    net = exported(nn.HybridLambda(function), file, normal(2, 3, 4))
    for shape in (3, 5, 2), (0, 3, 4), (2, 0, 4), (2, 3, 0):
        assert_agrees(file, net, nd.array(np.ones(shape)))


@pytest.mark.parametrize("options", [{}, {"offset": (1, 2)}, {"center_crop": True}])
def test_a_crop_follows_the_size_of_another_array(file, options):
    net = nn.HybridLambda(lambda F, x, like: F.Crop(x, like, num_args=2, **options))
    exported(net, file, normal(1, 2, 5, 5), normal(1, 1, 3, 3))
    assert_agrees(file, net, normal(2, 1, 9, 8), normal(2, 3, 4, 5))
    with pytest.raises(Exception, match="out of data bounds"):
        feeds = {"data0": np.ones((1, 1, 2, 2), "f"), "data1": np.ones((1, 1, 4, 4), "f")}
        session_of(file).run(None, feeds)


def test_nan_wins_the_extremes_and_sorts_as_the_largest(file):
    def forward(F, x):
        found = [f(x, axis=1) for f in (F.max, F.min, F.argmax, F.argmin)]
        return [*found, *F.topk(x, k=5, ret_typ="both"), F.argsort(x)]

    net = exported(nn.HybridLambda(forward), file, normal(2, 6))
    rows = [[1, np.nan, np.inf, -np.inf, np.nan, 2], [np.nan, 3, 1, 2, 4, 5], [2, 1, 3, 0, 5, 4]]
    assert_agrees(file, net, nd.array(rows))


@pytest.mark.parametrize("settings", [TINY_GPT2, TINY_LLAMA], ids=["gpt2", "llama"])
def test_a_decoder_with_adapters_over_8_bit_weights(settings, file):
    gluon.quantize(net := tiny(settings))
    for parameter in gluon.lora.add(net).values():
        parameter.set_data(normal(*parameter.shape) / 10)
    net(nd.ones((1, 2)), nd.ones((1, 2)))
    mx.onnx.export(net, file)
    assert_agrees(file, net, nd.random.randint(0, 40, (3, 7)).astype("float32"), normal(3, 7) > -1)
