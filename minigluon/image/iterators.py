"""`ImageIter`: batches of images, through steps that a subclass can replace."""

from __future__ import annotations

import math
import os
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon import recordio
from minigluon.base import MXNetError, MXNetValueError, as_dtype
from minigluon.core import dialects
from minigluon.formats.record_file import RecordFile, read_index, read_positions
from minigluon.formats.samples import read_image_list
from minigluon.image import decoding
from minigluon.image.augmenters import CreateAugmenter
from minigluon.io.arrays import LAST_BATCH_HANDLES
from minigluon.io.io import DataBatch, DataIter, RolledOver
from minigluon.support.arguments import choice, integer, refuse

Sample = tuple[np.ndarray, np.ndarray]


class ImageIter(DataIter):
    """Batches of (channel, height, width) images, from a record file or from a list of files.

    The list is the `.lst` file `path_imglist`, or `imglist`: rows of [label, name], with names
    under `path_root`. Beside `path_imgrec`, a list gives the labels. `aug_list` brings each image
    to `data_shape`; without it, the other keywords go to `CreateAugmenter`. `shuffle` follows
    `random.seed`. Each of `num_parts` readers gets an equal share, filled up from the start.
    `last_batch_handle` is as in `NDArrayIter`, and `dtype` is that of the labels.
    """

    _create_augmenters: Any = staticmethod(CreateAugmenter)

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: Any = None,
        path_imglist: Any = None,
        path_root: Any = None,
        path_imgidx: Any = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Any] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(integer(self, "batch_size", batch_size, 1))
        self.check_data_shape(data_shape)
        self.data_shape, self.path_root, self.shuffle = tuple(data_shape), path_root, shuffle
        self.label_width, self._dtype = (
            integer(self, "label_width", label_width, 1),
            as_dtype(dtype),
        )
        self.last_batch_handle = choice(
            self, "last_batch_handle", last_batch_handle, LAST_BATCH_HANDLES
        )
        label_shape = (batch_size, label_width) if label_width > 1 else (batch_size,)
        self.provide_data = [(data_name, (batch_size, *self.data_shape))]
        self.provide_label = [(label_name, label_shape)]
        if aug_list is not None and kwargs:
            refuse(self, "aug_list", "left out, for these options to take effect", list(kwargs))
        self.auglist = (
            self._create_augmenters(data_shape, **kwargs) if aug_list is None else aug_list
        )

        self.imglist = read_image_list(path_imglist) if path_imglist else _keyed(imglist)
        self._records = RecordFile(path_imgrec) if path_imgrec else None
        self._positions: dict[int, int] = {}
        if self._records is not None and path_imgidx:
            self._positions = read_index(path_imgidx)
            keys = list(self.imglist or self._positions)
            if lacking := [key for key in keys if key not in self._positions]:
                raise MXNetError(f"{path_imgidx} lacks the key {lacking[0]}, which the list has")
            if not self.imglist and len(every := read_positions(path_imgidx)) > len(keys):
                keys, self._positions = every, {}  # Keys repeat, so records go by their positions.
        elif self._records is not None:
            keys = self._records.positions()
        elif self.imglist is not None:
            keys = list(self.imglist)
        else:
            refuse(self, "one of path_imgrec, path_imglist and imglist", "given", None)
        share = math.ceil(len(keys) / integer(self, "num_parts", num_parts, 1))
        start = integer(self, "part_index", part_index, 0, num_parts - 1) * share
        self._keys, self.seq = keys, [keys[at % len(keys)] for at in range(start, start + share)]
        self.num_image = len(self.seq)
        self.hard_reset()

    def reset(self) -> None:
        if self.shuffle:
            random.shuffle(self.seq)
        self.cur = 0

    def hard_reset(self) -> None:
        """Start the next pass without the images that would roll over."""
        self._carried: list[Sample] = []
        self.reset()

    def _place(self, key: int) -> str:
        if self._records is None:
            return repr(os.path.join(self.path_root or "", self.imglist[key][1]))
        return f"the record at byte {self._positions.get(key, key)} of {self._records.path!r}"

    def _entry(self, key: int) -> tuple[Any, bytes | None]:
        """Return a sample's label and, if it is in a record, its image."""
        if self._records is None:
            return self.imglist[key][0], None
        header, contents = recordio.unpack(self._records.record(self._positions.get(key, key)))
        if self.imglist is None:
            return header.label, contents
        key = key if self._positions else header.id
        if key not in self.imglist:
            raise MXNetError(f"the list has no label for the id {key}")
        return self.imglist[key][0], contents

    def next_sample(self) -> tuple[Any, bytes]:
        """Return the next label and the contents of its image file, or raise `StopIteration`."""
        if self.cur >= len(self.seq):
            raise StopIteration
        key, self.cur = self.seq[self.cur], self.cur + 1
        label, contents = self._entry(key)
        return label, self.read_image(self.imglist[key][1]) if contents is None else contents

    def _prepare(self, label: Any, image: Any) -> tuple[Any, np.ndarray]:
        if np.size(label) != self.label_width:
            raise MXNetError(
                f"it has {np.size(label)} labels, and label_width is {self.label_width}"
            )
        return self.augmentation_transform(image), np.reshape(label, self.provide_label[0][1][1:])

    def _samples(self, count: int) -> list[Sample]:
        """Return the next `count` samples, or as many as the pass has left."""
        samples: list[Sample] = []
        while len(samples) < count:
            try:
                label, contents = self.next_sample()
                image = self.imdecode(contents)
                self.check_valid_image([image])
                image, label = self._prepare(label, image)
                image = np.asarray(self.postprocess_data(image))
                if image.shape != self.data_shape:
                    raise MXNetError(f"its augmenters give {image.shape}, not {self.data_shape}")
            except StopIteration:
                break
            except MXNetError as error:
                raise self._fault(self.seq[self.cur - 1], error) from None
            samples.append((image, label))
        return samples

    def _fault(self, key: int, error: MXNetError) -> MXNetError:
        return type(error)(f"{type(self).__name__}: {self._place(key)}: {error}")

    def next(self) -> DataBatch:
        pad: int = RolledOver(self.batch_size - len(self._carried)) if self._carried else 0
        samples = self._carried + self._samples(self.batch_size - len(self._carried))
        self._carried = []
        if len(samples) < self.batch_size:
            if self.last_batch_handle == "roll_over":
                self._carried = samples
            if self.last_batch_handle != "pad" or not samples:
                raise StopIteration
            pad, end = self.batch_size - len(samples), self.cur
            while len(samples) < self.batch_size:
                self.cur = 0
                samples += self._samples(self.batch_size - len(samples)) or samples[:1]
            self.cur = end
        images, labels = map(np.stack, zip(*samples))
        data, label = dialects.to_current(
            [[nd.array(images)], [nd.array(labels, dtype=self._dtype)]]
        )
        return DataBatch(data, label, pad)

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        """Refuse a shape that is not (channel, height, width), with one or three channels."""
        if np.shape(data_shape) != (3,) or data_shape[0] not in (1, 3) or min(data_shape) < 1:
            refuse(self, "data_shape", "(1 or 3 channels, height, width)", data_shape)

    def check_valid_image(self, data: Sequence[Any]) -> None:
        """Refuse the image `data[0]`, if it has no axes."""
        if not data[0].shape:
            raise MXNetValueError("the image has no axes")

    def imdecode(self, s: bytes) -> Any:
        """Return the image in a file's contents, as it is stored: labels may hold boxes."""
        return decoding.imdecode(s, int(self.data_shape[0] == 3), upright=False)

    def read_image(self, fname: str) -> bytes:
        """Return the contents of the file `fname` under `path_root`."""
        path = os.path.join(self.path_root or "", fname)
        if "\0" in path:
            raise MXNetError("cannot open it: its name holds a zero byte")
        if not os.path.exists(path):
            path = path.replace("\\", "/")  # A list that was made on Windows.
        try:
            with open(path, "rb") as stream:
                return stream.read()
        except OSError as error:
            raise MXNetError(f"cannot open it: {error.strerror}") from None

    def augmentation_transform(self, data: Any) -> Any:
        """Return the image after all augmenters."""
        for step in self.auglist:
            data = step(data)
        return data

    def postprocess_data(self, datum: Any) -> Any:
        """Return the image with its channels first."""
        return nd.from_numpy(np.asarray(datum).transpose(2, 0, 1), zero_copy=False)


def _keyed(imglist: Sequence[Any] | None) -> Any:
    if imglist is None:
        return None
    try:
        return {
            key: (np.array(row[:-1], np.float32).ravel(), os.fspath(row[-1]))
            for key, row in enumerate(imglist, 1)
        }
    except (TypeError, ValueError, IndexError) as error:
        raise MXNetValueError(f"imglist must hold rows of [label, file name]: {error}") from None
