"""Pooling: a reduction over sliding windows."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from minigluon.base import FLOATS, DType, MXNetError, Shape
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks
from minigluon.ops.reductions import first_position, numbering, root
from minigluon.ops.registry import operator
from minigluon.ops.spatial import (
    Layout,
    from_channels_first,
    is_channels_last,
    per_axis,
    to_channels_first,
)


def _overhang(length: int, kernel: int, stride: int, convention: str) -> int:
    """Return how far the last window reaches past the end of a padded axis."""
    if convention == "same":
        return max((length - 1) // stride * stride + kernel - length, 0)
    return (kernel - length) % stride if convention == "full" and kernel <= length else 0


def _largest(windows: Value, axes: Sequence[int]) -> Value:
    def rule(grad: Value, largest: Value, windows: Value) -> list[Value]:
        first = apply("eq", numbering(windows, axes), first_position(windows, largest, axes))
        return [ir.where(first, grad, 0)]

    return ir.custom_gradient(ir.reduce("max", windows, axes), [windows], rule)


def _lp_norm(windows: Value, axes: Sequence[int], p: int | None) -> Value:
    if p not in (1, 2, 3):
        raise MXNetError(f"p_value must be 1, 2 or 3, got {p}")
    total = ir.reduce("sum", functools.reduce(Value.__mul__, [windows] * p), axes)
    return total if p == 1 else root("sqrt" if p == 2 else "cbrt", total)


def _counts(sums: Value, kernel: Shape, stride: Shape, counted: Sequence[slice]) -> Value:
    """Return how many elements of each window lie in the `counted` part of the padded axes."""
    count = ir.constant(1, sums.dtype)
    for axis, (size, step, part) in enumerate(zip(kernel, stride, counted), 2):
        inside: Value | int = size
        if part.start > 0 or (sums.shape[axis] - 1) * step + size > part.stop:
            starts = ir.positions(sums, axis) * step
            span = apply("minimum", starts + size, part.stop) - apply("maximum", starts, part.start)
            inside = ir.cast(apply("maximum", span, 1), sums.dtype)
        count = count * inside
    return count


def _lowest(dtype: DType) -> float:
    return -math.inf if dtype in FLOATS else np.iinfo(dtype).min


@operator("Pooling")
def pooling(
    data: Value,
    kernel: tuple[int, ...] = (),
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    global_pool: bool = False,
    cudnn_off: bool = False,
    pooling_convention: Literal["valid", "full", "same"] = "valid",
    stride: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: Layout | None = None,
) -> Value:
    """Reduce each window of (batch, channels, *space), over 1 to 3 axes.

    A spatial size `n` becomes `(n + 2 * pad - kernel) / stride + 1`, which `pooling_convention`
    "valid" rounds down and "full" rounds up. "same" gives `ceil(n / stride)`, and takes no `pad`.
    `global_pool` makes all of the space one window, whatever the kernel, stride and pad.

    "max" sends its gradient to the first largest element. "avg" counts the padding unless
    `count_include_pad` is False. "lp" is the `p_value`-th root of the sum of such powers.
    """
    channels_last = is_channels_last(data.type, layout)
    x = to_channels_first(checks.numeric(data), channels_last)
    if pool_type != "max":
        x = ir.widen(checks.floating(x))
    space = x.shape[2:]
    if not all(space):
        raise MXNetError(f"the spatial axes must not be empty, got {data}")
    if global_pool:
        kernel, stride, pad = space, (), ()
    kernel = per_axis(data.type, "kernel", kernel, 1, required=True)
    stride, pad = per_axis(data.type, "stride", stride, 1), per_axis(data.type, "pad", pad, 0)
    if pooling_convention == "same" and any(pad):
        raise MXNetError(f"pad must be 0 with pooling_convention='same', got {pad}")
    if global_pool:  # Without a window, the gradient needs no fold.
        windows = ir.reshape(x, (*x.shape[:2], *(1 for _ in space), *space))
    else:
        widths = [
            (p, p + _overhang(n + 2 * p, k, s, pooling_convention))
            for n, k, s, p in zip(space, kernel, stride, pad)
        ]
        padded = ir.pad(x, widths, _lowest(x.dtype) if pool_type == "max" else 0)
        windows = ir.window(padded, kernel, stride, (1,) * len(space))
    axes = range(x.ndim, windows.ndim)
    if pool_type == "max":
        result = _largest(windows, axes)
    elif pool_type == "lp":
        result = _lp_norm(windows, axes, p_value)
    else:
        result = ir.reduce("sum", windows, axes)
    if pool_type == "avg":
        with_pad = count_include_pad is not False
        counted = [slice(0, n + 2 * p) if with_pad else slice(p, n + p) for n, p in zip(space, pad)]
        result = result / _counts(result, kernel, stride, counted)
    result = ir.reshape(ir.cast(result, data.dtype), result.shape[: x.ndim])
    return from_channels_first(result, channels_last)
