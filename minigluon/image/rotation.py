"""Turning images about their centers. These take (channel, height, width), unlike the rest."""

from __future__ import annotations

import itertools
import numbers
from typing import Any

import numpy as np

from minigluon.base import MXNetTypeError, MXNetValueError, int64
from minigluon.core.internals import type_of
from minigluon.image import pixels
from minigluon.ops.pictures.pixels import Pixels, constant, functions
from minigluon.support.arguments import number, refuse


def imrotate(src: Any, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> Any:
    """Return a float32 (channel, height, width) image, or a batch, turned counterclockwise.

    A batch may have an angle for each image. What comes into view is zero. `zoom_in` enlarges the
    image until nothing does, and `zoom_out` shrinks it until all of it stays in view.
    """
    pixels.check_image("imrotate", src)
    if zoom_in and zoom_out:
        raise MXNetValueError("imrotate: choose one of zoom_in and zoom_out")
    if src.dtype != np.float32:
        raise MXNetTypeError(f"imrotate: needs float32, as ToTensor gives it, got {type_of(src)}")
    count = src.shape[0] if src.ndim == 4 else 1
    if isinstance(rotation_degrees, numbers.Real):
        rotation_degrees = [rotation_degrees] * count
    elif src.ndim == 3:
        raise MXNetTypeError("imrotate: the angle of a single image must be a number")
    angles = np.radians(np.asarray(rotation_degrees, float)).reshape(-1, 1, 1)
    if len(angles) != count or not np.isfinite(angles).all():
        raise MXNetValueError(
            f"imrotate: needs {count} finite angles, got {np.degrees(angles.flat)}"
        )

    height, width = src.shape[-2:]
    cos, sin = np.cos(angles), np.sin(angles)
    # How many times the turned image overflows its frame.
    overflow = abs(cos) + abs(sin) * max(height / width, width / height)
    scale = overflow if zoom_out else 1 / overflow if zoom_in else 1
    down, across = np.arange(height)[:, None] - (height - 1) / 2, np.arange(width) - (width - 1) / 2
    rows = (across * sin + down * cos) * scale + (height - 1) / 2
    columns = (across * cos - down * sin) * scale + (width - 1) / 2
    return pixels.compute(lambda image: _sampled(image, rows, columns), src)


def _sampled(image: Pixels, rows: np.ndarray, columns: np.ndarray) -> Pixels:
    """Interpolate linearly at the places (image, row, column)."""
    F, (channels, height, width) = functions(image), image.shape[-3:]
    planes = F.transpose(image.reshape((-1, channels, height * width)), (1, 0, 2))
    planes, first = planes.reshape((channels, -1)), np.arange(len(rows))[:, None, None]
    total = 0
    for below, right in itertools.product((0, 1), repeat=2):
        row, column = np.floor(rows) + below, np.floor(columns) + right
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        weight = (1 - abs(rows - row)) * (1 - abs(columns - column)) * inside
        place = ((first * height + row) * width + column) * inside
        total = total + F.take(planes, constant(place, image, int64), 1) * constant(weight, image)
    return F.transpose(total, (1, 0, 2, 3)).reshape(image.shape)


def read_limits(who: object, limits: Any) -> tuple[float, float]:
    """Return `limits`, if they are two numbers in order."""
    if not isinstance(limits, list | tuple) or len(limits) != 2:
        refuse(who, "angle_limits", "(lowest, highest)", limits)
    lowest = number(who, "the lower of angle_limits", limits[0])
    return lowest, number(who, "the upper of angle_limits", limits[1], lowest)


def random_rotate(
    src: Any, angle_limits: tuple[float, float], zoom_in: bool = False, zoom_out: bool = False
) -> Any:
    """Do as `imrotate`, with an angle for each image that NumPy draws within `angle_limits`."""
    pixels.check_image("random_rotate", src)
    lowest, highest = read_limits("random_rotate", angle_limits)
    degrees = np.random.uniform(lowest, highest, src.shape[0] if src.ndim == 4 else None)
    return imrotate(src, degrees, zoom_in, zoom_out)
