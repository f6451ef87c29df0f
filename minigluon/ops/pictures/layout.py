"""Formulas that move pixels, and those that prepare an image for a network."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigluon.base import FLOATS, MXNetValueError, as_dtype, float32
from minigluon.ops.pictures import pixels
from minigluon.ops.pictures.pixels import Draw, Pixels

LEFT_RIGHT, TOP_BOTTOM = -2, -3


def flipped(image: Pixels, axis: int) -> Pixels:
    return pixels.functions(image).flip(image, axis=image.ndim + axis)


def flipped_at_random(image: Pixels, axis: int, draw: Draw) -> Pixels:
    F, chosen = pixels.functions(image), draw("uniform", 0, 1) < 0.5
    if isinstance(chosen, np.ndarray) and chosen.size == 1:
        return flipped(image, axis) if chosen.item() else image
    return F.where(F.broadcast_to(chosen, image.shape), flipped(image, axis), image)


def as_tensor(image: Pixels) -> Pixels:
    axes = (2, 0, 1) if image.ndim == 3 else (0, 3, 1, 2)
    return (
        pixels.cast(pixels.functions(image).transpose(pixels.in_planes(image), axes), float32) / 255
    )


def standardized(image: Pixels, mean: Any, std: Any) -> Pixels:
    """Return `(image - mean) / std`, where both broadcast. Integers give float32."""
    wide = pixels.widened(image)
    result = (wide - pixels.constant(mean, wide)) / pixels.constant(std, wide)
    return pixels.narrowed(result, image) if as_dtype(image.dtype) in FLOATS else result


def normalized(tensor: Pixels, mean: Any, std: Any, prefix: str = "") -> Pixels:
    """Do as `standardized` on (channel, height, width), with one number or one for each channel."""
    mean, std = np.reshape(mean, (-1, 1, 1)), np.reshape(std, (-1, 1, 1))
    if not {len(mean), len(std)} <= {1, tensor.shape[-3]}:
        raise MXNetValueError(
            f"{prefix}has {len(mean)} means and {len(std)} deviations for {tensor.shape[-3]} "
            f"channels. The shape {tensor.shape} is read as (channel, height, width), so ToTensor "
            "must come first."
        )
    return standardized(tensor, mean, std)
