"""What a formula on images is written in, so that it runs in NumPy and in primitives alike.

Operators are planned for each shape, and every photograph has a size of its own. So loaders give a
formula a NumPy array, and an operator gives it a `Value`; `minigluon.image` adds arrays and
symbols. A formula uses what those share: arithmetic, `shape`, and the functions here.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon.base import FLOATS, DType, as_dtype, computing_dtype, float32
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.numerics import convert
from minigluon.ops.reductions import mean
from minigluon.ops.slicing import split

Pixels = Any  # A NumPy array, a Value, an NDArray or a Symbol.
Size = tuple[int, int]  # Width, then height, as everywhere in MXNet.
Draw = Callable[[str, float, float], Pixels]  # A "uniform" or "normal" number for each image.


class Dialect(NamedTuple):
    functions: Any  # NumPy's `where`, `flip`, `floor` and so on.
    constant: Callable[[np.ndarray], Pixels]
    cast: Callable[[Pixels, DType], Pixels]


def _table(values: np.ndarray) -> Value:
    if values.size > 16:
        return ir.host_call(lambda: [values], [], [ir.Type(values.shape, values.dtype)], "table")[0]
    numbers = [ir.constant(number, values.dtype, (1,)) for number in values.flat]
    return ir.reshape(ir.concatenate(numbers, 0), values.shape)


def _mean(x: Value, axis: Sequence[int], keepdims: bool) -> Value:
    assert keepdims
    return mean(x, [i % x.ndim for i in axis])


_NUMPY = Dialect(np, np.asarray, convert)
_PRIMITIVES = Dialect(
    types.SimpleNamespace(
        **{n: functools.partial(ir.apply, n) for n in ("abs", "floor", "maximum", "minimum")},
        broadcast_to=ir.broadcast_to,
        clip=ir.clamp,
        equal=functools.partial(ir.apply, "eq"),
        flip=ir.flip,
        mean=_mean,
        split=split,
        take=lambda x, index, axis: ir.gather(x, ir.along(index, axis, x.ndim), axis),
        transpose=ir.transpose,
        where=ir.where,
    ),
    _table,
    ir.cast,
)


@functools.singledispatch
def dialect(pixels: Pixels) -> Dialect:
    return _PRIMITIVES if isinstance(pixels, Value) else _NUMPY


def functions(pixels: Pixels) -> Any:
    """Return the module whose `where`, `flip`, `floor` and so on take `pixels`."""
    return dialect(pixels).functions


def constant(values: Any, beside: Pixels, dtype: Any = None) -> Pixels:
    """Return `values` as an array of the kind of `beside`, and by default of its dtype."""
    return dialect(beside).constant(np.asarray(values, beside.dtype if dtype is None else dtype))


def cast(pixels: Pixels, dtype: DType) -> Pixels:
    return dialect(pixels).cast(pixels, dtype)


def in_planes(image: Pixels) -> Pixels:
    """Lay a NumPy image out channel by channel. NumPy is slow to broadcast over a short axis."""
    if not isinstance(image, np.ndarray):
        return image
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(image, -1, 0)), 0, -1)


def size_of(image: Pixels) -> Size:
    return image.shape[-2], image.shape[-3]


def one_for_each(image: Pixels) -> tuple[int, ...]:
    """Return the shape of one number for each image, ready to broadcast."""
    return (*image.shape[:-3], 1, 1, 1)


def working_dtype(pixels: Pixels) -> DType:
    dtype = as_dtype(pixels.dtype)
    return computing_dtype(dtype) if dtype in FLOATS else float32


def widened(pixels: Pixels) -> Pixels:
    """Return `pixels` in a floating dtype that is fit for arithmetic."""
    return cast(pixels, working_dtype(pixels))


def narrowed(pixels: Pixels, original: Pixels) -> Pixels:
    """Undo `widened`. Integers round to the nearest, and stop at the ends of their range."""
    dtype, F = as_dtype(original.dtype), functions(pixels)
    if dtype in FLOATS:
        return cast(pixels, dtype)
    rounded = F.floor(pixels + 0.5)
    if dtype.kind == "b" or dtype.itemsize > 1:
        return cast(rounded, dtype)
    clipped = F.clip(rounded, np.iinfo(dtype).min, np.iinfo(dtype).max)  # A cast to a byte wraps.
    return clipped.astype(dtype) if isinstance(clipped, np.ndarray) else cast(clipped, dtype)
