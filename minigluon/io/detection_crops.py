"""The random crops of `ImageDetRecordIter`: boxes that stand in a given relation to an object.

Boxes and objects are (left, top, right, bottom), in shares of the image's width and height.
"""

from __future__ import annotations

import math
import random
from typing import NamedTuple

import numpy as np

from minigluon.image.cropping import Box
from minigluon.ops.pictures.pixels import Size

Range = tuple[float, float]


class Sampler(NamedTuple):
    """One way to draw a box. A scale is the root of the box's share of the image's area."""

    scales: Range
    aspect_ratios: Range  # Width over height, in pixels.
    overlaps: Range  # Intersection over union.
    sample_coverages: Range  # The share of the box that the object takes up.
    object_coverages: Range  # The share of the object that the box holds.
    trials: int

    def draw(self, size: Size, dice: random.Random) -> Box:
        """Return a box in pixels. Where a ratio would not fit into the image, the nearest does."""
        width, height = size
        area = max(dice.uniform(*self.scales) ** 2 * width * height, 1)
        narrowest, widest = area / height**2, width**2 / area
        ratio = dice.uniform(*np.clip(self.aspect_ratios, narrowest, widest))
        w, h = (max(round(math.sqrt(area * x)), 1) for x in (ratio, 1 / ratio))
        w, h = min(w, width), min(h, height)
        return dice.randint(0, width - w), dice.randint(0, height - h), w, h

    def accepts(self, edges: np.ndarray, objects: np.ndarray) -> bool:
        """Tell whether some object that the box touches is within all the limits."""
        shared = _area(
            np.hstack([np.maximum(objects, edges)[:, :2], np.minimum(objects, edges)[:, 2:]])
        )
        objects, shared = objects[shared > 0], shared[shared > 0]
        union = _area(edges) + _area(objects) - shared
        return bool(
            np.any(
                _within(shared / union, self.overlaps)
                & _within(shared / _area(edges), self.sample_coverages)
                & _within(shared / _area(objects), self.object_coverages)
            )
        )


def edges_of(box: Box, size: Size) -> np.ndarray:
    x, y, w, h = box
    return np.divide((x, y, x + w, y + h), (*size, *size))


def holds_centers(edges: np.ndarray, objects: np.ndarray) -> np.ndarray:
    centers = (objects[:, :2] + objects[:, 2:]) / 2
    return ((edges[:2] <= centers) & (centers <= edges[2:])).all(axis=1)


def _area(edges: np.ndarray) -> np.ndarray:
    return (edges[..., 2:] - edges[..., :2]).clip(0).prod(axis=-1)


def _within(shares: np.ndarray, limits: Range) -> np.ndarray:
    shares = shares.round(6)  # A whole object must count as 1.
    return (limits[0] <= shares) & (shares <= limits[1])
