"""Operators that combine the slices which share an index, as graph networks and routers do.

Indices need not be sorted, and one out of range is an error. Every run gives the same bits.
"""

from __future__ import annotations

import math

from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.compiler.sizes import formula
from minigluon.ops import checks
from minigluon.ops.attributes import at_least, axis_of
from minigluon.ops.indexing import as_integers, look_up, truly_below
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index


def _checked(indices: Value, length: int, name: str) -> Value:
    """Return `indices` as one axis of integers, each of which must be below `length`."""
    if length == 0 and indices.size:
        raise MXNetError(f"{name} must be empty, since the result has no place for an index")
    index = as_integers(indices, length)
    inside = (index >= 0) & truly_below(indices, length)
    words = "an index in {} is outside the range from 0 to {}"
    complaint = formula(str.format, words, name, length - 1)
    return ir.reshape(ir.require(index, inside, complaint), (indices.size,))


@operator("index_add")
def index_add(data: Value, indices: Index, updates: Value, axis: int = 0) -> Value:
    """Return `data` with each slice of `updates` added at its index along `axis`.

    `updates` has the shape of `take(data, indices, axis)`. Slices with the same index all count.
    """
    axis = axis_of(checks.numeric(data), axis)
    before, length, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    checks.shaped(updates, (*before, *indices.shape, *after), "updates")
    if updates.dtype != data.dtype:
        raise MXNetError(f"updates must have the dtype of data, {data}, got {updates}")
    index = _checked(indices, length, "indices")
    slices = ir.reshape(ir.widen(updates), (math.prod(before), index.size, math.prod(after)))
    sums = ir.scatter_add(slices, ir.along(index, 1, 3), 1, length)
    return ir.cast(ir.widen(data) + ir.reshape(sums, data.shape), data.dtype)


def _rows_and_ids(data: Value, segment_ids: Value, num_segments: int) -> tuple[Value, Value]:
    """Return `data` as a matrix, and the segment of each of its rows."""
    count, *row = checks.with_an_axis(checks.numeric(data)).shape
    checks.shaped(segment_ids, (count,), "segment_ids")
    ids = _checked(segment_ids, at_least(0, "num_segments", num_segments), "segment_ids")
    return ir.reshape(data, (count, math.prod(row))), ids


def _sums(rows: Value, ids: Value, num_segments: int) -> Value:
    return ir.scatter_add(rows, ir.along(ids, 0, 2), 0, num_segments)


@operator("segment_sum", amp="float32")
def segment_sum(data: Value, segment_ids: Index, num_segments: int) -> Value:
    """Return in row s the sum of the rows `data[i]` for which `segment_ids[i]` is s.

    The result has `num_segments` rows. That of an empty segment is 0.
    """
    rows, ids = _rows_and_ids(data, segment_ids, num_segments)
    return ir.reshape(_sums(rows, ids, num_segments), (num_segments, *data.shape[1:]))


@operator("segment_max")
def segment_max(data: Value, segment_ids: Index, num_segments: int) -> Value:
    """Return in row s the maximum of the rows `data[i]` for which `segment_ids[i]` is s.

    The result has `num_segments` rows. That of an empty segment is 0. As in `max`, NaN spreads,
    and tied maxima share the gradient equally.
    """
    rows, ids = _rows_and_ids(data, segment_ids, num_segments)
    maxima = ir.scatter_max(ir.stop_gradient(rows), ids, num_segments)
    maxima = ir.custom_gradient(maxima, [rows, ids], _shared_among_ties)
    return ir.reshape(maxima, (num_segments, *data.shape[1:]))


def _shared_among_ties(grad: Value, maxima: Value, rows: Value, ids: Value) -> list[Value | None]:
    tied = apply("eq", rows, look_up(maxima, ids, 0))
    ties = _sums(ir.cast(tied, ids.dtype), ids, maxima.shape[0])
    wide = ir.widen(grad)
    share = ir.cast(wide / ir.cast(apply("maximum", ties, 1), wide.dtype), grad.dtype)
    return [ir.where(tied, look_up(share, ids, 0), 0), None]
