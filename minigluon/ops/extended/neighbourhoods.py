"""Operators over sliding windows, other than convolution and pooling."""

from __future__ import annotations

import math

from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.ops import checks
from minigluon.ops.attributes import at_least
from minigluon.ops.extended.image_resizing import feature_maps
from minigluon.ops.registry import operator
from minigluon.ops.spatial import per_axis, sliding_windows


@operator("LRN")
def local_response_norm(
    data: Value, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2, *, nsize: int
) -> Value:
    """Return `data / (knorm + alpha * m) ** beta`, with m the mean square of `nsize` channels.

    Those lie around each element's own, on axis 1. Channels past either end count as 0.
    """
    x = ir.widen(checks.with_axes(checks.floating(data), 3, or_more=True))
    reach = at_least(1, "nsize", nsize) // 2, (nsize - 1) // 2
    squares = ir.pad(x * x, [reach, *[(0, 0)] * (x.ndim - 2)])
    shifted = [ir.slice_along(squares, 1, slice(i, i + x.shape[1])) for i in range(nsize)]
    scale = knorm + sum(shifted[1:], shifted[0]) * (alpha / nsize)
    return ir.cast(x * apply("pow", scale, -beta), data.dtype)


def _swap_halves(windows: Value) -> Value:
    """Exchange the axes of the positions with those of the kernel."""
    middle = windows.ndim // 2 + 1
    return ir.transpose(windows, (0, 1, *range(middle, windows.ndim), *range(2, middle)))


@operator("im2col")
def im2col(
    data: Value,
    kernel: tuple[int, ...],
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
) -> Value:
    """Lay the windows of (batch, channels, *space) out as (batch, channels * kernel, positions)."""
    checks.with_axes(data, 3, or_more=True)
    columns = _swap_halves(sliding_windows(data, kernel, stride, dilate, pad))
    depth, positions = columns.shape[1 : data.ndim], columns.shape[data.ndim :]
    return ir.reshape(columns, (data.shape[0], math.prod(depth), math.prod(positions)))


@operator("col2im")
def col2im(
    data: Value,
    output_size: tuple[int, ...],
    kernel: tuple[int, ...],
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
) -> Value:
    """Add columns back into (batch, channels, *output_size): the transpose of `im2col`."""
    batch, depth, _ = checks.with_axes(checks.floating(data), 3).shape
    channels = depth // max(math.prod(kernel), 1)
    image = Type((batch, channels, *output_size), data.dtype)
    stand_in = checks.with_axes(ir.placeholder(*image), 3, or_more=True)
    positions = sliding_windows(stand_in, kernel, stride, dilate, pad).shape[2 : -len(kernel)]
    checks.shaped(data, (batch, channels * math.prod(kernel), math.prod(positions)), "data")
    windows = _swap_halves(ir.reshape(ir.widen(data), (batch, channels, *kernel, *positions)))
    pad = per_axis(image, "pad", pad, 0)
    steps = per_axis(image, "stride", stride, 1), per_axis(image, "dilate", dilate, 1)
    padded = ir.fold(windows, tuple(n + 2 * p for n, p in zip(output_size, pad)), *steps)
    inner = [slice(p, p + n) for n, p in zip(output_size, pad)]
    return ir.cast(ir.slices(padded, [slice(None), slice(None), *inner]), data.dtype)


@operator("Correlation")
def correlation(
    data1: Value,
    data2: Value,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Value:
    """Compare each patch of `data1` with the patches around it in `data2`, as FlowNet does.

    The result has a channel for each displacement, in steps of `stride2`. It holds the mean
    product over the patch and the channels, or without `is_multiply` the mean absolute difference.
    """
    batch, channels = feature_maps(checks.floating(data1), "data1").shape[:2]
    ir.common_dtype(data1, checks.shaped(data2, data1.shape, "data2"))
    if kernel_size % 2 == 0:
        raise MXNetError(f"kernel_size must be odd, got {kernel_size}")
    border = at_least(0, "max_displacement", max_displacement)
    reach = border // at_least(1, "stride2", stride2)

    def trimmed(x: Value, margin: int) -> Value:
        x = ir.pad(ir.widen(x), [(at_least(0, "pad_size", pad_size),) * 2] * 2)
        return ir.slices(x, [slice(None)] * 2 + [slice(margin, -margin or None)] * 2)

    here, side = trimmed(data1, border), 2 * reach + 1
    around = ir.window(
        trimmed(data2, border - reach * stride2), (side, side), (1, 1), (stride2,) * 2
    )
    here, around = ir.reshape(here, (*here.shape[:2], 1, 1, *here.shape[2:])), _swap_halves(around)
    scores = ir.reduce("sum", here * around if is_multiply else apply("abs", here - around), [1])
    patch = kernel_size, kernel_size
    totals = ir.reduce("sum", ir.window(scores, patch, (stride1,) * 2, (1, 1)), [6, 7])
    means = ir.cast(totals / (channels * kernel_size**2), data1.dtype)
    return ir.reshape(means, (batch, side * side, *totals.shape[4:6]))
