"""Forms for the operators that index, reduce and sort."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from minigluon.base import FLOATS, MXNetError, boolean, float32, float64, int64
from minigluon.onnx.builder import Builder, Tensor
from minigluon.onnx.forms import FORMS, Call, Tensors, form
from minigluon.ops.subscript import ARRAY, DynamicSpan, Key, Span, spell_out


def _index(g: Builder, indices: Tensor, x: Tensor, axis: int, mode: str = "clip") -> Tensor:
    index, length = g.cast(indices, int64), g.Squeeze(g.size(x, axis))
    if mode == "raise":  # ONNX would count a negative index from the end.
        return g.Where(g.Less(index, 0), length, index)
    return g.Mod(index, length) if mode == "wrap" else g.Clip(index, 0, g.Sub(length, 1))


def _pick(g: Builder, x: Tensor, index: Tensor, axis: int, keep: bool, mode: str) -> Tensor:
    places = _index(g, index, x, axis, mode)
    places = places if index.ndim == x.ndim else g.Unsqueeze(places, [axis])
    picked = g.GatherElements(x, places, axis=axis)
    return picked if keep else g.Squeeze(picked, [axis])


@form("Embedding")
def _embedding(g: Builder, c: Call) -> Tensors:
    index = g.cast(c.data, int64)  # Past the table, the runtime raises.
    return g.Gather(c.weight, g.Where(g.Less(index, -1), c.input_dim, g.Max(index, 0)), axis=0)


@form("_sparse_cross_entropy")
def _sparse_cross_entropy(g: Builder, c: Call) -> Tensors:
    picked = _pick(g, c.data, c.label, c.axis, True, "clip")
    padding = g.Reshape(g.Less(g.cast(c.label, int64), 0), g.Shape(picked))
    return g.Where(padding, 0, g.Neg(picked))


def _scatter(g: Builder, x: Tensor, places: Tensor, updates: Tensor, how: str, axis: int) -> Tensor:
    """Combine `updates` with the slices of `x` at `places`, which lie along `axis`."""
    places = g.Expand(places, g.Shape(updates))
    return g.ScatterElements(x, places, updates, axis=axis, reduction=how)


@form("index_add")
def _index_add(g: Builder, c: Call) -> Tensors:
    x, axis = c.data, c.axis % c.data.ndim
    places = g.along(_index(g, c.indices, x, axis, "raise"), axis, x.ndim)
    sizes = g.sizes(x)
    sizes[axis] = g.size(places, axis)
    return _scatter(g, x, places, g.reshape(c.updates, sizes), "add", axis)


@form("segment_sum segment_max")
def _segments(g: Builder, c: Call) -> Tensors:
    x, shape = c.data, [c.num_segments, *g.sizes(c.data)[1:]]
    zeros = g.filled(shape, 0, x.dtype)
    places = g.along(_index(g, c.segment_ids, zeros, 0, "raise"), 0, x.ndim)
    if c.op.name == "segment_sum":
        return _scatter(g, zeros, places, x, "add", 0)

    def any_of(flags: Tensor) -> Tensor:
        return g.Greater(_scatter(g, g.filled(shape, 0, float32), places, flags, "add", 0), 0)

    lowest = -math.inf if x.dtype in FLOATS else np.iinfo(x.dtype).min
    maxima = _scatter(g, g.filled(shape, lowest, x.dtype), places, x, "max", 0)
    if x.dtype in FLOATS:  # Runtimes differ on the maximum among NaN.
        maxima = g.Where(any_of(_nan_flags(g, x)), math.nan, maxima)
    return g.Where(any_of(g.filled(g.Shape(x), 1, float32)), maxima, zeros)


@form("one_hot")
def _one_hot(g: Builder, c: Call) -> Tensors:
    hot = g.Equal(g.Unsqueeze(g.cast(c.indices, int64), [-1]), range(c.depth))
    return g.Where(hot, g.constant(c.on_value, float64), c.off_value)


@form("_subscript")
def _subscript(g: Builder, c: Call) -> Tensors:
    x, *indices = c.arrays.values()
    return _part(g, x, c.key, indices)


@form("_assign_part")
def _assign_part(g: Builder, c: Call) -> Tensors:
    """Each element looks up the last element of the value that is sent to it, if any is."""
    x, value, *indices = c.arrays.values()
    if any(index.dtype == boolean for index in indices):
        raise MXNetError("ONNX has nothing for a write through a mask")
    numbers = g.count_to(g.product(g.sizes(x)))
    places = dataclasses.replace(g.reshape(numbers, g.Shape(x)), traced=x.traced)
    places = _part(g, places, c.key, indices)
    values = g.Reshape(g.Expand(g.cast(value, x.dtype), g.Shape(places)), [-1])
    places = g.Reshape(places, [-1])
    sent = g.count_to(g.Shape(places))
    last = g.ScatterElements(g.filled(g.Shape(numbers), -1, int64), places, sent, reduction="max")
    chosen = g.Where(g.Less(last, 0), g.Add(numbers, g.Shape(places)), last)
    return g.reshape(g.Gather(g.Concat(values, g.Reshape(x, [-1]), axis=0), chosen), g.Shape(x))


@form("dynamic_slice")
def _dynamic_slice(g: Builder, c: Call) -> Tensors:
    return _window(g, c.data, c.axis, g.cast(c.offset, int64), c.length)


def _window(g: Builder, x: Tensor, axis: int, start: Tensor, length: int) -> Tensor:
    """A slice that does not fit reaches past the end, where the runtime raises."""
    places = g.Add(g.constant(range(length), int64), g.Reshape(start, [1]))
    return g.Gather(x, g.Where(g.Less(places, 0), g.size(x, axis), places), axis=axis)


def _part(g: Builder, x: Tensor, key: Key, given: Sequence[Tensor]) -> Tensor:
    items, waiting, indices = spell_out(key, x.traced), iter(given), []
    if added := [axis for axis, item in enumerate(items) if item is None]:
        x = g.Unsqueeze(x, added)
    for axis, item in enumerate(items):
        if isinstance(item, Span) and item != Span():
            x = g.cut(x, axis, *item)
        elif isinstance(item, DynamicSpan):
            start = g.Reshape(g.cast(next(waiting), int64), [1])
            start = g.Where(g.Less(start, -item.length), g.Add(start, g.size(x, axis)), start)
            x = _window(g, x, axis, start, item.length)
        elif item == ARRAY:
            indices.append(next(waiting))
    looked_up = [axis for axis, item in enumerate(items) if isinstance(item, int | str)]
    if not indices or len(looked_up) == 1:
        for axis in reversed(looked_up):
            index = g.cast(indices[0], int64) if indices else g.constant(items[axis], int64)
            x = g.Gather(x, index, axis=axis)
        return x
    arrays = (g.cast(index, int64) for index in indices)
    rows = [next(arrays) if items[i] == ARRAY else g.constant(items[i], int64) for i in looked_up]
    shape = g.Shape(functools.reduce(g.Add, rows))
    places = g.Concat(*(g.Unsqueeze(g.Expand(row, shape), [-1]) for row in rows), axis=-1)
    kept = [axis for axis in range(len(items)) if axis not in looked_up]
    x = g.GatherND(g.Transpose(x, perm=[*looked_up, *kept]), places)
    # The indices' axes take the place of those that they index, or lead if those are apart.
    advanced = [i for i, item in enumerate(key) if isinstance(item, int | str)]
    lead = looked_up[0] if advanced[-1] - advanced[0] < len(advanced) else 0
    new = max(index.ndim for index in indices)
    order = [*range(new, new + lead), *range(new), *range(new + lead, new + len(kept))]
    return g.Transpose(x, perm=order)


def reduced(g: Builder, how: str, x: Tensor, axes: Sequence[int], keep: int = 1) -> Tensor:
    """Return the "sum", "prod", "mean", "max" or "min" over `axes`, which may be none.

    Runtimes differ on the mean of nothing and on extremes among NaN. All these are NaN.
    """
    options = {"keepdims": keep, "noop_with_empty_axes": 1}
    result = getattr(g, f"Reduce{how.title()}")(x, axes, **options)
    if x.dtype in FLOATS and how == "mean":
        count = g.Squeeze(g.product([g.size(x, axis) for axis in axes]))
        return g.Where(g.Equal(count, 0), math.nan, result)
    if x.dtype in FLOATS and how in ("max", "min"):
        return g.Where(
            g.Greater(g.ReduceMax(_nan_flags(g, x), axes, **options), 0), math.nan, result
        )
    return result


def _nan_flags(g: Builder, x: Tensor) -> Tensor:
    return g.cast(g.IsNaN(x), float32)


@form("sum mean prod max min nansum nanprod norm")
def _reduction(g: Builder, c: Call) -> Tensors:
    x, name, exclude = c.data, c.op.name, c.settings.get("exclude", False)
    named = [axis % x.ndim for axis in c.axis or ()]
    axes = [i for i in range(x.ndim) if not named or (i in named) != exclude]
    if name.startswith("nan"):
        x, name = g.Where(g.IsNaN(x), int(name == "nanprod"), x), name[3:]
    if not axes:
        return x
    if name == "norm":
        return getattr(g, f"ReduceL{c.ord}")(x, axes, keepdims=int(c.keepdims))
    return reduced(g, name, x, axes, int(c.keepdims))


@form("moments")
def _moments(g: Builder, c: Call) -> Tensors:
    axes, keep = c.axes or range(c.data.ndim), int(c.keepdims)
    centered = g.Sub(c.data, g.ReduceMean(c.data, axes))
    return [reduced(g, "mean", x, axes, keep) for x in (c.data, g.Mul(centered, centered))]


@form("argmax argmin")
def _position(g: Builder, c: Call) -> Tensors:
    op = "ArgMax" if c.op.name.endswith("max") else "ArgMin"
    if c.axis is None:
        found = _first_extreme(g, op, g.Reshape(c.data, [-1]), 0, 1)
        return g.Reshape(found, [1] * len(c.results[0].shape))
    return _first_extreme(g, op, c.data, c.axis % c.data.ndim, int(c.keepdims))


def _first_extreme(g: Builder, op: str, x: Tensor, axis: int, keep: int) -> Tensor:
    """A NaN counts as both extremes."""
    position = getattr(g, op)(x, axis=axis, keepdims=keep)
    if x.dtype not in FLOATS:
        return position
    flags = _nan_flags(g, x)
    has_nan = g.Greater(g.ReduceMax(flags, [axis], keepdims=keep), 0)
    return g.Where(has_nan, g.ArgMax(flags, axis=axis, keepdims=keep), position)


@form("cumsum")
def _cumsum(g: Builder, c: Call) -> Tensors:
    x = g.cast(c.a, c.results[0].dtype)
    return g.CumSum(g.Reshape(x, [-1]) if c.axis is None else x, g.constant(c.axis or 0, int64))


@form("topk sort argsort")
def _top(g: Builder, c: Call) -> Tensors:
    x, axis = (g.Reshape(c.data, [-1]), 0) if c.axis is None else (c.data, c.axis)
    wanted = {"sort": "value", "argsort": "indices"}.get(c.op.name) or c.ret_typ
    if wanted == "mask":
        raise MXNetError("ONNX has nothing for ret_typ='mask'")
    k = [c.k] if c.settings.get("k", 0) > 0 else g.size(x, axis)
    keys = x
    if x.dtype in FLOATS:  # NaN is larger than infinity.
        keys = g.Where(g.IsNaN(x), math.inf, g.Min(x, np.finfo(x.dtype).max))
    indices = g.several("TopK", 2, keys, k, axis=axis, largest=int(not c.is_ascend))[1]
    indices = Tensor(indices.name, int64)
    values = g.GatherElements(x, indices, axis=axis)
    return {"value": [values], "indices": [indices], "both": [values, indices]}[wanted]


FORMS |= {
    "take": lambda g, c: g.Gather(c.a, _index(g, c.indices, c.a, c.axis, c.mode), axis=c.axis),
    "pick": lambda g, c: _pick(g, c.data, c.index, c.axis, c.keepdims, c.mode),
    "batch_take": lambda g, c: _pick(g, c.a, c.indices, 1, False, "clip"),
    "gather_nd": lambda g, c: g.GatherND(
        c.data, g.move(g.cast(c.indices, int64), c.indices.ndim, 0, -1)
    ),
    "argmax_channel": lambda g, c: _first_extreme(g, "ArgMax", c.data, 1, 0),
}
