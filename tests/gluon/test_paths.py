"""Parameters and blocks by their attribute paths."""

import copy

import numpy as np
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.gluon import nn, paths

pytestmark = pytest.mark.usefixtures("on_reference")


class Net(gluon.HybridBlock):
    def __init__(self):
        super().__init__(prefix="net_")
        self.body = nn.HybridSequential()
        self.body.add(nn.Recompute(nn.Dense(3, in_units=2)), nn.BatchNorm(in_channels=3))
        self.head = nn.Dense(1, in_units=3)

    def forward(self, x):
        for layer in self.body:
            x = layer(x)
        return self.head(x)


def initialized():
    (net := Net()).initialize()
    return net


def test_paths_select_freeze_save_and_load(tmp_path):
    net, other = initialized(), initialized()
    assert set(net.blocks_by_path()) == {"", "body", "body.0", "body.1", "head"}
    assert list(net.params_by_path(".*weight")) == ["body.0.weight", "head.weight"]
    net.freeze()
    net.unfreeze(r"body\.1")
    trained = [path for path, x in net.params_by_path().items() if x.grad_req == "write"]
    assert trained == ["body.1.gamma", "body.1.beta"]

    net.params_by_path("head").save(tmp_path / "head.params")
    other.load_parameters(tmp_path / "head.params", allow_missing=True)
    assert other.head.weight.data().tolist() == net.head.weight.data().tolist()
    other.params_by_path("head.bias").load_dict({"head.bias": np.float32([7])})
    assert other.head.bias.data().item() == 7
    with pytest.raises(mx.MXNetError, match=r"matches a path from its start \(body.0.weight"):
        net.freeze("weight")


def test_a_dict_loads_whole_or_not_at_all():
    arrays = {path: x.data().asnumpy() for path, x in initialized().params_by_path().items()}
    net = Net()
    with pytest.raises(mx.MXNetError, match=r"head\.bias: saved with shape \(2,\)"):
        net.load_parameters(arrays | {"head.bias": nd.ones(2)})
    assert net.head.weight._data is None
    net.load_parameters(arrays)
    assert net.head.weight.data().tolist() == arrays["head.weight"].tolist()


@pytest.mark.parametrize("hybridized", [False, True])
def test_errors_and_the_profiler_show_paths(hybridized):
    net = initialized()
    net.hybridize(hybridized)
    name = net.body[0].block.name
    with pytest.raises(mx.MXNetError, match=rf"in net\.body\.0 \({name}\)"):
        net(nd.ones((4, 5)))
    mx.profiler.set_state("run")
    try:
        net(nd.ones((4, 2)))
    finally:
        mx.profiler.set_state("stop")
    assert "net.head (" in mx.profiler.dumps(reset=True)


def test_a_trace_searches_a_parent_twice_however_many_parts_it_calls(monkeypatch):
    net, searched, walk = nn.HybridSequential(prefix="net_"), [], paths.walk
    net.add(*(nn.Activation("relu") for _ in range(20)), nn.Dense(1, in_units=3))
    net.initialize()
    net.hybridize()
    monkeypatch.setattr(paths, "walk", lambda root: searched.append(root) or walk(root))
    assert "net.20 (" in str(mx.explain(net, nd.ones((1, 3))))
    assert searched == [net, net]


def test_a_block_and_its_copies_share_a_parent(tmp_path):
    layer = nn.Dense(2, in_units=2)
    assert list(copy.deepcopy(layer).collect_params()) == list(layer.collect_params())
    net = nn.HybridSequential()
    net.add(copy.deepcopy(layer), layer, copy.deepcopy(layer))
    net.initialize()
    net.hybridize()
    assert len(net.collect_params()) == 6 and layer.weight.name == f"{layer.prefix}weight"
    with autograd.record():
        y = net(nd.ones((1, 2)))
    y.backward()
    gluon.Trainer(net.collect_params(), "sgd").step(1)
    net.export(tmp_path / "net")
    files = tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params"
    x = nd.array([[1, 2]])
    assert gluon.SymbolBlock.imports(*files)(x).tolist() == net(x).tolist()


def test_blocks_that_were_given_one_prefix_still_clash():
    net = nn.Sequential()
    net.add(nn.Dense(1, prefix="a_"), nn.Dense(1, prefix="a_"))
    with pytest.raises(mx.MXNetError, match="Two different parameters"):
        net.collect_params()


def test_two_different_arrays_for_one_shared_parameter_are_refused():
    net = nn.Sequential()
    net.add(nn.Dense(1, in_units=1, use_bias=False), nn.Dense(1, in_units=1, use_bias=False))
    net[1].weight = net[0].weight
    net.load_parameters({"0.weight": nd.array([[np.nan]]), "1.weight": nd.array([[np.nan]])})
    with pytest.raises(mx.MXNetError, match=r"0\.weight and 1\.weight"):
        net.load_parameters({"0.weight": nd.ones((1, 1)), "1.weight": nd.zeros((1, 1))})
    assert np.isnan(net[0].weight.data().item())
