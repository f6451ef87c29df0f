"""Fetching the data and the models that tests use. A file that is already there is kept."""

from __future__ import annotations

import bz2
import gzip
import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from minigluon import io
from minigluon.formats.archives import ZipArchive, extract
from minigluon.formats.reading import damaged
from minigluon.gluon import downloading
from minigluon.gluon.data.vision.datasets import MNIST

__all__ = [
    "download",
    "download_model",
    "get_bz2_data",
    "get_cifar10",
    "get_mnist",
    "get_mnist_iterator",
    "get_mnist_pkl",
    "get_mnist_ubyte",
    "get_zip_data",
]

_SITE = "http://data.mxnet.io/"
_MNIST_PICKLE = "http://deeplearning.net/data/mnist/mnist.pkl.gz"
_MODELS = {  # Each with its path, and the epoch of its weights.
    "imagenet1k-inception-bn": ("imagenet/inception-bn/Inception-BN", 126),
    "imagenet11k-resnet-152": ("imagenet-11k/resnet-152/resnet-152", 0),
    **{
        f"imagenet1k-{family}-{depth}": (f"imagenet/{family}/{depth}-layers/{family}-{depth}", 0)
        for family, depths in (("resnet", (18, 34, 50, 101, 152)), ("resnext", (50, 101)))
        for depth in depths
    },
}


def download(
    url: str,
    fname: str | None = None,
    dirname: str | None = None,
    overwrite: bool = False,
    retries: int = 5,
) -> str:
    """Save `url` as `fname`, by default its last part, in `dirname`. Return the file's path."""
    return downloading.download(
        url, os.path.join(dirname or "", fname or ""), overwrite, None, retries
    )


def download_model(
    model_name: str, dst_dir: str = "./", meta_info: Mapping[str, Mapping[str, str]] | None = None
) -> tuple[str | None, int]:
    """Fetch a checkpoint, and return its prefix and epoch; the prefix is None for an unknown name.

    `meta_info` maps names to the addresses of their "symbol" and "params".
    """
    if meta_info is None:
        meta_info = {
            name: {
                "symbol": f"{_SITE}models/{path}-symbol.json",
                "params": f"{_SITE}models/{path}-{epoch:04}.params",
            }
            for name, (path, epoch) in _MODELS.items()
        }
    if model_name not in meta_info:
        return None, 0
    prefix = os.path.join(dst_dir, model_name)
    download(meta_info[model_name]["symbol"], f"{prefix}-symbol.json")
    download(meta_info[model_name]["params"], f"{prefix}-0000.params")
    return prefix, 0


def get_zip_data(data_dir: str, url: str, data_origin_name: str) -> None:
    """Unpack the zip file at `url` into `data_dir`, unless that holds `data_origin_name`."""
    if Path(data_dir, data_origin_name).exists():
        return
    archive = Path(download(url, dirname=data_dir))
    with ZipArchive(archive) as members:
        names = members.names
        for name in names:
            if name.startswith("/") or ".." in PurePosixPath(name).parts:
                raise damaged(archive, f"its member {name!r} lies outside the folder")
        for name in sorted(names, key=lambda name: name == data_origin_name):  # That one last.
            target = Path(data_dir, name)
            target.parent.mkdir(parents=True, exist_ok=True)
            members.extract(name, target)


def get_bz2_data(data_dir: str, data_name: str, url: str, data_origin_name: str) -> None:
    """Make `data_name` in `data_dir`, from the bzip2 file `data_origin_name` that is at `url`."""
    target = Path(data_dir, data_name)
    if not target.exists():
        archive = Path(download(url, data_origin_name, data_dir))
        extract(archive, bz2.open, archive, target)
        archive.unlink()


def get_mnist(path: str = ".") -> dict[str, np.ndarray]:
    """Return MNIST as "train_data", "train_label", "test_data" and "test_label".

    The images are float32 from 0 to 1, of (n, 1, 28, 28). The files are kept in `path`.
    """
    found = {}
    for part in ("train", "test"):
        dataset = MNIST(path, part == "train")
        found[f"{part}_data"] = dataset._data.asnumpy().transpose(0, 3, 1, 2) / np.float32(255)
        found[f"{part}_label"] = dataset._label.astype(np.int8)
    return found


def get_mnist_ubyte(path: str = "data") -> None:
    """Put MNIST's four IDX files, unpacked, in the folder `path`."""
    for name, digest in MNIST._MD5.items():
        archive = Path(path, name)
        if not archive.with_suffix("").exists():
            if not archive.exists():
                downloading.fetch(
                    MNIST._SOURCE + name, archive, downloading.Checksum("md5", digest)
                )
            extract(archive, gzip.open, archive, archive.with_suffix(""))


def get_mnist_pkl(path: str = "data") -> None:
    """Put `mnist.pkl.gz` in the folder `path`."""
    download(_MNIST_PICKLE, dirname=path)


def get_cifar10(path: str = "data") -> None:
    """Put CIFAR-10's record files in the folder `cifar` of `path`."""
    get_zip_data(path, f"{_SITE}mxnet/data/cifar10.zip", "cifar/train.rec")


def get_mnist_iterator(
    batch_size: int, input_shape: tuple[int, ...], num_parts: int = 1, part_index: int = 0
) -> tuple[Any, Any]:
    """Return iterators over MNIST's training and test sets. One axis in `input_shape` flattens."""
    get_mnist_ubyte()
    train, test = (
        io.MNISTIter(
            image=f"data/{part}-images-idx3-ubyte",
            label=f"data/{part}-labels-idx1-ubyte",
            batch_size=batch_size,
            flat=len(input_shape) != 3,
            num_parts=num_parts,
            part_index=part_index,
        )
        for part in ("train", "t10k")
    )
    return train, test
