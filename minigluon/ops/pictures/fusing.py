"""Running formulas as fused kernels on a loader's NumPy arrays.

A program is planned for each shape, and every photograph has a size of its own. So callers pad
their arrays to `rounded_up` sizes, of which there are few, and cut the result down again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from minigluon.base import float32, uint8
from minigluon.compiler import ir
from minigluon.compiler.backend.context import cpu
from minigluon.compiler.backend.cpu import compiler
from minigluon.compiler.ir import Type, Value
from minigluon.compiler.runtime.program import Program
from minigluon.ops.pictures.pixels import Pixels
from minigluon.support.config import settings

_SMALL = 1 << 14  # Elements, up to which NumPy is about as quick, and has nothing to compile.


def pays_for(elements: int) -> bool:
    """Tell whether a formula that also runs on NumPy is better run as a kernel."""
    return elements > _SMALL and settings.backend != "reference" and compiler.available()


def rounded_up(size: int, steps: int = 4) -> int:
    """Return the next of `steps` sizes for each power of two.

    >>> [rounded_up(size) for size in (3, 224, 225, 340)]
    [3, 224, 256, 384]
    """
    step = max((1 << size.bit_length()) // (2 * steps), 1)
    return -(-size // step) * step


def run(
    formula: Callable[..., Value], arrays: Sequence[np.ndarray], *options: Hashable
) -> np.ndarray:
    """Return `formula(*arrays, *options)`. The function itself is part of the program's key."""
    types = tuple((array.shape, array.dtype) for array in arrays)
    return np.asarray(_program(formula, types, options).run(arrays)[0])


@functools.lru_cache(maxsize=512)
def _program(
    formula: Callable[..., Value], types: tuple[Type, ...], options: tuple[Hashable, ...]
) -> Program:
    inputs = tuple(ir.placeholder(*kind) for kind in types)
    with ir.originating(ir.Origin(formula.__name__.strip("_"))):
        result = formula(*inputs, *options)
    return Program(ir.Graph(inputs, (result,)), cpu(), imperative=True)


def for_each_pixel(
    formula: Callable[..., Pixels], image: np.ndarray, numbers: Sequence[float], *options: Hashable
) -> np.ndarray:
    """Return `formula(image, numbers, *options)`, which treats each pixel apart, in float32."""
    amounts = [np.array(number, np.float32).reshape(()) for number in numbers]
    if not pays_for(image.size):
        return formula(image, amounts, *options)
    *lead, channels = image.shape
    count = image.size // channels
    planes = np.zeros((channels, rounded_up(count)), image.dtype)
    planes[:, :count].reshape(channels, *lead)[...] = np.moveaxis(image, -1, 0)
    changed = run(_on_planes, [planes, *amounts], formula, options)
    return np.moveaxis(changed[:, :count].reshape(-1, *lead), 0, -1)


def suits(image: Pixels) -> bool:
    """Tell whether `image` is one NumPy image that computes in float32, and is worth a kernel."""
    is_one = isinstance(image, np.ndarray) and image.ndim == 3
    return is_one and image.dtype in (uint8, float32) and pays_for(image.size)


def _on_planes(planes: Value, *rest: Pixels) -> Value:
    """With one plane for each channel, the vector loops run along the pixels."""
    *amounts, formula, options = rest
    return ir.transpose(formula(ir.transpose(planes, (1, 0)), amounts, *options), (1, 0))
