"""Datasets whose samples are (image, label), with uint8 images of (height, width, channel)."""

from __future__ import annotations

import os
import pathlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetError, int32, uint8
from minigluon.context import cpu
from minigluon.core import dialects
from minigluon.formats.archives import unpack_tar
from minigluon.formats.cifar import read_cifar
from minigluon.formats.idx import read_idx
from minigluon.formats.reading import damaged
from minigluon.gluon.data.dataset import Dataset
from minigluon.gluon.data.records import RecordFileDataset
from minigluon.gluon.downloading import Checksum, fetch
from minigluon.image.decoding import FORMATS, imdecode, imread
from minigluon.ndarray.files import Path
from minigluon.recordio import unpack
from minigluon.support.arguments import integer, refuse
from minigluon.support.config import settings

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageRecordDataset",
]

Transform = Callable[[Any, Any], Any]


class _Images(Dataset):
    def __init__(self, root: Path, transform: Transform | None) -> None:
        if not isinstance(root, str | os.PathLike):
            refuse(self, "root", "the path of a folder", root)
        if transform is not None and not callable(transform):
            refuse(self, "transform", "a function of (image, label)", transform)
        self._root, self._transform = os.path.expanduser(root), transform

    def _sample(self, image: nd.NDArray, label: Any) -> Any:
        return (image, label) if self._transform is None else self._transform(image, label)


class _Published(_Images):
    """A dataset that is held in memory, from files that are downloaded if `root` lacks them."""

    _FOLDER: ClassVar[str]
    _SOURCE: ClassVar[str]
    _MD5: ClassVar[Mapping[str, str]]  # The publishers give no stronger hash.

    def __init__(
        self, root: Path | None = None, train: bool = True, transform: Transform | None = None
    ) -> None:
        default = settings.mxnet_home / "datasets" / self._FOLDER
        super().__init__(default if root is None else root, transform)
        self._train = bool(train)
        images, labels = self._read(pathlib.Path(self._root))
        self._data, self._label = nd.array(images, cpu(), uint8), labels.astype(int32)

    def _read(self, root: pathlib.Path) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def _fetched(self, path: pathlib.Path) -> pathlib.Path:
        if not path.exists():
            fetch(self._SOURCE + path.name, path, Checksum("md5", self._MD5[path.name]))
        return path

    def __getitem__(self, idx: Any) -> Any:
        label = self._label[idx]
        if dialects.switches.array:
            label = nd.np.array(label, ctx=cpu(), dtype=int32)
        return self._sample(dialects.to_current(self._data[idx]), label)

    def __len__(self) -> int:
        return len(self._label)


class MNIST(_Published):
    """Handwritten digits, (28, 28, 1): 60,000 to `train` on, or else 10,000 to test.

    The files are in `root`, by default `~/.mxnet/datasets/mnist`. `transform(image, label)`, if
    given, makes each sample.
    """

    _FOLDER = "mnist"
    _SOURCE = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    _MD5: ClassVar[Mapping[str, str]] = {
        "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    }

    def _read(self, root: pathlib.Path) -> tuple[np.ndarray, np.ndarray]:
        part = "train" if self._train else "t10k"
        paths = [root / f"{part}-{kind}-ubyte" for kind in ("images-idx3", "labels-idx1")]
        # Some browsers unpack what they download.
        paths = [
            path if path.is_file() else self._fetched(path.with_suffix(".gz")) for path in paths
        ]
        images, labels = read_idx(paths[0], 3), read_idx(paths[1], 1)
        if len(images) != len(labels):
            cause = f"it has {len(labels)} labels for the {len(images)} images of {paths[0].name}"
            raise damaged(paths[1], cause)
        return images[..., None], labels


class FashionMNIST(MNIST):
    """Zalando's ten kinds of clothing, in the form of `MNIST`. The folder is `fashion-mnist`."""

    _FOLDER = "fashion-mnist"
    _SOURCE = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
    _MD5: ClassVar[Mapping[str, str]] = {
        "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
    }


class CIFAR10(_Published):
    """Small photographs in ten classes, (32, 32, 3): 50,000 to `train` on, or else 10,000.

    The files, those of the binary version, are in `root`: by default `~/.mxnet/datasets/cifar10`.
    """

    _FOLDER = "cifar10"
    _SOURCE = "https://www.cs.toronto.edu/~kriz/"
    _MD5: ClassVar[Mapping[str, str]] = {
        "cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"
    }
    _TRAIN_FILES: tuple[str, ...] = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
    _TEST_FILES: tuple[str, ...] = ("test_batch.bin",)
    _CLASSES: tuple[int, ...] = (10,)  # For each label of a record.
    _label_column = 0

    def _read(self, root: pathlib.Path) -> tuple[np.ndarray, np.ndarray]:
        names = self._TRAIN_FILES if self._train else self._TEST_FILES
        if missing := [name for name in names if not (root / name).exists()]:
            (archive,) = self._MD5
            unpack_tar(self._fetched(root / archive), missing)
        images, labels = zip(*(read_cifar(root / name, self._CLASSES) for name in names))
        return np.concatenate(images), np.concatenate(labels)[:, self._label_column]


class CIFAR100(CIFAR10):
    """As `CIFAR10`, in 20 classes or, with `fine_label`, in 100. The folder is `cifar100`."""

    _FOLDER = "cifar100"
    _MD5: ClassVar[Mapping[str, str]] = {
        "cifar-100-binary.tar.gz": "03b5dce01913d631647c71ecec9e9cb8"
    }
    _TRAIN_FILES, _TEST_FILES = ("train.bin",), ("test.bin",)
    _CLASSES = (20, 100)

    def __init__(
        self,
        root: Path | None = None,
        fine_label: bool = False,
        train: bool = True,
        transform: Transform | None = None,
    ) -> None:
        self._label_column = 1 if fine_label else 0
        super().__init__(root, train, transform)


class ImageFolderDataset(_Images):
    """The images at `root/<class>/<file>`, read on demand by `image.imread(path, flag)`.

    `synsets` lists the classes by name, in the order of their labels; `items` lists (path, label).
    Folders inside a class's folder belong to that class.
    Names that start with a dot are passed over. Anything else that is no image gets a warning.
    """

    def __init__(self, root: Path, flag: int = 1, transform: Transform | None = None) -> None:
        super().__init__(root, transform)
        self._flag = integer(self, "flag (0 for grey, 1 for color)", flag, 0, 1)
        self.synsets: list[str] = []
        self.items: list[tuple[str, int]] = []
        extensions = sum(FORMATS.values(), ())
        ignored = []
        for folder in _visible_entries(self._root):
            if not folder.is_dir():
                ignored.append(folder.path)
                continue
            for entry in _files_below(folder.path, (os.path.realpath(self._root),)):
                if entry.is_file() and entry.name.lower().endswith(extensions):
                    self.items.append((entry.path, len(self.synsets)))
                else:
                    ignored.append(entry.path)
            self.synsets.append(folder.name)
        if not self.items:
            raise MXNetError(
                f"ImageFolderDataset: found no images in {self._root!r}. It needs a folder for "
                f"each class, with files that end in one of {', '.join(extensions)}."
            )
        if ignored:
            warnings.warn(
                f"ImageFolderDataset: ignoring {len(ignored)} entries that are not images in a "
                f"class's folder, such as {ignored[0]!r}",
                stacklevel=2,
            )

    def __getitem__(self, idx: int) -> Any:
        path, label = self.items[idx]
        return self._sample(imread(path, self._flag), label)

    def __len__(self) -> int:
        return len(self.items)


class ImageRecordDataset(RecordFileDataset):
    """The images of a `.rec` file, decoded on demand, each with the label or labels of its record.

    `flag` is as in `image.imread`. EXIF orientation is not applied, since labels may hold boxes.
    """

    def __init__(self, filename: Path, flag: int = 1, transform: Transform | None = None) -> None:
        super().__init__(filename)
        self._flag = integer(self, "flag (0 for grey, 1 for color)", flag, 0, 1)
        self._transform = transform

    def __getitem__(self, idx: int) -> Any:
        record = super().__getitem__(idx)
        try:
            header, contents = unpack(record)
            sample = imdecode(contents, self._flag, upright=False), header.label
        except MXNetError as error:
            raise MXNetError(f"{self.filename}, record {idx}: {error}") from None
        return sample if self._transform is None else self._transform(*sample)


class _NoFolder(MXNetError, OSError):
    """MXNet lets the system's error through, and scripts catch it."""


def _files_below(folder: str, above: tuple[str, ...]) -> Iterator[os.DirEntry[str]]:
    """Yield the files at any depth. A link to one of the folders `above` would never end."""
    above = (*above, os.path.realpath(folder))
    for entry in _visible_entries(folder):
        if entry.is_dir() and os.path.realpath(entry.path) not in above:
            yield from _files_below(entry.path, above)
        else:
            yield entry


def _visible_entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if not entry.name.startswith(".")]
    except OSError as error:
        raise _NoFolder(f"ImageFolderDataset: cannot list {folder!r}: {error.strerror}") from None
    return sorted(visible, key=lambda entry: entry.name)
