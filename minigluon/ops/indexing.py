"""Operators that read or write at indices held in an array.

Indices may have any dtype: floats are truncated. They get no gradient.
"""

from __future__ import annotations

import math
from typing import Literal

from minigluon.base import (
    FLOATS,
    DType,
    MXNetError,
    MXNetIndexError,
    Shape,
    boolean,
    float32,
    float64,
    int64,
    uint8,
)
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.compiler.ir.value import check_shape
from minigluon.compiler.sizes import formula
from minigluon.ops import checks, scalars
from minigluon.ops.attributes import at_least, axis_of
from minigluon.ops.reductions import index_dtype, reduce
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index
from minigluon.ops.shapes import squeeze


def as_integers(indices: Value, length: int) -> Value:
    """Return `indices` as integers that compare with `length` as the originals do."""
    return ir.cast(indices, int64 if indices.dtype == int64 else index_dtype(length))


def truly_below(indices: Value, length: int) -> Value:
    """Tell where an index is below `length`. NaN is not, though it would be cast to 0."""
    if indices.dtype not in FLOATS:
        return as_integers(indices, length) < length
    return (ir.widen(indices) if length <= 2**24 else ir.cast(indices, float64)) < length


def _in_range(indices: Value, length: int, mode: str) -> Value:
    if length == 0 and indices.size:
        raise MXNetError("cannot look anything up along an empty axis")
    index = as_integers(indices, length)
    if mode == "wrap":
        index = apply("mod", ir.cast(indices, int64) if indices.dtype in FLOATS else index, length)
    elif mode == "raise":
        complaint = formula(str.format, "an index is outside the range from 0 to {}", length - 1)
        index = ir.require(index, (index >= 0) & truly_below(indices, length), complaint)
    else:
        index = ir.clamp(index, 0, length - 1)
    return ir.cast(index, index_dtype(length))


def from_either_end(indices: Value, length: int, axis_name: str) -> Value:
    """Return int64 indices from the front. Negative ones count from the end, and all must fit.

    `axis_name` is for the error, and has `{}` where the length goes.
    """
    index = ir.cast(indices, int64)
    inside = (index >= -length) & truly_below(indices, length)
    complaint = formula(str.format, f"an index is out of range for {axis_name}", length)
    return ir.require(ir.where(index < 0, index + length, index), inside, complaint)


def look_up(data: Value, index: Value, axis: int) -> Value:
    """Replace `axis` of `data` by the axes of the int32 or int64 `index`, which is clipped."""
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    table = ir.reshape(data, (math.prod(before), data.shape[axis], math.prod(after)))
    found = ir.gather(table, ir.along(index, 1, 3), 1)
    return ir.reshape(found, (*before, *index.shape, *after))


@operator("take", method=True, mask="moves")
def take(
    a: Value, indices: Index, axis: int = 0, mode: Literal["clip", "wrap", "raise"] = "clip"
) -> Value:
    """Take the slices at `indices` along `axis`, which the axes of `indices` replace.

    `mode` says what becomes of an index out of range, negative ones included.
    """
    axis = axis_of(a, axis)
    length = a.shape[axis]
    index = as_integers(indices, length) if mode == "clip" else _in_range(indices, length, mode)
    return look_up(a, index, axis)


def checked_offset(
    offset: Value, length: int, size: int, error: type[MXNetError] = MXNetIndexError
) -> Value:
    """Return the one number in `offset` as an int64. From there on, `length` must fit in `size`."""
    if offset.size != 1:
        raise MXNetError(f"offset must hold one integer, got {offset}")
    if length > size:
        raise error(f"a slice of {length} does not fit an axis of {size}")
    offset = ir.reshape(offset, ())
    start = ir.cast(offset, int64)
    fits = (start >= 0) & truly_below(offset, size - length + 1)
    return ir.require(start, fits, "from this offset on, the slice does not fit its axis", error)


def window_along(data: Value, axis: int, start: Value, length: int) -> Value:
    """Return `length` slices along `axis`, from the int64 `start` on."""
    return look_up(data, ir.iota(length) + start, axis)


@operator("dynamic_slice", mask="moves")
def dynamic_slice(data: Value, offset: Index, length: int, axis: int = 0) -> Value:
    """Take `length` slices along `axis`, from `offset` on.

    `offset` holds one integer, so a new one needs no new trace. A part that does not fit is an
    error.
    """
    axis = axis_of(data, axis)
    start = checked_offset(offset, at_least(0, "length", length), data.shape[axis])
    return window_along(data, axis, start, length)


def _embedding_weights(
    data: Type, input_dim: int, output_dim: int, **_: object
) -> dict[str, Shape]:
    return {"weight": (at_least(1, "input_dim", input_dim), at_least(1, "output_dim", output_dim))}


@operator("Embedding", "contrib.SparseEmbedding", weights=_embedding_weights)
def embedding(
    data: Index,
    weight: Value,
    input_dim: int,
    output_dim: int,
    dtype: DType = float32,
    sparse_grad: bool = False,
) -> Value:
    """Replace each index in `data` by its row of `weight`. One outside the table is an error.

    The exception is -1, the usual padding, which reads row 0.

    `weight` is (input_dim, output_dim). The result has its dtype; `dtype` only says what that is
    while it is unknown. `sparse_grad` is a hint: the storage of the weight's `.grad` decides.
    """
    checks.shaped(weight, (input_dim, output_dim), "weight")
    index = as_integers(data, input_dim)
    known = (index >= -1) & truly_below(data, input_dim)
    return look_up(weight, ir.require(index, known, outside_the_table(input_dim)), 0)


def outside_the_table(length: int) -> str:
    words = "a token is outside the table, whose rows are 0 to {}. Only -1 reads row 0."
    return formula(str.format, words, length - 1)


@operator("pick", "choose_element_0index", method=True, mask="moves", numpy=True)
def pick(
    data: Value,
    index: Index,
    axis: int = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Value:
    """Pick one element along `axis` at each place on the other axes, whose shape `index` has."""
    axis = axis_of(data, axis)
    index = _in_range(laid_across(index, data, axis, "index"), data.shape[axis], mode)
    picked = element_at(data, index, axis)
    return picked if keepdims else squeeze(picked, (axis,))


def laid_across(index: Value, data: Value, axis: int, name: str) -> Value:
    """Return one index for each place on the other axes of `data`, with `axis` of size 1."""
    kept = (*data.shape[:axis], 1, *data.shape[axis + 1 :])
    if index.shape != kept:
        checks.shaped(index, kept[:axis] + kept[axis + 1 :], name)
    return ir.reshape(index, kept)


def element_at(data: Value, index: Value, axis: int) -> Value:
    """Return the element at each integer `index` along `axis`, or 0 if there is none.

    Unlike a gather, this fuses with the reductions that made `data`, such as a log-softmax.
    """
    chosen = apply("eq", ir.positions(data, axis, index.dtype), index)
    return reduce("sum", ir.where(chosen, data, 0), [axis])


@operator("batch_take", mask="moves")
def batch_take(a: Value, indices: Index) -> Value:
    """Return `a[i, indices[i]]` for each row `i` of a matrix. Indices out of range are clipped."""
    checks.shaped(indices, checks.with_axes(a, 2, "a").shape[:1], "indices")
    return pick(a, indices)


@operator("one_hot", method=True)
def one_hot(
    indices: Index, depth: int, on_value: float = 1, off_value: float = 0, dtype: DType = float32
) -> Value:
    """Add a last axis of size `depth`, with `on_value` at each index and `off_value` elsewhere."""
    index = ir.reshape(as_integers(indices, at_least(0, "depth", depth)), (*indices.shape, 1))
    hot = apply("eq", index, ir.iota(depth, index.dtype))
    on = ir.constant(scalars.fill(on_value, dtype, "on_value"), dtype)
    return ir.where(hot, on, scalars.fill(off_value, dtype, "off_value"))


def _flat_index(indices: Value, shape: Shape) -> tuple[Value, Shape]:
    """Merge a row of `indices` for each leading axis of `shape`. Return the other axes too."""
    count = checks.with_an_axis(indices, "indices").shape[0]
    if not 1 <= count <= len(shape):
        raise MXNetError(f"indices must have from 1 to {len(shape)} rows, got {indices}")
    flat = ir.constant(0, int64)
    for axis, length in enumerate(shape[:count]):
        index = ir.slice_along(indices, 0, slice(axis, axis + 1))
        flat = flat * length + from_either_end(index, length, f"axis {axis}, of size {{}}")
    return ir.reshape(flat, indices.shape[1:]), shape[count:]


@operator("gather_nd", mask="moves", numpy=True)
def gather_nd(data: Value, indices: Index) -> Value:
    """Return `data[indices[0], indices[1], ...]`. Negative indices count from the end."""
    flat, rest = _flat_index(indices, data.shape)
    return look_up(ir.reshape(data, (math.prod(data.shape[: indices.shape[0]]), *rest)), flat, 0)


@operator("scatter_nd")
def scatter_nd(data: Value, indices: Index, shape: tuple[int, ...]) -> Value:
    """Return zeros of `shape` with `data` at `[indices[0], indices[1], ...]`.

    Where an index repeats, the last one wins.
    """
    check_shape(shape)
    flat, rest = _flat_index(indices, shape)
    checks.shaped(data, (*flat.shape, *rest), "data")
    flat = ir.reshape(flat, (flat.size,))
    order = ir.argsort(flat, 0)
    places = look_up(flat, order, 0)
    following = ir.slice_along(ir.pad(places, [(0, 1)], -1), 0, slice(1, None))
    rows = look_up(ir.reshape(data, (flat.size, math.prod(rest))), order, 0)
    winners = ir.where(ir.along(apply("ne", places, following), 0, 2), rows, 0)
    addable = ir.cast(winners, uint8) if data.dtype == boolean else winners
    length = math.prod(shape[: indices.shape[0]])
    result = ir.scatter_add(addable, ir.along(places, 0, 2), 0, length)
    return ir.reshape(ir.cast(result, data.dtype), shape)
