"""Operators that take parts of an array: slices, splits and diagonals."""

from __future__ import annotations

import itertools
from typing import Annotated, Any

from minigluon.base import MXNetError, MXNetValueError
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops.attributes import Reader, at_least, axes_of, axis_of, reader_for
from minigluon.ops.record import Outputs, Settings
from minigluon.ops.registry import operator
from minigluon.ops.roles import ShapeOnly
from minigluon.ops.shapes import moveaxis, squeeze

_MOST_PARTS = 2**20  # Each part is a node of the graph, and an array.


@operator("slice", "crop", method=True, mask="moves")
def slice_(
    data: Value,
    begin: tuple[int | None, ...],
    end: tuple[int | None, ...],
    step: tuple[int | None, ...] = (),
) -> Value:
    """Take `begin[i]:end[i]:step[i]` along each leading axis `i`, as Python slices do."""
    if len(begin) > data.ndim or len(end) != len(begin) or len(step) not in (0, len(begin)):
        raise MXNetError(f"begin, end and step must have one length, of at most {data.ndim}")
    if 0 in step:
        raise MXNetError(f"step must not hold 0, got {step}")
    return ir.slices(data, [slice(*part) for part in itertools.zip_longest(begin, end, step)])


@operator("slice_axis", method=True, mask="moves")
def slice_axis(data: Value, axis: int, begin: int, end: int | None) -> Value:
    """Take `begin:end` along `axis`. Negative bounds count from its end, and None is its end."""
    axis = axis_of(data, axis)
    length = data.shape[axis]
    start, stop = (n + length if n < 0 else n for n in (begin, length if end is None else end))
    if not 0 <= start <= stop <= length:
        raise MXNetError(f"begin and end must be in order and within {length}, got {begin}:{end}")
    return ir.slice_along(data, axis, slice(start, stop))


@operator("slice_like", method=True, mask="moves")
def slice_like(data: Value, shape_like: ShapeOnly, axes: tuple[int, ...] = ()) -> Value:
    """Cut the `axes` of `data`, or all, down to the sizes that `shape_like` has there."""
    if not axes and data.ndim != shape_like.ndim:
        raise MXNetError(f"without axes, shape_like must have {data.ndim} axes, got {shape_like}")
    for axis in [axis_of(data, axis, "axes") for axis in axes] or range(data.ndim):
        size = shape_like.shape[axis_of(shape_like, axis, "axes")]
        if size > data.shape[axis]:
            raise MXNetError(f"shape_like is larger than data on axis {axis}")
        data = ir.slice_along(data, axis, slice(size))
    return data


@operator("reverse", "flip", method="flip", mask="moves", stem="flip")
def flip(data: Value, axis: tuple[int, ...]) -> Value:
    """Reverse the order of the elements along the axes `axis`."""
    for each in axes_of(data, axis):
        data = ir.flip(data, each)
    return data


def _parts(data: Value, axis: int, bounds: list[int], squeeze_axis: bool) -> Value | list[Value]:
    parts = [ir.slice_along(data, axis, slice(*pair)) for pair in itertools.pairwise(bounds)]
    if squeeze_axis:
        if any(part.shape[axis] != 1 for part in parts):
            raise MXNetError(f"squeeze_axis needs parts of size 1, but they end at {bounds[1:9]}")
        parts = [squeeze(part, (axis,)) for part in parts]
    return parts if len(parts) > 1 else parts[0]


def _even_bounds(length: int, count: int, name: str) -> list[int]:
    if length % at_least(1, name, count) or count > _MOST_PARTS:
        raise MXNetValueError(
            f"{name} must divide the size {length} and be at most 2**20, got {count}"
        )
    return [i * length // count for i in range(count + 1)]


def _numbered_parts(settings: Settings) -> Outputs:
    return ["output0"] if settings["num_outputs"] == 1 else settings["num_outputs"]


@operator(
    "SliceChannel", "split", method="split", mask="moves", stem="split", outputs=_numbered_parts
)
def split(
    data: Value, num_outputs: int, axis: int = 1, squeeze_axis: bool = False
) -> Value | list[Value]:
    """Cut `axis` into `num_outputs` equal parts. A single part comes as an array, not a list.

    `squeeze_axis` removes the axis from parts of size 1.
    """
    axis = axis_of(data, axis)
    bounds = _even_bounds(data.shape[axis], num_outputs, "num_outputs")
    return _parts(data, axis, bounds, squeeze_axis)


def _count_or_indices(given: Any) -> Any:
    try:
        return reader_for(int).read(given)
    except ValueError:
        return reader_for(tuple[int, ...]).read(given)


_Cuts = Annotated[int | tuple[int, ...], Reader(_count_or_indices, "an integer or a tuple of such")]


def _count_of_parts(settings: Settings) -> int:
    cuts = settings["indices_or_sections"]
    return cuts if isinstance(cuts, int) else len(cuts) + 1


@operator("split_v2", method=True, mask="moves", stem="_split_v2", outputs=_count_of_parts)
def split_v2(
    ary: Value, indices_or_sections: _Cuts, axis: int = 0, squeeze_axis: bool = False
) -> Value | list[Value]:
    """Cut `axis` into a number of equal parts, or before each of a tuple of indices."""
    axis = axis_of(ary, axis)
    if isinstance(indices_or_sections, int):
        bounds = _even_bounds(ary.shape[axis], indices_or_sections, "indices_or_sections")
    else:
        bounds = [0, *indices_or_sections, ary.shape[axis]]
        if bounds != sorted(bounds):
            raise MXNetError(f"indices_or_sections must rise from 0 to at most {bounds[-1]}")
    return _parts(ary, axis, bounds, squeeze_axis)


def on_diagonal(vectors: Value, k: int) -> Value:
    """Lay each vector along the last axis on diagonal `k` of a square of zeros."""
    *lead, length = vectors.shape
    side = length + abs(k)
    region = (*((0, 1) for _ in lead), (k if k > 0 else -k * side, side + 1))
    return ir.reshape(ir.place([vectors], [region], (*lead, side * side)), (*lead, side, side))


@operator("diag", method=True, mask="moves")
def diag(data: Value, k: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """Lay a vector on diagonal `k` of a square of zeros, or take that diagonal from an array.

    Its rows are along `axis1` and its columns along `axis2`. The diagonal becomes the last axis.
    """
    if data.ndim == 1:
        return on_diagonal(data, k)
    row, column = max(-k, 0), max(k, 0)
    matrices = moveaxis(data, axes_of(data, (axis1, axis2), "axis1 and axis2"), (-2, -1))
    *lead, rows, columns = matrices.shape
    count, start = max(min(rows - row, columns - column), 0), row * columns + column
    part = slice(start, start + count * (columns + 1), columns + 1)
    return ir.slice_along(ir.reshape(matrices, (*lead, rows * columns)), len(lead), part)
