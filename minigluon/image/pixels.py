"""Running one formula on an image, either in NumPy or with operators.

Operators are planned for each shape, and every photograph has a size of its own. So a formula
gets a plain image as a NumPy array, and an NDArray or a Symbol only where a tape or a trace has to
see the work. It is written in what those share: arithmetic, common methods, and the functions here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.arguments import integer
from minigluon.base import FLOATS, DType, MXNetValueError, as_dtype, computing_dtype, float32
from minigluon.ir.numerics import convert
from minigluon.ndarray.methods import Array

Pixels = Any  # A NumPy array, an NDArray or a Symbol.
Size = tuple[int, int]  # Width, then height, as everywhere in MXNet.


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
            f"{image._type}. A grey image needs a channel axis: use expand_dims."
        )


def read_size(who: object, size: Any) -> Size:
    """Return (width, height) from such a pair, or from one number for both."""
    width, height = size if isinstance(size, list | tuple) and len(size) == 2 else (size, size)
    name = "size, or each of (width, height),"
    return integer(who, name, width, 1), integer(who, name, height, 1)


def size_of(image: Pixels) -> Size:
    return image.shape[-2], image.shape[-3]


def compute(formula: Callable[[Pixels], Pixels], image: Any) -> Any:
    """Return `formula(image)` in new memory, by way of NumPy unless the image is being watched."""
    if not isinstance(image, nd.NDArray) or image._is_watched():
        return formula(image)
    result = formula(image.asnumpy())
    return nd.array(result, image.context, result.dtype)


def functions(pixels: Pixels) -> Any:
    """Return the module whose `where`, `flip`, `floor` and so on take `pixels`."""
    return np if isinstance(pixels, np.ndarray) else nd


def constant(values: Any, beside: Pixels, dtype: Any = None) -> Pixels:
    """Return `values` as an array of the kind of `beside`, and by default of its dtype."""
    dtype = beside.dtype if dtype is None else dtype
    if isinstance(beside, np.ndarray):
        return np.asarray(values, dtype)
    return nd.array(values, beside.context, dtype)


def draw(sampler: Callable[..., Any], first: float, second: float, beside: Pixels) -> Pixels:
    """Return one number for each image from a sampler of `nd.random`, shaped to broadcast."""
    shape, dtype = (*beside.shape[:-3], 1, 1, 1), _working_dtype(beside)
    if isinstance(beside, np.ndarray):
        return sampler(first, second, shape, dtype).asnumpy()
    return sampler(first, second, shape, dtype, ctx=beside.context)


def cast(pixels: Pixels, dtype: DType) -> Pixels:
    return convert(pixels, dtype) if isinstance(pixels, np.ndarray) else pixels.astype(dtype)


def _working_dtype(pixels: Pixels) -> DType:
    dtype = as_dtype(pixels.dtype)
    return computing_dtype(dtype) if dtype in FLOATS else float32


def widened(pixels: Pixels) -> Pixels:
    """Return `pixels` in a floating dtype that is fit for arithmetic."""
    return cast(pixels, _working_dtype(pixels))


def narrowed(pixels: Pixels, original: Pixels) -> Pixels:
    """Undo `widened`. Integers round to the nearest, and stop at the ends of their range."""
    dtype = as_dtype(original.dtype)
    if dtype in FLOATS:
        return cast(pixels, dtype)
    rounded = functions(pixels).floor(pixels + 0.5)
    if dtype.kind == "b" or dtype.itemsize > 1:
        return cast(rounded, dtype)
    return rounded.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
