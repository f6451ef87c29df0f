"""What programs written for MXNet do in blocks, and the small names that they import."""

import json
import logging
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd, sym
from minigluon.alias import formats, internal
from minigluon.gluon import nn
from minigluon.ndarray.dispatch import function_for


def hybridized(function):
    block = nn.HybridLambda(function)
    block.hybridize()
    return block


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
    block = hybridized(function)
    block(nd.ones((4, 3)))
    block.export(tmp_path / "net")
    imported = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data")
    for rows in (1, 2, 3):
        x = np.arange(rows * 3).reshape(rows, 3)
        for net in (block, imported):
            assert_allclose(net(nd.array(x)).asnumpy(), expected(x), rtol=1e-6)


def test_a_traced_size_of_zero_stays_where_nothing_needs_another():
    block = hybridized(lambda F, x: F.concat(x, F.ones((0, 3)), dim=0))
    assert block(nd.ones((2, 3))).shape == (2, 3)


def test_a_constant_symbol_serves_every_trace():
    kept = {"outside": sym.ones(3) * 2}
    block = hybridized(lambda F, x: x * kept.setdefault("inside", F.arange(3)) + kept["outside"])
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
    block, x = hybridized(lambda F, a, rest: [[a + rest[0]]]), nd.ones(1)
    block(x, [x, None])
    assert formats.in_format.fget(block) == formats.flatten((x, [x, None]), "input")[1]
    assert formats.regroup("abc", formats.in_format.fget(block)) == ["a", ["b", "c"]]
    block.export(tmp_path / "net")
    imported = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", ["data0", "data1"])
    formats.out_format.fset(imported, json.loads(json.dumps(formats.out_format.fget(block))))
    assert imported(x, [x, None])[0][0].asscalar() == 2


def test_internal_operators_have_the_names_of_the_files():
    module, x = internal.module_for(nd, function_for), nd.array([1, 4])
    assert module._plus(x, x).asnumpy().tolist() == [2, 8]
    assert module._rdiv_scalar(x, scalar=2).asnumpy().tolist() == [2, 0.5]
    assert module._MinusScalar(x, 1).asnumpy().tolist() == [0, 3]
    assert module._square_sum(x, axis=0).asscalar() == module._full(1, value=17).asscalar()
    assert not hasattr(module, "_absent")


def test_slice_assignment():
    x = nd.zeros((2, 3))
    assert x.slice_assign(nd.ones((1, 2)), (0, 1), (1, None), ()) is x
    x.slice_assign_scalar(5, (None, 2), (None, None), (None, -2))
    assert x.asnumpy().tolist() == [[5, 1, 5], [5, 0, 5]]
    with pytest.raises(MXNetError, match=r"shape \(1, 2\)"):
        x.slice_assign(nd.ones((1, 1)), (0, 1), (1, None), ())


def test_registry_functions_share_one_table_for_a_base_class():
    class Shape:
        def __init__(self, size=1):
            self.size = size

    @mx.registry.get_alias_func(Shape, "shape")("box")
    @mx.registry.get_register_func(Shape, "shape")
    class Square(Shape):
        pass

    assert mx.registry.get_registry(Shape) == {"square": Square, "box": Square}
    assert mx.registry.get_create_func(Shape, "figure")(figure="Box", size=3).size == 3
    assert mx.registry.get_registry(mx.init.Initializer)["xavier"] is mx.init.Xavier


def test_features_bulk_sizes_and_loggers(tmp_path):
    features = mx.runtime.Features()
    assert features.is_enabled("cuda") == (mx.context.num_gpus() > 0)
    with pytest.raises(RuntimeError, match="one of"):
        features.is_enabled("absent")
    with mx.engine.bulk(7):
        assert mx.engine.set_bulk_size(3) == 7
    assert mx.engine.set_bulk_size(0) == 0
    for _ in range(2):
        logger = mx.log.get_logger("habits", tmp_path / "log", level=logging.INFO)
    logger.info("once")
    logger.handlers.pop().close()
    assert (tmp_path / "log").read_text().count("] once") == 1
    assert pickle.loads(pickle.dumps(mx.cpu(2))) is mx.cpu(2)


def test_the_first_autograd_interface():
    old = mx.contrib.autograd
    gradients, result = old.grad_and_loss(lambda x, y: x * y, 1)(nd.array([2]), nd.array([3]))
    assert [x.asscalar() for x in (*gradients, result)] == [2, 6]
    assert old.grad(nd.square)(nd.array([4]))[0].asscalar() == 8
    with old.train_section():
        assert old.set_is_training(False) and not autograd.is_recording()
        old.set_is_training(True)


def test_a_name_that_is_left_out_says_so():
    assert mx.contrib.nd is nd.contrib and mx.img is mx.image and mx.use_np is mx.util.use_np
    for module, name in (
        (mx, "library"),
        (mx.contrib, "quantization"),
        (mx.contrib.onnx, "import_model"),
    ):
        with pytest.raises(AttributeError, match="left out of minigluon"):
            getattr(module, name)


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


def test_hybridize_takes_mxnets_defaults_and_refuses_a_backend():
    net = small_net()
    net.hybridize(backend=None, clear=True)
    assert net[0]._active
    with pytest.raises(MXNetError, match="backend must be None"):
        net.hybridize(backend="MKLDNN")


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
