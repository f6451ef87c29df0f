"""What only the record iterators do to an image: an affine map, and shifts of its HSL values."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from minigluon.base import float32, int32, uint8
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops.pictures import color, fusing, resampling
from minigluon.ops.pictures.pixels import (
    Pixels,
    Size,
    constant,
    functions,
    narrowed,
    size_of,
    widened,
)


@dataclasses.dataclass
class Canvas:
    """A canvas of `size`, with the image's (x, y) mapped by `matrix` about the middles.

    Only the part that is cut out, with `canvas[top:bottom, left:right]`, is computed.
    """

    image: np.ndarray
    matrix: np.ndarray
    size: Size
    method: int
    fill: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size[1], self.size[0], self.image.shape[2]

    def __getitem__(self, box: tuple[slice, slice]) -> np.ndarray:
        rows, columns = (range(length)[part] for part, length in zip(box, self.shape))
        back = np.linalg.inv(self.matrix)
        offset = np.divide(size_of(self.image), 2) + 1 - back @ np.divide(self.size, 2)
        # The point that (x, y) comes from is a term of x plus a term of y.
        x, y = (span.start + np.arange(fusing.rounded_up(len(span))) for span in (columns, rows))
        terms = back[:, :1] * x, back[:, 1:] * y + offset[:, None]
        arrays = [self._words(), *(term.astype(float32) for term in terms)]
        words = fusing.run(_warp, arrays, self.shape[2], self.method)
        return words[..., None].view(uint8)[: len(rows), : len(columns), : self.shape[2]]

    def _words(self) -> np.ndarray:
        """Return each pixel as one int32, in a frame from which all that lies outside is read."""
        height, width, channels = self.image.shape
        sides = (fusing.rounded_up(n + 2, 2) for n in (height, width))
        framed = np.full((*sides, 4), self.fill, uint8)
        for channel in range(channels):
            framed[1 : height + 1, 1 : width + 1, channel] = self.image[..., channel]
        return framed.view(int32)[..., 0]


def _warp(words: Value, of_x: Value, of_y: Value, channels: int, method: int) -> Value:
    """Interpolate each of the first `channels` bytes of the words."""

    def taps(coordinate: int, length: int) -> list[tuple[Value, Value]]:
        x, y = (ir.slice_along(t, 0, slice(coordinate, coordinate + 1)) for t in (of_x, of_y))
        return _taps(x + ir.transpose(y, (1, 0)), length, method)

    (rows, columns), flat = words.shape, ir.reshape(words, (1, words.size))
    neighbours = [
        (ir.gather(flat, row * columns + column, 1), down * across)
        for (row, down), (column, across) in itertools.product(taps(1, rows), taps(0, columns))
    ]
    result = ir.constant(0, int32)
    for channel in range(channels):
        first, *others = (_byte(word, channel) * weight for word, weight in neighbours)
        result += ir.cast(ir.clamp(sum(others, first) + 0.5, 0, 255), int32) * 256**channel
    return result


def _byte(word: Value, place: int) -> Value:
    if place < 3:
        return ir.cast(word & 255 * 256**place, float32) * 256.0**-place
    signed = ir.cast(word & -(256**3), float32) * 256.0**-3
    return ir.where(signed < 0, signed + 256, signed)


def _taps(point: Value, length: int, method: int) -> list[tuple[Value, Value]]:
    """Return the pixels around `point` on one axis, each with its weight."""
    first = apply("floor", point + 0.5 if method == resampling.NEAREST else point)
    t = point - first
    if method == resampling.NEAREST:
        weights = {0: ir.constant(1, float32)}
    elif method in (resampling.CUBIC, resampling.LANCZOS):  # Keys' kernel, with a slope of -1.
        u = 1 - t
        weights = {-1: -t * u * u, 0: u * (1 + t * u), 1: t * (1 + t * u), 2: -u * t * t}
    else:
        weights = {0: 1 - t, 1: t}
    start = ir.cast(ir.clamp(first, -3, length + 1), int32)
    return [(ir.clamp(start + step, 0, length - 1), weight) for step, weight in weights.items()]


def shifted(image: np.ndarray, hue: float, saturation: float, lightness: float) -> np.ndarray:
    """Add to the HSL values of bytes. A whole turn of hue is 180, and the others go up to 255."""
    return fusing.for_each_pixel(_shift, image, [hue / 180, saturation / 255, lightness / 255])


def _shift(image: Pixels, amounts: Sequence[Pixels]) -> Pixels:
    turns, saturation, lightness = amounts
    F, pixels = functions(image), widened(image) / 255
    top, bottom = color.extremes(pixels)  # A change of hue keeps both.
    light, chroma = (top + bottom) / 2, top - bottom
    # Where each channel lies between the smallest and the largest. The hue of grey is red.
    red = constant([0.5, -0.5, -0.5] if image.shape[-1] == 3 else [0], pixels)
    turned = color.with_hue(pixels, turns)
    spread = F.where(chroma > 0, (turned - light) / F.maximum(chroma, 1e-6), red)
    vivid = F.clip(chroma / F.maximum(1 - F.abs(2 * light - 1), 1e-6) + saturation, 0, 1)
    light = F.clip(light + lightness, 0, 1)
    return narrowed(255 * (light + spread * vivid * (1 - F.abs(2 * light - 1))), image)
