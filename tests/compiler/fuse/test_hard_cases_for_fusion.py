"""Five failures that other fusing frameworks have had: fused, one operator at a time, on a GPU."""

import numpy as np
import pytest
from shorthands import block_of

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.contrib import amp
from minigluon.gluon import nn
from minigluon.support import config


@pytest.fixture(
    params=[
        "fused",
        "naive",
        *(pytest.param(f"gpu {x}", marks=pytest.mark.gpu) for x in ("fused", "naive")),
    ]
)
def naive(request):
    """Run the test on a device, and say whether the engine is the naive one."""
    on_gpu, naive = request.param.startswith("gpu"), request.param.endswith("naive")
    with config.override(naive=naive), mx.gpu(0) if on_gpu else mx.cpu():
        yield naive


def distance(got, wanted):
    return np.linalg.norm(np.asarray(got, float) - wanted) / np.linalg.norm(wanted)


class Layer(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.mix, self.out = nn.Dense(8, flatten=False), nn.Dense(8, flatten=False)
        self.norm, self.gelu = nn.LayerNorm(), nn.GELU()

    def hybrid_forward(self, F, x, lengths):
        scores = F.batch_dot(self.mix(x), x, transpose_b=True)
        limits = F.broadcast_like(lengths.reshape((-1, 1)), scores.max(axis=2))
        mixed = F.batch_dot(F.softmax(scores, limits, use_length=True), x)
        return self.norm(x + self.out(self.gelu(mixed)))


class Encoder(nn.HybridSequential):
    def hybrid_forward(self, F, x, lengths):
        for layer in self:
            x = layer(x, lengths)
        return x


def test_twelve_layers_in_mixed_precision_keep_their_gradients(naive):
    net = Encoder()
    net.add(*(Layer() for _ in range(12)))
    net.initialize()
    net.hybridize()
    x, head = nd.random.normal(shape=(2, 5, 8)), nd.random.normal(shape=(2, 5, 8))
    lengths = nd.array([5, 2], dtype="int32")

    def gradients():
        with autograd.record():
            y = net(x, lengths)
        y.backward(head)
        return np.concatenate([p.grad().asnumpy().ravel() for p in net.collect_params().values()])

    single = gradients()
    amp.init("float16")
    assert 1e-6 < distance(gradients(), single) < 2e-2


def test_integer_tags_in_an_imperative_loss_pass_no_gradient(naive):
    model, x = nn.Dense(4, use_bias=False), np.random.randn(3, 2)
    model.initialize()
    model.hybridize()
    tags, lengths = (
        nd.array([[3, 0, 1], [2, 2, 0]], dtype="int32"),
        nd.array([2, 1, 2], dtype="int32"),
    )
    with autograd.record():
        loss = nd.pick(model(nd.array(x)), nd.SequenceLast(tags, lengths, use_sequence_length=True))
    loss.backward()
    assert distance(model.weight.grad(), np.eye(4)[[2, 0, 0]].T @ x) < 1e-6


@pytest.mark.parametrize("order", [1, -1])
def test_row_and_column_sums_share_a_kernel_in_either_order(order, naive):
    def sums(F, x, grad):
        return (F.sum(grad * x, axis=0), grad - x * F.mean(grad * x, axis=1, keepdims=True))[
            ::order
        ]

    x, grad = np.random.randn(2, 70, 40)
    block, inputs = block_of(sums), (nd.array(x), nd.array(grad))
    column, rest = block(*inputs)[::order]
    assert distance(column, (grad * x).sum(0)) < 1e-5
    assert distance(rest, grad - x * (grad * x).mean(1, keepdims=True)) < 1e-5
    kinds = [step.kind for step in mx.explain(block, *inputs).forward]
    assert set(kinds) == {"fused"} and (len(kinds) == 1) != naive


def test_a_float16_lstm_makes_float16_states(naive):
    layer, x = gluon.rnn.LSTM(4, 2, bidirectional=True), nd.random.normal(shape=(3, 2, 5))
    layer.initialize(mx.init.Xavier())
    layer.hybridize()
    single = layer(x).asnumpy()
    layer.cast("float16")
    half = layer(x.astype("float16"))
    assert half.dtype is np.float16 and distance(half, single) < 1e-2
    with pytest.raises(mx.MXNetError, match=r"state.*float32.*float16"):
        layer(x.astype("float16"), [nd.zeros((4, 2, 4))] * 2)


def test_a_column_major_input_needs_no_copy_across_a_cut(naive):
    stored, weight = np.random.randn(24, 16), np.random.randn(24, 8)
    rows = nd.array(stored)._data
    view = rows.T if isinstance(rows, np.ndarray) else rows._view((16, 24), rows.strides[::-1])
    x = nd.NDArray(view, mx.current_context())  # As DLPack would bring it.
    block, inputs = (
        block_of(lambda F, x, w: F.exp(F.dot(F.tanh(x), w) * 0.1)),
        (x, nd.array(weight)),
    )
    assert distance(block(*inputs), np.exp(np.tanh(stored.T) @ weight * 0.1)) < 1e-5
    assert "copy" not in [step.kind for step in mx.explain(block, *inputs).forward]


def test_a_loop_starts_from_a_widened_state(naive):
    def running_sums(F, x, state):
        return F.contrib.foreach(
            lambda row, total: (total + row,) * 2, x, (-state).astype("float32")
        )[0]

    sums = block_of(running_sums)(nd.ones((3, 2)), nd.array([1, 2], dtype="float16"))
    assert sums.asnumpy().tolist() == [[0, -1], [1, 0], [2, 1]]
