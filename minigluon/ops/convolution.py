"""Convolution and its transpose: their arguments and layouts. `ir/convolution.py` has the rest."""

from __future__ import annotations

import functools
from typing import Literal

from minigluon.base import MXNetError, Shape
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value
from minigluon.compiler.ir.convolution import Sliding, convolution_data
from minigluon.compiler.ir.convolution import convolution as correlate
from minigluon.ops import checks
from minigluon.ops.attributes import at_least
from minigluon.ops.products import BIAS, add_bias
from minigluon.ops.registry import operator
from minigluon.ops.spatial import (
    Layout,
    from_channels_first,
    is_channels_last,
    per_axis,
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
    **_: object,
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


@operator("Convolution", weights=functools.partial(weight_shapes, False), amp="narrow", needs=BIAS)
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
    result = correlate(x, w, Sliding(num_group, stride, dilate, per_axis(x.type, "pad", pad, 0)))
    return from_channels_first(add_bias(result, bias, no_bias, 1), channels_last)


def _sized_freely(x: Value, w: Value, spans: Shape, target: Shape, how: Sliding) -> Value:
    """Return the middle of a deconvolution's whole span, with the sizes `target`."""
    per_axis(x.type, "target_shape", target, 1)
    if any(size > span for size, span in zip(target, spans)):
        raise MXNetError(f"target_shape must be at most {spans}, got {target}")
    whole = convolution_data(x, w, spans, how._replace(pad=(0,) * len(spans)))
    starts = [(span - size + 1) // 2 for size, span in zip(target, spans)]
    parts = [slice(start, start + size) for start, size in zip(starts, target)]
    return ir.slices(whole, [slice(None), slice(None), *parts])


@operator("Deconvolution", weights=functools.partial(weight_shapes, True), amp="narrow", needs=BIAS)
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
    positions = x.shape[2:]
    if not all(positions):
        raise MXNetError(f"the spatial axes must not be empty, got {data}")
    if not any(target_shape) and any(extra >= step for extra, step in zip(adj, stride)):
        raise MXNetError(f"adj must be smaller than stride {stride}, got {adj}")
    spans = tuple(
        (n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(positions, stride, kernel, dilate)
    )
    pad, adj = per_axis(x.type, "pad", pad, 0), per_axis(x.type, "adj", adj, 0)
    how = Sliding(num_group, stride, dilate, pad)
    if any(target_shape):
        result = _sized_freely(x, w, spans, target_shape, how)
    else:
        space = tuple(span - 2 * cut + extra for span, cut, extra in zip(spans, pad, adj))
        if min(space) < 1:
            raise MXNetError(f"pad {pad} leaves nothing of a result of size {spans}")
        result = convolution_data(x, w, space, how)
    return from_channels_first(add_bias(result, bias, no_bias, 1), channels_last)
