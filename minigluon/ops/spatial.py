"""What convolution and pooling share: layouts, and attributes with a number for each axis."""

from __future__ import annotations

from typing import Literal

from minigluon.base import MXNetError, Shape
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value
from minigluon.ops.shapes import moveaxis

Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"]


def is_channels_last(data: Type, layout: Layout | None) -> bool:
    """Check that `data` has a batch, channels and 1 to 3 spatial axes, as `layout` lists them."""
    if not 3 <= len(data.shape) <= 5 or (layout and len(layout) != len(data.shape)):
        raise MXNetError(f"data must have the axes {layout or 'NCW, NCHW or NCDHW'}, got {data}")
    return layout is not None and layout.endswith("C")


def to_channels_first(x: Value, channels_last: bool) -> Value:
    return moveaxis(x, (-1,), (1,)) if channels_last else x


def from_channels_first(x: Value, channels_last: bool) -> Value:
    return moveaxis(x, (1,), (-1,)) if channels_last else x


def per_axis(data: Type, name: str, given: Shape, least: int, required: bool = False) -> Shape:
    """Return one number of `least` or more for each spatial axis. The default is `least`."""
    count = len(data.shape) - 2
    if not given and not required:
        return (least,) * count
    if len(given) != count or min(given) < least:
        raise MXNetError(
            f"{name} must give a number of at least {least} for each of the {count} spatial axes "
            f"of {data}, got {given}"
        )
    return given


def sliding_windows(x: Value, kernel: Shape, stride: Shape, dilate: Shape, pad: Shape) -> Value:
    """Pad (batch, channels, *space) with zeros, and give (batch, channels, *positions, *kernel)."""
    padded = ir.pad(x, [(n, n) for n in per_axis(x.type, "pad", pad, 0)])
    steps = per_axis(x.type, "stride", stride, 1), per_axis(x.type, "dilate", dilate, 1)
    return ir.window(padded, per_axis(x.type, "kernel", kernel, 1, required=True), *steps)
