"""Datasets and downloads. Every address is that of a server which the test starts itself."""

import functools
import gzip
import hashlib
import http.server
import io
import struct
import tarfile
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from minigluon import MXNetError, gluon
from minigluon.gluon import downloading, utils
from minigluon.gluon.data import vision
from minigluon.support import config

DIGITS = np.random.RandomState(0).randint(0, 256, (3, 28, 28)).astype("uint8")
PHOTOS = np.random.RandomState(1).randint(0, 256, (2, 32, 32, 3)).astype("uint8")
IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append(self.path)
        body = site.files.get(self.path[1:].partition("?")[0])
        fault = site.faults.pop(0) if site.faults else None
        if body is None or fault == "busy":
            return self.send_error(404 if body is None else 503)
        if fault == "silent":
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def site(monkeypatch, tmp_path):
    """Serve `site.files`, as the only source of every dataset."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        server.site = SimpleNamespace(url=url, files={}, faults=[], requests=[])
        for dataset in (vision.MNIST, vision.FashionMNIST, vision.CIFAR10, vision.CIFAR100):
            monkeypatch.setattr(dataset, "_SOURCE", url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(downloading, "_PAUSE_SECONDS", 0)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        with config.override(mxnet_home=tmp_path):
            yield server.site
        server.shutdown()
        thread.join()


@pytest.fixture
def publish(site, monkeypatch):
    def serve(dataset, files):
        assert files.keys() <= dataset._MD5.keys()
        site.files.update(files)
        sums = {name: hashlib.md5(data).hexdigest() for name, data in files.items()}
        monkeypatch.setattr(dataset, "_MD5", sums)

    return serve


def idx(values):
    values = np.asarray(values, "uint8")
    header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
    return header + values.tobytes()


def records(labels):
    planes = PHOTOS.transpose(0, 3, 1, 2).reshape(2, -1)
    return np.hstack([np.array(labels, "uint8"), planes]).tobytes()


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(f"batches/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def test_download_names_the_file_and_shows_progress(site, tmp_path, monkeypatch, capsys):
    site.files["a.bin"] = bytes(600_000)
    monkeypatch.chdir(tmp_path)
    assert utils.download(site.url + "a.bin?version=2") == "a.bin"
    assert "a.bin: 0.6 of 0.6 MB" in capsys.readouterr().err
    for path, name in [("new/", "new/a.bin"), ("deep/er/b.bin", "deep/er/b.bin")]:
        assert utils.download(site.url + "a.bin", path) == name
        assert (tmp_path / name).read_bytes() == site.files["a.bin"]


def test_a_file_is_kept_unless_it_fails_its_hash_or_is_overwritten(site, tmp_path):
    site.files["a"], target = b"new", tmp_path / "a"
    download = functools.partial(utils.download, site.url + "a", tmp_path)
    target.write_bytes(b"old")
    download()
    download(sha1_hash=hashlib.sha1(b"old").hexdigest())
    assert not site.requests
    download(sha1_hash=hashlib.sha1(b"new").hexdigest())
    assert target.read_bytes() == b"new"
    download(overwrite=True)
    assert len(site.requests) == 2


def test_failed_transfers_are_tried_again(site, tmp_path):
    site.files["a"], site.faults[:] = b"contents", ["busy", "cut", "silent"]
    utils.download(site.url + "a", tmp_path, retries=3)
    assert (tmp_path / "a").read_bytes() == b"contents"


@pytest.mark.parametrize(
    ("faults", "sha1", "cause"),
    [
        (["cut"] * 2, None, "after 4 of 8 bytes"),
        (["silent"] * 2, None, "closed connection"),
        ([], "0" * 40, "its sha1 is"),
    ],
)
def test_a_failed_download_leaves_the_old_file(site, tmp_path, faults, sha1, cause):
    site.files["a"], site.faults[:] = b"contents", faults
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(MXNetError, match=f"{cause}.*copy it to"):
        utils.download(site.url + "a", tmp_path, overwrite=True, sha1_hash=sha1, retries=1)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_wrong_addresses_are_refused(site, tmp_path):
    with pytest.raises(MXNetError, match="404"):
        utils.download(site.url + "absent", tmp_path)
    assert len(site.requests) == 1
    with pytest.raises(MXNetError, match="path must be a file name"):
        utils.download(site.url, tmp_path)
    with pytest.raises(MXNetError, match="url must be"):
        utils.download((tmp_path / "a").as_uri(), tmp_path)


def test_check_sha1_and_replace_file(tmp_path):
    (tmp_path / "a").write_bytes(b"abc")
    (tmp_path / "b").write_bytes(b"old")
    utils.replace_file(tmp_path / "a", tmp_path / "b")
    assert not (tmp_path / "a").exists()
    assert utils.check_sha1(tmp_path / "b", "A9993E36")
    assert not utils.check_sha1(tmp_path / "b", "a9993e37")


@pytest.mark.parametrize(
    ("dataset", "folder"), [(vision.MNIST, "mnist"), (vision.FashionMNIST, "fashion-mnist")]
)
def test_mnist_is_downloaded_once_to_the_folder_of_mxnet(site, publish, tmp_path, dataset, folder):
    publish(dataset, {IMAGES: gzip.compress(idx(DIGITS)), LABELS: gzip.compress(idx([7, 0, 9]))})
    images, labels = next(iter(gluon.data.DataLoader(dataset(), 3)))
    assert (images.dtype, labels.dtype) == (np.uint8, np.int32)
    np.testing.assert_array_equal(images.asnumpy(), DIGITS[..., None])
    assert labels.asnumpy().tolist() == [7, 0, 9]
    again = dataset(tmp_path / "datasets" / folder, transform=lambda image, label: label + 1)
    assert list(again) == [8, 1, 10]
    assert len(site.requests) == 2


def test_a_dataset_with_the_wrong_hash_is_not_kept(site, tmp_path):
    site.files[IMAGES] = gzip.compress(idx(DIGITS))
    with pytest.raises(MXNetError, match=f"its md5 is.*copy it to .*{IMAGES}"):
        vision.MNIST(tmp_path)
    assert not list(tmp_path.iterdir())


def test_unpacked_mnist_files_are_read(tmp_path):
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(idx(DIGITS))
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(idx([1, 2, 3]))
    assert vision.MNIST(tmp_path, train=False)[2][1] == 3


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (gzip.compress(idx([1, 2, 3]))[:-6], "ended before"),
        (gzip.compress(idx([1, 2, 3]))[:-8] + bytes(8), "CRC"),
        (b"<html>Not found</html>", "not an IDX file"),
        (idx([1, 2, 3])[:-1], "2 bytes left of 3"),
        (idx([1, 2, 3]) + b"4", "more bytes follow"),
        (idx([1, 2]), "2 labels for the 3 images"),
    ],
    ids=["cut", "changed", "other", "short", "long", "unequal"],
)
def test_damaged_mnist_files_are_named(tmp_path, contents, cause):
    (tmp_path / IMAGES).write_bytes(gzip.compress(idx(DIGITS)))
    (tmp_path / LABELS).write_bytes(contents)
    with pytest.raises(MXNetError, match=f"{LABELS} is damaged: .*{cause}"):
        vision.MNIST(tmp_path)


def test_cifar10_is_unpacked_from_its_archive(site, publish, tmp_path):
    files = {f"data_batch_{n}.bin": records([[n], [0]]) for n in range(1, 6)}
    files["test_batch.bin"] = records([[9], [8]])
    publish(vision.CIFAR10, {"cifar-10-binary.tar.gz": archive(files)})
    assert [label for _, label in vision.CIFAR10()] == [1, 0, 2, 0, 3, 0, 4, 0, 5, 0]
    image, label = vision.CIFAR10(train=False)[1]
    np.testing.assert_array_equal(image.asnumpy(), PHOTOS[1])
    assert (label, len(site.requests)) == (8, 1)
    assert (tmp_path / "datasets" / "cifar10" / "test_batch.bin").is_file()


def test_cifar100_has_coarse_and_fine_labels(publish):
    files = {"train.bin": records([[19, 99], [3, 40]])}
    publish(vision.CIFAR100, {"cifar-100-binary.tar.gz": archive(files)})
    assert [label for _, label in vision.CIFAR100()] == [19, 3]
    assert [label for _, label in vision.CIFAR100(fine_label=True)] == [99, 40]


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("test_batch.bin", records([[1], [2]])[:-1], "not whole records"),
        ("test_batch.bin", records([[1], [10]]), "record 1 has the label 10"),
        ("cifar-10-binary.tar.gz", archive({"other.bin": b""}), "lacks test_batch.bin"),
        ("cifar-10-binary.tar.gz", archive({"test_batch.bin": records([[1], [2]])})[:-4], "ended"),
    ],
    ids=["short", "label", "lacking", "cut"],
)
def test_damaged_cifar_files_are_named(tmp_path, name, contents, cause):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(MXNetError, match=f"{name} is damaged: .*{cause}"):
        vision.CIFAR10(tmp_path, train=False)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_the_folders_inside_a_class_belong_to_it(tmp_path):
    names = ["cat/a.png", "cat/tabby/young/b.png", "dog/images/c.png"]
    for name in (*names, "cat/.cache/d.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PHOTOS[0]).save(tmp_path / name)
    (tmp_path / "cat" / "tabby" / "all").symlink_to(tmp_path)
    with pytest.warns(UserWarning, match=r"ignoring 1 .*all"):
        dataset = vision.ImageFolderDataset(tmp_path)
    assert dataset.items == [(str(tmp_path / name), y) for name, y in zip(names, [0, 0, 1])]


def test_folders_become_classes_in_the_order_of_their_names(tmp_path):
    for name in ("dog/b.PNG", "dog/a.bmp", "cat/c.png", ".checkpoints/d.png", "cat/._c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(PHOTOS[0]).save(tmp_path / name)
    (tmp_path / "cat" / "notes.txt").touch()
    with pytest.warns(UserWarning, match=r"ignoring 1 .*notes\.txt"):
        dataset = vision.ImageFolderDataset(tmp_path)
    assert dataset.synsets == ["cat", "dog"]
    expected = [("cat/c.png", 0), ("dog/a.bmp", 1), ("dog/b.PNG", 1)]
    assert dataset.items == [(str(tmp_path / name), label) for name, label in expected]
    np.testing.assert_array_equal(dataset[2][0].asnumpy(), PHOTOS[0])
    (tmp_path / "cat" / "notes.txt").unlink()
    grey = vision.ImageFolderDataset(tmp_path, 0, lambda image, label: image.shape)
    assert list(grey) == [(32, 32, 1)] * 3


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(MXNetError, match="a folder for each class"):
        vision.ImageFolderDataset(tmp_path)
    with pytest.raises(MXNetError, match=r"cannot list .*absent"):
        vision.ImageFolderDataset(tmp_path / "absent")
