"""Saving a block's parameters, and loading all of them or none."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import nd
from minigluon.gluon import nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.params"


def network(units=3):
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Dense(2), nn.BatchNorm(), nn.Dense(units))
    return net


def ready(units=3, ctx=None):
    net = network(units)
    net.initialize(mx.init.Normal(1), ctx=ctx)
    net(nd.ones((2, 4)))
    return net


def contents(net):
    return [parameter._reduce().asnumpy().tolist() for parameter in net.collect_params().values()]


def test_keys_are_attribute_paths(path):
    ready().save_parameters(path)
    statistics = ["1.gamma", "1.beta", "1.running_mean", "1.running_var"]
    assert list(nd.load(path)) == ["0.weight", "0.bias", *statistics, "2.weight", "2.bias"]


def save_exported(net, path):
    roles = {"null": "aux:", "write": "arg:"}
    nd.save(path, {roles[p.grad_req] + p.name: p.data() for p in net.collect_params().values()})


@pytest.mark.parametrize(
    "save",
    [
        nn.Block.save_parameters,
        nn.Block.save_params,
        lambda net, path: net.collect_params().save(path),
        save_exported,
    ],
    ids=["paths", "short names", "full names", "exported"],
)
def test_every_kind_of_key_loads_into_a_new_block(save, path):
    source, target = ready(), network()
    save(source, path)
    target.load_parameters(path)
    assert contents(target) == contents(source)


def test_loading_writes_in_place_so_a_hybridized_block_follows(path):
    source, target, x = ready(), ready(), nd.ones((2, 4))
    target.hybridize()
    target(x)
    array = target[0].weight.data()
    source.save_parameters(path)
    target.load_parameters(path)
    assert target[0].weight.data() is array
    np.testing.assert_allclose(target(x).asnumpy(), source(x).asnumpy(), atol=1e-5)


def test_parameters_stay_on_their_contexts_unless_ctx_is_given(path):
    ready().save_parameters(path)
    net = network()
    net.initialize(ctx=[mx.cpu(1), mx.cpu(2)])
    net.load_parameters(path)
    assert net.collect_params().list_ctx() == [mx.cpu(1), mx.cpu(2)]
    net.load_parameters(path, ctx=mx.cpu(3))
    assert net.collect_params().list_ctx() == [mx.cpu(3)]


def test_copies_that_drifted_apart_are_saved_as_their_mean(path):
    net = ready(ctx=[mx.cpu(0), mx.cpu(1)])
    net[1].running_var.data(mx.cpu(1))[:] = 3
    net.save_parameters(path)
    assert nd.load(path)["1.running_var"].asnumpy().tolist() == [2, 2]


def test_a_mismatch_lists_every_fault_and_changes_nothing(path):
    ready(units=5).save_parameters(path)
    arrays = nd.load(path)
    arrays["surplus"] = arrays.pop("1.beta")
    nd.save(path, arrays)
    net = ready()
    before = contents(net)
    with pytest.raises(mx.MXNetError) as caught:
        net.load_parameters(path)
    assert isinstance(caught.value, AssertionError)
    for part in "net.params", "2.weight", "(5, 2)", "(3, 2)", "1.beta (2,)", "surplus (2,)":
        assert part in str(caught.value)
    assert contents(net) == before


def test_a_failed_load_leaves_unknown_shapes_unknown(path):
    ready(units=5).save_parameters(path)
    net = network()
    with pytest.raises(mx.MXNetError):
        net.load_parameters(path)
    assert net[0].weight.shape == (2, 0)


def test_missing_and_extra_each_need_their_own_option(path):
    nd.save(path, {"0.bias": nd.array([7, 8]), "surplus": nd.ones(1)})
    net = ready()
    with pytest.raises(mx.MXNetError, match="ignore_extra"):
        net.load_parameters(path, allow_missing=True)
    with pytest.raises(mx.MXNetError, match="allow_missing"):
        net.load_parameters(path, ignore_extra=True)
    net.load_parameters(path, allow_missing=True, ignore_extra=True)
    assert net[0].bias.data().asnumpy().tolist() == [7, 8]


@pytest.mark.parametrize(("source", "dtype"), [("current", np.float32), ("saved", np.float64)])
def test_another_dtype_needs_cast_dtype(source, dtype, path):
    saved, net = ready(), ready()
    saved.cast("float64")
    saved.save_parameters(path)
    with pytest.raises(mx.MXNetError, match=r"float64.*float32.*cast_dtype"):
        net.load_parameters(path, dtype_source=source)
    net.load_parameters(path, cast_dtype=True, dtype_source=source)
    weight = net[0].weight
    assert weight.dtype == weight.data().dtype == weight.grad().dtype == dtype
    assert contents(net) == contents(saved)


def tied(in_units=0):
    net, first = nn.HybridSequential(), nn.Dense(2, use_bias=False, in_units=in_units)
    net.add(first, nn.Dense(2, use_bias=False, params=first.params))
    return net


def test_deduplicate_writes_a_shared_parameter_once(path):
    source, target = tied(in_units=2), tied()
    source.initialize()
    source.save_parameters(path, deduplicate=True)
    target.load_parameters(path)
    assert list(nd.load(path)) == ["1.weight"]
    assert contents(target) == contents(source)


def test_two_shapes_for_one_shared_parameter_are_refused(path):
    nd.save(path, {"0.weight": nd.ones((2, 3)), "1.weight": nd.ones((2, 2))})
    net = tied()
    with pytest.raises(mx.MXNetError, match=r"same parameter as 0\.weight"):
        net.load_parameters(path)
    assert net[0].weight.shape == (2, 0)


def test_a_failed_save_keeps_the_old_file(path):
    ready().save_parameters(path)
    before = path.read_bytes()
    with pytest.raises(mx.MXNetError, match="not been initialized"):
        network().save_parameters(path)
    assert path.read_bytes() == before


class Scattered(nn.HybridBlock):
    """It has a parameter in each place where one can be, all with the same value."""

    def __init__(self, value):
        super().__init__()
        self.dense = nn.Dense(1, use_bias=False, in_units=1)
        self.params.get("scale", shape=1)
        self.params.get("never_used", shape=0, allow_deferred_init=True)
        self.others = {"heads": [nn.Dense(1, use_bias=False, in_units=1), self.dense]}
        self.others["own"] = mx.gluon.Parameter("own", shape=1)
        for parameter in self.everything():
            parameter.initialize(mx.init.Constant(value))

    def everything(self):
        head = self.others["heads"][0]
        return [self.dense.weight, self.params.get("scale"), head.weight, self.others["own"]]

    def numbers(self):
        return [parameter.data().asscalar() for parameter in self.everything()]


def inside(block):
    net = nn.HybridSequential()
    net.add(block)
    block.owner = [net]
    return net


@pytest.mark.filterwarnings("error")
def test_parameters_that_are_no_attributes_are_saved_too(path):
    inside(nn.Recompute(Scattered(7))).save_parameters(path)
    keys = ["0.dense.weight", "0.others.heads.0.weight", "0.others.own", "0.params.scale"]
    assert sorted(nd.load(path)) == keys
    inside(other := Scattered(1)).load_parameters(path)
    assert other.numbers() == [7] * 4

    Scattered(3).save(path)
    other.load(path)
    assert other.numbers() == [3] * 4


def test_a_part_does_not_save_the_owner_that_it_points_to(path):
    net = inside(part := nn.Flatten())
    net.add(Scattered(1))
    part.save_parameters(path)
    assert not nd.load(path)


def test_a_file_without_them_still_loads(path):
    nd.save(path, {"dense.weight": nd.full((1, 1), 7)})
    block = Scattered(1)
    with pytest.warns(UserWarning, match="stay as they are:\n  params.scale"):
        block.load_parameters(path)
    assert block.numbers() == [7, 1, 1, 1]


def test_a_block_without_parameters_round_trips(path):
    nn.Flatten().save_parameters(path)
    nn.Flatten().load_parameters(path)
    with pytest.raises(mx.MXNetError, match="were not saved"):
        network().load_parameters(path)


def test_a_file_without_names_is_refused(path):
    nd.save(path, [nd.ones(1)])
    with pytest.raises(mx.MXNetError, match="without names"):
        network().load_parameters(path)


def test_dicts_strip_and_restore_a_prefix(path):
    source, target = nn.Dense(1, in_units=2, prefix="old_"), nn.Dense(1, prefix="new_")
    source.initialize()
    source.params.save(path, strip_prefix="old_")
    target.params.load(path, restore_prefix="new_")
    assert contents(target) == contents(source)
    with pytest.raises(mx.MXNetError, match=r"strip_prefix.*old_weight"):
        source.params.save(path, strip_prefix="new_")


def test_load_dict_copies_and_takes_only_arrays():
    layer, bias = nn.Dense(1, prefix=""), nd.ones(1)
    layer.params.load_dict({"arg:bias": bias}, allow_missing=True)
    bias[:] = 0
    assert layer.bias.data().asscalar() == 1
    with pytest.raises(mx.MXNetError, match="'bias' must be an NDArray"):
        layer.params.load_dict({"bias": [1.0]}, allow_missing=True)
