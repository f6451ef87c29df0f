"""`x[key]`, with NumPy's rules for integers, slices, None, Ellipsis and index arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from minigluon.base import MAX_AXES, MXNetIndexError, NeedsValues, Shape, boolean, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops.attributes import Reader
from minigluon.ops.indexing import checked_offset, from_either_end, window_along
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index


class Span(NamedTuple):
    """A slice that can be hashed."""

    start: int | None = None
    stop: int | None = None
    step: int | None = None


class DynamicSpan(NamedTuple):
    """A slice of a known length. It starts at the one integer in the next index array."""

    length: int


ARRAY = "array"  # In a key, it stands for the next index array.
Key = tuple[Any, ...]  # Of int, Span, DynamicSpan, None, Ellipsis and ARRAY.


def spell_out(key: Key, shape: Shape) -> list[Any]:
    """Return `key` with one item for each axis, beside its Nones, and its integers checked."""
    used = sum(item is not None and item is not Ellipsis for item in key)
    if used > len(shape) or key.count(Ellipsis) > 1:
        raise MXNetIndexError(f"indexing: too many indices for shape {shape}")
    at = key.index(Ellipsis) if Ellipsis in key else len(key)
    items = [*key[:at], *[Span()] * (len(shape) - used), *key[at + 1 :]]
    if len(items) > MAX_AXES:
        raise MXNetIndexError(f"the index has more than {MAX_AXES} axes, for shape {shape}")
    for axis, item in enumerate(item for item in items if item is not None):
        if isinstance(item, int) and not -shape[axis] <= item < shape[axis]:
            raise MXNetIndexError(
                f"indexing: index {item} is out of range for axis {axis} of shape {shape}"
            )
    return items


class Selection:
    """What a key selects: a box, and where the index arrays move it.

    `shape` is the array's with an axis of 1 for each None. All else goes by the axes of that.
    The selected part has the box's axes `before`, those of the `positions`, and the box's `after`.
    """

    def __init__(self, shape: Shape, key: Key, indices: Sequence[Value]) -> None:
        items, sizes, arrays = spell_out(key, shape), iter(shape), iter(indices)
        self.shape = tuple(1 if item is None else next(sizes) for item in items)
        self.slices = list(map(slice_for, items))
        self.positions: dict[int, Value] = {}  # The checked index arrays.
        self.offsets: dict[int, Value] = {}  # The checked start of each `DynamicSpan`.
        for axis, (item, size) in enumerate(zip(items, self.shape)):
            if isinstance(item, DynamicSpan):
                self.offsets[axis] = _start(next(arrays), item.length, size)
            elif isinstance(item, str):
                self.positions[axis] = _wrapped(next(arrays), size)
        kept = [axis for axis, item in enumerate(items) if _keeps_its_axis(item)]
        self.dropped = [axis for axis in range(len(items)) if axis not in kept]

        # The indices' axes take the place of those that they index, or lead if those are apart.
        advanced = [i for i, item in enumerate(key) if not _keeps_its_axis(item)]
        together = advanced and advanced[-1] - advanced[0] < len(advanced)
        lead = self.dropped[0] if together else 0
        self.before, self.after = kept[:lead], kept[lead:]


def slice_for(item: Any) -> slice:
    """Return what an item of a key takes of its axis, if any index array of its own holds 0."""
    if item is None:
        return slice(None)
    if isinstance(item, Span):
        return slice(*item)
    if isinstance(item, DynamicSpan):
        return slice(item.length)
    return slice(1) if isinstance(item, str) else slice(item, item + 1 or None)


def _keeps_its_axis(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, Span | DynamicSpan)


@operator("_subscript", amp="never", mask="indexes", numpy=True)
def subscript(*arrays: Index, key: Annotated[Key, Reader(tuple, "a key")]) -> Value:
    """Index the first array with `key`. The others are its index arrays."""
    data, *indices = arrays
    part = Selection(data.shape, key, indices)
    moved = {*part.positions, *part.offsets}
    slices = [slice(None) if axis in moved else each for axis, each in enumerate(part.slices)]
    data = ir.slices(ir.reshape(data, part.shape), slices)
    for axis, start in part.offsets.items():
        data = window_along(data, axis, start, part.slices[axis].stop)
    before, after = ([data.shape[axis] for axis in axes] for axes in (part.before, part.after))
    if not part.positions:
        return ir.reshape(data, (*before, *after))

    flat = ir.constant(0, int64)
    for axis, index in part.positions.items():
        flat = flat * data.shape[axis] + index
    length = math.prod(data.shape[axis] for axis in part.dropped)
    data = ir.transpose(data, [*part.before, *part.dropped, *part.after])
    data = ir.reshape(data, (math.prod(before), length, math.prod(after)))
    picked = ir.gather(data, ir.reshape(flat, (1, flat.size, 1)), 1)
    return ir.reshape(picked, (*before, *flat.shape, *after))


class CutShort(NeedsValues, MXNetIndexError):
    """Python would shorten a `DynamicSpan`, which a graph cannot: see `core.tracing.offsets`."""


def _start(offset: Value, length: int, size: int) -> Value:
    """Return where the slice `offset:offset + length` starts. Both may count from the end."""
    start = ir.cast(ir.reshape(offset, ()), int64)
    from_end = start < -length
    return checked_offset(ir.where(from_end, start + size, start), length, size, CutShort)


class _MaskInGraph(NeedsValues, MXNetIndexError):
    pass


def _wrapped(index: Value, length: int) -> Value:
    if index.dtype == boolean:
        raise _MaskInGraph(
            "a boolean mask gives a shape that depends on values, which a graph cannot hold. "
            "Use F.where, or index outside the block."
        )
    return from_either_end(index, length, "an axis of size {}")
