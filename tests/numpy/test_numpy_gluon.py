"""After `npx.set_np()`, Gluon takes and gives the arrays of `mx.np`, with the same numbers."""

import json

import numpy
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nd, np, sym, util
from minigluon.gluon import nn, rnn
from minigluon.gluon.data.vision import transforms

pytestmark = pytest.mark.usefixtures("on_reference")


def convolutional():
    net = nn.HybridSequential()
    net.add(nn.Conv1D(2, 2), nn.BatchNorm(), nn.PReLU(), nn.Flatten(), nn.HybridLambda("tanh"))
    net.add(nn.Dropout(0.5), nn.Dense(3))
    return net


class Unrolled(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.cell = rnn.ResidualCell(rnn.LSTMCell(4))

    def hybrid_forward(self, F, x):
        return self.cell.unroll(3, x, merge_outputs=True)[0]


def train(make, kind, hybridized):
    mx.random.seed(1)
    net, x = make(), kind.array(numpy.sin(numpy.arange(24, dtype="float32")).reshape(2, 3, 4))
    net.initialize()
    net.hybridize(hybridized)
    trainer, loss = gluon.Trainer(net.collect_params(), "adam"), gluon.loss.HuberLoss()
    for _ in range(2):
        with autograd.record():
            y = net(x)
            error = loss(y, kind.ones_like(y))
        error.backward()
        trainer.step(2)
    last = list(net.collect_params().values())[-1]
    return y, error, last.data(), last.grad()


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("make", [convolutional, Unrolled, lambda: rnn.GRU(2, bidirectional=True)])
def test_training_gives_the_classic_numbers(make, hybridized):
    classic = train(make, nd, hybridized)
    for ours, theirs in zip(util.use_np(train)(make, np, hybridized), classic):
        assert (type(ours), type(theirs)) == (np.ndarray, nd.NDArray)
        numpy.testing.assert_allclose(ours.asnumpy(), theirs.asnumpy(), 1e-6)


@util.use_np
class Scaled(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.scale = self.params.get("scale", shape=(), init="ones")
        self.weight = self.params.get("weight", shape=(2, -1), allow_deferred_init=True)

    def hybrid_forward(self, F, x, scale, weight):
        y = F.npx.fully_connected(x, weight, num_hidden=2, no_bias=True) * scale
        return F.np.where(y > 0, y, 0.5).T.flatten()[1:].mean() + F.np.maximum(scale, 2) * y[0, 1]


def test_scalar_and_deferred_parameters_train_reload_and_export(tmp_path):
    net, x = Scaled(), np.arange(6).reshape(2, 3)
    with util.np_shape():
        assert net.weight.shape == (2, -1)
    net.initialize()
    net.hybridize()
    with autograd.record():
        y = net(x)
    y.backward()
    gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.25}).step(1)
    assert (y.shape, net.scale.grad().shape, net.weight.shape) == ((), (), (2, 3))
    assert abs(net.scale.data().item() - 1) == pytest.approx(0.25, 1e-3)

    net.save_parameters(tmp_path / "net.params")
    twin = Scaled()
    twin.load_parameters(tmp_path / "net.params")
    assert twin(x) == net(x)

    net.export(tmp_path / "net")
    graph = json.loads((tmp_path / "net-symbol.json").read_text())
    assert "is_np_shape" in graph["attrs"] and graph["nodes"][-1]["op"] == "_npi_add"
    files = tmp_path / "net-symbol.json", ["data"], tmp_path / "net-0000.params"
    again = util.use_np(gluon.SymbolBlock.imports)(*files)(x)
    assert type(again) is np.ndarray and again.shape == () and again == net(x)


def test_one_block_serves_both_kinds():
    block = nn.HybridLambda(lambda F, x: x.flatten())
    block.hybridize()
    assert [block(kind.ones((2, 2))).shape for kind in (nd, np, nd)] == [(2, 2), (4,), (2, 2)]


def test_graphs_from_variables():
    x = sym.var("x").as_np_ndarray()
    graph = sym.load_json((sym.npx.relu(sym.np.tanh(x * 0) + 2).sum() / 4).tojson())
    (result,) = graph.eval(x=nd.ones((2, 3)))
    assert (result.shape, result.asscalar()) == ((), 3)
    executor = (x * x).sum().bind(mx.cpu(), [nd.ones(2)], [nd.zeros(2)])
    executor.forward(is_train=True)
    executor.backward()
    assert executor.grad_arrays[0].asnumpy().tolist() == [2, 2]


def test_data_states_initializers_and_metrics(numpy_mode):
    images = numpy.zeros((4, 2, 2, 3), "uint8")
    dataset = gluon.data.ArrayDataset(np.array(images), numpy.arange(4))
    for each in (dataset, dataset.transform_first(transforms.ToTensor())):
        assert {type(x) for batch in gluon.data.DataLoader(each, 2) for x in batch} == {np.ndarray}
    assert type(rnn.LSTM(2).begin_state(1)[0]) is np.ndarray
    assert type(gluon.utils.split_and_load(images, [mx.cpu()])[0]) is np.ndarray

    class Masked(mx.init.Initializer):
        def _init_weight(self, name, data):
            data[:] = np.arange(2)
            data *= data > 0

    layer = nn.Dense(1, in_units=2)
    layer.initialize(Masked())
    assert layer.weight.data().tolist() == [[0, 1]]
    metric = mx.metric.Accuracy()
    metric.update([np.array([0, 0])], [np.eye(2)])
    assert metric.get()[1] == 0.5


def test_loops_take_and_give_the_same_kind():
    def step(row, total):
        return row.flatten() > 2, total + row.prod()

    block = nn.HybridLambda(lambda F, x: F.contrib.foreach(step, x, F.np.zeros(1)))
    for hybridized in (False, True):
        block.hybridize(hybridized)
        large, total = block(np.array([[1, 2], [3, 4]]))
        assert (large.tolist(), total.tolist()) == ([[False, False], [True, True]], [14])
