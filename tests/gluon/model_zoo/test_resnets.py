"""The ResNets. Digests and scores come from MXNet 1.9.1."""

import hashlib

import numpy as np
import pytest

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd
from minigluon.gluon.model_zoo import vision
from minigluon.support import config

DIGESTS = {
    "resnet18_v1": "637a59d6d830",
    "resnet18_v2": "639c1b04849e",
    "resnet34_v1": "5e0ec9103dfa",
    "resnet34_v2": "59d375493007",
    "resnet50_v1": "cf5e6d21eb30",
    "resnet50_v2": "8e90561f1f8c",
    "resnet101_v1": "0cc03f2f3252",
    "resnet101_v2": "2469de7a76c9",
    "resnet152_v1": "2c3fe921d7eb",
    "resnet152_v2": "6255d3a021fa",
}


@pytest.mark.parametrize("name", DIGESTS)
def test_keys_names_and_shapes_are_those_of_mxnet(name):
    paths = vision.get_model(name, prefix="net_")._collect_params_with_prefix()
    text = "\n".join(f"{key} {p.name} {tuple(p.shape)} {p.grad_req}" for key, p in paths.items())
    assert hashlib.sha256(text.encode()).hexdigest()[:12] == DIGESTS[name]


@pytest.mark.parametrize(
    ("network", "block", "thumbnail", "scores"),
    [
        (vision.ResNetV1, vision.BasicBlockV1, False, [-36.15576, -92.4, -19.2429]),
        (vision.ResNetV1, vision.BottleneckV1, True, [-1.29399, -1.32659, 1.22678]),
        (vision.ResNetV2, vision.BasicBlockV2, True, [18.5413, 2.5377, 38.05715]),
        (vision.ResNetV2, vision.BottleneckV2, False, [-3.03598, -2.1765, -0.99911]),
    ],
)
def test_scores_are_those_of_mxnet(on_reference, network, block, thumbnail, scores):
    net = network(block, [2, 1], [8, 8, 16], classes=3, thumbnail=thumbnail)
    net.initialize()
    rng = np.random.RandomState(0)
    x = nd.array(rng.randn(1, 3, 13, 13))
    net(x)
    for key, p in net._collect_params_with_prefix().items():
        positive = key.endswith(("var", "gamma"))
        p.set_data(
            nd.array(rng.uniform(0.5, 1.5, p.shape) if positive else rng.randn(*p.shape) * 0.3)
        )
    for hybridized in (False, True):
        net.hybridize(hybridized)
        np.testing.assert_allclose(net(x).asnumpy()[0], scores, rtol=1e-4)


def test_a_hybridized_resnet_learns():
    net = vision.ResNetV1(vision.BasicBlockV1, [1, 1], [8, 8, 8], classes=2, thumbnail=True)
    net.initialize(mx.init.Xavier())
    net.hybridize()
    x, y = nd.array(np.random.randn(8, 3, 8, 8)), nd.array([0, 1] * 4)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.2, "momentum": 0.9})
    losses = []
    for _ in range(25):
        with autograd.record():
            loss = gluon.loss.SoftmaxCELoss()(net(x), y)
        loss.backward()
        trainer.step(8)
        losses.append(loss.asnumpy().mean())
    assert losses[-1] < losses[0] / 10


def test_pretrained_weights_come_from_the_folder(on_reference, tmp_path):
    x = nd.array(np.random.randn(1, 3, 16, 16))
    saved = vision.resnet18_v1(classes=4)
    saved.initialize(mx.init.Xavier())
    expected = saved(x).asnumpy()
    (tmp_path / "models").mkdir()
    saved.save_params(tmp_path / "models" / "resnet18_v1-0123abcd.params")
    with config.override(mxnet_home=tmp_path):
        loaded = vision.get_model("ResNet18_v1", classes=4, pretrained=True)
    np.testing.assert_array_equal(loaded(x).asnumpy(), expected)
    with pytest.raises(MXNetError, match="weight"):
        vision.resnet18_v1(classes=5, pretrained=True, root=tmp_path / "models")


def test_ambiguous_weights_say_what_to_do(tmp_path):
    for short_hash in ("00000000", "11111111"):
        (tmp_path / f"resnet18_v2-{short_hash}.params").touch()
    with pytest.raises(MXNetError, match=r"several.*Rename"):
        vision.resnet18_v2(pretrained=True, root=tmp_path)


def test_unknown_models_list_the_choices():
    with pytest.raises(ValueError, match=r"resnet50_v2.*got 'resnet19'"):
        vision.get_model("resnet19")
    with pytest.raises(MXNetError, match="version must be 1 or 2"):
        vision.get_resnet(3, 18)
    with pytest.raises(MXNetError, match="18, 34"):
        vision.get_resnet(1, 20)
    with pytest.raises(MXNetError, match="channels must be 3 numbers"):
        vision.ResNetV1(vision.BasicBlockV1, [1, 1], [8, 8])
