"""Blocks that prepare one image, or a batch. Up to `ToTensor`, it is (height, width, channel).

On their own they run in NumPy, hybridized or not, so a new image size costs nothing. Inside a
hybridized model, or on a recorded array, the same formulas run as operators. Random choices are
made for each image: crops follow `random.seed`, and all others `mx.random.seed`, as in MXNet.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.arguments import number, refuse
from minigluon.base import FLOATS, MXNetValueError, as_dtype, float32
from minigluon.gluon import nn
from minigluon.gluon.block import Block
from minigluon.gluon.hybrid import HybridBlock
from minigluon.image import color, cropping, pixels, resizing
from minigluon.image.pixels import Pixels, Size
from minigluon.ndarray.methods import Array

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "Normalize",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomSaturation",
    "Resize",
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
    """A transform that is one formula, written as `image.pixels` describes."""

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
        return pixels.cast(image, self._dtype)


class ToTensor(_Formula):
    """Turns (height, width, channel) from 0 to 255 into float32 (channel, height, width) to 1."""

    def __init__(self) -> None:
        super().__init__()

    def _formula(self, image: Pixels) -> Pixels:
        axes = (2, 0, 1) if image.ndim == 3 else (0, 3, 1, 2)
        return pixels.cast(image.transpose(axes), float32) / 255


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
        if not {len(self._mean), len(self._std)} <= {1, image.shape[-3]}:
            raise MXNetValueError(
                f"Normalize: has {len(self._mean)} means and {len(self._std)} deviations for "
                f"{image.shape[-3]} channels. The shape {image.shape} is read as (channel, height, "
                "width), so ToTensor must come first."
            )
        wide = pixels.widened(image)
        result = (wide - pixels.constant(self._mean, wide)) / pixels.constant(self._std, wide)
        return pixels.narrowed(result, image) if as_dtype(image.dtype) in FLOATS else result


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
            size = resizing.with_short_side(pixels.size_of(image), size[0])
        return resizing.resized(image, size, self._interpolation)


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
        F = pixels.functions(image)
        chosen = F.broadcast_to(pixels.draw(nd.random.uniform, 0, 1, image) < 0.5, image.shape)
        return F.where(chosen, F.flip(image, axis=image.ndim + self._AXIS), image)


class RandomFlipLeftRight(_RandomFlip):
    """Mirrors half of the images, at random."""

    _AXIS = -2


class RandomFlipTopBottom(_RandomFlip):
    """Turns half of the images upside down, at random."""

    _AXIS = -3


class _Recolor(_Formula):
    _CHANNELS: tuple[int, ...] = (1, 3)

    def _check(self, x: Any) -> None:
        super()._check(x)
        if x.shape[-1] not in self._CHANNELS:
            raise MXNetValueError(
                f"{type(self).__name__}: needs {' or '.join(map(str, self._CHANNELS))} channels "
                f"on the last axis, got {x._type}. It must come before ToTensor."
            )


class RandomColorJitter(_Recolor):
    """Does as `RandomBrightness`, `RandomContrast`, `RandomSaturation` and `RandomHue`.

    They always come in that order. Integers round and saturate at the end.
    """

    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__()
        self._changes = [
            (change, max(0, 1 - amount), 1 + amount)
            for change, amount in [
                (color.with_brightness, number(self, "brightness", brightness, 0)),
                (color.with_contrast, number(self, "contrast", contrast, 0)),
                (color.with_saturation, number(self, "saturation", saturation, 0)),
                (color.with_hue, number(self, "hue", hue, 0)),  # One whole turn changes nothing.
            ]
            if amount
        ]

    def _formula(self, image: Pixels) -> Pixels:
        result = pixels.widened(image)
        for change, low, high in self._changes:
            result = change(result, pixels.draw(nd.random.uniform, low, high, image))
        return pixels.narrowed(result, image)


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
        wide = pixels.widened(image)
        tint = sum(
            pixels.draw(nd.random.normal, 0, self._alpha, image) * pixels.constant(component, wide)
            for component in color.LIGHTING
        )
        return pixels.narrowed(wide + tint, image)
