"""The options with which `ImageDetRecordIter` prepares an image and its objects."""

from __future__ import annotations

import dataclasses
import random
from typing import Any, ClassVar, Literal

import numpy as np

from minigluon.image import box_augmenters
from minigluon.io import detection_crops, image_warps
from minigluon.io.detection_crops import Sampler
from minigluon.io.image_options import Options
from minigluon.ops.pictures import layout
from minigluon.ops.pictures.pixels import Size, narrowed, size_of
from minigluon.support.arguments import integer, number, refuse

Sample = tuple[np.ndarray, np.ndarray]  # An image, and a row for each object.


@dataclasses.dataclass
class DetectingOptions(Options):
    """The steps are: resize, change colors, mirror, pad, crop, and bring to the batch's size."""

    LACKING: ClassVar[dict[str, Any]] = {"aug_seq": "det_aug_default"}

    random_hue_prob: float = 0
    max_random_hue: int = 0
    random_saturation_prob: float = 0
    max_random_saturation: int = 0
    random_illumination_prob: float = 0
    max_random_illumination: int = 0
    random_contrast_prob: float = 0
    max_random_contrast: float = 0
    rand_mirror_prob: float = 0
    rand_pad_prob: float = 0
    max_pad_scale: float = 1
    fill_value: int = 127
    rand_crop_prob: float = 0
    num_crop_sampler: int = 1
    # Each of these has one value for all samplers, or one for each.
    min_crop_scales: tuple[float, ...] = (0,)
    max_crop_scales: tuple[float, ...] = (1,)
    min_crop_aspect_ratios: tuple[float, ...] = (1,)
    max_crop_aspect_ratios: tuple[float, ...] = (1,)
    min_crop_overlaps: tuple[float, ...] = (0,)
    max_crop_overlaps: tuple[float, ...] = (1,)
    min_crop_sample_coverages: tuple[float, ...] = (0,)
    max_crop_sample_coverages: tuple[float, ...] = (1,)
    min_crop_object_coverages: tuple[float, ...] = (0,)
    max_crop_object_coverages: tuple[float, ...] = (1,)
    max_crop_trials: tuple[int, ...] = (25,)
    crop_emit_mode: Literal["center", "overlap"] = "center"
    emit_overlap_thresh: float = 0.3
    resize_mode: Literal["force", "fit", "shrink"] = "force"

    def check(self, who: str) -> None:
        super().check(who)
        for name, value in vars(self).items():
            if name.endswith("_prob") or name == "emit_overlap_thresh":
                number(who, name, value, 0, 1)
            elif name.startswith("max_random_"):
                number(who, name, value, 0)
        number(who, "max_pad_scale", self.max_pad_scale, 1)
        integer(who, "fill_value", self.fill_value, 0, 255)
        self._samplers = self._read_samplers(who) if self.rand_crop_prob else []

    def _read_samplers(self, who: str) -> list[Sampler]:
        count = integer(who, "num_crop_sampler", self.num_crop_sampler, 1, 1000)

        def for_each(name: str) -> tuple[Any, ...]:
            values = getattr(self, name)
            if len(values) not in (1, count):
                refuse(who, name, f"one value, or one for each of {count} samplers", values)
            return values * (count // len(values))

        def ranges(name: str, least: float, most: float) -> list[detection_crops.Range]:
            pairs = list(zip(for_each(f"min_crop_{name}"), for_each(f"max_crop_{name}")))
            for low, high in pairs:
                number(who, f"max_crop_{name}", high, least, most)
                number(who, f"min_crop_{name}", low, least, high)
            return pairs

        return list(
            map(
                Sampler,
                ranges("scales", 0, 1),
                ranges("aspect_ratios", 1e-6, 1e6),
                ranges("overlaps", 0, 1),
                ranges("sample_coverages", 0, 1),
                ranges("object_coverages", 0, 1),
                [integer(who, "max_crop_trials", n, 0) for n in for_each("max_crop_trials")],
            )
        )

    def prepared(
        self, image: np.ndarray, objects: np.ndarray, size: Size, dice: random.Random
    ) -> Sample:
        image = self._recolored(self.with_short_side(image, dice), dice)
        if dice.random() < self.rand_mirror_prob:
            image = layout.flipped(image, layout.LEFT_RIGHT)
            objects = box_augmenters.mirrored_label(objects)
        if dice.random() < self.rand_pad_prob:
            image, objects = self._padded(image, objects, dice)
        if _happens(self.rand_crop_prob, dice):
            image, objects = self._cropped(image, objects, dice)
        if self.resize_mode != "force":
            width, height = size_of(image)
            ratio = min(size[0] / width, size[1] / height)
            ratio = min(ratio, 1) if self.resize_mode == "shrink" else ratio
            size = int(width * ratio + 1e-9), int(height * ratio + 1e-9)
        return self.resized(image, size, dice), objects

    def _recolored(self, image: np.ndarray, dice: random.Random) -> np.ndarray:
        def change(chance: float, most: float) -> float:
            return dice.uniform(-most, most) if _happens(chance, dice) else 0

        hue = change(self.random_hue_prob, self.max_random_hue)
        saturation = change(self.random_saturation_prob, self.max_random_saturation)
        lightness = change(self.random_illumination_prob, self.max_random_illumination)
        contrast = change(self.random_contrast_prob, self.max_random_contrast)
        if not (hue or saturation or lightness or contrast):
            return image
        colors, alpha = image[..., :3], image[..., 3:]
        if hue or saturation or lightness:
            colors = image_warps.shifted(colors, hue, saturation, lightness)
        return np.dstack([narrowed(colors * np.float32(1 + contrast), colors), alpha])

    def _padded(self, image: np.ndarray, objects: np.ndarray, dice: random.Random) -> Sample:
        growth, old = dice.uniform(0, self.max_pad_scale - 1), size_of(image)
        across, down = (int(n * growth) for n in old)
        left, top = dice.randint(0, across), dice.randint(0, down)
        border = (top, down - top), (left, across - left), (0, 0)
        image = np.pad(image, border, constant_values=self.fill_value)
        return image, box_augmenters.seen_through(objects, (-left, -top, *size_of(image)), old)[0]

    def _cropped(self, image: np.ndarray, objects: np.ndarray, dice: random.Random) -> Sample:
        """Try the samplers in random order. If no box would keep an object, all stays whole."""
        size, corners = size_of(image), objects[:, 1:5]
        for sampler in dice.sample(self._samplers, len(self._samplers)):
            for _ in range(sampler.trials):
                x, y, w, h = box = sampler.draw(size, dice)
                edges = detection_crops.edges_of(box, size)
                if not sampler.accepts(edges, corners):
                    continue
                inside, shares = box_augmenters.seen_through(objects, box, size)
                if self.crop_emit_mode == "center":
                    kept = detection_crops.holds_centers(edges, corners)
                else:
                    kept = shares > self.emit_overlap_thresh
                if kept.any():
                    return image[y : y + h, x : x + w], inside[kept]
        return image, objects


def _happens(chance: float, dice: random.Random) -> bool:
    """Draw only for a step that is on, so that one which is off leaves the others' draws alone."""
    return chance > 0 and dice.random() < chance
