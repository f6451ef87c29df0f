"""Resizing, one axis at a time: each new pixel is a weighted sum of a few old ones, its taps.

The interpolations are those of OpenCV, which MXNet's models were trained with. So only `AREA`
smooths before it shrinks.
"""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable, Sequence

import numpy as np

from minigluon.base import float32, int32
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops.pictures import fusing, pixels
from minigluon.ops.pictures.pixels import Pixels, Size

NEAREST, LINEAR, CUBIC, AREA, LANCZOS, BY_SIZE, AT_RANDOM = 0, 1, 2, 3, 4, 9, 10

_MOST_FUSED_TAPS = 8  # Each count is a kernel of its own to compile.

Taps = tuple[np.ndarray, np.ndarray]  # Positions and weights, each (tap, new pixel).


def with_short_side(size: Size, length: int) -> Size:
    width, height = size
    return width * length // min(size), height * length // min(size)


def settled(method: int, changes: Sequence[int]) -> int:
    """Return one of the five interpolations, for sides that grow by `changes`."""
    if method == BY_SIZE:
        return CUBIC if min(changes) > 0 else AREA if max(changes) < 0 else LINEAR
    return random.randint(NEAREST, LANCZOS) if method == AT_RANDOM else method


def resized(image: Pixels, size: Size, method: int) -> Pixels:
    """The formula of `imresize`."""
    old_size = pixels.size_of(image)
    if old_size == size:
        return image.copy()
    changes = [new - old for old, new in zip(old_size, size)]
    method = settled(method, changes)
    taps_for = _area_growing if method == AREA and max(changes) > 0 else _TAPS[method]

    rows, columns = _taps(taps_for, old_size[1], size[1]), _taps(taps_for, old_size[0], size[0])
    has_few_taps = max(len(rows[0]), len(columns[0])) <= _MOST_FUSED_TAPS
    if method != NEAREST and has_few_taps and fusing.suits(image):
        return _resized_by_a_kernel(image, rows, columns)

    result, take = image, pixels.functions(image).take
    for axis, (positions, weights) in ((-3, rows), (-2, columns)):
        parts = [
            take(result, pixels.constant(position, image, int32), axis=image.ndim + axis)
            for position in positions
        ]
        result = parts[0] if method == NEAREST else _weighted_sum(parts, weights, axis)
    return result if method == NEAREST else pixels.narrowed(result, image)


@functools.lru_cache(maxsize=1024)
def _taps(taps_for: Callable[[int, int], Taps], old: int, new: int) -> Taps:
    positions, weights = taps_for(old, new)
    return positions.clip(0, old - 1), weights  # The edge pixels go on for ever.


def _resized_by_a_kernel(image: np.ndarray, rows: Taps, columns: Taps) -> np.ndarray:
    """Resize one image as a matrix of bytes or floats, in which each channel is a column."""
    height, width, channels = image.shape
    matrix = np.zeros([fusing.rounded_up(n, 2) for n in (height, width * channels)], image.dtype)
    matrix[:height, : width * channels] = image.reshape(height, -1)
    positions = (columns[0][..., None] * channels + np.arange(channels)).reshape(
        len(columns[0]), -1
    )
    tables = _padded(rows), _padded((positions, columns[1].repeat(channels, 1)))
    result = fusing.run(_resize, [matrix, *tables[0], *tables[1]])
    new_height, new_width = rows[0].shape[1], columns[0].shape[1]
    return result[:new_height, : new_width * channels].reshape(new_height, new_width, channels)


def _padded(taps: Taps) -> Taps:
    count, length = taps[0].shape
    positions, weights = (np.zeros((count, fusing.rounded_up(length)), t) for t in (int32, float32))
    positions[:, :length], weights[:, :length] = taps
    return positions, weights


def _resize(matrix: Value, *tables: Value) -> Value:
    result = matrix
    for axis, (positions, weights) in enumerate([tables[:2], tables[2:]]):
        terms = []
        for tap in range(positions.shape[0]):
            position, weight = (
                ir.along(ir.slice_along(table, 0, slice(tap, tap + 1)), axis, 2)
                for table in (positions, weights)
            )
            terms.append(pixels.widened(ir.gather(result, position, axis)) * weight)
        result = sum(terms[1:], terms[0])
    return pixels.narrowed(result, matrix)


def _weighted_sum(parts: list[Pixels], weights: np.ndarray, axis: int) -> Pixels:
    # NumPy is slow to broadcast over a short last axis, so the weights of columns fill it.
    spread = (
        weights[..., None, None]
        if axis == -3
        else weights[..., None].repeat(parts[0].shape[-1], -1)
    )
    total = None
    for part, weight in zip(map(pixels.widened, parts), spread):
        term = part * pixels.constant(weight, part)
        total = term if total is None else total + term
    return total


def _nearest(old: int, new: int) -> Taps:
    return (np.arange(new) * old // new)[None], np.ones((1, new))


def _filter(radius: int, kernel: Callable[[np.ndarray], np.ndarray]) -> Callable[[int, int], Taps]:
    """Return the taps that weigh each old pixel by `kernel` of its distance from the new one."""

    def taps(old: int, new: int) -> Taps:
        centers = (np.arange(new) + 0.5) * old / new - 0.5
        positions = np.floor(centers).astype(int) + np.arange(1 - radius, 1 + radius)[:, None]
        weights = kernel(np.abs(positions - centers))
        return positions, weights / weights.sum(axis=0)

    return taps


def _cubic(distance: np.ndarray, slope: float = -0.75) -> np.ndarray:
    """Keys' cubic convolution kernel, with this `slope` at a distance of one."""
    near = (distance - 1) * ((slope + 2) * distance**2 - distance - 1)
    return np.where(distance <= 1, near, slope * (distance - 1) * (distance - 2) ** 2)


def _area(old: int, new: int) -> Taps:
    """Weigh each old pixel by how much of the new one it covers."""
    starts = np.arange(new) * old  # In units of 1 / new of an old pixel, so that all is exact.
    positions = starts // new + np.arange(math.ceil(old / new) + 1)[:, None]
    overlap = np.minimum((positions + 1) * new, starts + old) - np.maximum(positions * new, starts)
    return positions, overlap.clip(0) / old


def _area_growing(old: int, new: int) -> Taps:
    """Once either axis grows, OpenCV gives both two taps: the first, and the next for the rest."""
    positions, weights = _area(old, new)
    return positions[:2], np.stack([weights[0], 1 - weights[0]])


_TAPS = {
    NEAREST: _nearest,
    LINEAR: _filter(1, lambda distance: 1 - distance),
    CUBIC: _filter(2, _cubic),
    AREA: _area,
    LANCZOS: _filter(4, lambda distance: np.sinc(distance) * np.sinc(distance / 4)),
}
