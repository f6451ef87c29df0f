"""The options with which the record iterators prepare an image, and what each does to it."""

from __future__ import annotations

import dataclasses
import math
import random
import re
import typing
from typing import Any, TypeVar

import numpy as np

from minigluon.base import MXNetValueError
from minigluon.image import cropping, resizing
from minigluon.io import image_warps
from minigluon.io.files import read_option
from minigluon.ops.pictures import color, resampling
from minigluon.ops.pictures.pixels import Size, size_of
from minigluon.support.arguments import integer, number, refuse
from minigluon.support.cache import cached_property

Chosen = TypeVar("Chosen", bound="Options")
Whole = np.ndarray | image_warps.Canvas  # An image before its crop.
Lighting = tuple[float, float]  # A factor, and then a term to add.


@dataclasses.dataclass
class Options:
    """What classifying and detecting share."""

    # MXNet's options that do not exist here, with the values at which they do nothing.
    LACKING: typing.ClassVar[dict[str, Any]] = {}

    resize: int = -1
    inter_method: int = 1
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    std_a: float = 1
    scale: float = 1

    @classmethod
    def taken_from(cls: type[Chosen], who: object, given: dict[str, Any]) -> Chosen:
        """Return the options among `given`, and remove them from it."""
        name = type(who).__name__
        for option, idle in cls.LACKING.items():
            if (value := given.pop(option, None)) is not None and value not in (idle, (idle,)):
                raise MXNetValueError(
                    f"{name}: {option}={value!r} is not supported. Leave it out, or use the "
                    "iterators of mx.image, which take any augmenter."
                )
        kinds = typing.get_type_hints(cls)
        values = {f.name: given.pop(f.name, None) for f in dataclasses.fields(cls)}
        options = cls(
            **{n: read_option(who, n, v, kinds[n]) for n, v in values.items() if v is not None}
        )
        options.check(name)
        return options

    def check(self, who: str) -> None:
        resizing.read_method(who, self.inter_method)

    def statistics(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the std, for (channel, height, width). A std of 0 stands for 1."""
        mean = self.mean_r, self.mean_g, self.mean_b, self.mean_a
        std = [x or 1 for x in (self.std_r, self.std_g, self.std_b, self.std_a)]
        return np.reshape(mean[:channels], (-1, 1, 1)), np.reshape(std[:channels], (-1, 1, 1))

    def _method(self, dice: random.Random) -> int:
        at_random = self.inter_method == resampling.AT_RANDOM
        return dice.randint(0, resampling.LANCZOS) if at_random else self.inter_method

    def resized(self, image: np.ndarray, size: Size, dice: random.Random) -> np.ndarray:
        size, method = (max(size[0], 1), max(size[1], 1)), self._method(dice)
        return image if size == size_of(image) else resampling.resized(image, size, method)

    def relight(self, dice: random.Random) -> Lighting | None:
        return None

    def with_short_side(self, image: np.ndarray, dice: random.Random) -> np.ndarray:
        if self.resize <= 0:
            return image
        return self.resized(image, resampling.with_short_side(size_of(image), self.resize), dice)


@dataclasses.dataclass
class ClassifyingOptions(Options):
    """The steps are: resize, warp, pad, crop, change colors, mirror."""

    LACKING: typing.ClassVar[dict[str, Any]] = {"aug_seq": "aug_default"}

    max_rotate_angle: int = 0
    rotate: int = -1
    rotate_list: str = ""
    max_shear_ratio: float = 0
    min_img_size: float = 0
    max_img_size: float = 1e10
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    pad: int = 0
    fill_value: int = 255
    rand_crop: bool = False
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    min_crop_size: int = -1
    max_crop_size: int = -1
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    pca_noise: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    mirror: bool = False
    rand_mirror: bool = False
    max_random_contrast: float = 0
    max_random_illumination: float = 0

    @property
    def _ratios(self) -> tuple[float, float]:
        if self.min_aspect_ratio is None:
            return 1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio
        return self.min_aspect_ratio, self.max_aspect_ratio

    @cached_property
    def _may_warp(self) -> bool:
        may_turn = self.rotate_list or self.rotate not in (-1, 0) or self.max_rotate_angle
        return bool(may_turn) or self._stretches

    @cached_property
    def _stretches(self) -> bool:
        scales = self.min_random_scale, self.max_random_scale
        ratios = (1, 1) if self.random_resized_crop else self._ratios
        limits = self.min_img_size, self.max_img_size
        return (scales, ratios, limits, self.max_shear_ratio) != ((1, 1), (1, 1), (0, 1e10), 0)

    @cached_property
    def _may_recolor(self) -> bool:
        jitters = self.brightness or self.contrast or self.saturation
        return bool(jitters or self.pca_noise or self.random_h or self.random_s or self.random_l)

    def check(self, who: str) -> None:
        super().check(who)
        cropping.read_range(who, "the aspect ratio", self._ratios)
        for name in ("random_scale", "random_area", "crop_size"):
            ends = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            if ends != (-1, -1) or name != "crop_size":
                cropping.read_range(who, f"(min_{name}, max_{name})", ends)
        amounts = "pad brightness contrast saturation pca_noise random_h random_s random_l"
        for name in f"{amounts} max_rotate_angle max_shear_ratio min_img_size".split():
            number(who, name, getattr(self, name), 0)
        number(who, "max_img_size", self.max_img_size, max(self.min_img_size, 1))
        if self.rotate_list and not re.fullmatch(r" *-?\d+ *(, *-?\d+ *)*", self.rotate_list):
            refuse(who, "rotate_list", 'whole degrees, as in "90,180"', self.rotate_list)
        integer(who, "fill_value", self.fill_value, 0, 255)
        others = self.min_random_scale, self.max_random_scale, self.max_crop_size, self.rand_crop
        if self.random_resized_crop and others != (1, 1, -1, False):
            raise MXNetValueError(
                f"{who}: random_resized_crop chooses the box, so leave out rand_crop and the "
                "limits of random_scale and crop_size"
            )

    def prepared(self, image: np.ndarray, size: Size, dice: random.Random) -> np.ndarray:
        whole: Whole = self.with_short_side(image, dice)
        if self._may_warp:
            whole = self._warped(whole[:, :], dice)
        if self.pad:
            whole = self._padded(whole[:, :])
        image = self._cropped(whole, size, dice)
        if self._may_recolor:
            image = self._recolored(image, dice)
        if self.mirror or (self.rand_mirror and dice.random() < 0.5):
            return image[:, ::-1]
        return image

    def _padded(self, image: np.ndarray) -> np.ndarray:
        """Do as `np.pad`, which takes longer than decoding a small image."""
        (height, width, channels), pad = image.shape, self.pad
        padded = np.empty((height + 2 * pad, width + 2 * pad, channels), image.dtype)
        padded.fill(self.fill_value)
        padded[pad:-pad, pad:-pad] = image
        return padded

    def _angle(self, dice: random.Random) -> int:
        if self.rotate_list:
            return int(dice.choice(self.rotate_list.split(",")))
        if self.rotate not in (-1, 0):  # The default, -1, means that there is no fixed angle.
            return self.rotate
        most = self.max_rotate_angle
        return dice.randint(-most, most) if most else 0

    def _warped(self, image: np.ndarray, dice: random.Random) -> Whole:
        """Turn, stretch and shear the image, on a canvas that only the scale changes."""
        angle = self._angle(dice)
        if not (angle or self._stretches):
            return image
        scales = self.min_random_scale, self.max_random_scale
        ratios = (1, 1) if self.random_resized_crop else self._ratios
        limits = self.min_img_size, self.max_img_size
        scale, ratio = dice.uniform(*scales), dice.uniform(*ratios)
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        shear = dice.uniform(-1, 1) * self.max_shear_ratio
        stretch = np.array([(1, shear * ratio), (0, ratio)]) * (2 * scale / (1 + ratio))
        width, height = (max(int(np.clip(n * scale, *limits)), 1) for n in size_of(image))
        method = resampling.settled(self._method(dice), [1 if scale > 1 else -1])
        matrix = stretch @ [(cos, sin), (-sin, cos)]
        return image_warps.Canvas(image, matrix, (width, height), method, self.fill_value)

    def _cropped(self, image: Whole, size: Size, dice: random.Random) -> np.ndarray:
        box, areas = None, (self.min_random_area, self.max_random_area)
        if self.random_resized_crop and not areas == self._ratios == (1, 1):
            box = cropping.random_box(size_of(image), areas, self._ratios, dice)
        if box is None:
            w, h = size
            if self.max_crop_size > 0:
                w = h = dice.randint(self.min_crop_size, self.max_crop_size)
            width, height = size_of(image)
            if height < h:
                image = self.resized(image[:, :], (width * h // height, h), dice)
                width, height = size_of(image)
            if width < w:
                image = self.resized(image[:, :], (w, height * w // width), dice)
                width, height = size_of(image)
            if self.rand_crop:
                x, y = dice.randrange(width - w + 1), dice.randrange(height - h + 1)
            else:
                x, y = (width - w) // 2, (height - h) // 2
            box = x, y, w, h
        x, y, w, h = box
        crop = image[y : y + h, x : x + w]
        return crop if (w, h) == size else self.resized(crop, size, dice)

    def _recolored(self, image: np.ndarray, dice: random.Random) -> np.ndarray:
        changes = color.jitter(self.brightness, self.contrast, self.saturation, 0)
        spans = self.random_h, self.random_s, self.random_l
        if image.shape[-1] == 4:
            return np.dstack([self._recolored(image[..., :3], dice), image[..., 3]])
        if changes:
            dice.shuffle(changes)
            image = color.changed_at_random(image, changes, lambda _, *ends: dice.uniform(*ends))
        if any(spans):  # As in MXNet, the ends of each span are rarer than its middle.
            shifts = (n * (dice.uniform(-1, 1) + dice.uniform(-4, 4)) / 5 for n in spans)
            image = image_warps.shifted(image, *shifts)
        if self.pca_noise:
            tint = [dice.gauss(0, self.pca_noise) for _ in range(3)]
            image = color.tinted(image.repeat(3 // image.shape[-1], -1), tint)[
                ..., : image.shape[-1]
            ]
        return image

    def relight(self, dice: random.Random) -> Lighting | None:
        """Draw the contrast and the illumination of an image from which the mean is taken."""
        if not (self.max_random_contrast or self.max_random_illumination):
            return None
        gain = 1 + dice.uniform(-1, 1) * self.max_random_contrast
        return gain, dice.uniform(-1, 1) * self.max_random_illumination
