"""The classifiers other than the ResNets, and the model store. Numbers come from MXNet 1.9.1."""

import functools
import hashlib
import http.server
import threading
import zipfile

import numpy as np
import pytest

import minigluon as mx
from minigluon import MXNetError, nd
from minigluon.gluon.model_zoo import model_store, vision
from minigluon.support import config

pytestmark = pytest.mark.usefixtures("on_reference")

DIGESTS = {
    "alexnet": "6e55f21e42c9",
    "densenet121": "78a20385460d",
    "densenet161": "3f7b0652a289",
    "densenet169": "30c8b3172ae7",
    "densenet201": "fe4cdd235281",
    "inceptionv3": "8d302a2be441",
    "mobilenet0.25": "81164e0e117d",
    "mobilenet0.5": "cc24445b38a9",
    "mobilenet0.75": "289cd472b5d5",
    "mobilenet1.0": "b71e3c664637",
    "mobilenetv2_0.25": "c505c9add348",
    "mobilenetv2_0.5": "37df7cbe3cc4",
    "mobilenetv2_0.75": "6328d7a675d4",
    "mobilenetv2_1.0": "42fb45bc730e",
    "squeezenet1.0": "c9d149f6f3c2",
    "squeezenet1.1": "777777efc77a",
    "vgg11": "292c48a8c5b0",
    "vgg11_bn": "74a8e211b092",
    "vgg13": "66c6cf00b696",
    "vgg13_bn": "eb2a3954f129",
    "vgg16": "ecd5518aac4b",
    "vgg16_bn": "0430e21d9e0f",
    "vgg19": "0809409adf1f",
    "vgg19_bn": "479248761647",
}


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", DIGESTS)
def test_keys_names_and_shapes_are_those_of_mxnet(name):
    paths = vision.get_model(name, prefix="net_")._collect_params_with_prefix()
    text = "\n".join(f"{key} {p.name} {tuple(p.shape)} {p.grad_req}" for key, p in paths.items())
    assert digest(text) == DIGESTS[name]


SMALL = {
    "alexnet": (lambda zoo: zoo.AlexNet(3), 67),
    "densenet": (lambda zoo: zoo.DenseNet(4, 2, [1, 2], classes=3), 56),
    "inception": (lambda zoo: zoo.Inception3(3), 299),
    "mobilenet": (lambda zoo: zoo.MobileNet(0.25, 3), 32),
    "mobilenet_v2": (lambda zoo: zoo.MobileNetV2(0.25, 3), 32),
    "squeezenet": (lambda zoo: zoo.SqueezeNet("1.1", 3), 224),
    "vgg": (lambda zoo: zoo.VGG([1, 2], [2, 4], 3, batch_norm=True), 8),
}
SCORES = {
    "alexnet": [-5.57651, 3.02493, 10.09028],
    "densenet": [5.73834, -0.54847, 2.42257],
    "inception": [-1.68381, -1.26137, 1.18303],
    "mobilenet": [0.04726, 0.12253, -0.17456],
    "mobilenet_v2": [-1.48006, 0.61728, 0.66053],
    "squeezenet": [2.09893, 0.0052, 0.26631],
    "vgg": [-2.37723, -1.4414, -0.66843],
}


def scores_of(mx, name):
    build, size = SMALL[name]
    net, rng = build(mx.gluon.model_zoo.vision), np.random.RandomState(0)
    net.initialize(mx.init.Zero())
    x = mx.nd.array(rng.randn(1, 3, size, size))
    net.infer_shape(x)
    net.initialize(mx.init.Zero(), force_reinit=True)
    for key, p in net._collect_params_with_prefix().items():
        spread = (24 / np.prod(p.shape[1:])) ** 0.5 if key.endswith("weight") else 0.2
        p.set_data(
            mx.nd.array((rng.rand(*p.shape) - 0.5) * spread + key.endswith(("var", "gamma")))
        )
    net.hybridize()
    return net(x).asnumpy()[0]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in ("alexnet", "inception", "vgg")))
        for name in SMALL
    ],
)
def test_scores_are_those_of_mxnet(name):
    np.testing.assert_allclose(scores_of(mx, name), SCORES[name], rtol=1e-3, atol=1e-4)


def test_wrong_sizes_are_refused():
    with pytest.raises(MXNetError, match="11, 13, 16 or 19"):
        vision.get_vgg(12)
    with pytest.raises(MXNetError, match=r"'1\.0', '1\.1'"):
        vision.SqueezeNet("2")


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Return a function that puts weights into a repository on this machine."""
    folder = tmp_path / "site" / "gluon" / "models"
    folder.mkdir(parents=True)

    def put(name, contents, served=None):
        monkeypatch.setitem(model_store._model_sha1, name, hashlib.sha1(contents).hexdigest())
        stem = f"{name}-{model_store.short_hash(name)}"
        with zipfile.ZipFile(folder / f"{stem}.zip", "w") as archive:
            archive.writestr(f"{stem}.params", served or contents)
        return folder / f"{stem}.zip"

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("MXNET_GLUON_REPO", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        with config.override(mxnet_home=tmp_path):
            yield put
        server.shutdown()
        thread.join()


def test_pretrained_weights_are_downloaded_once(publish, tmp_path):
    saved, x = vision.mobilenet0_25(classes=2), nd.ones((1, 3, 8, 8))
    saved.initialize(mx.init.Normal(0.5))
    expected = saved(x).asnumpy()
    saved.save_parameters(tmp_path / "saved")
    archive = publish("mobilenet0.25", (tmp_path / "saved").read_bytes())
    for _ in range(2):
        net = vision.get_model("mobilenet0.25", classes=2, pretrained=True)
        np.testing.assert_array_equal(net(x).asnumpy(), expected)
        archive.unlink(missing_ok=True)
    model_store.purge()
    with pytest.raises(MXNetError, match=r"404.*unzip it in .*models.*\n.*timm/resnet18"):
        vision.mobilenet0_25(pretrained=True)


def test_only_a_good_download_replaces_a_damaged_file(publish, tmp_path):
    archive = publish("tiny", b"weights", served=b"something else")
    target = tmp_path / archive.with_suffix(".params").name
    target.write_bytes(b"damaged")
    with pytest.raises(MXNetError, match="SHA-1"):
        model_store.get_model_file("tiny", tmp_path)
    archive.write_bytes(b"a login page")
    with pytest.raises(MXNetError, match="is no archive"):
        model_store.get_model_file("tiny", tmp_path)
    assert target.read_bytes() == b"damaged"
    publish("tiny", b"weights")
    assert model_store.get_model_file("tiny", tmp_path) == str(target)
    assert target.read_bytes() == b"weights"


def test_models_without_published_weights_are_refused(publish):
    with pytest.raises(ValueError, match=r"vgg11.*got 'vgg12'"):
        model_store.get_model_file("vgg12")
    with pytest.raises(MXNetError, match=r"Copy a checkpoint to .*mobilenet0\.125\.params"):
        vision.get_mobilenet(0.125, pretrained=True)
