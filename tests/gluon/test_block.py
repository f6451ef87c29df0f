"""Blocks as trees: names, registration, hooks, copies and summaries."""

import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from shorthands import times_traced

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.gluon import nn


class Pair(gluon.HybridBlock):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        with self.name_scope():
            self.first = nn.Dense(3, activation="tanh")
            self.second = nn.Dense(3)

    def hybrid_forward(self, F, x):
        return self.second(self.first(x))


def in_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def ready_pair(hybridize=False):
    net = Pair()
    net.initialize(mx.init.Normal(1))
    net.hybridize(hybridize)
    net(nd.ones((2, 3)))
    return net


def test_names_count_by_alias_and_by_scope():
    def build():
        net = nn.HybridSequential()
        with net.name_scope():
            net.add(nn.Conv2D(1, 1), nn.Conv1DTranspose(1, 1), nn.MaxPool2D())
            net.add(nn.Activation("relu"), Pair(), nn.Dense(1, prefix="out_"))
        return [net, *net, net[4].first.act, nn.Dense(1), nn.Dense(1)]

    inner = ["conv0", "conv1", "pool0", "relu0", "pair0", "out", "pair0_dense0_tanh"]
    assert [block.name for block in in_new_thread(build)] == [
        "hybridsequential0",
        *(f"hybridsequential0_{name}" for name in inner),
        "dense0",
        "dense1",
    ]


def test_an_empty_prefix_leaves_counting_to_the_outer_scope():
    outer = nn.Block(prefix="outer_")
    with outer.name_scope():
        nn.Dense(1)
        with nn.Block(prefix="").name_scope():
            assert nn.Dense(1).weight.name == "outer_dense1_weight"


def test_a_scope_ends_on_an_error_and_is_unseen_by_other_threads():
    with pytest.raises(KeyError), nn.Block(prefix="outer_").name_scope():
        assert in_new_thread(lambda: nn.Dense(1).name) == "dense0"
        raise KeyError
    assert nn.Dense(1, prefix="alone_").name == "alone"


def test_params_argument_shares_a_whole_tree():
    original = Pair(prefix="original_")
    twin = Pair(prefix="twin_", params=original.collect_params())
    assert twin.second.name == "twin_dense1"
    assert list(twin.collect_params().values()) == list(original.collect_params().values())


def test_select_matches_from_the_start_of_the_name():
    net = Pair(prefix="net_")
    assert list(net.collect_params(".*bias")) == ["net_dense0_bias", "net_dense1_bias"]
    assert not list(net.collect_params("bias"))
    with pytest.raises(mx.MXNetError, match="select"):
        net.collect_params("*bias")


def test_replacing_or_deleting_an_attribute_updates_the_tree():
    net = Pair()
    net.first = nn.PReLU()
    assert list(net._collect_params_with_prefix()) == [
        "first.alpha",
        "second.weight",
        "second.bias",
    ]
    net.first = None
    del net.second.bias
    assert list(net.collect_params().values()) == [net.second.weight]


def test_a_parameter_assigned_directly_is_collected():
    block = nn.Block()
    block.scale = gluon.Parameter("scale", shape=2, init="ones")
    block.initialize()
    block.cast("float64")
    assert block.scale.data().dtype == np.float64


@pytest.mark.parametrize("hybridize", [False, True])
def test_assigning_a_parameter_ties_weights(hybridize):
    net = ready_pair(hybridize)
    net.second.weight = net.first.weight
    weight = net.first.weight.data().asnumpy()
    expected = np.tanh(np.ones((1, 3)) @ weight.T) @ weight.T
    np.testing.assert_allclose(net(nd.ones((2, 3))).asnumpy()[:1], expected, atol=1e-5)
    assert len(net.collect_params()) == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.second.bias.set_data(nd.ones(3)),
        lambda net: net.initialize(mx.init.One(), force_reinit=True),
        lambda net: setattr(net.first, "act", nn.Activation("relu")),
        lambda net: setattr(net.first, "act", None),
    ],
    ids=["set_data", "force_reinit", "new child", "no child"],
)
def test_a_hybridized_block_sees_later_changes(change):
    net, x = ready_pair(hybridize=True), nd.ones((2, 3))
    before = net(x).asnumpy()
    change(net)
    after = net(x).asnumpy()
    net.hybridize(False)
    assert not np.allclose(before, after)
    np.testing.assert_allclose(after, net(x).asnumpy(), atol=1e-5)


def test_a_hybridized_block_follows_cast_and_reset_ctx():
    net = ready_pair(hybridize=True)
    expected = net(nd.ones((2, 3))).asnumpy()
    net.cast("float64")
    net.collect_params().reset_ctx([mx.cpu(1), mx.cpu(2)])
    for context in mx.cpu(1), mx.cpu(2):
        output = net(nd.ones((2, 3), ctx=context, dtype="float64"))
        assert (output.context, output.dtype) == (context, np.float64)
        np.testing.assert_allclose(output.asnumpy(), expected, atol=1e-5)


@pytest.mark.parametrize("hybridize", [False, True])
def test_set_data_inside_forward_happens_on_every_call(hybridize):
    class Total(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.total = self.params.get("total", shape=1, init="zeros", grad_req="null")

        def forward(self, x):
            self.total.set_data(self.total.data() + x)
            return x * 2

    block = Total()
    block.initialize()
    block.hybridize(hybridize)
    for amount in 1, 10, 100:
        block(nd.array([amount]))
    assert block.total.data().asscalar() == 111


def test_a_hook_added_to_a_traced_child_sees_the_next_call():
    net, outputs = ready_pair(hybridize=True), []
    net.first.register_forward_hook(lambda block, inputs, output: outputs.append(type(output)))
    net(nd.ones((2, 3)))
    assert outputs == [nd.NDArray]


def test_blocks_in_a_plain_container_draw_a_warning_until_registered():
    block = nn.Block()
    block.layers = {"hidden": [nn.Dense(1)]}
    with pytest.warns(UserWarning, match="Block.layers"):
        block.collect_params()
    block.register_child(block.layers["hidden"][0])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(block.collect_params()) == 2


def test_slips_in_building_a_tree_are_explained():
    class Forgetful(gluon.Block):
        def __init__(self):
            self.dense = nn.Dense(1)

    net = Pair()
    with pytest.raises(mx.MXNetError, match=r"super\(\).__init__"):
        Forgetful()
    with pytest.raises(mx.MXNetError, match="contains"):
        net.first.parent = net
    with pytest.raises(mx.MXNetError, match="must be a Block"):
        nn.Sequential().add([nn.Dense(1)])
    with pytest.raises(mx.MXNetError, match="params must be a ParameterDict"):
        nn.Dense(1, params=net.first.weight)


def test_hooks_run_around_forward_until_detached():
    events, layer = [], nn.Lambda(lambda x: x + 1)
    before = layer.register_forward_pre_hook(lambda *seen: events.append(seen))
    with layer.register_forward_hook(lambda *seen: events.append(seen) or "ignored"):
        assert layer(1) == 2
    before.detach()
    before.detach()
    layer(5)
    assert events == [(layer, (1,)), (layer, (1,), 2)]


def test_a_hook_may_detach_itself():
    calls, layer = [], nn.Lambda(abs)
    handle = layer.register_forward_hook(lambda *_: (calls.append(1), handle.detach()))
    layer(1)
    layer(1)
    assert calls == [1]


def test_apply_visits_children_first():
    net, visited = Pair(), []
    assert net.apply(visited.append) is net
    assert visited == [net.first.act, net.first, net.second, net]


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_computes_the_same_and_trains_on_its_own(clone, hybridize):
    net, x = ready_pair(hybridize), nd.ones((2, 3))
    net.second.weight = net.first.weight
    expected = net(x).asnumpy()
    twin = clone(net)
    assert twin.second.weight is twin.first.weight
    with autograd.record():
        output = twin(x)
    output.backward()
    np.testing.assert_allclose(output.asnumpy(), expected, atol=1e-5)
    assert twin.second.bias.grad().asnumpy().tolist() == [2, 2, 2]
    gluon.Trainer(twin.collect_params(), "sgd", {"learning_rate": 1}).step(1)
    assert not net.second.bias.grad().asnumpy().any()
    np.testing.assert_array_equal(net(x).asnumpy(), expected)


def test_a_block_that_waits_for_shapes_pickles():
    net = Pair()
    net.initialize()
    assert pickle.loads(pickle.dumps(net))(nd.ones((2, 5))).shape == (2, 3)


@pytest.mark.parametrize("container", [nn.Sequential, nn.HybridSequential])
def test_containers_index_like_lists(container):
    class Named(container):
        def __init__(self, label):
            super().__init__()
            self.label = label

    net, layers = Named("body"), [nn.Dense(size) for size in (1, 2, 3)]
    net.add(*layers)
    part = net[1:]
    assert (len(net), net[-1], list(net)) == (3, layers[2], layers)
    assert (type(part), part.label, list(part)) == (Named, "body", layers[1:])
    with pytest.raises(IndexError, match="3 blocks"):
        net[3]


def test_hybridize_reaches_hybrid_blocks_inside_plain_ones():
    net = nn.Sequential()
    net.add(nn.Lambda("relu"), nn.HybridLambda(lambda F, x: x + 1))
    net.hybridize()
    assert net(nd.array([-1])).asscalar() == 1
    assert times_traced(net[1]) == 1


def test_repr_shows_the_tree_with_learned_sizes():
    net = nn.Sequential()
    net.add(ready_pair(), nn.Conv2DTranspose(4, 3, 2, groups=2, in_channels=6, use_bias=False))
    assert repr(net).splitlines() == [
        "Sequential(",
        "  (0): Pair(",
        "    (first): Dense(3 -> 3, Activation(tanh))",
        "    (second): Dense(3 -> 3, linear)",
        "  )",
        "  (1): Conv2DTranspose(6 -> 4, kernel_size=(3, 3), stride=(2, 2), groups=2, bias=False)",
        ")",
    ]


@pytest.mark.parametrize("hybridize", [False, True])
def test_summary_lists_calls_and_counts_shared_parameters_once(hybridize, capsys):
    net, dense = nn.HybridSequential(), nn.Dense(3)
    net.add(dense, nn.BatchNorm(), dense, nn.HybridLambda(lambda F, x: x))
    net.initialize()
    net.hybridize(hybridize)
    net.summary(nd.ones((2, 3)))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[3:8] == [
        "Input (2, 3) 0",
        "Dense-1 (2, 3) 12",
        "BatchNorm-2 (2, 3) 12",
        "Dense-3 (2, 3) 12",
        "HybridLambda-4 (2, 3) 0",
    ]
    assert [line.split()[-1] for line in lines[10:15]] == ["36", "30", "6", "12", "24"]
    assert not dense._forward_hooks
    net(nd.ones((2, 3)))
    assert times_traced(net) == hybridize


def test_summary_counts_a_scalar_and_a_wrapped_cell_once(capsys):
    cell = gluon.rnn.ResidualCell(gluon.rnn.RNNCell(2))
    with mx.np_shape():
        cell.gain = gluon.Parameter("gain", shape=())
    cell.hybrid_forward = lambda F, x, states, gain: cell.base_cell(x, states)
    cell.initialize()
    cell.summary(nd.ones((1, 2)), cell.begin_state(1))
    assert "Total params: 13\n" in capsys.readouterr().out


@pytest.mark.parametrize("member", [lambda: nn.Dense(1), lambda: gluon.Parameter("w")])
def test_plain_data_replaces_a_child_or_a_parameter(member):
    block = gluon.Block()
    block.part = member()
    block.part = (2,)  # MXNet refuses this, and so does the alias.
    assert block.part == (2,) and not block.collect_params()
