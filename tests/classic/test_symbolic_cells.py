"""`mx.rnn`: each cell against the `RNN` operator or its own definition."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import cpu, nd, rnn, sym

pytestmark = pytest.mark.usefixtures("on_reference")

DATA = nd.array(np.random.RandomState(0).normal(size=(2, 3, 4)))


def unrolled(cell, **options):
    return cell.unroll(3, sym.var("data"), merge_outputs=True, **options)[0]


def weights_for(net, data=DATA):
    random = np.random.RandomState(1)
    shapes = dict(zip(net.list_arguments(), net.infer_shape(data=data.shape)[0]))
    return {n: nd.array(random.uniform(-1, 1, x)) for n, x in shapes.items() if n != "data"}


def run(net, weights, data=DATA):
    return net.eval(data=data, **weights)[0].asnumpy()


@pytest.mark.parametrize("mode", ["lstm", "gru", "rnn_relu", "rnn_tanh"])
@pytest.mark.parametrize(
    ("bidirectional", "layout"), [(False, "NTC"), (True, "TNC"), (True, "NTC")]
)
def test_fused_and_unfused_cells_read_one_checkpoint(mode, bidirectional, layout, tmp_path):
    fused = rnn.FusedRNNCell(2, 2, mode, bidirectional, dropout=0.5)
    stack, data = fused.unfuse(), DATA if layout == "NTC" else DATA.swapaxes(0, 1)
    net = unrolled(fused, layout=layout)
    weights = weights_for(net, data)
    rnn.do_rnn_checkpoint(fused, tmp_path / "net")(0, net, weights, {})
    want = run(net, weights, data)
    for cell in (stack, fused):
        loaded = rnn.load_rnn_checkpoint(cell, tmp_path / "net", 1)[1]
        assert np.allclose(run(unrolled(cell, layout=layout), loaded, data), want, atol=1e-5)


def test_fused_weights_are_initialized_gate_by_gate():
    cell = rnn.FusedRNNCell(2, forget_bias=3)
    module = mx.mod.Module(unrolled(cell), label_names=None)
    module.bind([("data", DATA.shape)])
    module.init_params(mx.init.One())
    parts = cell.unpack_weights(module.get_params()[0])
    found = {name[8:]: set(part.asnumpy().flat) for name, part in parts.items()}
    assert (found["i2h_c_weight"], found["h2h_f_bias"], found["i2h_o_bias"]) == ({1}, {3}, {0})


@pytest.mark.parametrize(
    ("dense", "convolving"),
    [
        (rnn.RNNCell, rnn.ConvRNNCell),
        (rnn.LSTMCell, rnn.ConvLSTMCell),
        (rnn.GRUCell, rnn.ConvGRUCell),
    ],
)
def test_a_convolving_cell_on_one_pixel_is_a_dense_one(dense, convolving):
    net = unrolled(dense(2, prefix="c_"))
    weights = weights_for(net)
    one = {"h2h_kernel": (1, 1), "i2h_kernel": (1, 1), "i2h_pad": (0, 0), "activation": "tanh"}
    other = unrolled(convolving((2, 4, 1, 1), 2, prefix="c_", **one))
    kernels = {n: x.reshape(*x.shape, 1, 1) if x.ndim == 2 else x for n, x in weights.items()}
    got = run(other, kernels, DATA.reshape(2, 3, 4, 1, 1))
    assert np.allclose(got[..., 0, 0], run(net, weights), atol=1e-5)


def test_modifiers_add_the_input_or_keep_old_outputs():
    net = unrolled(rnn.GRUCell(4))
    weights = weights_for(net)
    plain = run(net, weights)
    assert np.allclose(
        run(unrolled(rnn.ResidualCell(rnn.GRUCell(4))), weights), plain + DATA.asnumpy()
    )
    zoneout = unrolled(rnn.ZoneoutCell(rnn.GRUCell(4), zoneout_outputs=0.5))
    mx.random.seed(0)
    got = zoneout.bind(cpu(), {"data": DATA, **weights}).forward(True)[0].asnumpy()
    kept, fresh = got[:, 1:] == got[:, :-1], np.isclose(got, plain)[:, 1:]
    assert (kept | fresh).all() and kept.any() and fresh.any()


def test_unknown_words_get_a_label_of_their_own():
    vocab = {"a": 0, "b": 1}
    assert rnn.encode_sentences([["b", "y", "z"]], vocab, unknown_token="?")[0] == [[1, 2, 2]]
    with pytest.raises(ValueError, match="no 'z'"):
        rnn.encode_sentences([["z"]], vocab)


def test_sentences_are_padded_to_their_buckets_and_labelled_with_the_next_word():
    with pytest.warns(UserWarning, match="1 sentences"):
        batches = rnn.BucketSentenceIter([[1], [2, 3, 4], [5] * 9], 1, [2, 4, 6], 0, layout="TN")
    found = {x.bucket_key: [y.asnumpy().T.tolist() for y in x.data + x.label] for x in batches}
    assert found == {2: [[[1, 0]], [[0, 0]]], 4: [[[2, 3, 4, 0]], [[3, 4, 0, 0]]]}
    assert batches.provide_data == [("data", (4, 1))]


def test_no_sentence_is_lost_to_a_short_batch_or_to_the_default_buckets():
    batches = rnn.BucketSentenceIter([[1, 2]] * 3 + [[3, 4, 5]], 2)
    assert sorted((x.data[0].asnumpy().tolist(), x.pad) for x in batches) == [
        ([[1, 2], [-1, -1]], 1),
        ([[1, 2], [1, 2]], 0),
        ([[3, 4, 5], [-1, -1, -1]], 1),
    ]


@pytest.mark.parametrize("layout", ["NT", "TN"])
def test_a_language_model_learns_to_count(layout):
    cell = rnn.LSTMCell(8)

    def generate(length):
        words = sym.Embedding(sym.var("data"), input_dim=6, output_dim=4)
        outputs = cell.unroll(length, words, layout=f"{layout}C", merge_outputs=True)[0]
        outputs, labels = outputs.reshape((-1, 8)), sym.var("softmax_label").reshape(-1)
        net = sym.SoftmaxOutput(sym.FullyConnected(outputs, num_hidden=6), labels, name="softmax")
        return net, ["data"], ["softmax_label"]

    mx.random.seed(0)
    batches = rnn.BucketSentenceIter([[4, 5], [3, 4, 5]] * 3, 2, invalid_label=0, layout=layout)
    module = mx.mod.BucketingModule(generate, batches.default_bucket_key)
    metric, options = mx.metric.Perplexity(None), {"learning_rate": 0.1}
    module.fit(
        batches,
        None,
        metric,
        optimizer="adam",
        optimizer_params=options,
        num_epoch=30,
        initializer=mx.init.Xavier(),
    )
    assert module.score(batches, metric)[0][1] < 1.1
    assert metric.num_inst == 15
