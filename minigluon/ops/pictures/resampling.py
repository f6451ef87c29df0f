"""Resizing, one axis at a time: each new pixel is a weighted sum of a few old ones, its taps.

The interpolations are those of OpenCV, which MXNet's models were trained with. So only `AREA`
smooths before it shrinks.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence

import numpy as np

from minigluon.base import int32
from minigluon.ops.pictures import pixels
from minigluon.ops.pictures.pixels import Pixels, Size

NEAREST, LINEAR, CUBIC, AREA, LANCZOS, BY_SIZE, AT_RANDOM = 0, 1, 2, 3, 4, 9, 10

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

    result, take = image, pixels.functions(image).take
    for axis, new in ((-3, size[1]), (-2, size[0])):
        old = image.shape[axis]
        positions, weights = taps_for(old, new)
        parts = [
            take(result, pixels.constant(position, image, int32), axis=image.ndim + axis)
            for position in positions.clip(0, old - 1)  # The edge pixels go on for ever.
        ]
        result = parts[0] if method == NEAREST else _weighted_sum(parts, weights, axis)
    return result if method == NEAREST else pixels.narrowed(result, image)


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
