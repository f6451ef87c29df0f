"""Operators that read feature maps between their pixels, at places that are themselves learned."""

from __future__ import annotations

import math
from typing import Any, Literal

from minigluon.base import DType, MXNetError, Shape, int32
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.ops import checks
from minigluon.ops.attributes import at_least
from minigluon.ops.convolution import weight_shapes
from minigluon.ops.extended.image_resizing import feature_maps, pair
from minigluon.ops.products import BIAS, add_bias
from minigluon.ops.registry import narrowed, operator
from minigluon.ops.spatial import per_axis, sliding_windows


def _neighbours(place: Value, length: int) -> list[tuple[Value, Value]]:
    """Return the pixel on each side of `place` and its share, which is 0 outside the axis."""
    before = ir.stop_gradient(apply("floor", place))
    return [
        (
            ir.cast(ir.clamp(pixel, 0, length - 1), int32),
            ir.where((pixel >= 0) & (pixel < length), share, 0),
        )
        for pixel, share in ((before, 1 - (place - before)), (before + 1, place - before))
    ]


def sample(pixels: Value, size: Shape, y: Value, x: Value, first: Value | int = 0) -> Value:
    """Interpolate images of `size` at (`y`, `x`), taking all around them for 0.

    An image lies along the last axis of `pixels`, from the index `first`. The places have their
    own length on that axis, and broadcast with `pixels` on the others.
    """
    height, width = size
    terms = [
        ir.gather(pixels, first + row * width + column, pixels.ndim - 1) * (above * beside)
        for row, above in _neighbours(y, height)
        for column, beside in _neighbours(x, width)
    ]
    return sum(terms[1:], terms[0])


def _flat(x: Value) -> Value:
    return ir.reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))


@operator("BilinearSampler")
def bilinear_sampler(data: Value, grid: Value, cudnn_off: bool | None = None) -> Value:
    """Read (batch, channels, height, width) at the places in `grid`, which is (batch, 2, h, w).

    The grid holds x, then y, from -1 at the first pixel to 1 at the last. Outside, the data is 0.
    """
    batch, channels, height, width = feature_maps(checks.floating(data)).shape
    checks.shaped(grid, (batch, 2, *checks.with_axes(grid, 4, "grid").shape[2:]), "grid")
    ir.common_dtype(data, grid)
    x, y = (
        (ir.slice_along(_flat(ir.widen(grid)), 1, slice(i, i + 1)) + 1) * ((n - 1) / 2)
        for i, n in enumerate((width, height))
    )
    result = sample(_flat(ir.widen(data)), (height, width), y, x)
    return ir.reshape(ir.cast(result, data.dtype), (batch, channels, *grid.shape[2:]))


def _counting(length: int, axis: int, dtype: DType) -> Value:
    return ir.along(ir.iota(length, dtype), axis, 4)


@operator("GridGenerator")
def grid_generator(
    data: Value, transform_type: Literal["affine", "warp"], target_shape: tuple[int, ...] = (0, 0)
) -> Value:
    """Return a grid for `BilinearSampler`.

    "affine" applies the 2x3 matrices in (batch, 6) to an even grid of `target_shape`. "warp" adds
    the flow (batch, 2, height, width), which is in pixels, to each pixel's own place.
    """
    x = ir.widen(checks.floating(data))
    if transform_type == "warp":
        batch, _, height, width = feature_maps(x).shape
        checks.shaped(x, (batch, 2, height, width), "data")
        parts = [
            (ir.slice_along(x, 1, slice(i, i + 1)) + _counting(n, 3 - i, x.dtype))
            / (max(n - 1, 1) / 2)
            - 1
            for i, n in enumerate((width, height))
        ]
        return ir.cast(ir.concatenate(parts, 1), data.dtype)
    batch = checks.with_an_axis(x).shape[0]
    matrices = ir.reshape(checks.shaped(x, (batch, 6), "data"), (batch, 2, 1, 3))
    of_x, of_y, shift = (ir.slice_along(matrices, 3, slice(i, i + 1)) for i in range(3))
    rows, columns = (
        _counting(n, axis, x.dtype) * (2 / max(n - 1, 1)) - 1
        for axis, n in enumerate(pair("target_shape", target_shape), 2)
    )
    return ir.cast(of_x * columns + of_y * rows + shift, data.dtype)


@operator("SpatialTransformer", weights=lambda data, **_: {"loc": (data.shape[0], 6)})
def spatial_transformer(
    data: Value,
    loc: Value,
    target_shape: tuple[int, ...] = (0, 0),
    transform_type: Literal["affine"] = "affine",
    sampler_type: Literal["bilinear"] = "bilinear",
    cudnn_off: bool | None = None,
) -> Value:
    """Sample `data` on the affine grid that `GridGenerator` makes from `loc`, of (batch, 6)."""
    ir.common_dtype(data, checks.shaped(loc, (feature_maps(data).shape[0], 6), "loc"))
    grid = grid_generator(ir.widen(loc), "affine", target_shape)
    return ir.cast(bilinear_sampler(ir.widen(data), grid), data.dtype)


def _deformable_shapes(
    data: Type,
    kernel: Shape,
    stride: Shape,
    dilate: Shape,
    pad: Shape,
    num_deformable_group: int,
    **settings: Any,
) -> dict[str, Shape]:
    shapes = weight_shapes(False, checks.with_axes(data, 4), kernel, **settings)
    if data.shape[1] % at_least(1, "num_deformable_group", num_deformable_group):
        raise MXNetError(f"num_deformable_group must divide the {data.shape[1]} channels")
    positions = sliding_windows(ir.placeholder(*data), kernel, stride, dilate, pad).shape[2:4]
    taps = num_deformable_group * math.prod(kernel)
    return {"offset": (data.shape[0], 2 * taps, *positions), **shapes}


def _modulated_shapes(data: Type, **settings: Any) -> dict[str, Shape]:
    shapes = _deformable_shapes(data, **settings)
    batch, offsets, *positions = shapes["offset"]
    return {"mask": (batch, offsets // 2, *positions), **shapes}


def _deformable(
    data: Value, offset: Value, mask: Value | None, weight: Value, **settings: Any
) -> Value:
    shapes = _modulated_shapes(feature_maps(checks.floating(data)).type, **settings)
    for name, array in (("offset", offset), ("mask", mask), ("weight", weight)):
        if array is not None:
            ir.common_dtype(data, checks.shaped(array, shapes[name], name))
    batch, channels, height, width = data.shape
    kernel, positions = settings["kernel"], offset.shape[2:]
    parts, groups = settings["num_deformable_group"], settings["num_group"]
    count = math.prod(kernel) * math.prod(positions)
    moves = ir.reshape(ir.widen(offset), (batch, parts, *kernel, 2, *positions))
    stride, dilate, pad = (
        per_axis(data.type, name, settings[name], least)
        for name, least in (("stride", 1), ("dilate", 1), ("pad", 0))
    )

    def places(i: int) -> Value:
        tap, position = (ir.positions(moves, axis + i, moves.dtype) for axis in (2, 5))
        plain = tap * dilate[i] + position * stride[i] - pad[i]
        moved = plain + ir.slice_along(moves, 4, slice(i, i + 1))
        return ir.reshape(moved, (batch, parts, 1, count))

    y, x = places(0), places(1)
    pixels = ir.reshape(ir.widen(data), (batch, parts, channels // parts, height * width))
    if mask is None:  # Version 1 does not fade out at the border: it holds the edge, then stops.
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        y, x = ir.where(y < height - 1, y, height - 1), ir.where(x < width - 1, x, width - 1)
        y, x = (ir.where(inside, place, -2) for place in (y, x))
        taps = sample(pixels, (height, width), y, x)
    else:
        taps = sample(pixels, (height, width), y, x) * ir.reshape(ir.widen(mask), y.shape)
    filters, depth = weight.shape[0], math.prod(weight.shape[1:])
    columns = ir.reshape(ir.cast(taps, data.dtype), (batch, groups, depth, math.prod(positions)))
    columns = ir.transpose(columns, (1, 2, 0, 3))
    product = ir.matmul(
        ir.reshape(weight, (groups, filters // groups, depth)),
        ir.reshape(columns, (groups, depth, batch * math.prod(positions))),
    )
    return ir.swap_axes(ir.reshape(product, (filters, batch, *positions)), 0, 1)


@operator("contrib.ModulatedDeformableConvolution", weights=_modulated_shapes, needs=BIAS)
def modulated_deformable_convolution(
    data: Value,
    offset: Value,
    mask: Value,
    weight: Value,
    bias: Value | None = None,
    kernel: tuple[int, ...] = (),
    stride: tuple[int, ...] = (),
    dilate: tuple[int, ...] = (),
    pad: tuple[int, ...] = (),
    num_filter: int | None = None,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    im2col_step: int = 64,
    layout: Literal["NCHW"] | None = None,
) -> Value:
    """As `DeformableConvolution`, with each tap scaled by `mask`, of half the offset's channels."""
    return add_bias(_deformable(**locals()), bias, no_bias, 1)


_UNMODULATED = """Do a 2-D `Convolution` in which `offset` moves each tap at each position.

`offset` is (batch, num_deformable_group * taps * 2, *result's size), with y before x. Each
deformable group steers an equal part of the channels.
"""
operator("contrib.DeformableConvolution", weights=_deformable_shapes, needs=BIAS)(
    narrowed(modulated_deformable_convolution, _UNMODULATED, mask=None, im2col_step=None)
)
