"""Blocks that prepare one image, or a batch. Up to `ToTensor`, it is (height, width, channel).

On their own they run as `ops.pictures` does for loaders, so a new image size costs little. Inside a
hybridized model, or on a recorded array, the same formulas run as operators. Random choices are
made for each image: crops follow `random.seed`, and all others `mx.random.seed`, as in MXNet.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetValueError, as_dtype
from minigluon.core.internals import type_of
from minigluon.core.methods import Array
from minigluon.gluon import nn
from minigluon.gluon.block import Block
from minigluon.gluon.hybrid import HybridBlock
from minigluon.image import cropping, pixels, resizing, rotation
from minigluon.ops.pictures import color, layout, resampling
from minigluon.ops.pictures.pixels import Pixels, Size, cast, size_of
from minigluon.support.arguments import number, refuse

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "Normalize",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]


class Compose(nn.Sequential):
    """Applies `transforms`, which are blocks or functions, one after another.

    >>> prepare = Compose([Resize((6, 4)), ToTensor(), Normalize(0.5, 0.25)])
    >>> prepare(nd.zeros((9, 9, 3), dtype="uint8")).shape
    (3, 4, 6)
    """

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        super().__init__()
        if not isinstance(transforms, Iterable):
            refuse(self, "transforms", "a list of blocks or functions", transforms)
        for index, step in enumerate(transforms):
            if isinstance(step, type) or not callable(step):
                refuse(
                    self, f"transforms[{index}]", "a function or a block, as in ToTensor()", step
                )
            self.add(step if isinstance(step, Block) else nn.Lambda(step))

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Hybridize each step on its own, without `Sequential`'s advice to compile them as one."""
        Block.hybridize(self, active, **kwargs)


class _Formula(HybridBlock):
    """A transform that is one formula, written as `ops.pictures.pixels` describes."""

    def forward(self, x: Any) -> Any:
        if type(self).hybrid_forward is _Formula.hybrid_forward:
            return self.hybrid_forward(nd, x)
        return super().forward(x)  # A user's subclass is an ordinary hybrid block.

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        self._check(x)
        return pixels.compute(self._formula, x)

    def _check(self, x: Any) -> None:
        pixels.check_image(type(self).__name__, x)

    def _formula(self, image: Pixels) -> Pixels:
        raise NotImplementedError


class Cast(_Formula):
    """Converts an array of any shape to `dtype`."""

    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = as_dtype(dtype)

    def _check(self, x: Any) -> None:
        if not isinstance(x, Array):
            super()._check(x)

    def _formula(self, image: Pixels) -> Pixels:
        return cast(image, self._dtype)


class ToTensor(_Formula):
    """Turns (height, width, channel) from 0 to 255 into float32 (channel, height, width) to 1."""

    def __init__(self) -> None:
        super().__init__()

    def _formula(self, image: Pixels) -> Pixels:
        return layout.as_tensor(image)


class Normalize(_Formula):
    """`(x - mean) / std` on (channel, height, width). Each is a number, or one for each channel.

    Integers give float32, where MXNet truncates the result to their dtype.
    """

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self._mean, self._std = self._per_channel("mean", mean), self._per_channel("std", std)
        if not self._std.all():
            refuse(self, "std", "other than zero", std)

    def _per_channel(self, name: str, given: Any) -> np.ndarray:
        try:
            values = np.array(given, np.float64).reshape(-1, 1, 1)
        except (TypeError, ValueError):
            values = np.empty((0, 1, 1))
        if not values.size or not np.isfinite(values).all():
            refuse(self, name, "a number, or a list with one for each channel", given)
        return values

    def _formula(self, image: Pixels) -> Pixels:
        return layout.normalized(image, self._mean, self._std, "Normalize: ")


class Resize(_Formula):
    """Resizes to `size`: (width, height), or one number for both.

    With `keep_ratio`, one number is the shorter side. `interpolation` is as in `image.imresize`.
    """

    def __init__(self, size: int | Size, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__()
        self._size = pixels.read_size(self, size)
        self._keep_ratio = keep_ratio and not isinstance(size, list | tuple)
        self._interpolation = resizing.read_method("Resize", interpolation)

    def _formula(self, image: Pixels) -> Pixels:
        size = self._size
        if self._keep_ratio:
            size = resampling.with_short_side(size_of(image), size[0])
        return resampling.resized(image, size, self._interpolation)


class CropResize(_Formula):
    """Cuts the box at column `x` and row `y`, and resizes it to `size` if that is given."""

    def __init__(
        self,
        x: int,
        y: int,
        width: int,
        height: int,
        size: int | Size | None = None,
        interpolation: int | None = None,
    ) -> None:
        super().__init__()
        self._box, self._size = (x, y, width, height), size
        self._interpolation = resampling.LINEAR if interpolation is None else interpolation

    def _formula(self, image: Pixels) -> Pixels:
        return cropping.cropped("CropResize", image, self._box, self._size, self._interpolation)


class CenterCrop(Block):
    """Cuts `size`, (width, height) or one number, from the middle. A smaller image is enlarged."""

    def __init__(self, size: int | Size, interpolation: int = 1) -> None:
        super().__init__()
        self._size = pixels.read_size(self, size)
        self._interpolation = resizing.read_method("CenterCrop", interpolation)

    def forward(self, x: Any) -> Any:
        pixels.check_image("CenterCrop", x)
        return cropping.center_crop(x, self._size, self._interpolation)[0]


class RandomResizedCrop(Block):
    """Resizes a random box to `size`, as `image.random_size_crop` does. A batch shares one box.

    `scale` bounds the box's share of the image, and `ratio` its width over its height.
    """

    def __init__(
        self,
        size: int | Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: int = 1,
    ) -> None:
        super().__init__()
        self._options = (
            pixels.read_size(self, size),
            cropping.read_area("RandomResizedCrop", "scale", scale),
            cropping.read_range("RandomResizedCrop", "ratio", ratio),
            resizing.read_method("RandomResizedCrop", interpolation),
        )

    def forward(self, x: Any) -> Any:
        pixels.check_image("RandomResizedCrop", x)
        return cropping.random_size_crop(x, *self._options)[0]


class _RandomFlip(_Formula):
    _AXIS: int

    def __init__(self) -> None:
        super().__init__()

    def _formula(self, image: Pixels) -> Pixels:
        return layout.flipped_at_random(image, self._AXIS, pixels.draws(image))


class RandomFlipLeftRight(_RandomFlip):
    """Mirrors half of the images, at random."""

    _AXIS = layout.LEFT_RIGHT


class RandomFlipTopBottom(_RandomFlip):
    """Turns half of the images upside down, at random."""

    _AXIS = layout.TOP_BOTTOM


class _Recolor(_Formula):
    _CHANNELS: tuple[int, ...] = (1, 3)

    def _check(self, x: Any) -> None:
        super()._check(x)
        if x.shape[-1] not in self._CHANNELS:
            raise MXNetValueError(
                f"{type(self).__name__}: needs {' or '.join(map(str, self._CHANNELS))} channels "
                f"on the last axis, got {type_of(x)}. It must come before ToTensor."
            )


class RandomColorJitter(_Recolor):
    """Does as `RandomBrightness`, `RandomContrast`, `RandomSaturation` and `RandomHue`.

    They always come in that order. Integers round and saturate at the end.
    """

    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__()
        amounts = {
            "brightness": brightness,
            "contrast": contrast,
            "saturation": saturation,
            "hue": hue,
        }
        self._changes = color.jitter(*(number(self, *named, 0) for named in amounts.items()))

    def _formula(self, image: Pixels) -> Pixels:
        return color.changed_at_random(image, self._changes, pixels.draws(image))


class RandomBrightness(RandomColorJitter):
    """Multiplies by a factor that is uniform from `max(0, 1 - brightness)` to `1 + brightness`."""

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)


class RandomContrast(RandomColorJitter):
    """Scales the distance from the image's mean grey by a factor within `contrast` of 1."""

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)


class RandomSaturation(RandomColorJitter):
    """Scales each pixel's distance from its own grey by a factor within `saturation` of 1."""

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)


class RandomHue(RandomColorJitter):
    """Turns the color wheel either way, by up to `hue` of a whole turn."""

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)


class RandomLighting(_Recolor):
    """Adds AlexNet's noise: ImageNet's principal colors, times normal draws of std `alpha`."""

    _CHANNELS = (3,)

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self._alpha = number(self, "alpha", alpha, 0)

    def _formula(self, image: Pixels) -> Pixels:
        draw = pixels.draws(image)
        return color.tinted(image, [draw("normal", 0, self._alpha) for _ in range(3)])


class Rotate(Block):
    """Turns float32 (channel, height, width), so after `ToTensor`, as `image.imrotate` does."""

    def __init__(
        self, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False
    ) -> None:
        super().__init__()
        self._options = rotation_degrees, zoom_in, zoom_out

    def forward(self, x: Any) -> Any:
        return rotation.imrotate(x, *self._options)


class RandomRotation(Block):
    """With the chance `rotate_with_proba`, does as `Rotate` by degrees within `angle_limits`."""

    def __init__(
        self,
        angle_limits: tuple[float, float],
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
    ) -> None:
        super().__init__()
        self._options = rotation.read_limits(self, angle_limits), zoom_in, zoom_out
        self._chance = number(self, "rotate_with_proba", rotate_with_proba, 0, 1)

    def forward(self, x: Any) -> Any:
        if np.random.random() > self._chance:
            return x
        return rotation.random_rotate(x, *self._options)


class RandomApply(nn.Sequential):
    """With the chance `p`, applies `transforms`: one block or function, or a list of them."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms = transforms if callable(transforms) else Compose(transforms)
        self.p = number(self, "p", p, 0, 1)

    def forward(self, x: Any) -> Any:
        return x if self.p < random.random() else self.transforms(x)
