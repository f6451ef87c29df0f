"""Forms for the operators that index, reduce and sort."""

from __future__ import annotations

import functools
from typing import Any

from minigluon.base import MXNetError, float64, int64
from minigluon.onnx.builder import Builder, Tensor
from minigluon.onnx.forms import FORMS, Call, form
from minigluon.ops.subscript import ARRAY, Span, spell_out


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


@form("one_hot")
def _one_hot(g: Builder, c: Call) -> Any:
    hot = g.Equal(g.Unsqueeze(g.cast(c.indices, int64), [-1]), range(c.depth))
    return g.Where(hot, g.constant(c.on_value, float64), c.off_value)


@form("_subscript")
def _subscript(g: Builder, c: Call) -> Any:
    x, *indices = c.arrays.values()
    items = spell_out(c.key, x.traced)
    if added := [axis for axis, item in enumerate(items) if item is None]:
        x = g.Unsqueeze(x, added)
    for axis, item in enumerate(items):
        if isinstance(item, Span) and item != Span():
            x = g.cut(x, axis, *item)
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
    advanced = [i for i, item in enumerate(c.key) if isinstance(item, int | str)]
    lead = looked_up[0] if advanced[-1] - advanced[0] < len(advanced) else 0
    new = max(index.ndim for index in indices)
    order = [*range(new, new + lead), *range(new), *range(new + lead, new + len(kept))]
    return g.Transpose(x, perm=order)


_REDUCED = {"sum": "Sum", "mean": "Mean", "prod": "Prod", "max": "Max", "min": "Min"}


@form("sum mean prod max min nansum nanprod norm")
def _reduction(g: Builder, c: Call) -> Any:
    x, name, exclude = c.data, c.op.name, c.settings.get("exclude", False)
    named = [axis % x.ndim for axis in c.axis or ()]
    axes = [i for i in range(x.ndim) if not named or (i in named) != exclude]
    if name.startswith("nan"):
        x, name = g.Where(g.IsNaN(x), int(name == "nanprod"), x), name[3:]
    op = f"ReduceL{c.ord}" if name == "norm" else f"Reduce{_REDUCED[name]}"
    return getattr(g, op)(x, axes, keepdims=int(c.keepdims)) if axes else x


@form("moments")
def _moments(g: Builder, c: Call) -> Any:
    axes, keep = c.axes or range(c.data.ndim), int(c.keepdims)
    centered = g.Sub(c.data, g.ReduceMean(c.data, axes))
    return [g.ReduceMean(x, axes, keepdims=keep) for x in (c.data, g.Mul(centered, centered))]


@form("argmax argmin")
def _position(g: Builder, c: Call) -> Any:
    find = g.ArgMax if c.op.name.endswith("max") else g.ArgMin
    if c.axis is None:
        return g.Reshape(find(g.Reshape(c.data, [-1])), [1] * len(c.results[0].shape))
    return find(c.data, axis=c.axis, keepdims=int(c.keepdims))


@form("cumsum")
def _cumsum(g: Builder, c: Call) -> Any:
    x = g.cast(c.a, c.results[0].dtype)
    return g.CumSum(g.Reshape(x, [-1]) if c.axis is None else x, g.constant(c.axis or 0, int64))


@form("topk sort argsort")
def _top(g: Builder, c: Call) -> Any:
    x, axis = (g.Reshape(c.data, [-1]), 0) if c.axis is None else (c.data, c.axis)
    wanted = {"sort": "value", "argsort": "indices"}.get(c.op.name) or c.ret_typ
    if wanted == "mask":
        raise MXNetError("ONNX has nothing for ret_typ='mask'")
    k = [c.k] if c.settings.get("k", 0) > 0 else g.size(x, axis)
    values, indices = g.several("TopK", 2, x, k, axis=axis, largest=int(not c.is_ascend))
    indices = Tensor(indices.name, int64)
    return {"value": values, "indices": indices, "both": [values, indices]}[wanted]


FORMS |= {
    "take": lambda g, c: g.Gather(c.a, _index(g, c.indices, c.a, c.axis, c.mode), axis=c.axis),
    "Embedding": lambda g, c: g.Gather(
        c.weight, g.Clip(g.cast(c.data, int64), 0, c.input_dim - 1), axis=0
    ),
    "pick": lambda g, c: _pick(g, c.data, c.index, c.axis, c.keepdims, c.mode),
    "batch_take": lambda g, c: _pick(g, c.a, c.indices, 1, False, "clip"),
    "gather_nd": lambda g, c: g.GatherND(
        c.data, g.move(g.cast(c.indices, int64), c.indices.ndim, 0, -1)
    ),
    "argmax_channel": lambda g, c: g.ArgMax(c.data, axis=1, keepdims=0),
}
