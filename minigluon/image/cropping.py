"""Cutting a box out of an image. The random boxes come from Python's `random`, as in MXNet."""

from __future__ import annotations

import math
import random
from typing import Any

from minigluon.arguments import integer, number
from minigluon.base import MXNetValueError
from minigluon.image import pixels
from minigluon.image.pixels import Pixels, Size
from minigluon.image.resizing import CUBIC, read_method, resized

Box = tuple[int, int, int, int]  # Left, top, width and height.

_ATTEMPTS = 10


def fixed_crop(
    src: Any, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = CUBIC
) -> Any:
    """Return a copy of the box of `w` by `h` pixels at column `x0` and row `y0`, resized to `size`.

    A box that leaves the image is refused, where MXNet cuts it short.
    """
    pixels.check_image("fixed_crop", src)
    width, height = pixels.size_of(src)
    x0 = integer("fixed_crop", "x0", x0, 0, width - 1)
    y0 = integer("fixed_crop", "y0", y0, 0, height - 1)
    w = integer("fixed_crop", f"w, at x0={x0} of {width} columns,", w, 1, width - x0)
    h = integer("fixed_crop", f"h, at y0={y0} of {height} rows,", h, 1, height - y0)
    new_size = (w, h) if size is None else pixels.read_size("fixed_crop", size)
    method = read_method("fixed_crop", interp)

    def formula(image: Pixels) -> Pixels:
        return resized(image[..., y0 : y0 + h, x0 : x0 + w, :], new_size, method)

    return pixels.compute(formula, src)


def scale_down(src_size: Size, size: Size) -> Size:
    """Return `size` shrunk, with its proportions, as far as it must be to fit in `src_size`.

    >>> scale_down((100, 50), (200, 40))
    (100, 20)
    """
    (room_across, room_down), (width, height) = src_size, size
    if width <= room_across and height <= room_down:
        return width, height
    if width * room_down > height * room_across:
        return room_across, max(1, height * room_across // width)
    return max(1, width * room_down // height), room_down


def _room(who: str, src: Any, size: Any) -> tuple[Size, Size]:
    """Return the size of the box that stands for `size`, and the pixels to spare beside it."""
    pixels.check_image(who, src)
    width, height = pixels.size_of(src)
    w, h = scale_down((width, height), pixels.read_size(who, size))
    return (w, h), (width - w, height - h)


def center_crop(src: Any, size: Size, interp: int = CUBIC) -> tuple[Any, Box]:
    """Return the middle (width, height) of the image, and its box: (x0, y0, width, height).

    From a smaller image, the largest box of those proportions is enlarged.
    """
    (w, h), (spare_across, spare_down) = _room("center_crop", src, size)
    box = spare_across // 2, spare_down // 2, w, h
    return fixed_crop(src, *box, size, interp), box


def random_crop(src: Any, size: Size, interp: int = CUBIC) -> tuple[Any, Box]:
    """Do as `center_crop`, at a random place."""
    (w, h), (spare_across, spare_down) = _room("random_crop", src, size)
    box = random.randint(0, spare_across), random.randint(0, spare_down), w, h
    return fixed_crop(src, *box, size, interp), box


def random_size_crop(
    src: Any,
    size: Size,
    area: float | tuple[float, float],
    ratio: tuple[float, float],
    interp: int = CUBIC,
) -> tuple[Any, Box]:
    """Return a random box resized to `size`, and the box.

    Its share of the image is uniform in `area`; one number means from there to 1. Its width over
    its height is log-uniform in `ratio`. If ten such boxes do not fit, the center is taken.
    """
    pixels.check_image("random_size_crop", src)
    width, height = pixels.size_of(src)
    shares = read_area("random_size_crop", "area", area)
    log_ratios = [math.log(end) for end in read_range("random_size_crop", "ratio", ratio)]
    for _ in range(_ATTEMPTS):
        covered = random.uniform(*shares) * width * height
        aspect = math.exp(random.uniform(*log_ratios))
        w, h = round(math.sqrt(covered * aspect)), round(math.sqrt(covered / aspect))
        if 0 < w <= width and 0 < h <= height:
            box = random.randint(0, width - w), random.randint(0, height - h), w, h
            return fixed_crop(src, *box, size, interp), box
    return center_crop(src, size, interp)


def read_area(who: str, name: str, area: Any) -> tuple[float, float]:
    return read_range(who, name, area if isinstance(area, list | tuple) else (area, 1.0))


def read_range(who: str, name: str, ends: Any) -> tuple[float, float]:
    """Return `ends`, if they are two positive numbers in order."""
    if isinstance(ends, list | tuple) and len(ends) == 2:
        low, high = (number(who, f"each end of {name}", end) for end in ends)
        if 0 < low <= high < math.inf:
            return low, high
    raise MXNetValueError(f"{who}: {name} must be (low, high) with 0 < low <= high, got {ends!r}")
