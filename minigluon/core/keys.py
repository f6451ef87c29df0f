"""Reading what stands between the brackets of `x[...]`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from minigluon.base import FLOATS, INTEGERS, MXNetIndexError, boolean, int64
from minigluon.compiler.ir.numerics import convert
from minigluon.compiler.sizes import Size, is_free, live
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.stored import StoredArray
from minigluon.ops.masks import refusal
from minigluon.ops.subscript import ARRAY, DynamicSpan, Key, Span, spell_out


def parse(key: Any, x: Array) -> tuple[Key, list[Any]]:
    """Return `key` as the `_subscript` operator takes it, and its index arrays."""
    given = key if isinstance(key, tuple) else (key,)
    items: list[Any] = []
    indices: list[Any] = []
    masks = []
    for item in given:
        if item is None or item is Ellipsis or type(item) is int:
            items.append(item)
        elif type(item) is Size:
            items.append(live(item))
        elif isinstance(item, slice) and modes.trace is not None and _has_array_bound(item):
            items.append(DynamicSpan(modes.trace.length_of(item)))
            indices.append(item.start)
        elif isinstance(item, slice):
            items.append(Span(*map(_bound, (item.start, item.stop, item.step))))
            if items[-1].step == 0:
                raise MXNetIndexError("indexing: a slice's step must not be 0")
        elif isinstance(item, np.integer):
            items.append(int(item))
        elif isinstance(item, Array) and not _is_readable_mask(item):
            items.append(ARRAY)
            indices.append(item)
        else:
            host = _host_index(item)
            if host.dtype == boolean:
                masks.append((len(indices), host.shape))
            parts = host.nonzero() if host.dtype == boolean else [host]
            items += [ARRAY] * len(parts)
            indices += [x._constant(convert(part, int64)) for part in parts]
    for first, shape in masks:
        axes = [item for item in spell_out(tuple(items), x.shape) if item is not None]
        indexed = [at for at, item in enumerate(axes) if isinstance(item, str | DynamicSpan)]
        axis = indexed[first]
        if x.shape[axis : axis + len(shape)] != shape:
            raise MXNetIndexError(
                f"indexing: a mask of shape {shape} does not fit shape {x.shape} at axis {axis}"
            )
    return tuple(items), indices


def _is_readable_mask(array: Array) -> bool:
    return modes.trace is None and isinstance(array, StoredArray) and array._data.dtype == boolean


def _has_array_bound(part: slice) -> bool:
    """Tell whether, in the open trace, a slice has a bound whose value is not known."""
    assert modes.trace is not None
    arrays = [x for x in (part.start, part.stop, part.step) if isinstance(x, Array)]
    if not modes.trace.typed or all(map(modes.trace.is_readable, arrays)):
        return False
    for array in arrays:
        shape, dtype = array._peek()
        if dtype not in INTEGERS or any(size != 1 for size in shape):
            raise MXNetIndexError(f"indexing: slice bounds must be integers, got {array._peek()}")
    return True


def _bound(bound: Any) -> int | None:
    try:
        if is_free(bound) and isinstance(bound, int):
            return live(bound)
        return None if bound is None else operator.index(bound)
    except TypeError:
        raise MXNetIndexError(f"indexing: slice bounds must be integers, got {bound!r}") from None


def _host_index(item: Any) -> np.ndarray:
    if isinstance(item, list) and item and getattr(item[0], "_is_mask", False):
        raise refusal()
    try:
        host = np.asarray(item)
    except ValueError:  # A ragged list.
        host = np.asarray(None)
    if host.ndim == 0 or host.dtype.kind not in "biuf":
        raise MXNetIndexError(
            "indexing: an index must be an integer, a slice, None, Ellipsis, or an array or list "
            f"of numbers, got {item!r:.100}"
        )
    return host


def _has_nan(index: StoredArray) -> bool:
    return index._data.dtype in FLOATS and bool(np.isnan(index.asnumpy()).any())


def for_numpy(items: Key, indices: list[StoredArray], x: StoredArray) -> tuple[Any, ...]:
    """Return a parsed key as NumPy takes it. It always selects an array, never a scalar."""
    spell_out(items, x._data.shape)
    if indices and any(index._is_mask for index in indices):
        raise refusal()
    if indices and any(_has_nan(index) for index in indices):
        raise MXNetIndexError("indexing: an index is NaN, which is out of range")
    arrays = (convert(index._data, int64) for index in indices)
    key = [slice(*i) if isinstance(i, Span) else next(arrays) if i == ARRAY else i for i in items]
    return tuple(key if Ellipsis in items else [*key, ...])
