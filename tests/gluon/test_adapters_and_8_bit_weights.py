"""LoRA, 8-bit weights and moving averages: what changes or follows a trained network."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hub_support import SIZES, relative_error, tiny

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.gluon import lora, nn

pytestmark = pytest.mark.usefixtures("on_reference")

X = np.random.RandomState(0).normal(size=(5, 2, 4))


def network():
    mx.random.seed(0)
    net = nn.HybridSequential()
    net.add(nn.Dense(16, "tanh"), nn.BatchNorm(), nn.Dense(3, flatten=False))
    net.initialize(mx.init.Normal(0.5))
    net.hybridize()
    net(nd.array(X))
    return net


def trained(net, parameters):
    trainer = gluon.Trainer(parameters, "sgd", {"learning_rate": 0.01})
    for _ in range(3):
        with autograd.record(train_mode=False):
            loss = net(nd.array(X)).square().sum()
        loss.backward(train_mode=False)
        trainer.step(1)
    return net(nd.array(X))


def test_adapters_train_alone_and_merge(tmp_path):
    net = network()
    before, weight, paths = (
        net(nd.array(X)),
        net[0].weight.data().copy(),
        list(net.params_by_path()),
    )
    adapters = lora.add(net, rank=2, alpha=6)
    assert net(nd.array(X)).tolist() == before.tolist()
    assert {x for x in net.collect_params().values() if x.grad_req != "null"} == {
        *adapters.values()
    }
    after = trained(net, net.collect_params())
    assert after.square().sum() < before.square().sum() / 2
    assert net[0].weight.data().tolist() == weight.tolist()

    lora.save(net, tmp_path / "adapter.safetensors")
    assert len(nd.load(tmp_path / "adapter.safetensors")) == 6
    other = network()
    lora.add(other, "0", rank=5)
    lora.load(other, tmp_path / "adapter.safetensors")
    assert other(nd.array(X)).tolist() == after.tolist()

    update = 3 * nd.dot(net[0].lora_b.data(), net[0].lora_a.data())
    lora.merge(net)
    assert relative_error(net[0].weight.data(), weight + update) < 1e-6
    assert relative_error(net(nd.array(X)), after) < 1e-5 and list(net.params_by_path()) == paths


def test_adapters_train_over_8_bit_weights_and_do_not_merge_there():
    gluon.quantize(net := network())
    before = net(nd.array(X))
    assert trained(net, lora.add(net)).square().sum() < before.square().sum() / 2
    with pytest.raises(mx.MXNetError, match="8-bit"):
        lora.merge(net)


def test_a_tied_weight_gets_no_adapter():
    model = tiny(tie_word_embeddings=True)
    with pytest.raises(mx.MXNetError, match="'output' shares its weight"):
        lora.add(model, ".*")
    assert len(lora.add(model)) == 2 * 2 * 7 and not hasattr(model.output, "lora_a")


@pytest.mark.parametrize("route", ["head alone", "pickled", "loaded"])
def test_merging_into_a_tied_head_leaves_the_embedding_alone(route, tmp_path):
    model, tokens = tiny(tie_word_embeddings=True), nd.array([[1, 2, 3, 39]])
    if route == "pickled":
        model = pickle.loads(pickle.dumps(model))
    if route == "loaded":
        lora.add(untied := tiny(), "output")
        lora.save(untied, tmp_path / "adapter")
        lora.load(model, tmp_path / "adapter")
    else:
        lora.add(model.output)
    model.output.lora_b.set_data(nd.random.normal(shape=model.output.lora_b.shape))
    adapted, embedding = model(tokens), model.words.weight.data().copy()
    lora.merge(model if route == "loaded" else model.output)
    assert relative_error(model(tokens), adapted) < 1e-5
    assert model.words.weight.data().tolist() == embedding.tolist()
    assert {model.words.weight, model.output.weight} < {*model.collect_params().values()}


@pytest.mark.parametrize("sharer", ["params", "symbol"])
@pytest.mark.parametrize("change", ["merge", "quantize"])
def test_another_network_with_the_same_weight_keeps_its_results(change, sharer):
    layer, x = nn.Dense(3, in_units=8), nd.array(X)
    layer.initialize(mx.init.Normal(0.5))
    if sharer == "params":
        other = nn.Dense(3, params=layer.params)
    else:
        other = gluon.SymbolBlock(layer(data := mx.sym.var("x")), data, layer.params)
    before = other(x)
    if change == "merge":
        trained(layer, lora.add(layer))
        lora.merge(layer)
    else:
        gluon.quantize(layer)
    assert other(x).tolist() == before.tolist() != layer(x).tolist()
    assert layer.params[layer.weight.name] is layer.weight


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_layers_that_share_params_get_their_own_adapters_and_scales(order):
    net, x = nn.HybridSequential(), nd.array(X)
    net.add(first := nn.Dense(8, in_units=8), nn.Dense(8, in_units=8, params=first.params))
    net.initialize(mx.init.Normal(0.5))
    for position in order:
        lora.add(net[position])
        net[position].lora_b.set_data(nd.full(net[position].lora_b.shape, position * 5))
    assert not net[0].lora_b.data().asnumpy().any()
    adapted = net(x)
    assert len(net.collect_params()) == 2 + 2 * 3
    lora.merge(net)
    gluon.quantize(net)
    assert len(net.collect_params()) == 1 + 2 * 2
    assert relative_error(net(x), adapted) < 0.05


def test_a_weight_that_is_no_longer_shared_changes_in_place():
    net, other = network(), nn.Dense(16)
    weight = other.weight = net[0].weight
    del other.weight
    lora.add(net)
    lora.merge(net)
    gluon.quantize(net)
    assert net[0].weight is weight


@pytest.mark.parametrize("in_8_bits", [False, True])
def test_a_new_classifier_and_what_was_unfrozen_go_with_the_adapters(in_8_bits, tmp_path):
    tiny({"model_type": "bert", **SIZES}).save_pretrained(tmp_path)
    model, other = (gluon.model_zoo.from_pretrained(tmp_path, num_classes=3) for _ in range(2))
    if in_8_bits:
        gluon.quantize(model)
        gluon.quantize(other)
    adapters = lora.add(model, ".*query")
    assert "classifier.bias" in adapters and ("classifier.weight" in adapters) != in_8_bits
    model.unfreeze("encoder.pooler.bias")
    model.encoder.pooler.bias.set_data(nd.ones(16))
    lora.save(model, tmp_path / "adapter")
    assert set(lora.load(other, tmp_path / "adapter")) == {*adapters, "encoder.pooler.bias"}
    assert other(nd.array([[1, 2]])).tolist() == model(nd.array([[1, 2]])).tolist()


@pytest.mark.parametrize("part, other", [("output", "words"), ("words", "output")])
def test_8_bits_for_one_user_of_a_tied_weight_leave_the_other_alone(part, other):
    model, tokens = tiny(tie_word_embeddings=True), nd.array([[1, 2, 3, 39]])
    before = model(tokens)
    gluon.quantize(getattr(model, part))
    assert getattr(model, other).weight.dtype == np.float32
    assert 1e-4 < relative_error(model(tokens), before) < 0.05


def test_a_mistake_with_adapters_is_named_and_changes_nothing(tmp_path):
    lora.add(model := tiny())
    lora.save(model, tmp_path / "other")
    net = network()
    for call, complaint in (
        (lambda: lora.add(net, "query"), r"matches a path from its start \(0, 2"),
        (lambda: lora.add(net, rank=0), "rank"),
        (lambda: lora.add(net[1]), "no Dense layer"),
        (lambda: lora.add(nn.Dense(2)), "not been initialized"),
        (lambda: lora.add(model), "has an adapter already"),
        (lambda: lora.merge(net), "has no adapter"),
        (lambda: lora.load(net, tmp_path / "other"), "layers.0.attention.key.lora_a"),
    ):
        with pytest.raises(mx.MXNetError, match=complaint):
            call()
    assert net[0].weight.grad_req == "write" and not hasattr(net[0], "lora_a")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_8_bit_weights_keep_the_results_nearly(dtype):
    model, tokens = tiny(tie_word_embeddings=True), nd.array([[1, 2, 3, 39]])
    model.cast(dtype)
    model.words.weight.data()[2] = 0
    before = model(tokens)
    gluon.quantize(model)
    assert {x.dtype.name for x in model.params_by_path(r".*\.weight$").values()} == {"int8"}
    assert model.output.weight_scale is model.words.weight_scale
    assert 1e-4 < relative_error(model(tokens), before) < 0.05


def test_a_large_weight_is_rounded_without_a_wide_copy():
    values = np.random.RandomState(0).normal(size=(4001, 500)).astype("float32")
    layer = nn.Embedding(*values.shape)
    layer.load_parameters({"weight": nd.array(values)})
    tracemalloc.start()
    gluon.quantize(layer)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * values.nbytes  # The copy and its magnitudes would be twice the size.
    expected = np.rint(values / (abs(values).max(1, keepdims=True) / 127))
    np.testing.assert_array_equal(layer.weight.data().asnumpy(), expected)


def test_8_bit_weights_are_saved_and_exported(tmp_path):
    net, other = network(), network()
    other[0].weight.data()[:] = 1
    for each in (net, other):
        gluon.quantize(each, "0")
    expected = net(nd.array(X))
    assert net[2].weight.dtype == np.float32
    net.save_parameters(tmp_path / "net.params")
    other.load_parameters(tmp_path / "net.params")
    net.export(tmp_path / "net")
    files = tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params"
    for again in (other, gluon.SymbolBlock.imports(*files)):
        assert relative_error(again(nd.array(X)), expected) < 1e-6


def test_a_weight_that_cannot_have_8_bits_is_named_and_nothing_changes():
    model = tiny(tie_word_embeddings=True)
    with pytest.raises(mx.MXNetError, match="'output' shares its weight"):
        gluon.quantize(model, "layers|output")
    model.layers[1].gate.weight.data()[0, 0] = np.nan
    with pytest.raises(mx.MXNetError, match=r"'layers\.1\.gate' holds NaN"):
        gluon.quantize(model)
    assert {x.dtype.name for x in model.collect_params().values()} == {"float32"}
    gluon.quantize(net := network())
    with pytest.raises(mx.MXNetError, match="already"):
        gluon.quantize(net)


def test_a_moving_average_follows_in_one_program_and_is_checkpointed(tmp_path):
    net = network()
    net.cast("bfloat16")
    net[0].bias.set_data(nd.ones(16))
    average, expected = gluon.MovingAverage(net), 1
    net[0].bias.set_data(nd.full(16, 2))
    for decay in (0.999, 0.999, 0.5):  # A step of 0.001 would be lost in 16 bits.
        average.decay, expected = decay, decay * expected + (1 - decay) * 2
        average.update()
    assert len(average._traces.misses) == 1
    assert list(average.params_by_path()) == list(net.params_by_path())
    gluon.Checkpoint(net, average).save(tmp_path / "run")
    resumed = gluon.MovingAverage(net)
    gluon.Checkpoint(net, resumed).load(tmp_path / "run")
    assert resumed.params_by_path()["0.bias"].data()[0].item() == pytest.approx(expected, 1e-6)
    with pytest.raises(KeyError), resumed.applied():
        assert net[0].bias.data()[0].item() == 1.5
        raise KeyError
    assert net[0].bias.data()[0].item() == 2
