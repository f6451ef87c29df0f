"""Iterators over `.rec` files of images, which are set up by options alone."""

from __future__ import annotations

import random
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from minigluon import ndarray as nd
from minigluon import recordio
from minigluon.base import FLOATS, MXNetError, as_dtype, float32, int8, uint8
from minigluon.compiler.backend.cpu import memory
from minigluon.context import cpu
from minigluon.formats import record_file, samples
from minigluon.image.decoding import pixels_in
from minigluon.image.detection import objects_in
from minigluon.io.detection_options import DetectingOptions
from minigluon.io.files import MXDataIter, files_at, read_option, read_path, read_shape
from minigluon.io.image_options import ClassifyingOptions, Lighting, Options
from minigluon.ops.pictures.pixels import cast
from minigluon.support.arguments import integer, number, refuse

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_RUN_BYTES = 1 << 21  # Images are finished in runs that fit the processor's cache.
# For an image whose file, plus an eighth of its pixels, is smaller, threads would mostly wait for
# Python's lock.
_HEAVY_BYTES = 1 << 12
# Decoding such an image costs more than all else, so some are kept decoded for the later passes.
_MOST_KEPT_BYTES = 256 << 20
_BYTES_OF_AN_ENTRY = 512  # Python's objects, roughly.


class _Record(NamedTuple):
    row: int
    identifier: int
    label: np.ndarray
    contents: bytes
    image: np.ndarray | None = None  # Its pixels, if it has been kept.


def _runs(batch: np.ndarray, threads: int) -> list[slice]:
    length = min(max(_RUN_BYTES // batch[0].nbytes, 1), -(-len(batch) // threads))
    return [slice(start, start + length) for start in range(0, len(batch), length)]


class _RecordIter(MXDataIter):
    _options: Options

    def __init__(
        self,
        *,
        path_imgrec: Any = None,
        data_shape: Any = None,
        batch_size: Any = None,
        path_imgidx: Any = None,
        path_imglist: Any = None,
        shuffle: Any = False,
        seed: Any = 0,
        seed_aug: Any = None,
        shuffle_chunk_size: Any = 0,
        shuffle_chunk_seed: Any = 0,
        mean_img: Any = None,
        dtype: Any = None,
        preprocess_threads: Any = 4,
        **options: Any,
    ) -> None:
        super().__init__(batch_size, **options)
        self._shape, self._dtype = read_shape(self, "data_shape", data_shape), as_dtype(dtype)
        if len(self._shape) != 3 or self._shape[0] not in _MODES:
            refuse(self, "data_shape", "(1, 3 or 4 channels, height, width)", data_shape)
        self._size = self._shape[2], self._shape[1]
        self._threads = max(1, read_option(self, "preprocess_threads", preprocess_threads, int))
        self._list = samples.read_image_list(path_imglist) if path_imglist else None

        path = read_path(self, "path_imgrec", path_imgrec)
        names = [file for part in str(path).split(";") for file in files_at(type(path)(part))]
        self._files = [record_file.RecordFile(name) for name in names]
        if path_imgidx and len(names) > 1:
            refuse(self, "path_imgrec", "one file, beside path_imgidx", path_imgrec)
        index = record_file.read_positions(path_imgidx) if path_imgidx else None
        self._places = [
            (file, start) for file in self._files for start in index or file.positions()
        ]
        self._kept: dict[int, _Record] = {}
        self._kept_bytes = 0
        self._fit_labels()

        seed, chunk_seed = (integer(self, "each seed", n) for n in (seed, shuffle_chunk_seed))
        self._dice = random.Random(
            seed if seed_aug is None else integer(self, "seed_aug", seed_aug)
        )
        self._mean, self._std = self._options.statistics(self._shape[0])
        if mean_img:
            self._mean = self._mean_image(read_path(self, "mean_img", mean_img))
        if self._dtype == uint8 and self._mean.any():
            refuse(self, "dtype", "int8 or a float, to take a mean", "uint8")
        if self._dtype not in FLOATS and self._changes_scale():
            refuse(self, "dtype", "a float, to scale or relight the pixels", self._dtype.name)
        shuffles = read_option(self, "shuffle", shuffle, bool) or shuffle_chunk_size
        self._start(
            len(self._places), np.random.default_rng([seed, chunk_seed]) if shuffles else None
        )

    def _changes_scale(self) -> bool:
        return bool((self._std != 1).any()) or self._options.scale != 1

    def _fit_labels(self) -> None:
        """Settle the shape of the labels, once the records are known."""

    def _sample(
        self, image: np.ndarray, label: np.ndarray, dice: random.Random
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels to put in a batch, as bytes with the channels last, and the label."""
        raise NotImplementedError

    def _fault(self, row: int, error: MXNetError) -> MXNetError:
        file, start = self._places[row]
        return type(error)(f"{type(self).__name__}: {file.path}, record at byte {start}: {error}")

    def _record(self, row: int) -> _Record:
        file, start = self._places[row]
        try:
            header, contents = recordio.unpack(file.record(start))
            if self._list is not None and header.id not in self._list:
                raise MXNetError(f"the list has no label for the id {header.id}")
        except MXNetError as error:
            raise self._fault(row, error) from None
        label = header.label if self._list is None else self._list[header.id][0]
        return _Record(row, header.id, np.array(label, float32, ndmin=1), contents)

    def _decoded(self, record: _Record) -> np.ndarray:
        if record.image is not None:
            return record.image
        try:
            return pixels_in("imdecode", "it", record.contents, _MODES[self._shape[0]], False)
        except MXNetError as error:
            raise self._fault(record.row, error) from None

    def _decoded_and_kept(self, record: _Record) -> np.ndarray:
        image = self._decoded(record)
        if record.row not in self._kept and self._kept_bytes < _MOST_KEPT_BYTES:
            image.flags.writeable = record.label.flags.writeable = False
            self._kept[record.row] = record._replace(image=image)
            self._kept_bytes += image.nbytes + len(record.contents) + _BYTES_OF_AN_ENTRY
        return image

    def _prepared(
        self, record: _Record, image: np.ndarray, dice: random.Random
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the bytes of a decoded image with its channels first, and its label."""
        try:
            image, label = self._sample(image, record.label, dice)
        except MXNetError as error:
            raise self._fault(record.row, error) from None
        return image.transpose(2, 0, 1), label

    def _mean_image(self, path: Any) -> np.ndarray:
        """Return the mean in the file at `path`. If there is none, compute it and save it there."""
        if not path.exists():
            total = np.zeros(self._shape)
            for row in range(len(self._places)):
                record = self._record(row)
                image = self._prepared(record, self._decoded(record), random.Random(row))[0]
                total[:, : image.shape[1], : image.shape[2]] += image
            nd.save(path, {"mean_img": nd.array(total / max(1, len(self._places)))})
        stored = nd.load(path)
        arrays = list(stored.values()) if isinstance(stored, dict) else stored
        if [array.shape for array in arrays] != [self._shape]:
            raise MXNetError(
                f"{path} must hold one array of {self._shape}. Delete it to remake it."
            )
        return arrays[0].asnumpy()

    def _read(self, rows: np.ndarray) -> tuple[Any, Any, np.ndarray]:
        records = [self._kept.get(row) or self._record(row) for row in rows.tolist()]
        batch = memory.empty((len(records), *self._shape), self._dtype)
        encoded = sum(len(record.contents) for record in records)
        if encoded + batch.size // 8 > _HEAVY_BYTES * len(records):
            labels = self._fill_in_threads(batch, records)
        else:
            labels = self._fill_in_turn(batch, records)
        label = np.array(labels)
        identifiers = np.array([record.identifier for record in records], np.uint64)
        label = label[:, 0] if label.shape[1] == 1 else label
        return nd.NDArray(batch, cpu()), nd.array(label), identifiers

    def _fill_in_turn(self, batch: np.ndarray, records: list[_Record]) -> list[np.ndarray]:
        """Put small images into `batch`, and return their labels.

        They all draw from one generator, since seeding takes a third as long as decoding.
        """
        labels = []
        for run in _runs(batch, 1):
            # A loop that only decodes keeps the decoder's code in the processor's cache.
            images = [self._decoded_and_kept(record) for record in records[run]]
            labels += self._fill(batch[run], zip(records[run], images, repeat(self._dice)))
        return labels

    def _fill_in_threads(self, batch: np.ndarray, records: list[_Record]) -> list[np.ndarray]:
        """Do as `_fill_in_turn`. Each image has a seed, so the order of threads changes nothing."""
        seeds = [self._dice.getrandbits(64) for _ in records]

        def fill(run: slice) -> list[np.ndarray]:
            images, dice = map(self._decoded, records[run]), map(random.Random, seeds[run])
            return self._fill(batch[run], zip(records[run], images, dice))

        runs = _runs(batch, self._threads)
        if self._threads == 1:
            return [label for labels in map(fill, runs) for label in labels]
        with ThreadPoolExecutor(self._threads) as pool:
            return [label for labels in pool.map(fill, runs) for label in labels]

    def _fill(
        self, run: np.ndarray, sources: Iterable[tuple[_Record, np.ndarray, random.Random]]
    ) -> list[np.ndarray]:
        """Put decoded images into `run`, a part of a batch, and return their labels."""
        values = run if run.dtype in (uint8, float32) else np.empty(run.shape, float32)
        labels, lightings, short = [], [], {}
        for place, (record, decoded, dice) in enumerate(sources):
            image, label = self._prepared(record, decoded, dice)
            if image.shape == self._shape:
                values[place] = image
            else:
                short[place] = _, height, width = image.shape
                values[place] = 0
                values[place, :, :height, :width] = image
            labels.append(label)
            lightings.append(self._options.relight(dice))
        if run.dtype != uint8:
            self._normalize(values, lightings)
        if values is not run:
            run[...] = cast(values, run.dtype)
        for place, (_, height, width) in short.items():
            run[place, :, height:], run[place, :, :, width:] = 0, 0
        return labels

    def _normalize(self, values: np.ndarray, lightings: list[Lighting | None]) -> None:
        """Take the mean from float32 images, relight them and scale them, all in place."""
        if self._dtype not in FLOATS:
            limits = np.iinfo(self._dtype)
            np.clip(values - np.rint(self._mean), limits.min, limits.max, values)
            return
        if self._mean.any():
            values -= self._mean.astype(float32)
        for image, lighting in zip(values, lightings):
            if lighting:
                image *= lighting[0]
                image += lighting[1]
        if self._changes_scale():
            values *= (self._options.scale / self._std).astype(float32)


class ImageRecordIter(_RecordIter):
    """Batches of the images in `path_imgrec`, cropped to `data_shape`: (channel, height, width).

    The manual's page on data lists the options. Those of MXNet that are missing are refused.
    """

    _options: ClassifyingOptions

    def __init__(self, *, label_width: Any = 1, **options: Any) -> None:
        self._label_width = integer(self, "label_width", label_width, 1)
        self._options = ClassifyingOptions.taken_from(self, options)
        super().__init__(**options)

    def _changes_scale(self) -> bool:
        relights = self._options.max_random_contrast or self._options.max_random_illumination
        return bool(relights) or super()._changes_scale()

    def _sample(
        self, image: np.ndarray, label: np.ndarray, dice: random.Random
    ) -> tuple[np.ndarray, np.ndarray]:
        if len(label) != self._label_width:
            raise MXNetError(f"it has {len(label)} labels, and label_width is {self._label_width}")
        return self._options.prepared(image, self._size, dice), label


class ImageRecordUInt8Iter(ImageRecordIter):
    """An `ImageRecordIter` of uint8 pixels."""

    def __init__(self, *, dtype: Any = uint8, **options: Any) -> None:
        super().__init__(dtype=dtype, **options)


class ImageRecordInt8Iter(ImageRecordIter):
    """An `ImageRecordIter` of int8 pixels, less the rounded mean."""

    def __init__(self, *, dtype: Any = int8, **options: Any) -> None:
        super().__init__(dtype=dtype, **options)


class ImageDetRecordIter(_RecordIter):
    """An `ImageRecordIter` for detection, on labels as `image.ImageDetIter` reads them.

    A batch's label is (channels, height, width, length of the label, the label), filled with
    `label_pad_value` to the longest in the file, or to `label_pad_width`, plus four. It lacks the
    objects that a crop dropped.
    """

    _options: DetectingOptions

    def __init__(
        self,
        *,
        label_width: Any = -1,
        label_pad_width: Any = 0,
        label_pad_value: Any = -1,
        **options: Any,
    ) -> None:
        self._label_width = integer(self, "label_width", label_width, -1)
        self._room = integer(self, "label_pad_width", label_pad_width, -1)
        self._filling = number(self, "label_pad_value", label_pad_value)
        self._options = DetectingOptions.taken_from(self, options)
        super().__init__(**options)

    def _fit_labels(self) -> None:
        longest = 0
        for row in range(len(self._places)):
            length = len(self._record(row).label)
            if self._label_width > 0 and length != self._label_width:
                cause = f"it has {length} labels, and label_width is {self._label_width}"
                raise self._fault(row, MXNetError(cause))
            longest = max(longest, length)
        if 0 < self._room < longest:
            refuse(self, "label_pad_width", f"at least the longest label, {longest}", self._room)
        self._room = max(self._room, longest)

    def _sample(
        self, image: np.ndarray, label: np.ndarray, dice: random.Random
    ) -> tuple[np.ndarray, np.ndarray]:
        image, objects = self._options.prepared(image, objects_in(label), self._size, dice)
        height, width, channels = image.shape
        kept = [*label[: int(label[0])], *objects.flat]
        filling = [self._filling] * (self._room - len(kept))
        return image, np.array([channels, height, width, len(kept), *kept, *filling], float32)
