"""Resizing, with OpenCV's interpolations."""

from __future__ import annotations

from typing import Any

from minigluon.base import MXNetValueError
from minigluon.image import pixels
from minigluon.ops.pictures.pixels import size_of
from minigluon.ops.pictures.resampling import (
    AT_RANDOM,
    BY_SIZE,
    CUBIC,
    LANCZOS,
    LINEAR,
    resized,
    with_short_side,
)
from minigluon.support.arguments import integer


def imresize(src: Any, w: int, h: int, interp: int = LINEAR) -> Any:
    """Return the image, or each of a batch, at width `w` and height `h`, in its own dtype.

    `interp` is 0 nearest, 1 linear, 2 cubic, 3 area or 4 Lanczos. 9 takes cubic to enlarge, area
    to shrink and linear otherwise; 10 takes one of the five at random.

    >>> from minigluon import nd
    >>> imresize(nd.array([[[0], [8]]]), 4, 1).asnumpy().ravel().tolist()
    [0.0, 2.0, 6.0, 8.0]
    """
    pixels.check_image("imresize", src)
    size = integer("imresize", "w", w, 1), integer("imresize", "h", h, 1)
    method = read_method("imresize", interp)
    return pixels.compute(lambda image: resized(image, size, method), src)


def resize_short(src: Any, size: int, interp: int = CUBIC) -> Any:
    """Return the image scaled so that its shorter side is `size`."""
    pixels.check_image("resize_short", src)
    new_size = with_short_side(size_of(src), integer("resize_short", "size", size, 1))
    return imresize(src, *new_size, read_method("resize_short", interp))


def read_method(who: str, code: Any) -> int:
    """Return `code`, if it stands for an interpolation."""
    if integer(who, "the interpolation", code) > LANCZOS and code not in (BY_SIZE, AT_RANDOM):
        raise MXNetValueError(
            f"{who}: the interpolation must be 0 nearest, 1 linear, 2 cubic, 3 area, 4 Lanczos, "
            f"9 by size or 10 at random, got {code}"
        )
    return int(code)
