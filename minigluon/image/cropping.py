"""Cutting a box out of an image, and adding a border. Random boxes come from Python's `random`."""

from __future__ import annotations

import math
import random
from typing import Any

import numpy as np

from minigluon.base import as_dtype, float64, int32
from minigluon.image import pixels
from minigluon.image.resizing import read_method
from minigluon.ops.pictures.pixels import Pixels, Size, cast, constant, functions, size_of
from minigluon.ops.pictures.resampling import CUBIC, resized
from minigluon.support.arguments import integer, number, refuse

Box = tuple[int, int, int, int]  # Left, top, width and height.
Range = tuple[float, float]

_ATTEMPTS = 10


def fixed_crop(
    src: Any, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = CUBIC
) -> Any:
    """Return a copy of the box of `w` by `h` pixels at column `x0` and row `y0`, resized to `size`.

    A box that leaves the image is refused, where MXNet cuts it short.
    """
    pixels.check_image("fixed_crop", src)
    box = x0, y0, w, h
    return pixels.compute(lambda image: cropped("fixed_crop", image, box, size, interp), src)


def cropped(who: str, image: Pixels, box: Box, size: Any, interp: int) -> Pixels:
    """The formula of `fixed_crop`."""
    (width, height), (x0, y0, w, h) = size_of(image), box
    x0, y0 = integer(who, "x0", x0, 0, width - 1), integer(who, "y0", y0, 0, height - 1)
    w = integer(who, f"w, at x0={x0} of {width} columns,", w, 1, width - x0)
    h = integer(who, f"h, at y0={y0} of {height} rows,", h, 1, height - y0)
    new_size = (w, h) if size is None else pixels.read_size(who, size)
    return resized(image[..., y0 : y0 + h, x0 : x0 + w, :], new_size, read_method(who, interp))


_BORDERS: tuple[Any, ...] = ("constant", "edge", "symmetric", "wrap", "reflect")


def copyMakeBorder(
    src: Any,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: Any = (),
) -> Any:
    """Return the image inside a border of these widths.

    By `type`, the border is 0 `value`, or `values` for each channel; 1 the edge pixel; 2 a mirror
    image; 3 the opposite side; or 4 a mirror image that does not repeat the edge.
    """
    who = "copyMakeBorder"
    pixels.check_image(who, src)
    top, bot, left, right = (integer(who, "each width", n) for n in (top, bot, left, right))
    mode = _BORDERS[integer(who, "type", type, 0, len(_BORDERS) - 1)]
    channels = src.shape[-1]
    fill = [*values, *[0] * channels][:channels] if len(values) else [value]

    def formula(image: Pixels) -> Pixels:
        F, size = functions(image), size_of(image)
        rows = np.pad(np.arange(1, size[1] + 1), (top, bot), mode)  # Zero stands for the fill.
        columns = np.pad(np.arange(1, size[0] + 1), (left, right), mode)
        for axis, places in ((-3, rows), (-2, columns)):
            image = F.take(image, constant((places - 1).clip(0), image, int32), image.ndim + axis)
        inside = constant(np.outer(rows, columns)[..., None] > 0, image)
        filling = cast(constant(fill, image, float64), as_dtype(image.dtype))
        return F.where(*(_spread(x, image) for x in (inside, image, filling)))

    return pixels.compute(formula, src)


def _spread(x: Pixels, like: Pixels) -> Pixels:
    return functions(x).broadcast_to(x.reshape((1,) * (like.ndim - x.ndim) + x.shape), like.shape)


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
    width, height = size_of(src)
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
    *,
    min_area: float | None = None,
) -> tuple[Any, Box]:
    """Return a random box resized to `size`, and the box.

    Its share of the image is uniform in `area`; one number means from there to 1. Its width over
    its height is log-uniform in `ratio`. If ten such boxes do not fit, the center is taken.
    `min_area` is an older name of `area`.
    """
    pixels.check_image("random_size_crop", src)
    shares = read_area("random_size_crop", "area", area if min_area is None else min_area)
    box = random_box(size_of(src), shares, read_range("random_size_crop", "ratio", ratio), random)
    return (
        center_crop(src, size, interp)
        if box is None
        else (fixed_crop(src, *box, size, interp), box)
    )


def random_box(size: Size, shares: Range, ratios: Range, generator: Any) -> Box | None:
    """Return the box of `random_size_crop`, if one fits. `generator` is like `random`."""
    (width, height), log_ratios = size, [math.log(end) for end in ratios]
    for _ in range(_ATTEMPTS):
        covered = generator.uniform(*shares) * width * height
        aspect = math.exp(generator.uniform(*log_ratios))
        w, h = round(math.sqrt(covered * aspect)), round(math.sqrt(covered / aspect))
        if 0 < w <= width and 0 < h <= height:
            return generator.randint(0, width - w), generator.randint(0, height - h), w, h
    return None


def read_area(who: str, name: str, area: Any) -> Range:
    return read_range(who, name, area if isinstance(area, list | tuple) else (area, 1.0))


def read_range(who: object, name: str, ends: Any) -> Range:
    """Return `ends`, if they are two positive numbers in order."""
    if isinstance(ends, list | tuple) and len(ends) == 2:
        low, high = (number(who, f"each end of {name}", end) for end in ends)
        if 0 < low <= high < math.inf:
            return low, high
    refuse(who, name, "(low, high) with 0 < low <= high", ends)
