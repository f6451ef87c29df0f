"""Formulas that change colors. Pixels are floats, with red, green and blue on the last axis."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from minigluon.ops.pictures import fusing
from minigluon.ops.pictures.pixels import (
    Draw,
    Pixels,
    constant,
    functions,
    narrowed,
    widened,
)

Change = tuple[Callable[[Pixels, Pixels], Pixels], float, float]  # With the range of its factor.
Steps = tuple[Callable[[Pixels, Pixels], Pixels], ...]

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601.
_TO_YIQ = np.array([_LUMA, (0.596, -0.274, -0.321), (0.211, -0.523, 0.311)])  # NTSC.
_FROM_YIQ = np.array([(1, 0.956, 0.621), (1, -0.272, -0.647), (1, -1.107, 1.705)])

# The principal components of ImageNet's colors from 0 to 255. Each vector is a column.
EIGENVALUES = np.array([55.46, 4.794, 1.148])
EIGENVECTORS = np.array(
    [(-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203)]
)


def _channels(image: Pixels) -> list[Pixels]:
    return functions(image).split(image, 3, axis=-1)


def mixed(image: Pixels, shares: Any) -> Pixels:
    """Return the channels that each row of `shares` makes of red, green and blue."""
    red, green, blue = (
        channel * constant(column, image)
        for channel, column in zip(_channels(image), np.transpose(shares))
    )
    return red + green + blue


def _grey(image: Pixels) -> Pixels:
    return image if image.shape[-1] == 1 else mixed(image, [_LUMA])


def extremes(image: Pixels) -> tuple[Pixels, Pixels]:
    """Return each pixel's largest channel and its smallest."""
    if image.shape[-1] == 1:
        return image, image
    F, (red, green, blue) = functions(image), _channels(image)
    return F.maximum(F.maximum(red, green), blue), F.minimum(F.minimum(red, green), blue)


def with_brightness(image: Pixels, factor: Pixels) -> Pixels:
    return image * factor


def with_contrast(image: Pixels, factor: Pixels) -> Pixels:
    """Scale each pixel's distance from the mean grey of its image."""
    return _toward(functions(image).mean(_grey(image), axis=(-3, -2), keepdims=True), image, factor)


def _toward(grey: Pixels, image: Pixels, factor: Pixels) -> Pixels:
    return image * factor + grey * (1 - factor)


def with_saturation(image: Pixels, factor: Pixels) -> Pixels:
    """Scale each pixel's distance from its own grey."""
    return _toward(_grey(image), image, factor)


def with_hue(image: Pixels, turns: Pixels) -> Pixels:
    """Move each pixel round the color wheel, and keep its largest and smallest channel's value."""
    if image.shape[-1] == 1:
        return image
    F = functions(image)
    red, green, blue = _channels(image)
    top, bottom = extremes(image)
    chroma = top - bottom
    # The hue, in sixths of a turn from red, times the chroma. Grey has neither.
    from_green_or_blue = F.where(
        F.equal(green, top), blue - red + 2 * chroma, red - green + 4 * chroma
    )
    scaled_hue = F.where(F.equal(red, top), green - blue, from_green_or_blue)
    hue = scaled_hue / F.maximum(chroma, 1e-20) + 6 * turns
    # A channel is full within one sixth of its own hue, and lowest from two sixths away.
    offset = hue - constant((0, 2, 4), image)
    distance = F.abs(offset - 6 * F.floor(offset / 6 + 0.5))
    return top - chroma * F.clip(distance - 1, 0, 1)


def with_chroma_turned(image: Pixels, radians: float) -> Pixels:
    """Change the hue as television does: turn I and Q, and keep the luma."""
    cos, sin = np.cos(radians), np.sin(radians)
    return mixed(image, _FROM_YIQ @ [(1, 0, 0), (0, cos, -sin), (0, sin, cos)] @ _TO_YIQ)


def tinted(
    image: Pixels, amounts: Sequence[Pixels], values: Any = EIGENVALUES, vectors: Any = EIGENVECTORS
) -> Pixels:
    """Add AlexNet's noise: some amount of each principal color. Pixels may be of any dtype."""
    colors = tuple(map(tuple, (np.asarray(vectors) * values).T.tolist()))
    if fusing.suits(image):
        return fusing.for_each_pixel(_tinted, image, amounts, colors)
    return _tinted(image, amounts, colors)


def _tinted(image: Pixels, amounts: Sequence[Pixels], colors: Sequence[Sequence[float]]) -> Pixels:
    wide = widened(image)
    tint = sum(amount * constant(color, wide) for amount, color in zip(amounts, colors))
    return narrowed(wide + tint, image)


def jitter(brightness: float, contrast: float, saturation: float, hue: float) -> list[Change]:
    """Return the changes whose factors lie this far from 1. For the hue, 1 is a whole turn."""
    changes = with_brightness, with_contrast, with_saturation, with_hue
    amounts = brightness, contrast, saturation, hue
    return [(change, max(0, 1 - by), 1 + by) for change, by in zip(changes, amounts) if by]


def changed_at_random(image: Pixels, changes: Iterable[Change], draw: Draw) -> Pixels:
    """Make each change in turn. Pixels may be of any dtype, and integers round at the end."""
    if fusing.suits(image):
        return _changed_by_kernels(image, changes, draw)
    result = widened(image)
    for change, low, high in changes:
        result = change(result, draw("uniform", low, high))
    return narrowed(result, image)


def _changed_by_kernels(image: np.ndarray, changes: Iterable[Change], draw: Draw) -> np.ndarray:
    """Contrast needs the whole image's mean. So that is found first, and passed as a number."""
    steps: Steps = ()
    numbers: list[Any] = []
    for change, low, high in changes:
        if change is with_contrast:
            numbers.append(fusing.for_each_pixel(_grey_after, image, numbers, steps).mean())
        numbers.append(draw("uniform", low, high))
        steps += (change,)
    return fusing.for_each_pixel(_narrowed_after, image, numbers, steps)


def _after(image: Pixels, numbers: Sequence[Pixels], steps: Steps) -> Pixels:
    result, rest = widened(image), iter(numbers)
    for change in steps:
        if change is with_contrast:
            result = _toward(next(rest), result, next(rest))
        else:
            result = change(result, next(rest))
    return result


def _grey_after(image: Pixels, numbers: Sequence[Pixels], steps: Steps) -> Pixels:
    return _grey(_after(image, numbers, steps))


def _narrowed_after(image: Pixels, numbers: Sequence[Pixels], steps: Steps) -> Pixels:
    return narrowed(_after(image, numbers, steps), image)
