"""`HybridBlock.export` and `SymbolBlock`."""

import copy
import json
import pickle

import numpy as np
import pytest
from shape_readers import READING_SHAPES

import minigluon as mx
from minigluon import autograd, gluon, nd, sym
from minigluon.gluon import nn, rnn
from minigluon.support import config

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def sample(*shape):
    return nd.array(np.random.RandomState(sum(shape)).randn(*shape))


def close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape and actual.dtype == expected.dtype
    np.testing.assert_allclose(actual.asnumpy(), expected.asnumpy(), tolerance, tolerance)


def chain(*layers):
    mx.random.seed(0)
    net = nn.HybridSequential()
    net.add(*layers)
    net.initialize(mx.init.Xavier())
    return net


@pytest.fixture
def reloaded(tmp_path):
    def reload(net, *inputs, **options):
        net.hybridize()
        net(*inputs)
        net.export(tmp_path / "net", 7, **options)
        names = [f"data{i}" for i in range(len(inputs))] if len(inputs) > 1 else "data"
        files = tmp_path / "net-symbol.json", tmp_path / "net-0007.params"
        return gluon.SymbolBlock.imports(files[0], names, files[1])

    return reload


def convolutional():
    norms = nn.BatchNorm(), nn.BatchNorm(scale=False)
    return chain(nn.Conv2D(4, 3), *norms, nn.Dropout(0.3), nn.GlobalAvgPool2D(), nn.Dense(2))


@pytest.mark.parametrize("hybridized", [True, False])
def test_an_imported_network_trains_as_the_original_does(reloaded, hybridized):
    net = convolutional()
    loaded = reloaded(net, sample(2, 3, 5, 5))
    loaded.hybridize(hybridized)
    x = sample(4, 3, 6, 7)  # The sizes are free.
    for block in net, loaded:
        mx.random.seed(1)
        trainer = gluon.Trainer(block.collect_params(), "sgd", {"learning_rate": 0.5})
        with autograd.record():
            loss = block(x).square()
        loss.backward()
        trainer.step(4)
    assert sorted(loaded.collect_params()) == sorted(net.collect_params())
    for name, parameter in net.collect_params().items():
        close(loaded.params[name].data(), parameter.data())
        assert loaded.params[name].grad_req == parameter.grad_req
    close(loaded(x), net(x))


def test_statistics_are_saved_as_auxiliary_states(reloaded, tmp_path):
    reloaded(chain(nn.BatchNorm(prefix="n_")), sample(2, 3))
    keys = ["arg:n_beta", "arg:n_gamma", "aux:n_running_mean", "aux:n_running_var"]
    assert sorted(nd.load(tmp_path / "net-0007.params")) == keys


def test_a_shared_layer_stays_shared(reloaded):
    class Twin(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.first = nn.Dense(3, use_bias=False)
            self.second = nn.Dense(3, use_bias=False, params=self.first.params)

        def forward(self, left, right):
            return self.first(left), [self.first(right) * self.second(left)]

    net, inputs = Twin(), (sample(2, 4), sample(2, 4) + 1)
    net.initialize()
    loaded = reloaded(net, *inputs)
    (weight,) = loaded.collect_params().values()
    with autograd.record():
        results = loaded(*inputs)[1], net(*inputs)[1][0]
    autograd.backward(results)
    close(weight.grad(), net.first.weight.grad())


class Unrolled(gluon.HybridBlock):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def hybrid_forward(self, F, x):
        return self.cell.unroll(4, x, merge_outputs=True)[0]


@pytest.mark.parametrize(
    "make", [lambda: rnn.LSTM(3, 2, bidirectional=True), lambda: Unrolled(rnn.GRUCell(3))]
)
def test_recurrent_blocks_export_with_a_free_batch_size(reloaded, make):
    net = chain(make())
    close(reloaded(net, sample(2, 4, 5))(sample(3, 4, 5)), net(sample(3, 4, 5)))


KEYS = [
    *(0, -1, ..., np.s_[:, 1], np.s_[..., ::-1], np.s_[None, ..., None], np.s_[0, 0, 0]),
    *(np.s_[:, None, -1, 1:99:2], np.s_[:, [2, -1]], np.s_[:, 1, [0, 1]], np.s_[0, :, [1, 2]]),
    *(np.s_[:, [[0], [1]], [1, 2, -1]], np.s_[[0], :, [1, 2]], np.s_[..., [1, 0], None]),
]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing_exports_with_free_sizes(reloaded, key):
    loaded = reloaded(nn.HybridLambda(lambda F, x: x[key]), sample(2, 3, 4))
    close(loaded(sample(3, 4, 5)), sample(3, 4, 5)[key])


def test_captured_arrays_become_frozen_parameters(reloaded):
    steps = nd.array([1, 2, 3], dtype="int32")
    net = nn.HybridLambda(lambda F, x: x * steps.astype("float32") + nd.array([5]), prefix="c_")
    loaded = reloaded(net, sample(2, 3))
    described = [(name, x.dtype, x.grad_req) for name, x in loaded.collect_params().items()]
    assert described == [("c_constant0", "int32", "null"), ("c_constant1", "float32", "null")]
    close(loaded(sample(4, 3)), net(sample(4, 3)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", READING_SHAPES)
def test_code_that_computes_with_sizes_leaves_them_free(reloaded, name):
    loaded = reloaded(nn.HybridLambda(READING_SHAPES[name]), sample(3, 5, 4))
    for shape in [(2, 7, 4), (1, 2, 8), (6, 4, 2)]:
        close(loaded(sample(*shape)), READING_SHAPES[name](nd, sample(*shape)))


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: x + 1 if x.shape[1] > 1 else x,
        lambda F, x: x + 1 if x.shape[1] == 9 else x,
        lambda F, x: x[:, :8] / x[:, :8].shape[1],
        lambda F, x: x[:, -2:] / x[:, -2:].shape[1],
        lambda F, x: F.softmax(x, temperature=x.shape[1]),
        lambda F, x: F.contrib.foreach(lambda row, s: (row / x.shape[1], s), x, [])[0],
    ],
)
def test_a_size_that_a_file_cannot_follow_is_fixed_alone(reloaded, function):
    with pytest.warns(UserWarning, match=r"only for inputs of shape \(0, 5\)"):
        loaded = reloaded(nn.HybridLambda(function), sample(3, 5))
    close(loaded(sample(4, 5)), function(nd, sample(4, 5)))


def test_code_that_needs_a_size_fixes_it(reloaded):
    with pytest.warns(UserWarning, match=r"only for inputs of shape \(2, 0\)"):
        loaded = reloaded(nn.HybridLambda(lambda F, x: x / len(x)), sample(2, 3))
    close(loaded(sample(2, 5)), sample(2, 5) / 2)
    with pytest.raises(mx.MXNetError, match=r"data must have shape \(2, 0\), got \(4, 3\)"):
        loaded(sample(4, 3))


def test_code_that_reads_only_dtype_and_rank_leaves_them_free(reloaded):
    def function(F, x):
        y = x.sum(axis=x.ndim - 1)
        y += F.ones(1, dtype=x.dtype)
        return y

    loaded = reloaded(nn.HybridLambda(function), sample(2, 3))
    close(loaded(sample(4, 5)), function(nd, sample(4, 5)))


def test_the_graph_is_that_of_prediction_after_a_training_call(tmp_path):
    net = nn.HybridLambda(lambda F, x: F.sin(x) if autograd.is_training() else F.cos(x))
    net.hybridize()
    with autograd.record():
        net(sample(2))
        net.export(tmp_path / "net")
    assert json.loads((tmp_path / "net-symbol.json").read_text())["nodes"][-1]["op"] == "cos"


def test_dropout_that_is_forced_on_stays_on(reloaded):
    def function(F, x):
        with autograd.train_mode():
            return F.Dropout(x, p=1)

    close(reloaded(nn.HybridLambda(function), sample(3))(sample(3)), nd.zeros(3))


def test_export_works_under_the_naive_engine(reloaded):
    net = chain(nn.Dense(2))
    with config.override(naive=True):
        close(reloaded(net, sample(2, 3))(sample(4, 3)), net(sample(4, 3)))


def test_dtypes_come_from_the_file_and_casting_spares_batch_norm(reloaded):
    net, x = convolutional(), sample(2, 3, 5, 5).astype("float16")
    net.cast("float16")
    loaded = reloaded(net, x)
    close(loaded(x), net(x))
    loaded.cast("float64")
    assert loaded(x.astype("float64")).dtype == np.float64
    loaded.cast("float16")
    assert all(loaded.params[name].dtype == x.dtype for name, x in net.collect_params().items())


@pytest.mark.parametrize("stored_narrow", [False, True])
def test_a_block_in_mixed_precision_keeps_its_casts(reloaded, stored_narrow):
    net, x = chain(nn.Dense(4), nn.HybridLambda("softmax"), nn.Dense(2)), sample(2, 3)
    net(x)
    mixed = mx.contrib.amp.convert_hybrid_block(net, cast_optional_params=stored_narrow)
    close(reloaded(mixed, x)(x), mixed(x))


def test_a_symbol_block_nests_exports_and_copies(reloaded):
    x = sample(2, 3)
    inner = reloaded(chain(nn.Dense(4), nn.BatchNorm()), x)
    head = nn.Dense(2)
    head.initialize()
    outer = nn.HybridSequential()
    outer.add(inner, head)
    close(reloaded(outer, x)(x), head(inner(x)))
    close(reloaded(inner, x)(x), inner(x))
    assert outer(sym.var("x")).infer_shape(x=(5, 3))[1] == [(5, 2)]
    for twin in copy.deepcopy(outer), pickle.loads(pickle.dumps(outer)):
        close(twin(x), outer(x))


def test_a_cut_graph_shares_the_parameters_that_it_is_given(tmp_path):
    net, data = chain(nn.Dense(4, prefix="a_"), nn.Dense(2, prefix="b_")), sym.var("data")
    cut = gluon.nn.SymbolBlock(
        net(data).get_internals()["a_fwd_output"], data, net.collect_params()
    )
    close(cut(sample(2, 3)), net[0](sample(2, 3)))
    assert list(cut.collect_params().values()) == [net[0].weight, net[0].bias]
    cut.save_parameters(tmp_path / "cut.params")
    assert sorted(nd.load(tmp_path / "cut.params")) == ["bias", "weight"]


def test_a_symbol_block_settles_weights_and_open_zeros_for_each_batch():
    data = sym.var("data")
    state = sym.FullyConnected(sym.ones((0, 4)), num_hidden=3, no_bias=True, name="h")
    block = gluon.SymbolBlock(sym.BatchNorm(sym.elemwise_add(data, state), eps=0), data)
    block.initialize(mx.init.One())
    for batch in 2, 1:
        close(block(nd.zeros((batch, 3))), nd.full((batch, 3), 5))
    with autograd.record():
        loss = block(sample(2, 3))
    loss.backward()
    gluon.Trainer(block.collect_params(), "sgd").step(1)  # The fixed gamma is not stale.


@pytest.mark.parametrize(
    "options, scale",
    [
        ({"grad_scale": 3}, 3),
        ({"normalization": "batch"}, 1 / 3),
        ({"normalization": "valid", "use_ignore": True, "ignore_label": 1}, [[0.5], [0], [0.5]]),
        ({"out_grad": True}, 10),
        ({"smooth_alpha": 0.3}, 1),
    ],
)
def test_softmax_output_sends_back_the_gradient_of_its_loss(options, scale):
    x, label = sample(3, 4), nd.array([0, 1, 3])
    x.attach_grad()
    with autograd.record():
        result = nd.SoftmaxOutput(x, label, **options)
    result.backward(nd.full((3, 4), 10))
    alpha = options.get("smooth_alpha", 0)
    close(x.grad, (x.softmax() - label.one_hot(4, 1 - alpha, alpha / 3)) * nd.array(scale))


def _assigning(F, x):
    _STATE[:] = x
    return x


_STATE = nd.zeros((2, 3))


def test_what_a_file_cannot_hold_is_refused(reloaded, tmp_path):
    with pytest.raises(mx.MXNetError, match="assigns to"):
        reloaded(nn.HybridLambda(_assigning), sample(2, 3))
    assert not list(tmp_path.iterdir())


def test_misuse_is_named(reloaded, tmp_path):
    net, x = chain(nn.Dense(2)), sample(2, 3)
    with pytest.raises(mx.MXNetError, match="Call hybridize"):
        net.export(tmp_path / "net")
    with pytest.raises(mx.MXNetError, match=r"takes an array for each of \['data'\]"):
        reloaded(net, x)(x, x)
    with pytest.raises(mx.MXNetError, match="no input 'image'"):
        gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "image")
    with pytest.raises(mx.MXNetError, match="inputs must be variables"):
        gluon.SymbolBlock(sym.var("x"), sym.var("x") + 1)
    with pytest.raises(mx.MXNetError, match="outputs must be symbols"):
        gluon.SymbolBlock(x, sym.var("x"))


def test_a_weighted_loss_keeps_its_sizes_free(reloaded):
    loss, weights = gluon.loss.L2Loss(), sample(5, 1)
    loaded = reloaded(loss, sample(2, 3), sample(3, 2), sample(2, 1))
    inputs = sample(5, 3), sample(5, 3) * 2, weights
    close(loaded(*inputs), loss(*inputs))
    variables = [sym.var(name) for name in "abc"]
    close(gluon.SymbolBlock(loss(*variables), variables)(*inputs), loss(*inputs))


@pytest.mark.parametrize(
    "lookup",
    [lambda F, x, i: x[:, i], lambda F, x, i: F.np.take(x.as_np_ndarray(), i.as_np_ndarray(), 1)],
    ids=["subscript", "np.take"],
)
def test_an_index_out_of_range_still_raises_after_export(tmp_path, lookup):
    net, x = nn.HybridLambda(lookup), nd.array([[1, 2, 3]])
    net.hybridize()
    net(x, nd.array([0]))
    for name in ("first", "again"):
        net.export(tmp_path / name)
        net = gluon.SymbolBlock.imports(tmp_path / f"{name}-symbol.json", ["data0", "data1"])
        found = net(x, nd.array([-1, 1]))
        assert (type(found), found.asnumpy().tolist()) == (nd.NDArray, [[3, 2]])
        with pytest.raises(mx.MXNetError, match="outside the range"):
            net(x, nd.array([3]))
