"""The getters of `mx.test_utils`, against a server of the test's own."""

import bz2
import functools
import gzip
import hashlib
import http.server
import struct
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from minigluon.test_utils import datasets

import minigluon as mx
from minigluon import test_utils as tu
from minigluon.gluon.data.vision import MNIST


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Give the served folder and its address. Every getter is pointed there."""
    served, work = tmp_path / "served", tmp_path / "work"
    for folder in (served, work):
        folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.chdir(work)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(MNIST, "_SOURCE", address)
        monkeypatch.setattr(datasets, "_SITE", address)
        monkeypatch.setattr(datasets, "_MNIST_PICKLE", address + "mnist.pkl.gz")
        yield served, address
        server.shutdown()


def publish_zip(path, *names):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, name)


def test_download_keeps_what_is_there(site):
    served, address = site
    (served / "a").write_text("first")
    assert tu.download(address + "a", dirname="d") == str(Path("d/a"))
    (served / "a").write_text("second")
    assert Path(tu.download(address + "a", "d/a")).read_text() == "first"
    assert Path(tu.download(address + "a", "a", "d", overwrite=True)).read_text() == "second"
    with pytest.raises(mx.MXNetError, match="404"):
        tu.get_mnist_pkl()


def test_a_model_comes_as_a_checkpoint(site):
    folder = site[0] / "models/imagenet/inception-bn"
    folder.mkdir(parents=True)
    for name in ("symbol.json", "0126.params"):
        (folder / f"Inception-BN-{name}").write_text(name)
    prefix, epoch = tu.download_model("imagenet1k-inception-bn", "models")
    assert Path(f"{prefix}-{epoch:04}.params").read_text() == "0126.params"
    assert Path(f"{prefix}-symbol.json").read_text() == "symbol.json"
    assert tu.download_model("unknown") == (None, 0)


def test_archives_are_unpacked(site):
    served, address = site
    publish_zip(served / "mxnet/data/cifar10.zip", "cifar/train.rec", "cifar/test.rec")
    tu.get_cifar10()
    assert Path("data/cifar/test.rec").read_text() == "cifar/test.rec"
    (served / "t.bz2").write_bytes(bz2.compress(b"text"))
    tu.get_bz2_data("other", "t", address + "t.bz2", "t.bz2")
    assert [(path.name, path.read_text()) for path in Path("other").iterdir()] == [("t", "text")]


def test_bad_archives_are_refused_and_leave_nothing(site):
    served, address = site
    publish_zip(served / "a.zip", "inside", "../outside")
    with pytest.raises(mx.MXNetError, match="outside the folder"):
        tu.get_zip_data("data", address + "a.zip", "inside")
    (served / "b").write_text("no archive")
    with pytest.raises(mx.MXNetError, match="delete the file"):
        tu.get_zip_data("data", address + "b", "inside")
    with pytest.raises(mx.MXNetError, match="delete the file"):
        tu.get_bz2_data("data", "text", address + "b", "b")
    assert {path.name for path in Path().rglob("*")} == {"data", "a.zip", "b"}


def test_mnist_as_arrays_and_as_iterators(site, monkeypatch):
    images = struct.pack(">4I", 0x803, 4, 28, 28) + b"\xff" * 4 * 784
    labels = struct.pack(">2I", 0x801, 4) + bytes([3, 1, 4, 1])
    files = {name: gzip.compress(images if "images" in name else labels) for name in MNIST._MD5}
    monkeypatch.setattr(MNIST, "_MD5", {n: hashlib.md5(x).hexdigest() for n, x in files.items()})
    for name, content in files.items():
        (site[0] / name).write_bytes(content)
    mnist = tu.get_mnist()
    assert mnist["train_data"].dtype == np.float32
    assert tu.same(mnist["train_data"], np.ones((4, 1, 28, 28)))
    assert mnist["test_label"].tolist() == [3, 1, 4, 1]
    train, _ = tu.get_mnist_iterator(2, (784,))
    assert [batch.data[0].shape for batch in train] == [(2, 784)] * 2
