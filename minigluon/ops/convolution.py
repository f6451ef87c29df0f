"""Convolution and its transpose, each one matrix product over views."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal, NamedTuple

from minigluon import ir
from minigluon.base import MXNetError, Shape
from minigluon.ir import Type, Value
from minigluon.ops import checks
from minigluon.ops.attributes import at_least
from minigluon.ops.products import add_bias
from minigluon.ops.registry import operator
from minigluon.ops.spatial import (
    Layout,
    from_channels_first,
    is_channels_last,
    per_axis,
    sliding_windows,
    to_channels_first,
)

_Tuning = Literal["off", "limited_workspace", "fastest"]


def weight_shapes(
    transposed: bool,
    data: Type,
    kernel: Shape,
    num_filter: int | None,
    num_group: int,
    layout: Layout | None,
    no_bias: bool = True,
    **_: Any,
) -> dict[str, Shape]:
    channels_last = is_channels_last(data, layout)
    per_axis(data, "kernel", kernel, 1, required=True)
    channels, filters = (
        data.shape[-1 if channels_last else 1],
        at_least(1, "num_filter", num_filter),
    )
    if channels % at_least(1, "num_group", num_group) or filters % num_group:
        raise MXNetError(
            f"num_group must divide the {channels} channels and {filters} filters, got {num_group}"
        )
    whole, grouped = (channels, filters) if transposed else (filters, channels)
    part = grouped // num_group
    weight = (whole, *kernel, part) if channels_last else (whole, part, *kernel)
    return {"weight": weight} if no_bias else {"weight": weight, "bias": (filters,)}


def _operands(
    data: Value, weight: Value, expected: dict[str, Shape], layout: Layout | None
) -> tuple[Value, Value, bool]:
    """Return the checked data and weight with channels first, and whether they had them last."""
    ir.common_dtype(checks.floating(data), checks.shaped(weight, expected["weight"], "weight"))
    last = is_channels_last(data.type, layout)
    return to_channels_first(data, last), to_channels_first(weight, last), last


class _Sliding(NamedTuple):
    groups: int
    stride: Shape
    dilate: Shape
    pad: Shape


def _columns(x: Value, kernel: Shape, how: _Sliding) -> tuple[Value, Shape]:
    """Return the windows as (groups, channels * kernel, batch * positions), and the positions."""
    windows = sliding_windows(x, kernel, how.stride, how.dilate, how.pad)
    positions = windows.shape[2 : x.ndim]
    columns = ir.transpose(windows, (1, *range(x.ndim, windows.ndim), 0, *range(2, x.ndim)))
    depth = x.shape[1] // how.groups * math.prod(kernel)
    return ir.reshape(columns, (how.groups, depth, x.shape[0] * math.prod(positions))), positions


def _correlate(x: Value, w: Value, how: _Sliding) -> Value:
    """Convolve (batch, channels, *space) with (filters, channels / groups, *kernel)."""
    filters, depth, *kernel = w.shape
    columns, positions = _columns(x, w.shape[2:], how)
    product = ir.matmul(
        ir.reshape(w, (how.groups, filters // how.groups, columns.shape[1])), columns
    )
    result = ir.swap_axes(ir.reshape(product, (filters, x.shape[0], *positions)), 0, 1)

    # At stride 1 the data's gradient is a convolution too, with no copy of each window to fold.
    rest = tuple((k - 1) * d - p for k, d, p in zip(kernel, how.dilate, how.pad))
    if max(how.stride) > 1 or min(rest) < 0 or max(kernel) == 1:
        return result

    def rule(grad: Value, result: Value, x: Value, w: Value) -> list[Value]:
        by_group = ir.reshape(w, (how.groups, filters // how.groups, depth, math.prod(kernel)))
        turned = ir.reshape(
            ir.flip(ir.swap_axes(by_group, 1, 2), 3), (x.shape[1], filters // how.groups, *kernel)
        )
        rows = ir.reshape(ir.swap_axes(grad, 0, 1), product.shape)
        of_weight = ir.matmul(rows, ir.swap_axes(_columns(x, w.shape[2:], how)[0], 1, 2))
        return [_correlate(grad, turned, how._replace(pad=rest)), ir.reshape(of_weight, w.shape)]

    return ir.custom_gradient(result, [x, w], rule)


@operator("Convolution", weights=functools.partial(weight_shapes, False))
def convolution(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    kernel: tuple[int, ...] = (),
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    num_filter: int | None = None,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: _Tuning | None = None,
    cudnn_off: bool = False,
    layout: Layout | None = None,
) -> Value:
    """Correlate (batch, channels, *space) with `num_filter` filters, over 1 to 3 axes.

    `weight` is (num_filter, channels / num_group, *kernel). A `layout` that ends in "C" moves axis
    1 of the data, the weight and the result to the end. A spatial size `n` becomes
    `(n + 2 * pad - dilate * (kernel - 1) - 1) // stride + 1`.
    `workspace` and the cuDNN options are hints that change nothing here.
    """
    expected = weight_shapes(False, data.type, kernel, num_filter, num_group, layout)
    x, w, channels_last = _operands(data, weight, expected, layout)
    stride, dilate = per_axis(x.type, "stride", stride, 1), per_axis(x.type, "dilate", dilate, 1)
    result = _correlate(x, w, _Sliding(num_group, stride, dilate, per_axis(x.type, "pad", pad, 0)))
    return from_channels_first(add_bias(result, bias, no_bias, 1), channels_last)


def _kept_parts(x: Type, spans: Shape, pad: Shape, adj: Shape, target: Shape) -> list[slice]:
    """Return the part of each axis of a deconvolution's whole span that makes its result."""
    pad, adj = per_axis(x, "pad", pad, 0), per_axis(x, "adj", adj, 0)
    if any(target):
        per_axis(x, "target_shape", target, 1)
        if any(size > span for size, span in zip(target, spans)):
            raise MXNetError(f"target_shape must be at most {spans}, got {target}")
        pad = tuple((span - size + 1) // 2 for size, span in zip(target, spans))
        return [slice(start, start + size) for start, size in zip(pad, target)]
    parts = [slice(cut, span - cut + extra) for span, cut, extra in zip(spans, pad, adj)]
    if any(part.start >= part.stop for part in parts):
        raise MXNetError(f"pad {pad} leaves nothing of a result of size {spans}")
    return parts


@operator("Deconvolution", weights=functools.partial(weight_shapes, True))
def deconvolution(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    kernel: tuple[int, ...] = (),
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    adj: tuple[int, ...] = (),
    target_shape: tuple[int, ...] = (),
    num_filter: int | None = None,
    num_group: int = 1,
    workspace: int = 512,
    no_bias: bool = True,
    cudnn_tune: _Tuning | None = None,
    cudnn_off: bool = False,
    layout: Layout | None = None,
) -> Value:
    """Apply the transpose of `Convolution`: spread each element over a window of the result.

    `weight` is (channels, num_filter / num_group, *kernel). A spatial size `n` becomes
    `(n - 1) * stride + dilate * (kernel - 1) + 1 - 2 * pad + adj`. A `target_shape` gives those
    sizes outright, and takes the place of `pad` and `adj`.
    """
    expected = weight_shapes(True, data.type, kernel, num_filter, num_group, layout)
    x, w, channels_last = _operands(data, weight, expected, layout)
    stride, dilate = per_axis(x.type, "stride", stride, 1), per_axis(x.type, "dilate", dilate, 1)
    batch, channels, *positions = x.shape
    if not all(positions):
        raise MXNetError(f"the spatial axes must not be empty, got {data}")
    if not any(target_shape) and any(extra >= step for extra, step in zip(adj, stride)):
        raise MXNetError(f"adj must be smaller than stride {stride}, got {adj}")
    spans = tuple(
        (n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(positions, stride, kernel, dilate)
    )
    parts = _kept_parts(x.type, spans, pad, adj, target_shape)
    depth, filters = channels // num_group, w.shape[1] * num_group
    product = ir.matmul(
        ir.swap_axes(ir.reshape(w, (num_group, depth, math.prod(w.shape[1:]))), 1, 2),
        ir.reshape(ir.swap_axes(x, 0, 1), (num_group, depth, batch * math.prod(positions))),
    )
    columns = ir.reshape(product, (filters, *kernel, batch, *positions))
    middle = len(kernel) + 1
    windows = ir.transpose(
        columns, (middle, 0, *range(middle + 1, columns.ndim), *range(1, middle))
    )
    space = tuple(max(span, part.stop) for span, part in zip(spans, parts))
    result = ir.slices(ir.fold(windows, space, stride, dilate), [slice(None), slice(None), *parts])
    return from_channels_first(add_bias(result, bias, no_bias, 1), channels_last)
