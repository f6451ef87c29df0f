"""Forms for convolution, pooling and resizing."""

from __future__ import annotations

import functools
import math
from typing import Any

from minigluon.base import MXNetError, float32, int64
from minigluon.onnx.builder import Builder, Tensor
from minigluon.onnx.forms import Call, Tensors, form


def _channels(c: Call) -> int:
    return -1 if c.layout and c.layout.endswith("C") else 1


@form("Convolution Deconvolution")
def _convolution(g: Builder, c: Call) -> Tensors:
    ndim, ones, zeros = c.data.ndim, [1] * len(c.kernel), [0] * len(c.kernel)
    x, weight = (g.move(each, ndim, _channels(c), 1) for each in (c.data, c.weight))
    how = {"kernel_shape": c.kernel, "strides": c.stride or ones, "dilations": c.dilate or ones}
    how |= {"group": c.num_group, "pads": [*(c.pad or zeros)] * 2}
    if c.op.name == "Convolution":
        y = g.Conv(x, weight, c.bias, **how)
    elif not any(c.target_shape):
        y = g.ConvTranspose(x, weight, c.bias, output_padding=c.adj or zeros, **how)
    else:
        y = g.ConvTranspose(x, weight, c.bias, **how | {"pads": zeros * 2})
        for axis, size in enumerate(c.target_shape, 2):
            start = g.Div(g.Sub(g.size(y, axis), size - 1), 2)
            y = g.cut(y, axis, start, g.Add(start, size))
    return g.move(y, ndim, 1, _channels(c))


@form("Pooling")
def _pooling(g: Builder, c: Call) -> Tensors:
    ndim, kind = c.data.ndim, c.pool_type
    x, power = g.move(c.data, ndim, _channels(c), 1), c.p_value if kind == "lp" else 1
    x = functools.reduce(g.Mul, [x] * power)
    if not c.global_pool:
        y = _over_windows(g, c, x)
    elif kind in ("max", "avg"):
        y = g.GlobalMaxPool(x) if kind == "max" else g.GlobalAveragePool(x)
    else:
        y = g.ReduceSum(x, range(2, ndim))
    y = y if power == 1 else g.Mul(g.Sign(y), g.Pow(g.Abs(y), 1 / power))
    return g.move(y, ndim, 1, _channels(c))


def _over_windows(g: Builder, c: Call, x: Tensor) -> Tensor:
    """Return each window's largest element, mean or sum."""
    count, kind, convention = len(c.kernel), c.pool_type, c.pooling_convention
    stride, pad = [*(c.stride or [1] * count)], [*(c.pad or [0] * count)]
    window = {"kernel_shape": c.kernel, "strides": stride}
    with_pad = kind != "avg" or c.count_include_pad is not False
    # ONNX drops a window that starts in the padding. With these sizes there is none.
    inside = all(
        k >= p + (1 if convention == "valid" else s) for k, p, s in zip(c.kernel, pad, stride)
    )
    if kind == "max" and inside and convention != "same":
        return g.MaxPool(x, pads=pad * 2, ceil_mode=int(convention == "full"), **window)
    if inside and convention == "valid":
        y = g.AveragePool(x, pads=pad * 2, count_include_pad=int(with_pad), **window)
        return y if kind == "avg" else g.Mul(y, math.prod(c.kernel))

    beyond = [_overhang(g, x, i, *n, convention) for i, n in enumerate(zip(c.kernel, stride, pad))]

    def padded(x: Tensor, around: float, past: float) -> Tensor:
        x = g.Pad(x, [0, 0, *pad] * 2, around)
        return g.Pad(x, [0] * (count + 4) + beyond, past)

    if kind == "max":
        return g.MaxPool(padded(x, -math.inf, -math.inf), **window)
    sums = g.Mul(g.AveragePool(padded(x, 0, 0), **window), math.prod(c.kernel))
    if kind != "avg":
        return sums
    counted = padded(g.filled([1, 1, g.Shape(x, start=2)], 1, x.dtype), with_pad, 0)
    return g.Div(sums, g.Max(g.Mul(g.AveragePool(counted, **window), math.prod(c.kernel)), 1))


def _overhang(g: Builder, x: Tensor, at: int, kernel: int, stride: int, pad: int, how: str) -> Any:
    """Return how far the last window reaches past the end of the padded spatial axis `at`."""
    length = g.Add(g.size(x, at + 2), 2 * pad)
    if how == "same":
        return g.Max(g.Sub(kernel - 1, g.Mod(g.Sub(length, 1), stride)), 0)
    return g.Mod(g.Sub(kernel, length), stride) if how == "full" else 0


@form("contrib.AdaptiveAvgPooling2D")
def _adaptive_pooling(g: Builder, c: Call) -> Tensors:
    height, width = c.results[0].shape[2:]
    if height == width == 1:
        return g.GlobalAveragePool(c.data)

    def shares(axis: int, bins: int) -> Tensor:
        """Return each pixel's weight in each bin, as (bins, pixels)."""
        length, steps = g.size(c.data, axis), g.along(g.vector(range(bins)), 0, 2)
        start = g.Div(g.Mul(steps, length), bins)
        stop = g.Div(g.Add(g.Mul(g.Add(steps, 1), length), bins - 1), bins)
        pixels = g.count_to(length)
        inside = g.And(g.LessOrEqual(start, pixels), g.Less(pixels, stop))
        return g.Div(g.cast(inside, c.data.dtype), g.cast(g.Sub(stop, start), c.data.dtype))

    return g.MatMul(g.MatMul(shares(2, height), c.data), g.Transpose(shares(3, width), perm=[1, 0]))


def _resize(g: Builder, x: Tensor, space: list[Any], corners: str, **how: str) -> Tensor:
    sizes = [g.Shape(x, end=2), *space]
    return g.Resize(x, None, None, sizes, coordinate_transformation_mode=corners, **how)


@form("contrib.BilinearResize2D")
def _bilinear_resize(g: Builder, c: Call) -> Tensors:
    def resized(axis: int, size: int, scale: float | None) -> Any:
        length = g.size(c.like or c.data, axis)
        if c.like:
            return length
        if c.mode.startswith("to_"):
            off = g.Mod(g.Add(length, int("odd" in c.mode)), 2)
            return (g.Add if c.mode.endswith("up") else g.Sub)(length, off)
        if scale is None:
            return size
        kept = g.Mod(length, 2) if c.mode == "odd_scale" else 0
        return g.Add(g.cast(g.Mul(g.cast(g.Sub(length, kept), float32), scale), int64), kept)

    space = [resized(2, c.height, c.scale_height), resized(3, c.width, c.scale_width)]
    corners = "align_corners" if c.align_corners else "half_pixel"
    return _resize(g, c.data, space, corners, mode="linear")


@form("UpSampling")
def _upsampling(g: Builder, c: Call) -> Tensors:
    first, *others = c.arrays.values()
    if c.sample_type == "bilinear":
        if len(others) != 1:
            raise MXNetError("it needs the data and one weight")
        how = {"strides": [c.scale] * 2, "pads": [c.scale // 2] * 4, "group": others[0].traced[0]}
        return g.ConvTranspose(first, others[0], **how)
    space = [g.Mul(g.Shape(first, start=2), c.scale)]
    parts = [_resize(g, x, space, "half_pixel", mode="nearest") for x in c.arrays.values()]
    return g.Sum(*parts) if c.multi_input_mode == "sum" else g.Concat(*parts, axis=1)
