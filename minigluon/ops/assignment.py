"""`x[key] = value` as an operator, which gives the new contents of `x`."""

from __future__ import annotations

import math
from typing import Annotated

from minigluon.base import MXNetIndexError, MXNetValueError, Shape, boolean, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.compiler.ir.writes import row_major_strides
from minigluon.ops.attributes import Reader
from minigluon.ops.indexing import look_up
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index
from minigluon.ops.subscript import ARRAY, Key, Selection


@operator("_assign_part", amp="never", mask="assigns")
def assign_part(*arrays: Index, key: Annotated[Key, Reader(tuple, "a key")]) -> Value:
    """Return the first array with the second in its part `key`. The others are index arrays.

    The value is converted and broadcast. Where an index repeats, the last one wins.
    """
    if len(arrays) < 2:
        raise MXNetValueError("needs an array and a value")
    data, value, *indices = arrays
    value = ir.cast(value, data.dtype)
    if key == (ARRAY,) and indices[0].dtype == boolean and value.size == 1 and value.ndim <= 1:
        return _filled(data, indices[0], value)

    part = Selection(data.shape, key, indices)
    box = ir.slices(ir.reshape(data, part.shape), part.slices).shape
    before, after = ([box[axis] for axis in axes] for axes in (part.before, part.after))
    strides = row_major_strides(part.shape)
    shift = _shift(part.positions, strides)
    lookups = () if shift is None else shift.shape
    piece = _broadcast(value, (*before, *lookups, *after), data)
    if not piece.size:
        return apply("copy", data)

    if shift is None:
        piece = ir.reshape(piece, box)
    else:
        # All lookups go along the first axis that they index, on which the box has size 1.
        shift, first = ir.reshape(shift, (shift.size,)), min(part.positions)
        piece = ir.reshape(piece, (*before, shift.size, *after))
        if shift.size > 1:
            piece, shift = _with_last_winning(piece, shift, len(before))
        axes = [*part.before, first, *part.after]
        piece = ir.transpose(piece, [axes.index(axis) for axis in sorted(axes)])
        piece = ir.reshape(piece, (*box[:first], shift.size, *box[first + 1 :]))
        shift = ir.along(shift, first, piece.ndim)
    if (start := _shift(part.offsets, strides)) is not None:
        shift = start if shift is None else shift + start
    written = ir.overwrite(ir.reshape(data, part.shape), part.slices, piece, shift)
    return ir.reshape(written, data.shape)


def _shift(indices: dict[int, Value], strides: list[int]) -> Value | None:
    """Return the row-major numbers of the elements with these indices, and 0 on other axes."""
    shift = None
    for axis, index in indices.items():
        term = index * strides[axis]
        shift = term if shift is None else shift + term
    return shift


def _broadcast(value: Value, shape: Shape, data: Value) -> Value:
    """Broadcast as an assignment does, which also drops leading axes of size 1."""
    extra = max(value.ndim - len(shape), 0)
    sizes = value.shape[extra:]
    fits = all(n in (1, m) for n, m in zip(reversed(sizes), reversed(shape)))
    if not fits or math.prod(value.shape[:extra]) != 1:
        raise MXNetValueError(
            f"a value of shape {value.shape} does not broadcast to the chosen part of {data}, "
            f"which has shape {shape}"
        )
    return ir.broadcast_to(ir.reshape(value, sizes), shape)


def _with_last_winning(piece: Value, places: Value, axis: int) -> tuple[Value, Value]:
    """Sort the slices of `piece` by their places. Those of one place all become the last of them.

    Only one of those passes a gradient back.
    """
    order = ir.argsort(places, 0)
    places = look_up(places, order, 0)
    following = ir.slice_along(ir.pad(places, [(0, 1)], -1), 0, slice(1, None))
    is_last = apply("ne", places, following)
    run = ir.cumsum(ir.cast(is_last, int64), 0) - ir.cast(is_last, int64)
    winners = ir.scatter_add(ir.where(is_last, order, 0), run, 0, places.size)
    rows = look_up(piece, look_up(winners, run, 0), axis)
    return ir.where(ir.along(is_last, axis, rows.ndim), rows, ir.stop_gradient(rows)), places


def _filled(data: Value, mask: Value, number: Value) -> Value:
    if mask.shape != data.shape[: mask.ndim]:
        raise MXNetIndexError(
            f"indexing: a mask of shape {mask.shape} does not fit shape {data.shape} at axis 0"
        )
    chosen = ir.reshape(mask, (*mask.shape, *[1] * (data.ndim - mask.ndim)))
    return ir.where(chosen, ir.reshape(number, ()), data)
