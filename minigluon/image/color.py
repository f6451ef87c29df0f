"""Formulas that change colors. Pixels are floats, with red, green and blue on the last axis."""

from __future__ import annotations

from minigluon.image.pixels import Pixels, constant, functions

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601.

# The principal components of ImageNet's colors from 0 to 255, each times its eigenvalue.
LIGHTING = (
    (-31.47355, -32.211166, -32.366455),
    (3.4478447, -0.021573, -3.330871),
    (0.4602332, -0.934472, 0.4825044),
)


def _grey(image: Pixels) -> Pixels:
    if image.shape[-1] == 1:
        return image
    red, green, blue = (image[..., i : i + 1] * share for i, share in enumerate(_LUMA))
    return red + green + blue


def with_brightness(image: Pixels, factor: Pixels) -> Pixels:
    return image * factor


def with_contrast(image: Pixels, factor: Pixels) -> Pixels:
    """Scale each pixel's distance from the mean grey of its image."""
    mean = _grey(image).mean(axis=(-3, -2), keepdims=True)
    return image * factor + mean * (1 - factor)


def with_saturation(image: Pixels, factor: Pixels) -> Pixels:
    """Scale each pixel's distance from its own grey."""
    return image * factor + _grey(image) * (1 - factor)


def with_hue(image: Pixels, turns: Pixels) -> Pixels:
    """Move each pixel round the color wheel, and keep its largest and smallest channel's value."""
    if image.shape[-1] == 1:
        return image
    F = functions(image)
    red, green, blue = (image[..., i : i + 1] for i in range(3))
    top = F.maximum(F.maximum(red, green), blue)
    chroma = top - F.minimum(F.minimum(red, green), blue)
    # The hue, in sixths of a turn from red, times the chroma. Grey has neither.
    from_green_or_blue = F.where(green == top, blue - red + 2 * chroma, red - green + 4 * chroma)
    scaled_hue = F.where(red == top, green - blue, from_green_or_blue)
    hue = scaled_hue / F.maximum(chroma, 1e-20) + 6 * turns
    # A channel is full within one sixth of its own hue, and lowest from two sixths away.
    offset = hue - constant((0, 2, 4), image)
    distance = abs(offset - 6 * F.floor(offset / 6 + 0.5))
    return top - chroma * (distance - 1).clip(0, 1)
