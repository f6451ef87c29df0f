"""The primitive that replaces a part of an array. As a value it is a new array, and a back end
makes it a write in place wherever nothing needs the old one afterwards.

The part is a box, given by slices. An array of shifts moves it about, by so many elements in
row-major order. This writes row `i` of a matrix with 3 columns:

>>> def write_row(x, row, i):
...     return overwrite(x, [slice(1)], row, cast(i, int64) * 3)
>>> print(Graph.of(write_row, (4, 3), (1, 3), (1, 1)))
graph(x0: float32[4, 3], x1: float32[1, 3], x2: float32[1, 1]):
    v0: int64[1, 1] = cast(x2)
    v1: int64[1, 1] = mul(v0, 3)
    v2: int64[1, 3] = broadcast(v1)
    v3: float32[4, 3] = overwrite(x0, x1, v2, region=((0, 1), (0, 1)), box=(1, 3))
    return v3
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minigluon.base import MXNetError, Shape, int64
from minigluon.compiler.ir.generators import iota
from minigluon.compiler.ir.graph import Graph
from minigluon.compiler.ir.numerics import Array
from minigluon.compiler.ir.pointwise import apply
from minigluon.compiler.ir.primitives import gather
from minigluon.compiler.ir.rules import PRIMITIVES, Primitive
from minigluon.compiler.ir.value import Value, broadcast_to, cast, common_dtype, constant
from minigluon.compiler.ir.views import Region, index_of, reshape, slices, strided_slice


class Overwrite(NamedTuple):
    region: Region
    box: Shape


def overwrite(
    whole: Value, parts: Sequence[slice], piece: Value, shift: Value | None = None
) -> Value:
    """Return `whole` with `piece` in the box that the slices `parts` select.

    The integers `shift` broadcast to the piece, and are clipped so that the box stays inside. With
    them, the piece may be longer along the box's axes of size 1. Elements that go to one place
    must then be equal, since they are written in any order.
    """
    box = slices(whole, parts)
    if box is whole and shift is None:
        return broadcast_to(piece, whole.shape)
    region = ((0, 1),) * whole.ndim if box is whole else box.attrs.region
    return _overwrite(Overwrite(region, box.shape), whole, piece, shift)


def _overwrite(
    attrs: Overwrite,
    whole: Value,
    piece: Value,
    shift: Value | None = None,
    condition: Value | None = None,
) -> Value:
    """Only `fuse.checked_writes` gives a `condition`. Where that is false, nothing is written."""
    box = strided_slice(whole, attrs.region, attrs.box)
    if piece.ndim != box.ndim or (shift is None and piece.shape != box.shape):
        raise MXNetError(f"{piece} does not fit a part of shape {box.shape}")
    inputs = [whole, piece]
    if shift is not None:
        broadcast_to(box, piece.shape)  # It refuses a piece of other sizes.
        inputs.append(broadcast_to(cast(shift, int64), piece.shape))
    if condition is not None:
        inputs.append(broadcast_to(condition, piece.shape))
    return Value("overwrite", inputs, whole.shape, common_dtype(whole, piece), attrs)


def row_major_strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def largest_shift(y: Value) -> int:
    """Return how far the box of an `overwrite` can move before it leaves the array."""
    last = 0
    for (start, step), size, stride in zip(y.attrs.region, y.attrs.box, row_major_strides(y.shape)):
        last += (start + (size - 1) * step if step > 0 else start) * stride
    return y.size - 1 - last


def write_into(
    y: Value, whole: Array, piece: Array, shift: Array | None = None, condition: Array | None = None
) -> Array:
    """Do the work of the node `y` in the memory of `whole`, which may have any strides."""
    region, box = y.attrs
    if shift is None:
        whole[index_of(region, box)] = piece
        return whole
    places = np.clip(shift, 0, largest_shift(y))
    counts = np.indices(box, sparse=True)
    for (start, step), count, stride in zip(region, counts, row_major_strides(y.shape)):
        places = places + (start + count * step) * stride
    if condition is not None:
        places, piece = places[condition], piece[condition]
    whole[np.unravel_index(places, y.shape)] = piece
    return whole


def _gradient_of_whole(g: Value, y: Value, whole: Value, piece: Value, *shift: Value) -> Value:
    return Value("overwrite", (g, constant(0, g.dtype, piece.shape), *shift), *y.type, y.attrs)


def _gradient_of_piece(
    g: Value, y: Value, whole: Value, piece: Value, shift: Value | None = None
) -> Value:
    if shift is None:
        return strided_slice(g, *y.attrs)
    box = strided_slice(reshape(iota(y.size), y.shape), *y.attrs)
    places = box + apply("minimum", apply("maximum", shift, 0), largest_shift(y))
    return reshape(gather(reshape(g, (y.size,)), reshape(places, (piece.size,)), 0), piece.shape)


PRIMITIVES["overwrite"] = Primitive(
    "library",
    rebuild=lambda y, *inputs: _overwrite(y.attrs, *inputs),
    numpy=lambda y, whole, *others: write_into(y, whole.copy(), *others),
    grads=(_gradient_of_whole, _gradient_of_piece),
)


def beneath_reshapes(value: Value) -> Value:
    while value.op == "reshape":
        value = value.inputs[0]
    return value


def writes_into(state: Value, contents: Value) -> list[Value]:
    """Return the `overwrite` nodes that lead from `state` to `contents`, if nothing else does."""
    chain, value = [], beneath_reshapes(contents)
    while value.op == "overwrite":
        chain.append(value)
        value = beneath_reshapes(value.inputs[0])
    return chain[::-1] if value is state else []


def other_reads(graph: Graph, write: Value) -> Iterator[tuple[Value, Value | None]]:
    """Yield each use of the array that `write` replaces, other than as what it replaces.

    A use is that array or a view of it, and the node that reads this, or None for an output.
    """
    pending = [beneath_reshapes(write.inputs[0])]
    for value in pending:  # It grows as it is read.
        if value in graph.outputs:
            yield value, None
        for user in dict.fromkeys(graph.users[value]):
            if user.kind == "view":
                pending.append(user)
            elif user is not write or value in write.inputs[1:]:
                yield value, user
