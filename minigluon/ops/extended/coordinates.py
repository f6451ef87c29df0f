"""Operators on positions: flat and per-axis indices, writes at them, and counts of them."""

from __future__ import annotations

import math

import numpy as np

from minigluon.base import FLOATS, DType, MXNetError, float32, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.compiler.sizes import formula
from minigluon.ops import checks
from minigluon.ops.attributes import at_least, axis_of
from minigluon.ops.indexing import as_integers, scatter_nd
from minigluon.ops.record import Settings
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index, OwnDtype


def _strides(shape: tuple[int, ...]) -> list[int]:
    if not shape or min(shape[1:], default=1) < 1 or math.prod(shape[1:]) >= 2**63:
        raise MXNetError(f"shape must have positive sizes after its first, got {shape}")
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@operator("ravel_multi_index")
def ravel_multi_index(data: Value, shape: tuple[int, ...]) -> Value:
    """Return the flat index, in an array of `shape`, of each column of `data`."""
    strides, index = _strides(shape), ir.cast(checks.numeric(data), int64)
    if data.shape[:1] != (len(shape),):
        raise MXNetError(f"data must have one row for each axis of {shape}, got {data}")
    flat = ir.constant(0, int64)
    for axis, (size, stride) in enumerate(zip(shape, strides)):
        row = ir.slices(index, [slice(axis, axis + 1)])
        what = formula(_naming_shape, f"axis {axis} of shape", *shape)
        flat = flat + _below(row, size, what) * stride
    result = ir.cast(flat, data.dtype)
    complaint = f"a flat index is too large for {data.dtype.name}. Use int64."
    result = ir.require(result, apply("eq", ir.cast(result, int64), flat), complaint)
    return ir.reshape(result, data.shape[1:])


def _naming_shape(words: str, *shape: int) -> str:
    return f"{words} {shape}"


def _below(index: Value, size: int, what: str) -> Value:
    """Check indices against a size, which is unknown if it is not positive."""
    inside = (index >= 0) & (index < size) if size > 0 else index >= 0
    return ir.require(index, inside, formula(str.format, "an index is out of range for {}", what))


@operator("unravel_index")
def unravel_index(data: Value, shape: tuple[int, ...]) -> Value:
    """Undo `ravel_multi_index`. The first size of `shape` may be -1."""
    flat = ir.reshape(ir.cast(checks.numeric(data), int64), (1, *data.shape))
    first, *others = (flat / by for by in _strides(shape))
    what = formula(_naming_shape, "shape", *shape)
    first = _below(ir.where(flat < 0, flat, first), shape[0], what)
    rows = [first, *(apply("mod", row, size) for row, size in zip(others, shape[1:]))]
    return ir.cast(ir.concatenate(rows, 0), data.dtype)


@operator("fill_element_0index")
def fill_element_0index(lhs: Value, mhs: Value, rhs: Index) -> Value:
    """Return the matrix `lhs` with `mhs[i]` in row i, at column `rhs[i]`."""
    rows, columns = checks.with_axes(lhs, 2, "lhs").shape
    index = ir.along(as_integers(checks.shaped(rhs, (rows,), "rhs"), columns), 0, 2)
    index = _below(index, columns, formula(str.format, "{} columns", columns))
    chosen = apply("eq", ir.positions(lhs, 1, index.dtype), index)
    return ir.where(chosen, ir.along(checks.shaped(mhs, (rows,), "mhs"), 0, 2), lhs)


@operator("contrib.index_copy")
def index_copy(old_tensor: Value, index_vector: Index, new_tensor: Value) -> Value:
    """Return `old_tensor` with its rows at `index_vector` replaced by those of `new_tensor`."""
    (count,), shape = checks.with_axes(index_vector, 1, "index_vector").shape, old_tensor.shape
    checks.shaped(new_tensor, (count, *shape[1:]), "new_tensor")
    indices = ir.reshape(index_vector, (1, count))
    replaced = scatter_nd(ir.constant(1, float32, (count,)), indices, shape[:1])
    return ir.where(
        ir.along(replaced, 0, len(shape)), scatter_nd(new_tensor, indices, shape), old_tensor
    )


@operator("contrib.index_array")
def index_array(data: Value, axes: tuple[int, ...] | None = None) -> Value:
    """Return each element's int64 index along `axes`, or along all, on a new last axis."""
    chosen = range(data.ndim) if axes is None else [axis_of(data, axis, "axes") for axis in axes]
    if not chosen:
        raise MXNetError("axes must name an axis")
    column = ir.reshape(data, (*data.shape, 1))
    indices = [ir.broadcast_to(ir.positions(column, axis), column.shape) for axis in chosen]
    return ir.concatenate(indices, data.ndim)


@operator("contrib.count_sketch")
def count_sketch(
    data: Value, h: Value, s: Value, out_dim: int, processing_batch_size: int = 32
) -> Value:
    """Add `s[i] * data[..., i]` into place `h[i]` of a last axis of `out_dim` zeros."""
    last, width = checks.floating(data).ndim - 1, at_least(1, "out_dim", out_dim)
    if not h.size == s.size == checks.with_an_axis(data).shape[-1]:
        raise MXNetError(f"h and s must have {data.shape[-1]} elements each, got {h} and {s}")
    places = ir.along(as_integers(h, width), last, data.ndim)
    places = ir.require(places, (places >= 0) & (places < width), "h must be from 0 to out_dim - 1")
    return ir.scatter_add(
        data * ir.along(ir.stop_gradient(s), last, data.ndim), places, last, width
    )


def _counts_and_edges(settings: Settings, inputs: list[DType]) -> list[DType]:
    """The edges have the dtype of `bins`, or else that of floating data."""
    return [int64, inputs[-1] if len(inputs) > 1 or inputs[0] in FLOATS else float32]


@operator(
    "_histogram",
    outputs=2,
    dtypes=_counts_and_edges,
    needs={"bins": lambda s: s["bin_cnt"] is None},
)
def histogram(
    data: Value,
    bins: OwnDtype | None = None,
    bin_cnt: int | None = None,
    range: tuple[float, ...] | None = None,
) -> list[Value]:
    """Return int64 counts and the bins' edges: `bins`, or `bin_cnt` equal ones over `range`."""
    checks.switched(bins, "bins", bin_cnt is None, f"bin_cnt={bin_cnt}")
    edges = () if bins is None else (checks.with_axes(bins, 1, "bins"),)
    count = at_least(1, "the number of bins", edges[0].size - 1 if edges else bin_cnt)
    if range is not None and len(range) != 2:
        raise MXNetError(f"range must be (least, most), got {range}")

    def call(values: np.ndarray, *given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            return np.histogram(values, given[0] if given else count, range)
        except ValueError as error:
            raise MXNetError(f"histogram: {error}") from None

    dtypes = _counts_and_edges({}, [x.dtype for x in (data, *edges)])
    kinds = [Type((count,), dtypes[0]), Type((count + 1,), dtypes[1])]
    return ir.host_call(call, [ir.widen(x) for x in (data, *edges)], kinds, "histogram")
