"""What only the record iterators do to an image: an affine map, and shifts of its HSL values."""

from __future__ import annotations

import numpy as np

from minigluon.ops.pictures import color, resampling
from minigluon.ops.pictures.pixels import Size, narrowed, size_of
from minigluon.support.extras import require

_MARGIN = 2  # How far cubic interpolation reaches, so that edges blend into the fill.


def warped(image: np.ndarray, matrix: np.ndarray, size: Size, method: int, fill: int) -> np.ndarray:
    """Return a canvas of `size`, with the image's (x, y) mapped by `matrix` about the middles."""
    pillow = require("PIL.Image", "image", "ImageRecordIter")
    smooth = method in (resampling.CUBIC, resampling.LANCZOS)
    kernel = pillow.BICUBIC if smooth else pillow.BILINEAR if method else pillow.NEAREST
    back = np.linalg.inv(matrix)
    # Pillow has a pixel's middle at a half, and OpenCV at a whole number.
    offset = np.divide(size_of(image), 2) + 0.5 + _MARGIN - back @ (np.divide(size, 2) + 0.5)
    terms = np.c_[back, offset].ravel().tolist()
    planes = (
        pillow.fromarray(np.pad(plane, _MARGIN, constant_values=fill).astype(np.float32))
        for plane in image.transpose(2, 0, 1)
    )
    moved = [
        plane.transform(size, pillow.AFFINE, terms, kernel, fillcolor=fill) for plane in planes
    ]
    return narrowed(np.dstack(moved), image)  # On bytes, Pillow would round down.


def shifted(image: np.ndarray, hue: float, saturation: float, lightness: float) -> np.ndarray:
    """Add to the HSL values of bytes. A whole turn of hue is 180, and the others go up to 255."""
    pixels = color.with_hue(image.astype(np.float32) / 255, hue / 180)
    top, bottom = pixels.max(-1, keepdims=True), pixels.min(-1, keepdims=True)
    light, chroma = (top + bottom) / 2, top - bottom
    # Where each channel lies between the smallest and the largest. The hue of grey is red.
    red = np.array([0.5, -0.5, -0.5] if image.shape[-1] == 3 else [0], np.float32)
    spread = np.where(chroma > 0, (pixels - light) / np.maximum(chroma, 1e-6), red)
    vivid = (chroma / np.maximum(1 - abs(2 * light - 1), 1e-6) + saturation / 255).clip(0, 1)
    light = (light + lightness / 255).clip(0, 1)
    return narrowed(255 * (light + spread * vivid * (1 - abs(2 * light - 1))), image)
