"""What programs written for MXNet do in blocks."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from shorthands import block_of

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd, sym
from minigluon.classic.alias import formats
from minigluon.gluon import nn


def small_net():
    net = nn.HybridSequential()
    with net.name_scope():
        net.add(nn.Dense(3, activation="relu"), nn.Dropout(0.5))
    return net


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda F, x: F.where(x, F.ones((0, 3)), F.zeros((0, 3))), lambda x: x != 0),
        (lambda F, x: x + F.exp(F.ones((0, 1))).repeat(3, axis=1), lambda x: x + np.e),
        (lambda F, x: F.concat(x, F.ones((0, 1)), dim=1), lambda x: np.c_[x, np.ones(len(x))]),
    ],
)
def test_a_traced_size_of_zero_takes_the_size_that_fits(function, expected, tmp_path):
    block = block_of(function)
    block(nd.ones((4, 3)))
    block.export(tmp_path / "net")
    imported = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data")
    for rows in (1, 2, 3):
        x = np.arange(rows * 3).reshape(rows, 3)
        for net in (block, imported):
            assert_allclose(net(nd.array(x)).asnumpy(), expected(x), rtol=1e-6)


def test_a_traced_size_of_zero_stays_where_nothing_needs_another():
    block = block_of(lambda F, x: F.concat(x, F.ones((0, 3)), dim=0))
    assert block(nd.ones((2, 3))).shape == (2, 3)


def test_a_constant_symbol_serves_every_trace():
    kept = {"outside": sym.ones(3) * 2}
    block = block_of(lambda F, x: x * kept.setdefault("inside", F.arange(3)) + kept["outside"])
    assert block(nd.ones(3)).asnumpy().tolist() == [2, 3, 4]
    with autograd.record():
        assert block(nd.ones(3) * 2).asnumpy().tolist() == [2, 4, 6]


def test_save_and_load_match_children_by_position(tmp_path):
    def build():
        net = nn.Sequential()
        for layer in (small_net(), nn.Dense(2)):
            net.register_child(layer, layer.name)  # Which differs each time.
        return net

    saved, loaded, x = build(), build(), nd.ones((2, 4))
    saved.initialize()
    saved[0].hybridize()
    expected = saved(x)
    saved.save(tmp_path / "net")
    loaded.load(tmp_path / "net")
    assert_array_equal(loaded(x).asnumpy(), expected.asnumpy())
    assert loaded[0]._active and not loaded[1]._active
    with pytest.raises(MXNetError, match="does not describe a tree like this"):
        small_net().load(tmp_path / "net")


def test_an_operator_hook_sees_the_values_of_the_same_run():
    net, seen = small_net(), {}
    net.initialize(mx.init.One())
    net.register_op_hook(lambda name, op, x: seen.update({name.removeprefix(net.prefix): (op, x)}))
    net.hybridize()
    with autograd.record():
        y = net(nd.ones((8, 2)))
    y.backward()
    assert [op for op, _ in seen.values()] == ["FullyConnected", "Activation", "Dropout"]
    assert_array_equal(seen["dropout0_fwd_output"][1].asnumpy(), y.asnumpy())
    assert_array_equal(net[0].bias.grad().asnumpy(), y.sum(axis=0).asnumpy() / 2)
    net.register_op_hook(lambda name, op, x: seen.update({name: x}), monitor_all=True)
    net(nd.ones((1, 2)))
    assert seen[net.prefix + "dense0_fwd_weight"].shape == (3, 2)


def test_clearing_a_childs_graph_reaches_its_parent():
    factor = [2]
    net = nn.HybridSequential()
    net.add(nn.HybridLambda(lambda F, x: x * factor[0]))
    net.hybridize()
    net(nd.ones(1))
    factor[0] = 5
    net[0]._clear_cached_op()
    assert net(nd.ones(1)).asscalar() == 5


def test_infer_type_and_reset_ctx():
    net = small_net()
    net.initialize()
    net.infer_type(nd.ones((2, 4)))
    with pytest.raises(MXNetError, match="float64"):
        net.infer_type(nd.ones((2, 4), dtype="float64"))
    block = gluon.SymbolBlock(net(sym.var("data")), sym.var("data"), net.collect_params())
    block.reset_ctx(mx.cpu(1))
    assert block(nd.ones((2, 4), ctx=mx.cpu(1))).context == mx.cpu(1)


def test_formats_carry_the_nesting_over_an_export(tmp_path):
    block, x = block_of(lambda F, a, rest: [[a + rest[0]]]), nd.ones(1)
    block(x, [x, None])
    assert formats.in_format.fget(block) == formats.flatten((x, [x, None]), "input")[1]
    assert formats.regroup("abc", formats.in_format.fget(block)) == ["a", ["b", "c"]]
    block.export(tmp_path / "net")
    imported = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", ["data0", "data1"])
    formats.out_format.fset(imported, json.loads(json.dumps(formats.out_format.fget(block))))
    assert imported(x, [x, None])[0][0].asscalar() == 2


@pytest.mark.parametrize("hybrid", [False, True])
def test_a_parameter_may_give_blocks_a_changed_copy(hybrid):
    class Doubled(gluon.Parameter):
        def data(self, ctx=None):
            return super().data(ctx) * 2

    net = nn.Dense(1, in_units=1, use_bias=False)
    net.weight = Doubled("weight", shape=(1, 1), init="ones")
    net.initialize()
    net.hybridize(hybrid)
    with autograd.record():
        y = net(nd.array([[3]]))
    y.backward()
    assert y.asscalar() == net.weight.grad().asscalar() == 6


def test_hybridize_takes_mxnets_hints_and_refuses_a_backend_that_changes_results():
    net = small_net()
    net.hybridize(backend=None, clear=True)
    assert net[0]._active
    net.hybridize(backend="MKLDNN", backend_opts={})
    with pytest.raises(MXNetError, match="backend must be None"):
        net.hybridize(backend="MKLDNN_QUANTIZE")


def test_save_and_load_serve_blocks_that_choose_their_own_keys(tmp_path):
    def build():
        net = nn.Sequential()
        for layer in (gluon.rnn.LSTM(2, bidirectional=True), nn.Recompute(nn.Dense(2))):
            net.register_child(layer, layer.name)
        return net

    saved, loaded, x = build(), build(), nd.ones((2, 3, 4))
    saved.initialize()
    expected, keys = saved(x), list(loaded._children)
    saved.save(tmp_path / "net")
    loaded.load(tmp_path / "net")
    assert_array_equal(loaded(x).asnumpy(), expected.asnumpy())
    assert list(loaded._children) == keys
