"""Pooling over regions of interest: feature maps and r regions give (r, channels, *pooled_size).

A region is a row (image, left, top, right, bottom) that `spatial_scale` turns into pixels of the
maps. One with a negative image gives zeros. Regions get no gradient. How many pixels one covers
depends on its numbers, so they are walked on the host. Only `DeformablePSROIPooling` takes a fixed
count of samples, and fuses.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from minigluon.base import MXNetError, Shape, int32, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.compiler.sizes import formula
from minigluon.ops import checks
from minigluon.ops.attributes import at_least
from minigluon.ops.extended.image_resizing import feature_maps, pair
from minigluon.ops.extended.warping import sample
from minigluon.ops.reductions import index_dtype
from minigluon.ops.registry import operator
from minigluon.ops.roles import OwnDtype

Taps = tuple[np.ndarray, np.ndarray]  # Pixels and their weights, each (bins, taps).
_CACHED_ELEMENTS = 1 << 17
_MOST_SAMPLES = 1 << 22  # For one region. Beyond, its numbers are surely wrong.


def _checked(data: Value, rois: Value, fields: int = 5) -> tuple[Value, Value]:
    count = checks.with_an_axis(rois, "rois").shape[0]
    checks.shaped(checks.floating(rois, "rois"), (count, fields), "rois")
    x = ir.widen(feature_maps(checks.floating(data)))
    return x, ir.stop_gradient(ir.cast(rois, x.dtype))


def _each(rois: np.ndarray, batch: int, name: str) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield the number, the image and the coordinates of each region that is in use."""
    for i, roi in enumerate(rois):
        if roi[0] >= batch:
            raise MXNetError(f"{name}: rois[{i}] names image {roi[0]:g}, in a batch of {batch}")
        if roi[0] > -1 and np.isfinite(roi).all():
            yield i, int(roi[0]), roi[1:]


def _rounded(x: np.ndarray) -> np.ndarray:
    return np.trunc(x + np.copysign(x.dtype.type(0.5), x))


def _spans(start: float, size: float | np.floating, bins: int, length: int) -> np.ndarray:
    """Return the first pixel of each bin and the one past its last, within the axis."""
    edges = start + np.arange(bins + 1, dtype=np.result_type(size)) * size
    return np.clip([np.floor(edges[:-1]), np.ceil(edges[1:])], 0, length).astype(int).T


@operator("ROIPooling")
def roi_pooling(
    data: Value, rois: OwnDtype, pooled_size: tuple[int, ...], spatial_scale: float
) -> Value:
    """Take the maximum in each bin of each region, rounded to whole pixels. Empty bins give 0."""
    x, rois = _checked(data, rois)
    (batch, channels, height, width), bins = x.shape, pair("pooled_size", pooled_size)

    def largest(table: np.ndarray, rois: np.ndarray) -> list[np.ndarray]:
        table = np.ascontiguousarray(table)
        used = [i for i, _, _ in _each(rois, batch, "ROIPooling")]
        left, top, right, bottom = _rounded(rois[used, 1:] * spatial_scale).T
        rows, heights = _whole_bins(top, bottom, bins[0], height)
        columns, widths = _whole_bins(left, right, bins[1], width)
        rows = rois[used, :1].astype(int64) * height + rows
        corners, sizes = np.zeros((2, len(rois), *bins), int64)
        corners[used] = rows[:, :, None] * width + columns[:, None]
        sizes[used] = heights[:, :, None] * (width + 1) + widths[:, None]
        places = np.full(kind.shape, -1, kind.dtype)
        for size in np.unique(sizes).tolist():  # All bins of one size are searched together.
            down, across = divmod(size, width + 1)
            steps = (np.arange(down)[:, None] * width + np.arange(across)).ravel()
            alike = np.flatnonzero(sizes == size) if len(steps) else np.arange(0)
            at_once = max(_CACHED_ELEMENTS // max(len(steps) * channels, 1), 1)
            for start in range(0, len(alike), at_once):
                chosen = alike[start : start + at_once]
                corner = corners.ravel()[chosen].astype(kind.dtype)
                step = _at_largest(table[steps[:, None] + corner], steps)
                places[chosen] = step + corner[:, None]
        return [places]

    table = ir.reshape(ir.transpose(data, (0, 2, 3, 1)), (batch * height * width, channels))
    kind = Type((rois.shape[0] * math.prod(bins), channels), index_dtype(table.shape[0]))
    (index,) = ir.host_call(largest, [ir.widen(table), rois], [kind], "ROIPooling")
    result = ir.where(index < 0, 0, ir.gather(table, index, 0))
    return ir.transpose(ir.reshape(result, (rois.shape[0], *bins, channels)), (0, 3, 1, 2))


def _whole_bins(
    low: np.ndarray, high: np.ndarray, bins: int, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first pixel and the count of pixels of each bin on one axis: (regions, bins)."""
    size = np.maximum(high - low + 1, 1).astype(np.float32) / np.float32(bins)
    edges = np.arange(bins + 1, dtype=np.float32) * size[:, None]
    ends = np.array([np.floor(edges[:, :-1]), np.ceil(edges[:, 1:])], np.float64) + low[:, None]
    first, end = np.fmin(np.fmax(ends, 0), length).astype(int64)
    return first, end - first


def _at_largest(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return `steps[values.argmax(0)]` for ascending steps, in a fraction of that one's time."""
    top = values.max(0)
    found = values == top
    if np.isnan(top).any():
        found |= np.isnan(values)
    last = np.min_scalar_type(steps[-1]).type(steps[-1])
    to_last = (last - steps).astype(last.dtype)[:, None, None]
    return last - (found * to_last).max(0)


class _Weighted(NamedTuple):
    """Pooling in which each bin is a weighted sum of pixels, and its transpose.

    With a `side`, the channels come in sets of side * side, and each bin reads one of each set.
    """

    name: str
    maps: Shape
    bins: Shape
    taps: Callable[[np.ndarray], Taps]
    side: Shape = (1, 1)

    def pool(self, x: Value, rois: Value) -> Value:
        shape = (rois.shape[0], self.maps[1] // math.prod(self.side), *self.bins)
        (result,) = ir.host_call(self._pool, [x, rois], [Type(shape, x.dtype)], self.name)
        return ir.custom_gradient(result, [x, rois], lambda g, y, x, r: [self.spread(g, r), None])

    def spread(self, grad: Value, rois: Value) -> Value:
        (result,) = ir.host_call(
            self._spread, [grad, rois], [Type(self.maps, grad.dtype)], self.name
        )
        return ir.custom_gradient(result, [grad, rois], lambda g, y, x, r: [self.pool(g, r), None])

    def _matrices(
        self, rois: np.ndarray, dtype: np.dtype
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each region's number, the rows of the table that it reads, and (bins, rows)."""
        batch, _, height, width = self.maps
        down, across = (np.arange(n) * side // n for n, side in zip(self.bins, self.side))
        members = (down[:, None] * self.side[1] + across).reshape(-1, 1)
        for i, image, box in _each(rois, batch, self.name):
            pixels, weights = self.taps(box)
            rows = (image * height * width + pixels) * math.prod(self.side) + members
            used, columns = np.unique(rows.ravel(), return_inverse=True)
            cells = columns.reshape(rows.shape) + np.arange(len(rows))[:, None] * len(used)
            matrix = np.bincount(cells.ravel(), weights.ravel(), len(rows) * len(used))
            yield i, used, matrix.reshape(len(rows), len(used)).astype(dtype)

    def _pool(self, x: np.ndarray, rois: np.ndarray) -> list[np.ndarray]:
        batch, channels, height, width = self.maps
        members = math.prod(self.side)
        sets = x.reshape(batch, channels // members, members, height * width)
        table = np.ascontiguousarray(sets.transpose(0, 3, 2, 1))
        table = table.reshape(batch * height * width * members, channels // members)
        result = np.zeros((len(rois), channels // members, *self.bins), x.dtype)
        for i, used, matrix in self._matrices(rois, x.dtype):
            result[i] = (table[used].T @ matrix.T).reshape(result.shape[1:])
        return [result]

    def _spread(self, grad: np.ndarray, rois: np.ndarray) -> list[np.ndarray]:
        batch, _, height, width = self.maps
        shape = (batch, height * width, math.prod(self.side), grad.shape[1])
        table = np.zeros((math.prod(shape[:3]), shape[3]), grad.dtype)
        for i, used, matrix in self._matrices(rois, grad.dtype):
            table[used] += matrix.T @ grad[i].reshape(shape[3], len(matrix)).T
        return [table.reshape(shape).transpose(0, 3, 2, 1).reshape(self.maps)]


def _sample_places(name: str, sizes: np.ndarray, bins: Shape, ratio: int) -> list[np.ndarray]:
    """Return y and x of evenly spread samples in a region of `sizes`, each (bins, samples)."""
    counts = [ratio if ratio > 0 else max(math.ceil(s / n), 0) for s, n in zip(sizes, bins)]
    if math.prod(counts) * math.prod(bins) > _MOST_SAMPLES:
        raise MXNetError(f"{name}: a region of {sizes.tolist()} pixels needs too many samples")
    y, x = (
        (np.arange(n)[:, None] + (np.arange(count) + 0.5) / max(count, 1)) * (size / n)
        for size, n, count in zip(sizes, bins, counts)
    )
    grids = np.broadcast_arrays(y[:, None, :, None], x[None, :, None, :])
    return [grid.reshape(math.prod(bins), math.prod(counts)) for grid in grids]


def _interpolating(y: np.ndarray, x: np.ndarray, height: int, width: int) -> Taps:
    """Return the taps of the mean of samples. Up to a pixel outside, a sample takes the edge."""

    def neighbours(place: np.ndarray, length: int) -> list[Taps]:
        inside, place = (place >= -1) & (place <= length), place.clip(0, length - 1)
        low = place.astype(int)
        high = np.minimum(low + 1, length - 1)
        return [(low, (1 - place + low) * inside), (high, (place - low) * inside)]

    corners = [
        (r * width + c, a * b) for r, a in neighbours(y, height) for c, b in neighbours(x, width)
    ]
    pixels, weights = (np.hstack(parts) for parts in zip(*corners))
    return pixels, weights / max(y.shape[1], 1)


def _sets(data: Value, side: Shape, output_dim: int | None = None) -> Shape:
    count = data.shape[1] // math.prod(side) if output_dim is None else output_dim
    if data.shape[1] != count * math.prod(side):
        sets = "a multiple of" if output_dim is None else f"{output_dim} times"
        raise MXNetError(f"data must have {sets} {side[0]} * {side[1]} channels, got {data}")
    return side


@operator("contrib.ROIAlign")
def roi_align(
    data: Value,
    rois: OwnDtype,
    pooled_size: tuple[int, ...],
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Value:
    """Average `sample_ratio` squared interpolated samples in each bin of each region.

    By default there is about one for each pixel. With `position_sensitive`, each bin has channels
    of its own. `aligned` puts pixel centres at halves, and allows regions smaller than a pixel.
    """
    (x, rois), bins = _checked(data, rois), pair("pooled_size", pooled_size)

    def taps(box: np.ndarray) -> Taps:
        start, stop = (box * spatial_scale - 0.5 * aligned).reshape(2, 2)[:, ::-1]
        sizes = stop - start if aligned else np.maximum(stop - start, 1)
        down, across = _sample_places("contrib.ROIAlign", sizes, bins, sample_ratio)
        return _interpolating(start[0] + down, start[1] + across, *x.shape[2:])

    side = _sets(x, bins) if position_sensitive else (1, 1)
    return ir.cast(
        _Weighted("contrib.ROIAlign", x.shape, bins, taps, side).pool(x, rois), data.dtype
    )


@operator("contrib.RROIAlign")
def rotated_roi_align(
    data: Value,
    rois: OwnDtype,
    pooled_size: tuple[int, ...],
    spatial_scale: float,
    sampling_ratio: int = -1,
) -> Value:
    """As `ROIAlign`, for turned regions: (image, centre x, centre y, width, height, degrees)."""
    (x, rois), bins = _checked(data, rois, 6), pair("pooled_size", pooled_size)

    def taps(box: np.ndarray) -> Taps:
        center, sizes = box[1::-1] * spatial_scale, np.maximum(box[3:1:-1] * spatial_scale, 1)
        down, across = (
            p - n / 2
            for p, n in zip(_sample_places("contrib.RROIAlign", sizes, bins, sampling_ratio), sizes)
        )
        cos, sin = math.cos(math.radians(box[4])), math.sin(math.radians(box[4]))
        places = center[0] + down * cos - across * sin, center[1] + across * cos + down * sin
        return _interpolating(*places, *x.shape[2:])

    return ir.cast(_Weighted("contrib.RROIAlign", x.shape, bins, taps).pool(x, rois), data.dtype)


@operator("contrib.PSROIPooling")
def position_sensitive_pooling(
    data: Value,
    rois: OwnDtype,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int = 0,
) -> Value:
    """Average whole pixels in each bin, as R-FCN does.

    The data has `output_dim * group_size**2` channels, and a bin reads those of its part of the
    region. A `group_size` of 0 means `pooled_size`.
    """
    (x, rois), count = _checked(data, rois), at_least(1, "pooled_size", pooled_size)
    height, width = x.shape[2:]

    def weights(start: float, stop: float, length: int) -> Taps:
        first, end = _spans(start, max(stop - start, 0.1) / count, count, length).T[:, :, None]
        pixels = first + np.arange((end - first).max())
        return np.minimum(pixels, length - 1), (pixels < end) / np.maximum(end - first, 1)

    def taps(box: np.ndarray) -> Taps:
        left, top, right, bottom = (
            _rounded(box) + np.array([0, 0, 1, 1], box.dtype)
        ) * spatial_scale
        (rows, a), (columns, b) = weights(top, bottom, height), weights(left, right, width)
        pixels = rows[:, None, :, None] * width + columns[:, None]
        return pixels.reshape(count**2, -1), (a[:, None, :, None] * b[:, None]).reshape(
            count**2, -1
        )

    side = _sets(x, (at_least(0, "group_size", group_size) or count,) * 2, output_dim)
    result = _Weighted("contrib.PSROIPooling", x.shape, (count, count), taps, side).pool(x, rois)
    return ir.cast(result, data.dtype)


@operator("contrib.DeformablePSROIPooling", needs={"trans": lambda s: not s["no_trans"]})
def deformable_pooling(
    data: Value,
    rois: OwnDtype,
    trans: Value | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0,
    no_trans: bool = False,
) -> Value:
    """As `PSROIPooling`, with bins that are moved, and `sample_per_part` squared samples in each.

    `trans` is (regions, 2 * classes, part_size, part_size): x and y, which `trans_std` turns into
    fractions of the region. The result's channels are shared out evenly among the classes.
    """
    (x, rois), bins = _checked(data, rois), at_least(1, "pooled_size", pooled_size)
    _sets(x, (at_least(1, "group_size", group_size),) * 2, output_dim)
    (batch, channels, height, width), count = x.shape, rois.shape[0]
    samples = at_least(1, "sample_per_part", sample_per_part)
    parts = at_least(0, "part_size", part_size) or bins

    def counting(length: int, axis: int) -> Value:
        """The axes are: region, channel, the bin's row and column, the sample's row and column."""
        return ir.along(ir.iota(length), axis, 6)

    def field(i: int) -> Value:
        return ir.along(ir.slice_along(rois, 1, slice(i, i + 1)), 0, 6)

    def shift(i: int) -> Value | int:
        if no_trans:
            return 0
        moves = checks.switched(trans, "trans", True, "no_trans=False")
        assert moves is not None
        classes = max(checks.with_axes(moves, 4, "trans").shape[1] // 2, 1)
        checks.shaped(moves, (count, 2 * classes, parts, parts), "trans")
        plane = counting(output_dim, 1) * classes / output_dim * 2 + i
        row, column = (counting(bins, axis) * parts / bins for axis in (2, 3))
        flat = ir.reshape(ir.cast(moves, x.dtype), (count, 2 * classes * parts**2, 1, 1, 1, 1))
        return ir.gather(flat, (plane * parts + row) * parts + column, 1) * trans_std

    def places(i: int) -> Value:
        start, stop = (
            (apply("floor", field(1 + i + 2 * far) + 0.5) + far) * spatial_scale - 0.5
            for far in (0, 1)
        )
        steps = ir.cast(counting(bins, 3 - i) * samples + counting(samples, 5 - i), x.dtype)
        return start + (steps / (bins * samples) + shift(i)) * apply("maximum", stop - start, 0.1)

    across, down = places(0), places(1)
    inside = (across >= -0.5) & (across <= width - 0.5) & (down >= -0.5) & (down <= height - 0.5)
    inside &= field(0) > -1
    row, column = (counting(bins, axis) * group_size / bins for axis in (2, 3))
    plane = (counting(output_dim, 1) * group_size + row) * group_size + column
    complaint = formula(str.format, "a region names an image past the batch of {}", batch)
    image = ir.require(field(0), ~(field(0) >= batch), complaint, MXNetError)
    first = (ir.cast(image, int64) * channels + plane) * (height * width)
    shape = (count, output_dim, bins, bins, samples, samples)
    down, across = ir.clamp(down, 0, height - 1), ir.clamp(across, 0, width - 1)
    flat = (
        ir.reshape(ir.broadcast_to(v, shape), (math.prod(shape),))
        for v in (down, across, ir.cast(first, int32))
    )
    values = ir.reshape(sample(ir.reshape(x, (x.size,)), (height, width), *flat), shape)
    total = ir.reduce("sum", ir.where(inside, values, 0), [4, 5])
    taken = apply("maximum", ir.reduce("sum", ir.cast(inside, x.dtype), [4, 5]), 1)
    return ir.reshape(ir.cast(total / taken, data.dtype), shape[:4])
