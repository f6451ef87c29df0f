"""Operators that change the height and width of feature maps (batch, channels, height, width)."""

from __future__ import annotations

import functools
from typing import Annotated, Literal

import numpy as np

from minigluon.base import MXNetError, Shape, int32
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks
from minigluon.ops.attributes import at_least
from minigluon.ops.convolution import deconvolution
from minigluon.ops.registry import operator
from minigluon.ops.roles import Role, ShapeOnly

_Mode = Literal[
    "size", "odd_scale", "like", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
]


def feature_maps(x: Value, name: str = "data") -> Value:
    """Check that `x` is (batch, channels, height, width), with some height and width."""
    if not all(checks.with_axes(x, 4, name).shape[2:]):
        raise MXNetError(f"the height and width of {name} must not be 0, got {x}")
    return x


def pair(name: str, given: Shape, least: int = 1) -> tuple[int, int]:
    """Check an attribute with a number for the height and one for the width."""
    if len(given) != 2 or min(given) < least:
        raise MXNetError(f"{name} must be two numbers of at least {least}, got {given}")
    return given[0], given[1]


def _interpolate(x: Value, axis: int, size: int, align_corners: bool) -> Value:
    length = x.shape[axis]
    if size == length:
        return x
    # Places are exact fractions, so that every back end picks the same neighbours.
    steps = ir.along(ir.iota(size), axis, x.ndim)
    if align_corners:
        places, parts = steps * (length - 1), max(size - 1, 1)
    else:
        places, parts = apply("maximum", (2 * steps + 1) * length - size, 0), 2 * size
    before = places / parts
    share = ir.cast(places - before * parts, x.dtype) / parts
    low, high = (ir.gather(x, ir.cast(index, int32), axis) for index in (before, before + 1))
    return low * (1 - share) + high * share


def _resized(length: int, size: int, scale: float | None, mode: _Mode) -> int:
    if mode.startswith("to_"):
        is_off = length % 2 != ("odd" in mode)
        return length + is_off * (1 if mode.endswith("up") else -1)
    if scale is None:
        if mode == "odd_scale":
            raise MXNetError("scale_height and scale_width are required with mode='odd_scale'")
        return size
    if not 0 < scale < 2**31:
        raise MXNetError(f"scale_height and scale_width must be above 0, got {scale}")
    kept = int(mode == "odd_scale" and length % 2)
    return int(np.float32(scale) * np.float32(length - kept)) + kept


@operator("contrib.BilinearResize2D", needs={"like": lambda s: s["mode"] == "like"})
def bilinear_resize(
    data: Value,
    like: ShapeOnly | None = None,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: _Mode = "size",
    align_corners: bool = True,
) -> Value:
    """Resize (batch, channels, height, width) by linear interpolation on both axes.

    Mode "size" gives `height` and `width`, or the scaled sizes where scales are given. "odd_scale"
    turns an odd size n into `(n - 1) * scale + 1`. "like" takes the size of `like`, and the other
    modes go to the nearest even or odd size. `align_corners` lines up the centres of the corner
    pixels, and otherwise their outer edges.
    """
    x = ir.widen(feature_maps(checks.floating(data)))
    if (scale_height is None) != (scale_width is None):
        raise MXNetError("scale_height and scale_width must be given together")
    if (like := checks.switched(like, "like", mode == "like", f"mode={mode!r}")) is not None:
        height, width = feature_maps(like, "like").shape[2:]
    else:
        height = _resized(x.shape[2], height, scale_height, mode)
        width = _resized(x.shape[3], width, scale_width, mode)
    x = _interpolate(x, 3, at_least(1, "width", width), align_corners)
    return ir.cast(_interpolate(x, 2, at_least(1, "height", height), align_corners), data.dtype)


def _bin_means(x: Value, axis: int, bins: int) -> Value:
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if length % bins == 0:
        parts = ir.reshape(x, (*before, bins, length // bins, *after))
        means = ir.reduce("sum", parts, [axis + 1]) / (length // bins)
    else:
        steps = ir.along(ir.iota(bins), axis, x.ndim + 1)
        start, stop = steps * length / bins, ((steps + 1) * length + bins - 1) / bins
        index = start + ir.along(ir.iota(length // bins + 2), axis + 1, x.ndim + 1)
        parts = ir.gather(x, ir.along(index, axis, x.ndim), axis)
        parts = ir.reshape(parts, (*before, *index.shape[axis : axis + 2], *after))
        total = ir.reduce("sum", ir.where(index < stop, parts, 0), [axis + 1])
        means = total / ir.cast(stop - start, x.dtype)
    return ir.reshape(means, (*before, bins, *after))


@operator("contrib.AdaptiveAvgPooling2D")
def adaptive_average_pooling(data: Value, output_size: tuple[int, ...] = ()) -> Value:
    """Average (batch, channels, height, width) down to `output_size`: one number or two.

    Bin i of b along n pixels covers those from `floor(i * n / b)` up to `ceil((i + 1) * n / b)`.
    """
    height, width = pair(
        "output_size", output_size if len(output_size) > 1 else (output_size or (1,)) * 2
    )
    x = ir.widen(feature_maps(checks.floating(data)))
    return ir.cast(_bin_means(_bin_means(x, 2, height), 3, width), data.dtype)


def _repeated(x: Value, height: int, width: int) -> Value:
    batch, channels, rows, columns = feature_maps(x).shape
    if height % rows or width % columns:
        raise MXNetError(f"the size of {x} must divide that of the result, {height}x{width}")
    shape = (batch, channels, rows, height // rows, columns, width // columns)
    copies = ir.broadcast_to(ir.reshape(x, (batch, channels, rows, 1, columns, 1)), shape)
    return ir.reshape(copies, (batch, channels, height, width))


def _upsampling_weights(
    data: ir.Type, scale: int, sample_type: str, **_: object
) -> dict[str, Shape]:
    size = 2 * scale - scale % 2
    channels = checks.with_axes(data, 4).shape[1]
    return {"data[1]": (channels, 1, size, size)} if sample_type == "bilinear" else {}


_Kernel = Annotated[Value, Role(initializer='["bilinear", {}]')]


@operator("UpSampling", weights=_upsampling_weights)
def upsampling(
    *data: _Kernel,
    scale: int,
    sample_type: Literal["nearest", "bilinear"],
    num_filter: int = 0,
    multi_input_mode: Literal["concat", "sum"] = "concat",
    num_args: int | None = None,
    workspace: int = 512,
) -> Value:
    """Enlarge (batch, channels, height, width) `scale` times.

    "nearest" repeats pixels. It brings further arrays to the same size, then joins their channels
    or adds them. "bilinear" takes the data and a weight (channels, 1, k, k) for a deconvolution
    of each channel, where `k = 2 * scale - scale % 2`; `init.Bilinear` makes that weight.
    """
    at_least(1, "scale", scale)
    _, channels, height, width = feature_maps(data[0]).shape
    ir.common_dtype(*data)
    if sample_type == "nearest":
        parts = [
            _repeated(x, height * scale, width * scale) for x in checks.counted(data, num_args)
        ]
        if multi_input_mode == "concat":
            return ir.concatenate(parts, 1)
        parts = [checks.shaped(x, parts[0].shape, "each enlarged array") for x in parts]
        return functools.reduce(Value.__add__, parts)
    if len(data) != 2 or num_filter not in (0, channels):
        raise MXNetError(f"'bilinear' takes the data, a weight and num_filter={channels}")
    return deconvolution(
        *data,
        kernel=(2 * scale - scale % 2,) * 2,
        stride=(scale, scale),
        pad=(scale // 2,) * 2,
        num_filter=channels,
        num_group=channels,
    )


@operator("Crop")
def crop(
    *data: Value,
    num_args: int | None = None,
    offset: tuple[int, ...] = (0, 0),
    h_w: tuple[int, ...] = (0, 0),
    center_crop: bool = False,
) -> Value:
    """Cut (batch, channels, height, width) to the size `h_w`, or to that of a second array.

    The part starts at `offset`, which is (y, x), or with `center_crop` lies in the middle.
    """
    if len(checks.counted(data, num_args)) > 2:
        raise MXNetError(f"takes one or two arrays, got {len(data)}")
    whole = feature_maps(data[0]).shape[2:]
    size = feature_maps(data[1], "crop_like").shape[2:] if data[1:] else pair("h_w", h_w)
    starts = (
        [(n - m) // 2 for n, m in zip(whole, size)] if center_crop else pair("offset", offset, 0)
    )
    if any(start < 0 or start + m > n for start, m, n in zip(starts, size, whole)):
        raise MXNetError(f"a part of size {size} at {tuple(starts)} does not fit in {data[0]}")
    parts = [slice(start, start + m) for start, m in zip(starts, size)]
    return ir.slices(data[0], [slice(None), slice(None), *parts])
