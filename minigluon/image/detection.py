"""`ImageDetIter`: batches of images with the boxes of their objects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from minigluon.base import MXNetError, MXNetValueError
from minigluon.image.augmenters import per_channel
from minigluon.image.box_augmenters import (
    CreateDetAugmenter,
    CreateMultiRandCropAugmenter,
    DetAugmenter,
    DetBorrowAug,
    DetHorizontalFlipAug,
    DetRandomCropAug,
    DetRandomPadAug,
    DetRandomSelectAug,
)
from minigluon.image.iterators import ImageIter
from minigluon.support.arguments import refuse
from minigluon.support.extras import require

__all__ = [
    "CreateDetAugmenter",
    "CreateMultiRandCropAugmenter",
    "DetAugmenter",
    "DetBorrowAug",
    "DetHorizontalFlipAug",
    "DetRandomCropAug",
    "DetRandomPadAug",
    "DetRandomSelectAug",
    "ImageDetIter",
]


def objects_in(label: Any) -> np.ndarray:
    """Return the rows of a flat label: (its header's length, a row's length, ..., the rows)."""
    flat = np.ravel(np.asarray(label, np.float32))
    header, width = flat[:2] if flat.size >= 2 else (0, 0)
    if not (2 <= header <= flat.size and 5 <= width < 2**16) or (flat.size - header) % width:
        raise MXNetValueError(
            "a label for detection is the length of its header (2 or more), the length of an "
            f"object (5 or more), the rest of the header, and whole objects; got "
            f"{flat.tolist()!r:.100}"
        )
    return flat[int(header) :].reshape(-1, int(width))


class ImageDetIter(ImageIter):
    """An `ImageIter` for detection, whose keywords go to `CreateDetAugmenter`.

    A stored label is (length of the header, length of an object, ..., the objects). A batch's is
    (image, object, field), where -1 fills the rows past an image's last object. Boxes without an
    area are dropped.
    """

    _create_augmenters = staticmethod(CreateDetAugmenter)

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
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
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        files = path_imgrec, path_imglist, path_root, path_imgidx
        order = shuffle, part_index, num_parts
        kwargs.update(aug_list=aug_list, imglist=imglist, last_batch_handle=last_batch_handle)
        kwargs.update(data_name=data_name, label_name=label_name)
        super().__init__(batch_size, data_shape, 1, *files, *order, **kwargs)
        self.label_shape: tuple[int, ...] = (0, 5)
        for number, key in enumerate(self._keys):  # Of every part, so that all agree.
            try:
                count, width = self._parse_label(self._entry(key)[0]).shape
                if number and width != self.label_shape[1]:
                    raise MXNetError(f"its objects have {width} fields, unlike those before")
            except MXNetError as error:
                raise self._fault(key, error) from None
            self.label_shape = max(count, self.label_shape[0]), width
        self.reshape(label_shape=self.label_shape)

    def _parse_label(self, label: Any) -> np.ndarray:
        objects = objects_in(label)
        return objects[(objects[:, 3:5] > objects[:, 1:3]).all(axis=1)]

    def _prepare(self, label: Any, image: Any) -> tuple[Any, np.ndarray]:
        image, objects = self.augmentation_transform(image, self._parse_label(label))
        padded = np.full(self.label_shape, -1, np.float32)
        padded[: len(objects)] = objects
        return image, padded

    def augmentation_transform(self, data: Any, label: Any) -> Any:  # type: ignore[override]
        """Return the image and its objects after all augmenters."""
        for step in self.auglist:
            data, label = step(data, label)
        return data, label

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        """Refuse a shape (objects, fields) that cannot hold the labels."""
        count, width = self.label_shape
        if len(label_shape) != 2 or label_shape[0] < count or label_shape[1] != width:
            refuse(self, "label_shape", f"({count} or more, {width})", label_shape)

    def reshape(self, data_shape: Any = None, label_shape: Any = None) -> None:
        """Change the shape of an image or of its label. The augmenters stay as they are."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape = tuple(data_shape)
            self.provide_data = [(self.provide_data[0][0], (self.batch_size, *data_shape))]
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self.label_shape = tuple(label_shape)
            self.provide_label = [(self.provide_label[0][0], (self.batch_size, *label_shape))]

    def sync_label_shape(self, it: ImageDetIter, verbose: bool = False) -> ImageDetIter:
        """Give this iterator and `it` the larger of their label shapes, and return `it`."""
        shape = max(self.label_shape, it.label_shape)
        for iterator in (self, it):
            iterator.reshape(label_shape=shape)
        if verbose:
            print(f"Both label shapes are {shape}.")
        return it

    def draw_next(
        self,
        color: Any = None,
        thickness: int = 2,
        mean: Any = None,
        std: Any = None,
        clip: bool = True,
        waitKey: int | None = None,
        window_name: str = "draw_next",
        id2labels: Any = None,
    ) -> Iterator[np.ndarray]:
        """Yield each remaining image with its boxes drawn, as blue, green and red bytes.

        `mean` and `std` undo a normalization, and `id2labels` names the classes. With `waitKey`,
        OpenCV shows each for that many milliseconds.
        """
        pillow, pens = (require(f"PIL.{n}", "image", "draw_next") for n in ("Image", "ImageDraw"))
        scale = 1 if std is None else np.asarray(per_channel("std", std))
        shift = 0 if mean is None else np.asarray(per_channel("mean", mean))
        while samples := self._samples(1):
            ((tensor, objects),) = samples
            values = tensor.transpose(1, 2, 0)[..., ::-1] * np.flip(scale) + np.flip(shift)
            values = (values.clip(0, 255) if clip else values) * np.ones(3)
            picture = pillow.fromarray(values.astype(np.uint8))
            pen = pens.Draw(picture)
            for kind, *edges in objects[objects[:, 0] >= 0, :5].tolist():
                box = (np.multiply(edges, picture.size * 2)).tolist()
                ink = tuple(map(int, np.random.randint(256, size=3) if color is None else color))
                pen.rectangle(box, outline=ink, width=thickness)
                if id2labels is not None and int(kind) in id2labels:
                    pen.text((box[0] + thickness, box[1]), str(id2labels[int(kind)]), ink)
            if waitKey is not None:
                _show(np.array(picture), window_name, waitKey)
            yield np.array(picture)


def _show(picture: np.ndarray, title: str, milliseconds: int) -> None:
    try:
        import cv2
    except ImportError:
        raise MXNetError("draw_next: waitKey needs the package opencv-python") from None
    cv2.imshow(title, picture)
    cv2.waitKey(milliseconds)
