"""`gluon.contrib.nn` and `gluon.contrib.cnn`, and the vision operators in symbols."""

import numpy as np
import pytest

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd, sym
from minigluon.gluon import nn
from minigluon.gluon.contrib import cnn
from minigluon.gluon.contrib import nn as extra

pytestmark = pytest.mark.usefixtures("on_reference")


def random(*shape):
    return nd.array(np.random.RandomState(0).randn(*shape))


@pytest.mark.parametrize("kind", [extra.Concurrent, extra.HybridConcurrent])
def test_branches_are_joined_in_order(kind):
    net, x = kind(axis=1), random(2, 3)
    net.add(nn.Activation("relu"), extra.Identity())
    np.testing.assert_array_equal(net(x), np.hstack([np.maximum(x.asnumpy(), 0), x.asnumpy()]))


@pytest.mark.parametrize("factors", [(3,), (2, 3), (2, 1, 3)])
def test_pixel_shuffles_move_channels_into_space(factors):
    layer = getattr(extra, f"PixelShuffle{len(factors)}D")(factors)
    x = random(2, 2 * np.prod(factors), *[2] * len(factors))
    layer.hybridize()
    y = layer(x).asnumpy()
    for channel, phase in enumerate(np.ndindex(factors)):
        part = y[(..., *(slice(p, None, f) for p, f in zip(phase, factors)))]
        np.testing.assert_array_equal(part, x.asnumpy()[:, channel :: np.prod(factors)])


def test_sync_batch_norm_on_one_device_is_batch_norm(tmp_path):
    layers, x = [extra.SyncBatchNorm(num_devices=1), nn.BatchNorm()], random(4, 3, 2)
    for layer in layers:
        layer.initialize()
        layer.hybridize()
        with autograd.record():
            layer(x)
    layers[0].export(tmp_path / "net")
    loaded = gluon.SymbolBlock.imports(
        tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params"
    )
    np.testing.assert_allclose(loaded(x), layers[1](x), rtol=1e-6)


@pytest.mark.parametrize("kind", [cnn.DeformableConvolution, cnn.ModulatedDeformableConvolution])
def test_a_deformable_layer_starts_as_a_convolution_and_learns_offsets(kind):
    layer, x = (
        kind(4, 3, padding=1, groups=2, num_deformable_group=2, activation="tanh"),
        random(2, 4, 5, 5),
    )
    layer.initialize()
    layer.hybridize()
    with autograd.record():
        y = layer(x)
    y.backward()
    weight = layer.deformable_conv_weight.data()
    plain = nd.Convolution(
        x, weight, kernel=(3, 3), pad=(1, 1), num_filter=4, num_group=2, no_bias=True
    )
    np.testing.assert_allclose(y, plain.tanh(), atol=1e-6)
    assert layer.offset_weight.grad().norm().asscalar() > 0
    with pytest.raises(MXNetError, match="layout"):
        kind(4, layout="NHWC")


def test_bilinear_upsampling_makes_its_own_weight():
    graph = sym.UpSampling(sym.var("x"), scale=2, sample_type="bilinear", num_filter=2, name="up")
    assert graph.list_arguments() == ["x", "up_weight"]
    net = gluon.SymbolBlock(sym.load_json(graph.tojson()), sym.var("x"))
    net.initialize(mx.init.Zero())
    np.testing.assert_allclose(net(nd.ones((1, 2, 3, 3)))[:, :, 1:-1, 1:-1], np.ones((1, 2, 4, 4)))


def test_a_sparse_embedding_updates_only_the_rows_in_use():
    layer = extra.SparseEmbedding(5, 2)
    layer.initialize(mx.init.One())
    trainer = gluon.Trainer(layer.collect_params(), "sgd", {"learning_rate": 0.25})
    with autograd.record():
        y = layer(nd.array([3, 1, 3]))
    y.backward()
    assert layer.weight.grad().indices.asnumpy().tolist() == [1, 3]
    trainer.step(1)
    assert layer(nd.arange(5)).asnumpy()[:, 0].tolist() == [1, 0.75, 1, 0.5, 1]


def test_concurrent_keeps_the_arrays_of_mx_np():
    net = extra.Concurrent()
    net.add(extra.Identity(), extra.Identity())
    joined = net(mx.np.array([[1, 2]]))
    assert type(joined) is mx.np.ndarray and joined.tolist() == [[1, 2, 1, 2]]


def test_deformable_groups_must_divide_the_channels():
    with pytest.raises(MXNetError, match="in_channels must be a multiple of groups=2"):
        cnn.DeformableConvolution(4, groups=2, in_channels=1)
