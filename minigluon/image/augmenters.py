"""Augmenters: functions from an image to a new image, which can describe themselves.

As in MXNet, they draw from Python's `random`, and `LightingAug` from NumPy's generator.
"""

from __future__ import annotations

import json
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetValueError
from minigluon.core.internals import type_of
from minigluon.image import cropping, pixels, resizing
from minigluon.ops.pictures import color, layout
from minigluon.ops.pictures.pixels import Pixels, Size, narrowed, widened
from minigluon.support.arguments import number, refuse

__all__ = [
    "Augmenter",
    "BrightnessJitterAug",
    "CastAug",
    "CenterCropAug",
    "ColorJitterAug",
    "ColorNormalizeAug",
    "ContrastJitterAug",
    "CreateAugmenter",
    "ForceResizeAug",
    "HorizontalFlipAug",
    "HueJitterAug",
    "LightingAug",
    "RandomCropAug",
    "RandomGrayAug",
    "RandomOrderAug",
    "RandomSizedCropAug",
    "ResizeAug",
    "SaturationJitterAug",
    "SequentialAug",
    "color_normalize",
]

_IMAGENET = {"mean": (123.68, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}


class Described:
    """Something that keeps its arguments for `dumps`."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = {
            name: np.asarray(value).tolist() if hasattr(value, "dtype") else value
            for name, value in kwargs.items()
        }

    def dumps(self) -> Any:
        """Return the name and the arguments, as JSON."""
        return json.dumps([type(self).__name__.lower(), self._kwargs])


class Augmenter(Described):
    """The base of augmenters. A subclass defines `__call__`."""

    def __call__(self, src: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class SequentialAug(Augmenter):
    """Applies the augmenters `ts` in order."""

    def __init__(self, ts: Sequence[Any]) -> None:
        super().__init__()
        self.ts = list(ts)

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [step.dumps() for step in self.ts]]

    def __call__(self, src: Any) -> Any:
        for step in self.ts:
            src = step(src)
        return src


class RandomOrderAug(SequentialAug):
    """Applies the augmenters `ts` in a random order."""

    def __call__(self, src: Any) -> Any:
        random.shuffle(self.ts)
        return super().__call__(src)


class _Sizing(Augmenter):
    def __init__(self, size: Any, interp: int = 2) -> None:
        super().__init__(size=size, interp=interp)
        self.size, self.interp = size, interp


class ResizeAug(_Sizing):
    """Scales the shorter side to `size`."""

    def __call__(self, src: Any) -> Any:
        return resizing.resize_short(src, self.size, self.interp)


class ForceResizeAug(_Sizing):
    """Resizes to `size`, (width, height), whatever the proportions."""

    def __call__(self, src: Any) -> Any:
        return resizing.imresize(src, *pixels.read_size(self, self.size), self.interp)


class RandomCropAug(_Sizing):
    """Does as `random_crop`."""

    def __call__(self, src: Any) -> Any:
        return cropping.random_crop(src, self.size, self.interp)[0]


class CenterCropAug(_Sizing):
    """Does as `center_crop`."""

    def __call__(self, src: Any) -> Any:
        return cropping.center_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(Augmenter):
    """Does as `random_size_crop`. `min_area` is an older name of `area`."""

    def __init__(
        self, size: Size, area: Any, ratio: Any, interp: int = 2, *, min_area: float | None = None
    ) -> None:
        self.size, self.ratio, self.interp = size, ratio, interp
        self.area = area if min_area is None else min_area
        super().__init__(size=size, area=self.area, ratio=ratio, interp=interp)

    def __call__(self, src: Any) -> Any:
        return cropping.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


def _recolored(who: object, src: Any, formula: Callable[[Pixels], Pixels], *channels: int) -> Any:
    name = type(who).__name__
    pixels.check_image(name, src)
    if src.shape[-1] not in channels:
        counts = " or ".join(map(str, channels))
        raise MXNetValueError(
            f"{name}: needs {counts} channels on the last axis, got {type_of(src)}"
        )
    return pixels.compute(lambda image: narrowed(formula(widened(image)), image), src)


def _jittered(who: object, src: Any, change: Callable[..., Pixels], amount: float) -> Any:
    factor = 1 + random.uniform(-amount, amount)
    return _recolored(who, src, lambda image: change(image, factor), 1, 3)


class BrightnessJitterAug(Augmenter):
    """Multiplies by a factor within `brightness` of 1."""

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)
        self.brightness = number(self, "brightness", brightness, 0)

    def __call__(self, src: Any) -> Any:
        return _jittered(self, src, color.with_brightness, self.brightness)


class ContrastJitterAug(Augmenter):
    """Scales the distance from the image's mean grey by a factor within `contrast` of 1."""

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)
        self.contrast = number(self, "contrast", contrast, 0)

    def __call__(self, src: Any) -> Any:
        return _jittered(self, src, color.with_contrast, self.contrast)


class SaturationJitterAug(Augmenter):
    """Scales each pixel's distance from its own grey by a factor within `saturation` of 1."""

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)
        self.saturation = number(self, "saturation", saturation, 0)

    def __call__(self, src: Any) -> Any:
        return _jittered(self, src, color.with_saturation, self.saturation)


class HueJitterAug(Augmenter):
    """Turns the chroma of YIQ either way, by up to `hue` of half a turn."""

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)
        self.hue = number(self, "hue", hue, 0)

    def __call__(self, src: Any) -> Any:
        angle = random.uniform(-self.hue, self.hue) * math.pi
        return _recolored(self, src, lambda image: color.with_chroma_turned(image, angle), 3)


class ColorJitterAug(RandomOrderAug):
    """Jitters the brightness, the contrast and the saturation, in a random order."""

    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        kinds = BrightnessJitterAug, ContrastJitterAug, SaturationJitterAug
        amounts = brightness, contrast, saturation
        super().__init__([kind(amount) for kind, amount in zip(kinds, amounts) if amount])


class LightingAug(Augmenter):
    """Adds each column of `eigvec`, times its `eigval` and a normal draw of std `alphastd`."""

    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        super().__init__(alphastd=alphastd, eigval=eigval, eigvec=eigvec)
        self.alphastd = number(self, "alphastd", alphastd, 0)
        self.eigval, self.eigvec = np.asarray(eigval), np.asarray(eigvec)

    def __call__(self, src: Any) -> Any:
        tint = np.random.normal(0, self.alphastd, 3).tolist(), self.eigval, self.eigvec
        return _recolored(self, src, lambda image: color.tinted(image, *tint), 3)


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    """Return `(src - mean) / std`, where both broadcast and may be None. Integers give float32."""
    numbers = (0 if mean is None else mean), (1 if std is None else std)
    try:
        if isinstance(src, np.ndarray):
            return layout.standardized(src, *numbers)
        return pixels.compute(lambda image: layout.standardized(image, *numbers), src)
    except ValueError as error:
        raise MXNetValueError(f"color_normalize: mean and std must fit src: {error}") from None


class ColorNormalizeAug(Augmenter):
    """Does as `color_normalize`."""

    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean=mean, std=std)
        self.mean, self.std = (None if x is None else nd.array(x) for x in (mean, std))

    def __call__(self, src: Any) -> Any:
        return color_normalize(src, self.mean, self.std)


class _ByChance(Augmenter):
    def __init__(self, p: float) -> None:
        super().__init__(p=p)
        self.p = number(self, "p", p, 0, 1)


class RandomGrayAug(_ByChance):
    """With the chance `p`, gives all three channels the pixel's grey."""

    def __call__(self, src: Any) -> Any:
        if random.random() >= self.p:
            return src
        return _recolored(self, src, lambda image: color.mixed(image, [(0.21, 0.72, 0.07)] * 3), 3)


def mirrored(who: object, src: Any) -> Any:
    pixels.check_image(type(who).__name__, src)
    return pixels.compute(lambda image: layout.flipped(image, layout.LEFT_RIGHT), src)


class HorizontalFlipAug(_ByChance):
    """With the chance `p`, mirrors the image."""

    def __call__(self, src: Any) -> Any:
        return mirrored(self, src) if random.random() < self.p else src


class CastAug(Augmenter):
    """Converts to the dtype `typ`."""

    def __init__(self, typ: Any = "float32") -> None:
        super().__init__(type=typ)
        self.typ = typ

    def __call__(self, src: Any) -> Any:
        return src.astype(self.typ)


def color_steps(
    jitter: tuple[float, float, float],
    hue: float,
    pca_noise: float,
    rand_gray: float,
    mean: Any,
    std: Any,
) -> list[Augmenter]:
    """Return the augmenters that follow the changes of size, for classifying and detecting."""
    steps: list[Augmenter] = [CastAug()]
    if any(jitter):
        steps.append(ColorJitterAug(*jitter))
    if hue:
        steps.append(HueJitterAug(hue))
    if pca_noise:
        steps.append(LightingAug(pca_noise, color.EIGENVALUES, color.EIGENVECTORS))
    if rand_gray:
        steps.append(RandomGrayAug(rand_gray))
    if mean is not None or std is not None:
        steps.append(ColorNormalizeAug(per_channel("mean", mean), per_channel("std", std)))
    return steps


def per_channel(name: str, given: Any) -> Any:
    if given is not None and given is not True and np.shape(given) not in ((1,), (3,)):
        refuse("CreateAugmenter", name, "True, or an array of one or three numbers", given)
    return _IMAGENET[name] if given is True else given


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """Return the usual augmenters, which end in float32 images for (channel, height, width).

    They resize the shorter side, crop, mirror, change the colors and normalize. `True` for `mean`
    or `std` stands for ImageNet's.
    """
    size = data_shape[2], data_shape[1]
    steps: list[Augmenter] = [ResizeAug(resize, inter_method)] if resize > 0 else []
    if rand_resize:
        if not rand_crop:
            raise MXNetValueError("CreateAugmenter: rand_resize needs rand_crop")
        steps.append(RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method))
    else:
        steps.append((RandomCropAug if rand_crop else CenterCropAug)(size, inter_method))
    if rand_mirror:
        steps.append(HorizontalFlipAug(0.5))
    jitter = brightness, contrast, saturation
    return steps + color_steps(jitter, hue, pca_noise, rand_gray, mean, std)
