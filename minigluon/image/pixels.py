"""Running a formula of `ops.pictures` on an array: in NumPy, unless a tape or a trace watches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import MXNetValueError
from minigluon.core.internals import is_numpy, type_of
from minigluon.core.methods import Array
from minigluon.ops.pictures.pixels import (
    Dialect,
    Draw,
    Pixels,
    Size,
    dialect,
    one_for_each,
    working_dtype,
)
from minigluon.support.arguments import integer


@dialect.register(Array)
def _operators(image: Any) -> Dialect:
    return Dialect(
        nd,
        lambda values: nd.array(values, image.context, values.dtype),
        lambda array, dtype: array.astype(dtype),
    )


def check_image(who: str, image: Any) -> None:
    """Refuse anything but an image with a channel axis, or a batch of them."""
    if not isinstance(image, Array):
        raise MXNetValueError(
            f"{who}: the image must be an NDArray, got {type(image).__name__}. "
            "Convert it with nd.array(image, dtype='uint8')."
        )
    if image.ndim not in (3, 4) or 0 in image.shape[-3:]:
        raise MXNetValueError(
            f"{who}: the image must have three axes that are not empty, or four in a batch, got "
            f"{type_of(image)}. A grey image needs a channel axis: use expand_dims."
        )


def read_size(who: object, size: Any) -> Size:
    """Return (width, height) from such a pair, or from one number for both."""
    width, height = size if isinstance(size, list | tuple) and len(size) == 2 else (size, size)
    name = "size, or each of (width, height),"
    return integer(who, name, width, 1), integer(who, name, height, 1)


def compute(formula: Callable[[Pixels], Pixels], image: Any) -> Any:
    """Return `formula(image)` in new memory, by way of NumPy unless the image is being watched."""
    if not isinstance(image, nd.NDArray) or image._is_watched():
        result = formula(image.as_nd_ndarray())
    else:
        values = _row_major(formula(image.asnumpy()))
        result = nd.array(values, image.context, values.dtype)
    return result.as_np_ndarray() if is_numpy(image) else result


def _row_major(values: np.ndarray) -> np.ndarray:
    """Copy a mirrored or planar image by channels, since NumPy is slow along a short last axis."""
    if values.ndim < 3 or values.shape[-1] > 4 or values[..., :1, :, :].flags.c_contiguous:
        return values
    result = np.empty(values.shape, values.dtype)
    for channel in range(values.shape[-1]):
        result[..., channel] = values[..., channel]
    return result


def draws(image: Pixels) -> Draw:
    """Return what draws one number for each image, from the streams of `mx.random`."""
    shape, dtype = one_for_each(image), working_dtype(image)

    def draw(family: str, first: float, second: float) -> Pixels:
        sampler = getattr(nd.random, family)
        if isinstance(image, np.ndarray):
            return sampler(first, second, shape, dtype).asnumpy()
        return sampler(first, second, shape, dtype, ctx=image.context)

    return draw
