"""`x[key]`, with NumPy's rules for integers, slices, None, Ellipsis and index arrays."""

from __future__ import annotations

import math
from typing import Annotated, Any, NamedTuple

from minigluon.base import MAX_AXES, MXNetIndexError, NeedsValues, Shape, boolean, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops.attributes import Reader
from minigluon.ops.indexing import from_either_end
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index


class Span(NamedTuple):
    """A slice that can be hashed."""

    start: int | None = None
    stop: int | None = None
    step: int | None = None


ARRAY = "array"  # In a key, it stands for the next index array.
Key = tuple[Any, ...]  # Of int, Span, None, Ellipsis and ARRAY.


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


@operator("_subscript", amp="never", mask="indexes", numpy=True)
def subscript(*arrays: Index, key: Annotated[Key, Reader(tuple, "a key")]) -> Value:
    """Index the first array with `key`. The others are its index arrays."""
    data, *indices = arrays
    items = spell_out(key, data.shape)
    sizes = iter(data.shape)
    data = ir.reshape(data, [1 if item is None else next(sizes) for item in items])
    parts = [
        slice(*item) if isinstance(item, Span) else slice(None)
        if not isinstance(item, int) else slice(item, item + 1 or None)
        for item in items
    ]  # fmt: skip
    data = ir.slices(data, parts)
    kept = [axis for axis, item in enumerate(items) if item is None or isinstance(item, Span)]
    if not indices:
        return ir.reshape(data, [data.shape[axis] for axis in kept])

    looked_up = [axis for axis, item in enumerate(items) if item == ARRAY]
    flat = ir.constant(0, int64)
    for axis, index in zip(looked_up, indices):
        flat = flat * data.shape[axis] + _wrapped(index, data.shape[axis])
    # The indices' axes take the place of those that they index, or lead if those are apart.
    advanced = [i for i, item in enumerate(key) if isinstance(item, int | str)]
    dropped = [axis for axis in range(data.ndim) if axis not in kept]
    lead = dropped[0] if advanced[-1] - advanced[0] < len(advanced) else 0
    before, after = ([data.shape[axis] for axis in axes] for axes in (kept[:lead], kept[lead:]))
    data = ir.transpose(data, [*kept[:lead], *dropped, *kept[lead:]])
    length = math.prod(data.shape[lead : lead + len(dropped)])
    data = ir.reshape(data, (math.prod(before), length, math.prod(after)))
    picked = ir.gather(data, ir.reshape(flat, (1, flat.size, 1)), 1)
    return ir.reshape(picked, (*before, *flat.shape, *after))


class _MaskInGraph(NeedsValues, MXNetIndexError):
    pass


def _wrapped(index: Value, length: int) -> Value:
    if index.dtype == boolean:
        raise _MaskInGraph(
            "a boolean mask gives a shape that depends on values, which a graph cannot hold. "
            "Use F.where, or index outside the block."
        )
    return from_either_end(index, length, f"an axis of size {length}")
