"""Iterators over files of numbers: CSV, LibSVM and MNIST's."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetError, Shape, as_dtype, float32
from minigluon.context import cpu
from minigluon.formats.idx import read_idx
from minigluon.formats.samples import SparseRows, read_csv, read_libsvm
from minigluon.io.io import DataBatch, DataDesc, WholeBatchIter
from minigluon.ops.attributes import reader_for
from minigluon.support.arguments import integer, refuse

_CPU = cpu()
_HINTS = {"ctx", "device_id", "prefetch_buffer", "preprocess_threads", "silent", "verbose"}


def read_option(who: object, name: str, given: Any, kind: Any) -> Any:
    """Read an option as an operator's attribute is read. Scripts give some as text."""
    reader = reader_for(kind)
    try:
        return reader.read(given)
    except (ValueError, TypeError, SyntaxError, OverflowError):
        refuse(who, name, reader.expected, given)


def read_shape(who: object, name: str, given: Any) -> Shape:
    sizes = read_option(who, name, given, tuple[int, ...])
    return tuple(integer(who, f"each size of {name}", size, 1) for size in sizes)


def read_path(who: object, name: str, given: Any) -> Path:
    if not isinstance(given, str | os.PathLike):
        refuse(who, name, "the path of a file", given)
    return Path(given).expanduser()


def files_at(path: Path) -> list[Path]:
    """Return a file, or those of a folder that are not hidden."""
    if not path.is_dir():
        return [path]
    found = sorted(file for file in path.iterdir() if file.is_file() and file.name[0] != ".")
    if not found:
        raise MXNetError(f"the folder {path} holds no files")
    return found


class MXDataIter(WholeBatchIter):
    """The base of the iterators over files. A batch has one data array and one label array.

    A short last batch is filled from the start, and `pad` says by how much. With `round_batch`, the
    next pass goes on after those samples; without it, every pass starts at the first.
    `num_parts` readers share the samples, and this one gets the run number `part_index`.
    """

    def __init__(
        self,
        batch_size: Any,
        round_batch: Any = True,
        num_parts: Any = 1,
        part_index: Any = 0,
        data_name: str = "data",
        label_name: str = "softmax_label",
        **others: Any,
    ) -> None:
        size = read_option(self, "batch_size", batch_size, int)
        super().__init__(integer(self, "batch_size", size, 1))
        self._round_batch = read_option(self, "round_batch", round_batch, bool)
        self._parts = integer(self, "num_parts", num_parts, 1)
        self._part = integer(self, "part_index", part_index, 0, self._parts - 1)
        self._names = data_name, label_name
        self._warn_of(others)

    def _warn_of(self, others: Mapping[str, Any]) -> None:
        if unknown := sorted(set(others) - _HINTS):
            message = f"{type(self).__name__} has no option {', '.join(unknown)}, nor has MXNet's"
            depth = type(self).__mro__.index(MXDataIter)  # Each class adds a call of `__init__`.
            warnings.warn(message, stacklevel=3 + depth)

    def _start(self, count: int, shuffler: np.random.Generator | None = None) -> None:
        """Begin the first pass over `count` samples. With a `shuffler`, each pass is reordered."""
        self._order = np.array_split(np.arange(count), self._parts)[self._part]
        if not len(self._order):
            raise MXNetError(f"{type(self).__name__}: this part has none of the {count} samples")
        self._shuffler, self._resume = shuffler, 0
        self.provide_data, self.provide_label = (
            [DataDesc(name, (self.batch_size, *array.shape[1:]), array.dtype)]
            for name, array in zip(self._names, self._read(self._order[:1]))
        )
        self.reset()

    def _read(self, rows: np.ndarray) -> tuple[Any, Any, np.ndarray]:
        """Return the data, the labels and the identifiers of some samples."""
        raise NotImplementedError

    def _reorder(self) -> None:
        if self._shuffler is not None:
            self._order = self._shuffler.permutation(self._order)

    def reset(self) -> None:
        if not self._resume:
            self._reorder()
        self._cursor, self._resume = self._resume, 0

    def _next_batch(self) -> DataBatch | None:
        rows = self._order[self._cursor : self._cursor + self.batch_size]
        pad = self.batch_size - len(rows)
        if not len(rows):
            return None
        self._cursor += self.batch_size
        if pad:
            self._reorder()
            rows = np.concatenate([rows, np.resize(self._order, pad)])
            self._resume = pad % len(self._order) if self._round_batch else 0
        data, label, index = self._read(rows)
        return DataBatch([data], [label], pad, index.astype(np.uint64))

    def getdata(self) -> Any:
        return super().getdata()[0]

    def getlabel(self) -> Any:
        return super().getlabel()[0]


def _check_counts(who: object, samples: int, labels: int, path: Any) -> None:
    if labels != samples:
        raise MXNetError(f"{type(who).__name__}: {path} has {labels} labels for {samples} samples")


class CSVIter(MXDataIter):
    """Batches of the rows of a CSV file, or of a folder of them, each reshaped to `data_shape`.

    Without `label_csv`, the labels are zeros. `dtype` is float32, float64, int32 or int64. The
    tables are held in memory. The other options are those of `MXDataIter`.

    Titles and column names at the top of each file are left out. If the names may be numbers, pass
    `header=True`: the first row below any titles then goes. With False, every row is a sample.
    """

    def __init__(
        self,
        *,
        data_csv: Any = None,
        data_shape: Any = None,
        label_csv: Any = None,
        label_shape: Any = (1,),
        batch_size: Any = None,
        dtype: Any = None,
        header: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(batch_size, **options)
        if not isinstance(header, bool | None):  # To pandas, 0 means that there is one.
            refuse(self, "header", "True, False or None", header)
        self._dtype, self._header = as_dtype(dtype), header
        if self._dtype.itemsize < 4:
            refuse(self, "dtype", "float32, float64, int32 or int64", dtype)
        self._data = self._table("data", data_csv, data_shape)
        self._label = np.zeros(len(self._data), self._dtype)
        if label_csv not in (None, "NULL"):
            label = self._table("label", label_csv, label_shape)
            self._label = label[:, 0] if label.shape[1:] == (1,) else label
            _check_counts(self, len(self._data), len(label), label_csv)
        self._start(len(self._data))

    def _table(self, name: str, path: Any, shape: Any) -> np.ndarray:
        shape = read_shape(self, f"{name}_shape", shape)
        files = files_at(read_path(self, f"{name}_csv", path))
        tables = [read_csv(file, math.prod(shape), self._dtype, self._header) for file in files]
        return (np.concatenate(tables) if tables[1:] else tables[0]).reshape(-1, *shape)

    def _read(self, rows: np.ndarray) -> tuple[Any, Any, np.ndarray]:
        return nd.NDArray(self._data[rows], _CPU), nd.NDArray(self._label[rows], _CPU), rows


class LibSVMIter(MXDataIter):
    """Batches of a LibSVM file, or of a folder of them, as CSR arrays of `data_shape` columns.

    Indices count from 0. With `label_libsvm`, the labels are that file's rows, as CSR arrays of
    `label_shape` columns. The other options are those of `MXDataIter`.
    """

    def __init__(
        self,
        *,
        data_libsvm: Any = None,
        data_shape: Any = None,
        label_libsvm: Any = None,
        label_shape: Any = (1,),
        batch_size: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(batch_size, **options)
        self._data = self._matrix("data", data_libsvm, data_shape)
        self._label = None
        if label_libsvm not in (None, "NULL"):
            self._label = self._matrix("label", label_libsvm, label_shape)
            _check_counts(self, len(self._data.labels), len(self._label.labels), label_libsvm)
        elif read_shape(self, "label_shape", label_shape) != (1,):
            refuse(self, "label_shape", "(1,) without label_libsvm", label_shape)
        self._start(len(self._data.labels))

    def _matrix(self, name: str, path: Any, shape: Any) -> SparseRows:
        if len(sizes := read_shape(self, f"{name}_shape", shape)) != 1:
            refuse(self, f"{name}_shape", "one number", shape)
        return read_libsvm(files_at(read_path(self, f"{name}_libsvm", path)), sizes[0])

    def _read(self, rows: np.ndarray) -> tuple[Any, Any, np.ndarray]:
        label = (
            nd.array(self._data.labels[rows]) if self._label is None else _csr(self._label, rows)
        )
        return _csr(self._data, rows), label, rows


def _csr(matrix: SparseRows, rows: np.ndarray) -> Any:
    starts, ends = matrix.indptr[rows], matrix.indptr[rows + 1]
    indptr = np.concatenate([[0], np.cumsum(ends - starts)])
    places: slice | np.ndarray = slice(starts[0], ends[-1])
    if (starts[1:] != ends[:-1]).any():
        places = np.arange(indptr[-1]) + np.repeat(starts - indptr[:-1], ends - starts)
    parts = matrix.data[places], matrix.indices[places], indptr
    return nd.sparse.csr_matrix(parts, shape=(len(rows), matrix.width))


class MNISTIter(MXDataIter):
    """Batches of MNIST's IDX files, compressed or not: (1, 28, 28) or `flat`, divided by 256.

    `shuffle` draws one order from `seed`, for all passes. A short last batch is filled from the
    start, and `pad` says by how much.
    """

    def __init__(
        self,
        *,
        image: Any = "./train-images-idx3-ubyte",
        label: Any = "./train-labels-idx1-ubyte",
        batch_size: Any = 128,
        shuffle: Any = True,
        flat: Any = False,
        seed: Any = 0,
        dtype: Any = None,
        round_batch: Any = False,
        **options: Any,
    ) -> None:
        super().__init__(batch_size, round_batch, **options)
        images = read_idx(read_path(self, "image", image), 3)
        self._labels = read_idx(read_path(self, "label", label), 1)
        _check_counts(self, len(images), len(self._labels), label)
        is_flat, self._dtype = read_option(self, "flat", flat, bool), as_dtype(dtype)
        self._images = images.reshape(len(images), -1) if is_flat else images[:, None]
        self._start(len(images))
        if read_option(self, "shuffle", shuffle, bool):
            np.random.default_rng(integer(self, "seed", seed)).shuffle(self._order)

    def _read(self, rows: np.ndarray) -> tuple[Any, Any, np.ndarray]:
        images = nd.array(self._images[rows].astype(float32) / 256, dtype=self._dtype)
        return images, nd.array(self._labels[rows]), rows
