"""The sparse forms of operators. Each computes on entries, or returns None to decline.

A form takes the operator, its operands in order, and its attributes by name. It records nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigluon.base import FLOATS, MXNetIndexError, int64
from minigluon.core import creation, dispatch
from minigluon.core.internals import type_of
from minigluon.core.ndarray import NDArray
from minigluon.ndarray.sparse.arrays import (
    BaseSparseNDArray,
    CSRNDArray,
    RowSparseNDArray,
    Table,
    in_storage,
    integers,
    on_host,
    padded_length,
)
from minigluon.ndarray.sparse.building import zeros
from minigluon.ops.registry import OPERATORS, Operator

Form = Callable[..., "NDArray | None"]
FORMS: dict[Operator, list[Form]] = {}


def form_of(*names: str) -> Callable[[Form], Form]:
    def register(form: Form) -> Form:
        for op in {OPERATORS[name] for line in names for name in line.split() if name in OPERATORS}:
            FORMS.setdefault(op, []).append(form)
        return form

    return register


def _padded(values: np.ndarray, like: NDArray) -> NDArray:
    """Return `values` as a vector that ends in at least one zero."""
    flat = np.zeros(padded_length(values.size), values.dtype)
    flat[: values.size] = values.reshape(-1)
    return creation.array(flat, like.ctx, flat.dtype)


def _unpadded(result: NDArray, values: np.ndarray) -> np.ndarray:
    return on_host(result)[: values.size].reshape(values.shape).copy()


def found_in(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which of `wanted` are among the ascending `keys`, and the places of those."""
    places = np.searchsorted(keys, wanted)
    present = keys.take(places, mode="clip") == wanted if len(keys) else places < 0
    return present, places[present]


def values_at(x: NDArray, keys: np.ndarray, like: BaseSparseNDArray) -> np.ndarray:
    """Return what `x`, broadcast to the shape of `like`, has at that array's kind of `keys`."""
    if type(x) is type(like):
        own, values = x._entries
        present, places = found_in(own, keys)
        result = np.zeros((len(keys), *values.shape[1:]), values.dtype)
        result[present] = values[places]
        return result
    dense = np.broadcast_to(on_host(x), like.shape)
    return (
        dense[np.unravel_index(keys, like.shape[: like._KEY_AXES])]
        if keys.size
        else (np.zeros((0, *like.shape[like._KEY_AXES :]), dense.dtype))
    )


# Elementwise


@form_of(
    "abs arcsin arcsinh arctan arctanh cbrt ceil degrees expm1 fix floor log1p negative radians",
    "relu rint round sign sin sinh sqrt square tan tanh trunc clip contrib.quadratic",
    "identity _detach stop_gradient make_loss cast",
    "add subtract multiply divide equal not_equal greater greater_equal lesser lesser_equal",
)
def _on_values(op: Operator, *operands: Any, **attributes: Any) -> NDArray | None:
    """One array, with any numbers, stays sparse if zero gives zero."""
    x, *others = (each for each in operands if isinstance(each, NDArray))
    if others:
        return None
    keys, values = x._entries
    flat = _padded(values, x)
    result = dispatch.call(op, [flat if each is x else each for each in operands], attributes)
    return x._with(keys, _unpadded(result, values)) if on_host(result)[-1] == 0 else None


def _combined(op: Operator, keys: np.ndarray, like: Any, operands: Any, **attributes: Any) -> Any:
    values = [values_at(x, keys, like) for x in operands]
    result = dispatch.call(op, [_padded(each, like) for each in values], attributes)
    return like._with(keys, _unpadded(result, values[0]))


@form_of("add subtract elemwise_add elemwise_sub add_n")
def _on_union(op: Operator, first: Any, *others: Any, **attributes: Any) -> NDArray | None:
    if not all(type(x) is type(first) and x.shape == first.shape for x in others):
        return None
    keys = np.unique(np.concatenate([x._entries.keys for x in (first, *others)]))
    return _combined(op, keys, first, (first, *others), **attributes)


@form_of("multiply elemwise_mul broadcast_mul")
def _on_intersection(op: Operator, lhs: Any, rhs: Any) -> NDArray | None:
    like, other = (lhs, rhs) if isinstance(lhs, BaseSparseNDArray) else (rhs, lhs)
    if type(other) is type(like) and other.shape == like.shape:
        keys = np.intersect1d(like._entries.keys, other._entries.keys, assume_unique=True)
    elif _stretches(op, other, like):
        keys = like._entries.keys
    else:
        return None
    return _combined(op, keys, like, (lhs, rhs))


@form_of("divide broadcast_div")
def _divided(op: Operator, lhs: Any, rhs: Any) -> NDArray | None:
    if isinstance(lhs, BaseSparseNDArray) and _stretches(op, rhs, lhs) and rhs.shape != lhs.shape:
        return _combined(op, lhs._entries.keys, lhs, (lhs, rhs))
    return None


def _stretches(op: Operator, dense: Any, like: NDArray) -> bool:
    if not isinstance(dense, NDArray) or dense.stype != "default":
        return False
    if op.name.startswith("elemwise") or dense.ndim > like.ndim:
        return dense.shape == like.shape
    return all(n in (1, m) for n, m in zip(dense.shape[::-1], like.shape[::-1]))


@form_of("zeros_like")
def _zeros_like(op: Operator, data: NDArray, dtype: Any = None) -> NDArray | None:
    if dtype is not None and dtype != data.dtype:
        return None
    return zeros(data.stype, data.shape, data.ctx, data.dtype)


# Reductions


@form_of("norm sum")
def _of_everything(op: Operator, data: Any, **attributes: Any) -> NDArray | None:
    if attributes.get("axis") not in (None, ()) or attributes.get("keepdims"):
        return None
    return dispatch.call(op, [_padded(data._entries.values, data)], attributes)


@form_of("sum mean")
def _along_an_axis(
    op: Operator, data: Any, axis: Any = None, keepdims: bool = False, exclude: bool = False
) -> NDArray | None:
    matrix = isinstance(data, CSRNDArray) and type_of(data).dtype in FLOATS and data.size
    if not matrix or exclude or axis not in ((0,), (1,), (-1,), (-2,)):
        return None
    (keys, values), kept = data._entries, 1 - axis[0] % 2
    totals = np.bincount(
        np.divmod(keys, data.shape[1])[kept], values.astype(float), data.shape[kept]
    )
    totals = totals / (data.shape[1 - kept] if op.name == "mean" else 1)
    return creation.array(
        np.expand_dims(totals, 1 - kept) if keepdims else totals, data.ctx, data.dtype
    )


@form_of("contrib.getnnz")
def _stored_count(op: Operator, data: Any, axis: int | None = None) -> NDArray | None:
    if not isinstance(data, CSRNDArray) or axis not in (None, 0, 1, -1, -2):
        return None
    keys, counts = data._entries.keys, np.array([len(data._entries.keys)])
    if axis is not None:
        kept = 1 - axis % 2
        counts = np.bincount(np.divmod(keys, max(data.shape[1], 1))[kept], None, data.shape[kept])
    return creation.array(counts, data.ctx, int64)


# Choosing and joining


@form_of("cast_storage")
def _cast_storage(op: Operator, data: NDArray, stype: str) -> NDArray:
    return in_storage(data.detach(), stype)


@form_of("sparse.retain")
def _retained(op: Operator, data: Any, indices: NDArray) -> NDArray | None:
    if not isinstance(data, RowSparseNDArray):
        return None
    rows = np.unique(integers(indices))
    rows = rows[(rows >= 0) & (rows < len(data))]
    if isinstance(data._contents, Table):  # Its entries would take a look at every row.
        return data._with(rows, data._contents.values[rows])
    rows = rows if data._entries.keys.size else rows[:0]
    return data._with(rows, values_at(data, rows, data))


@form_of("slice")
def _sliced(op: Operator, data: Any, begin: Any, end: Any, step: Any = ()) -> NDArray | None:
    plain = all(each in (None, 1) for each in step) and 0 < len(begin) == len(end) <= 2
    if not isinstance(data, CSRNDArray) or not plain:
        return None
    bounds = [*zip(begin, end), (None, None)]
    rows, columns = (range(n)[slice(*pair)] for n, pair in zip(data.shape, bounds))
    (keys, values), width = data._entries, max(data.shape[1], 1)
    run = slice(*np.searchsorted(keys, [rows.start * width, rows.stop * width]))
    row, column = np.divmod(keys[run], width)
    inside = (column >= columns.start) & (column < columns.stop)
    keys = (row - rows.start) * len(columns) + column - columns.start
    return data._with(keys[inside], values[run][inside], (len(rows), len(columns)))


@form_of("take")
def _taken(
    op: Operator, a: Any, indices: NDArray, axis: int = 0, mode: str = "clip"
) -> NDArray | None:
    if not isinstance(a, CSRNDArray) or axis not in (0, -2) or indices.ndim != 1 or not a.size:
        return None
    (keys, values), (height, width), rows = a._entries, a.shape, integers(indices)
    if mode == "raise" and ((rows < 0) | (rows >= height)).any():
        raise MXNetIndexError(f"take: an index is outside the range from 0 to {height - 1}")
    rows = rows % height if mode == "wrap" else rows.clip(0, height - 1)
    starts, stops = np.searchsorted(keys, [rows * width, (rows + 1) * width])
    counts = stops - starts
    chosen = np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())
    moved = keys[chosen] + np.repeat((np.arange(len(rows)) - rows) * width, counts)
    return a._with(moved, values[chosen], (len(rows), width))


@form_of("concat")
def _stacked(op: Operator, *data: Any, dim: int = 1, num_args: Any = None) -> NDArray | None:
    kinds = {(type(x), x.shape[1:], x.dtype) for x in data}
    plain = dim in (0, -2) and num_args in (None, len(data))
    if not plain or len(kinds) > 1 or not isinstance(data[0], CSRNDArray):
        return None
    starts = np.cumsum([0, *(x.size for x in data)])
    keys = np.concatenate([x._entries.keys + start for x, start in zip(data, starts)])
    values = np.concatenate([x._entries.values for x in data])
    return data[0]._with(keys, values, (sum(map(len, data)), data[0].shape[1]))
