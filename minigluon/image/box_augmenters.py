"""Augmenters of an image and its objects.

A label is a NumPy array with a row (class, left, top, right, bottom, ...) for each object. The
edges are shares of the image's width and height.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigluon.base import MXNetValueError
from minigluon.image import augmenters, cropping
from minigluon.image.augmenters import Augmenter, Described
from minigluon.image.cropping import Box
from minigluon.ops.pictures.pixels import Size, size_of
from minigluon.support.arguments import forwarded, integer, number, refuse

Sample = tuple[Any, np.ndarray]


class DetAugmenter(Described):
    """The base of augmenters for detection. A subclass defines `__call__`."""

    def __call__(self, src: Any, label: np.ndarray) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class DetBorrowAug(DetAugmenter):
    """Applies an `Augmenter` that moves no object."""

    def __init__(self, augmenter: Augmenter) -> None:
        if not isinstance(augmenter, Augmenter):
            refuse(self, "augmenter", "an Augmenter", augmenter)
        super().__init__()
        self.augmenter = augmenter

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def __call__(self, src: Any, label: np.ndarray) -> Sample:
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """Applies one of `aug_list` or, with the chance `skip_prob`, none."""

    def __init__(self, aug_list: Any, skip_prob: float = 0) -> None:
        super().__init__()
        self.aug_list = list(aug_list) if isinstance(aug_list, list | tuple) else [aug_list]
        if not all(isinstance(step, DetAugmenter) for step in self.aug_list):
            refuse(self, "aug_list", "a list of DetAugmenter", aug_list)
        self.skip_prob = number(self, "skip_prob", skip_prob, 0, 1) if self.aug_list else 1

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [step.dumps() for step in self.aug_list]]

    def __call__(self, src: Any, label: np.ndarray) -> Sample:
        if random.random() < self.skip_prob:
            return src, label
        return random.choice(self.aug_list)(src, label)


def mirrored_label(label: np.ndarray) -> np.ndarray:
    result = np.array(label)
    result[:, [1, 3]] = 1 - result[:, [3, 1]]
    return result


class DetHorizontalFlipAug(DetAugmenter):
    """With the chance `p`, mirrors the image and its objects."""

    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = number(self, "p", p, 0, 1)

    def __call__(self, src: Any, label: np.ndarray) -> Sample:
        if random.random() >= self.p:
            return src, label
        return augmenters.mirrored(self, src), mirrored_label(label)


def _areas(label: np.ndarray) -> np.ndarray:
    return (label[:, 3:5] - label[:, 1:3]).clip(0).prod(axis=1)


def seen_through(label: np.ndarray, box: Box, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return the label of a box of the image, and the share of each object that the box holds."""
    corner, extent = np.divide(box[:2], size), np.divide(box[2:], size)
    result = np.array(label)
    result[:, 1:5] = ((label[:, 1:5] - np.tile(corner, 2)) / np.tile(extent, 2)).clip(0, 1)
    return result, _areas(result) * extent.prod() / np.maximum(_areas(label), 1e-12)


class _RandomBox(DetAugmenter):
    """Tries boxes whose area, as a share of the image's, and width over height lie in ranges."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        ratio, area = (
            given if isinstance(given, list | tuple) else (given, given)
            for given in (kwargs["aspect_ratio_range"], kwargs["area_range"])
        )
        self.aspect_ratio_range = cropping.read_range(self, "aspect_ratio_range", ratio)
        self.area_range = cropping.read_range(self, "area_range", area)
        self.max_attempts = integer(self, "max_attempts", kwargs["max_attempts"])

    def _random_size(self, size: Size, least: float, most: float) -> Size:
        low, high = np.clip(self.area_range, least, most)
        area = random.uniform(low, high) * math.prod(size)
        ratio = random.uniform(*self.aspect_ratio_range)
        return round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))


class DetRandomCropAug(_RandomBox):
    """Cuts a box that holds more than `min_object_covered` of each object that it touches.

    Objects of which it holds `min_eject_coverage` or less are dropped. If `max_attempts` boxes
    fail, or would keep no object, the image stays whole.
    """

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        super().__init__(**forwarded(locals()))
        self.min_object_covered = number(self, "min_object_covered", min_object_covered, 0, 1)
        self.min_eject_coverage = number(self, "min_eject_coverage", min_eject_coverage, 0, 1)

    def __call__(self, src: Any, label: np.ndarray) -> Sample:
        width, height = size = size_of(src)
        for _ in range(self.max_attempts):
            w, h = self._random_size(size, 0, 1)
            if not (0 < w <= width and 0 < h <= height):
                continue
            box = random.randint(0, width - w), random.randint(0, height - h), w, h
            inside, shares = seen_through(label, box, size)
            kept = shares > self.min_eject_coverage
            if kept.any() and shares[shares > 0].min() > self.min_object_covered:
                return cropping.fixed_crop(src, *box), inside[kept]
        return src, label


class DetRandomPadAug(_RandomBox):
    """Lays the image at random on a larger one of the color `pad_val`."""

    def __init__(
        self,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Any = (128, 128, 128),
    ) -> None:
        super().__init__(**forwarded(locals()))
        self.pad_val = tuple(pad_val) if np.ndim(pad_val) else (pad_val,) * 3

    def __call__(self, src: Any, label: np.ndarray) -> Sample:
        width, height = size = size_of(src)
        for _ in range(self.max_attempts):
            w, h = self._random_size(size, 1, math.inf)
            if w >= width and h >= height:
                left, top = random.randint(0, w - width), random.randint(0, h - height)
                border = top, h - height - top, left, w - width - left
                padded = cropping.copyMakeBorder(src, *border, values=self.pad_val)
                return padded, seen_through(label, (-left, -top, w, h), size)[0]
        return src, label


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """Return a choice among `DetRandomCropAug`. An argument that is a list has a value for each."""
    given = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    settings = _settings("CreateMultiRandCropAugmenter", given)
    return DetRandomSelectAug([DetRandomCropAug(*setting) for setting in settings], skip_prob)


def _settings(who: str, given: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Return the arguments of each augmenter. A list has a value for each, and others serve all."""
    lists = [value if isinstance(value, list) else [value] for value in given]
    count = max(map(len, lists))
    if any(len(values) not in (1, count) for values in lists):
        raise MXNetValueError(f"{who}: the lists differ in length: {given}")
    return list(zip(*(values * (count // len(values)) for values in lists)))


def _pads(ratios: Any, areas: Any, attempts: Any, color: Any) -> list[DetRandomPadAug]:
    """Return a pad for each setting, up to its largest area. A list of numbers is one range."""
    ranges = [
        tuple(x) if isinstance(x, list) and all(map(np.isscalar, x)) else x for x in (ratios, areas)
    ]
    pads = []
    for ratio, area, tries in _settings("CreateDetAugmenter", (*ranges, attempts)):
        pair = area if np.ndim(area) else (area, area)
        largest = number("CreateDetAugmenter", "area_range", pair[-1], 0)
        pads.append(DetRandomPadAug(ratio, (1.0, max(1, largest)), tries, color))
    return pads


def CreateDetAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    pad_val: Any = (127, 127, 127),
) -> list[DetAugmenter]:
    """Do as `CreateAugmenter` for detection. `rand_crop` and `rand_pad` are chances.

    Lists of ranges make a choice among several crops, and among several pads.
    """
    steps: list[DetAugmenter] = []
    if resize > 0:
        steps.append(DetBorrowAug(augmenters.ResizeAug(resize, inter_method)))
    if rand_crop > 0:
        crop = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
        steps.append(CreateMultiRandCropAugmenter(*crop, skip_prob=1 - rand_crop))
    if rand_mirror:
        steps.append(DetHorizontalFlipAug(0.5))
    if rand_pad > 0:
        pads = _pads(aspect_ratio_range, area_range, max_attempts, pad_val)
        steps.append(DetRandomSelectAug(pads, 1 - rand_pad))
    jitter = brightness, contrast, saturation
    last = [
        augmenters.ForceResizeAug((data_shape[2], data_shape[1]), inter_method),
        *augmenters.color_steps(jitter, hue, pca_noise, rand_gray, mean, std),
    ]
    return [*steps, *map(DetBorrowAug, last)]
