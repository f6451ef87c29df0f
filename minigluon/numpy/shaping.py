"""The functions of `mx.np` that reshape, join, split and reorder."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigluon.base import FLOATS, MXNetValueError
from minigluon.compiler import ir
from minigluon.compiler.sizes import in_example, is_free, mapped
from minigluon.core.host_data import arrays_in
from minigluon.core.methods import Array
from minigluon.core.ndarray import NDArray
from minigluon.numpy import compounds  # noqa: F401 (it fills the table)
from minigluon.numpy.arrays import (
    array,
    asarray,
    call,
    host,
    into,
    is_untyped,
    length_of,
    rearranged,
    refuse_unless,
    sizes,
    together,
)
from minigluon.numpy.ufuncs import choose_by

_PAD_MODES = "constant edge reflect symmetric wrap"


def shape(a: Any) -> tuple[int, ...]:
    """Return the size of each axis."""
    return a.shape if isinstance(a, Array) else np.shape(a)


def ndim(a: Any) -> int:
    """Return the number of axes."""
    return a.ndim if isinstance(a, Array) else np.ndim(a)


def size(a: Any, axis: int | None = None) -> int:
    """Return the number of elements, or the size of `axis`."""
    return math.prod(shape(a)) if axis is None else shape(a)[axis]


def reshape(a: Any, newshape: Any, order: str = "C", out: Any = None) -> Any:
    """Return the elements in a new shape, where one size may be -1. The result is a copy."""
    refuse_unless("reshape", "order", order, "C")
    return into(out, call("np.reshape", asarray(a), sizes(newshape)))


def ravel(x: Any, order: str = "C") -> Any:
    """Return the elements along one axis."""
    return reshape(x, -1, order)


def transpose(a: Any, axes: Any = None) -> Any:
    """Make axis `axes[i]` the axis `i`. By default, reverse the axes."""
    return call("np.transpose", asarray(a), axes)


def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    """Exchange two axes."""
    return call("np.SwapAxis", asarray(a), axis1, axis2)


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    """Move the axes `source` to the places `destination`. The others keep their order."""
    return call("np.moveaxis", asarray(a), source, destination)


def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    """Move `axis` to just before the one that is now `start`."""
    a = asarray(a)
    length_of(a, axis)
    axis, start = axis % a.ndim, start + a.ndim if start < 0 else start
    if not 0 <= start <= a.ndim:
        raise MXNetValueError(f"rollaxis: start is out of range for shape {a.shape}")
    return moveaxis(a, axis, start - 1 if axis < start else start)


def expand_dims(a: Any, axis: int) -> Any:
    """Insert an axis of size 1."""
    return call("expand_dims", asarray(a), axis)


def squeeze(a: Any, axis: Any = None, out: Any = None) -> Any:
    """Remove the axes `axis`, which have size 1, or all axes of that size."""
    return into(out, call("np.squeeze", asarray(a), axis))


def broadcast_to(array: Any, shape: Any) -> Any:
    """Repeat an array to fill `shape`, in which -2 keeps an axis's size. The result is a copy."""
    return call("np.broadcast_to", asarray(array), sizes(shape))


def broadcast_arrays(*args: Any) -> list[Any]:
    """Broadcast arrays to their common shape."""
    common = ir.broadcast_shapes(*map(shape, args))
    return [broadcast_to(x, common) for x in together(*args)]


def _at_least(count: int, arrays: Sequence[Any]) -> list[Any]:
    results = []
    for x in together(*arrays):
        if is_untyped(x):
            x = call(f"np.atleast_{count}d", x)
        else:
            while x.ndim < count:
                x = expand_dims(x, 2 if x.ndim == 2 else 0)
        results.append(x)
    return results


def _one_or_all(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else arrays


def atleast_1d(*arys: Any) -> Any:
    """Give each array at least one axis."""
    return _one_or_all(_at_least(1, arys))


def atleast_2d(*arys: Any) -> Any:
    """Give each array at least two axes, by adding leading ones."""
    return _one_or_all(_at_least(2, arys))


def atleast_3d(*arys: Any) -> Any:
    """Give each array at least three axes: (n,) becomes (1, n, 1), and (m, n) becomes (m, n, 1)."""
    return _one_or_all(_at_least(3, arys))


def meshgrid(*xi: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> list[Any]:
    """Lay each vector along an axis of its own, and broadcast them unless `sparse`."""
    if indexing not in ("xy", "ij"):
        raise MXNetValueError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = [
        reshape(x, [-1 if i == axis else 1 for i in sorted(axes)]) for x, axis in zip(xi, axes)
    ]
    return grids if sparse else broadcast_arrays(*grids)


# Joining and splitting


def concatenate(seq: Any, axis: int | None = 0, out: Any = None) -> Any:
    """Join arrays along `axis` or, if that is None, after flattening them."""
    return into(out, call("np.concatenate", *together(*seq), axis=axis))


def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    """Return `concatenate([arr, values], axis)`."""
    return concatenate([arr, values], axis)


def stack(arrays: Any, axis: int = 0, out: Any = None) -> Any:
    """Join arrays of one shape along a new axis."""
    return into(out, call("np.stack", *together(*arrays), axis=axis))


def _lack_shapes(arrays: Any) -> bool:
    return isinstance(arrays, Sequence) and any(map(is_untyped, arrays))


def vstack(arrays: Any, out: Any = None) -> Any:
    """Join arrays along axis 0, with vectors as rows."""
    if _lack_shapes(arrays):
        return into(out, call("np.vstack", *arrays))
    return concatenate(_at_least(2, arrays), 0, out)


row_stack = vstack


def hstack(arrays: Any) -> Any:
    """Join vectors end to end, and other arrays along axis 1."""
    if _lack_shapes(arrays):
        return call("np.hstack", *arrays)
    arrays = _at_least(1, arrays)
    return concatenate(arrays, int(bool(arrays) and arrays[0].ndim > 1))


def dstack(arrays: Any) -> Any:
    """Join arrays along axis 2, after `atleast_3d`."""
    if _lack_shapes(arrays):
        return call("np.dstack", *arrays)
    return concatenate(_at_least(3, arrays), 2)


def column_stack(tup: Any) -> Any:
    """Join arrays along axis 1, with vectors as columns."""
    if _lack_shapes(tup):
        return call("np.column_stack", *tup)
    return concatenate([x if x.ndim > 1 else reshape(x, (-1, 1)) for x in together(*tup)], 1)


def _is_a_list(numbers: Any) -> bool:
    return np.ndim(mapped(in_example, numbers)) > 0


def _as_int(number: Any) -> int:
    """Do as `int`, but leave a free size free."""
    return number if is_free(number) and isinstance(number, int) else int(number)


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Cut `axis` into a number of equal parts, or before each of a list of indices."""
    cuts = host(indices_or_sections)
    if _is_a_list(cuts):
        return array_split(ary, cuts, axis)
    if isinstance(ary, NDArray) and cuts > 0 and length_of(ary, axis) % cuts:
        raise MXNetValueError(f"split: axis {axis} of {ary.shape} has no {cuts} equal parts")
    parts = call("split_v2", asarray(ary), int(cuts), axis)
    return [parts] if cuts == 1 else list(parts)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Do as `split`, but where the parts cannot be equal, make the first ones longer by one."""
    ary, cuts = asarray(ary), host(indices_or_sections)
    if not _is_a_list(cuts):
        if cuts < 1:
            raise MXNetValueError(f"array_split: needs at least one part, got {cuts}")
        length, longer = divmod(length_of(ary, axis), int(cuts))
        cuts = [part * length + min(part, longer) for part in range(1, int(cuts))]
    whole = (slice(None),) * (axis if axis >= 0 else -1 - axis)
    parts = (slice(*ends) for ends in itertools.pairwise([0, *map(_as_int, cuts), None]))
    return [ary[(*whole, part) if axis >= 0 else (..., part, *whole)].copy() for part in parts]


def _with_axes(who: str, a: Any, least: int) -> Any:
    if not is_untyped(a) and ndim(a) < least:
        raise MXNetValueError(f"{who}: needs at least {least} axes, got shape {shape(a)}")
    return asarray(a)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """Split along axis 1, or a vector along its only one. A `sym.var` must not be a vector."""
    ary = _with_axes("hsplit", ary, 1)
    return split(ary, indices_or_sections, int(is_untyped(ary) or ary.ndim > 1))


def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """Split along axis 0."""
    return split(_with_axes("vsplit", ary, 2), indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """Split along axis 2."""
    return split(_with_axes("dsplit", ary, 3), indices_or_sections, 2)


# Repeating and reordering


def tile(A: Any, reps: Any) -> Any:
    """Repeat the whole array `reps[i]` times along each axis, counted from the right."""
    return call("np.tile", asarray(A), sizes(reps))


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    """Repeat each element along `axis`, or the flattened array, by one count or one for each."""
    counts = host(repeats)
    if not _is_a_list(counts):
        return call("np.repeat", asarray(a), _as_int(counts), axis)
    return rearranged(asarray(a), lambda at: np.repeat(at, np.asarray(counts, int)), axis)


def resize(a: Any, new_shape: Any) -> Any:
    """Fill `new_shape` with the elements, over and over."""
    a = asarray(a)
    if not a.size:
        return broadcast_to(a.sum(dtype=a.dtype), new_shape)
    return rearranged(a, lambda at: np.resize(at, new_shape))


def flip(m: Any, axis: Any = None, out: Any = None) -> Any:
    """Reverse the order along the axes `axis`, or along all."""
    return into(out, call("np.flip", asarray(m), axis))


def flipud(m: Any) -> Any:
    """Reverse the order along axis 0."""
    return flip(m, 0)


def fliplr(m: Any) -> Any:
    """Reverse the order along axis 1."""
    return flip(m, 1)


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    """Turn by `k` quarters, from the first of two axes toward the second."""
    return call("np.rot90", asarray(m), k, axes)


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """Shift the elements around, along the axes `axis` or through the flattened array."""
    a = asarray(a)
    if is_untyped(a):
        return call("np.roll", a, shift, axis)
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    shifts = sizes(shift)
    for which, each in np.broadcast(range(len(shifts)), sizes(axis)):
        cut = -_as_int(shifts[which]) % max(length_of(a, each), 1)
        whole = (slice(None),) * (each % a.ndim)
        a = concatenate([a[(*whole, slice(cut, None))], a[(*whole, slice(cut))]], int(each))
    return a


def _positions(obj: Any) -> Any:
    if isinstance(obj, slice):
        return obj
    obj = np.asarray(host(obj))
    return obj if obj.dtype == bool else obj.astype(np.int64)


def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    """Leave out the places `obj` along `axis`, or of the flattened array."""
    return rearranged(asarray(arr), lambda at: np.delete(at, _positions(obj)), axis)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """Put `values` before the places `obj` along `axis`, or of the flattened array."""
    arr = asarray(arr)
    values = asarray(values, arr.dtype, arr.ctx)
    old = np.arange(arr.size).reshape(arr.shape)
    new = np.arange(values.size).reshape(values.shape) + arr.size
    return rearranged(append(arr, values), lambda _: np.insert(old, _positions(obj), new, axis))


def pad(x: Any, pad_width: Any = None, mode: str = "constant", **kwargs: Any) -> Any:
    """Surround an array with `constant_values`, or by one of NumPy's modes that need no option.

    Those are "edge", "reflect", "symmetric", "wrap", "maximum", "minimum" and "mean".
    """
    x, fills = asarray(x), kwargs.pop("constant_values", 0) if mode == "constant" else 0
    refuse_unless("pad", "reflect_type", kwargs.pop("reflect_type", "even"), "even")
    refuse_unless("pad", "stat_length", kwargs.pop("stat_length", None), None)
    statistics = {"maximum": "max", "minimum": "min", "mean": "mean"}
    refuse_unless("pad", "mode", mode, *_PAD_MODES.split(), *statistics)
    widths = np.asarray(pad_width)
    if kwargs or widths.dtype.kind not in "iu" or (widths < 0).any():
        raise MXNetValueError(f"pad: cannot pad by {pad_width} with the options {kwargs}")
    if is_untyped(x):
        rows = np.atleast_2d(widths)
        value = {"constant_value": fills} if mode == "constant" else {}
        return call("np.pad", x, np.broadcast_to(rows, (len(rows), 2)).tolist(), mode, **value)
    if arrays_in(fills):  # They keep their gradient.
        fills = broadcast_to(asarray(fills, x.dtype, x.ctx), (x.ndim, 2))
    else:
        fills = np.broadcast_to(fills, (x.ndim, 2)).tolist()
    for axis, (width, fill) in enumerate(zip(np.broadcast_to(widths, (x.ndim, 2)).tolist(), fills)):
        if mode != "constant" and mode not in statistics:
            x = rearranged(x, lambda at, width=width: np.pad(at, width, mode), axis)  # type: ignore[misc,call-overload]
        elif any(width):
            if mode in statistics:
                exact = {"dtype": np.float64} if mode == "mean" else {}
                summary = getattr(x, statistics[mode])(axis, keepdims=True, **exact)
                fill = [summary if x.dtype in FLOATS else round(summary)] * 2
            before, after = (
                broadcast_to(
                    array(each, x.dtype, x.ctx), (*x.shape[:axis], n, *x.shape[axis + 1 :])
                )
                for each, n in zip(fill, width)
            )
            x = concatenate([before, x, after], axis)
    return x.copy()


def take(
    a: Any, indices: Any, axis: int | None = None, mode: str = "raise", out: Any = None
) -> Any:
    """Take the slices at `indices` along `axis`, or the elements of the flattened array."""
    a = asarray(a)
    indices = indices if isinstance(indices, Array) else array(indices, np.int64, a.ctx)
    return into(out, call("np.take", ravel(a) if axis is None else a, indices, axis, mode))


def take_along_axis(arr: Any, indices: Any, axis: int | None) -> Any:
    """Look each of `indices` up along `axis`. On the other axes, the two arrays broadcast."""
    arr, indices = together(arr, indices)
    return call("np.take_along_axis", ravel(arr) if axis is None else arr, indices, axis or 0)


# Diagonals


def tril(m: Any, k: int = 0) -> Any:
    """Put zeros above diagonal `k` of the last two axes."""
    return call("np.tril", asarray(m), k)


def triu(m: Any, k: int = 0) -> Any:
    """Put zeros below diagonal `k` of the last two axes."""
    m = asarray(m)
    return choose_by(tril(call("np.full_like", m, 1), k - 1), False, m)


def diag(array: Any, k: int = 0) -> Any:
    """Lay a vector on diagonal `k` of a square of zeros, or take that diagonal from a matrix."""
    if not is_untyped(array) and ndim(array) not in (1, 2):
        raise MXNetValueError(f"diag: needs a vector or a matrix, got shape {shape(array)}")
    return call("diag", asarray(array), k)


def diagflat(array: Any, k: int = 0) -> Any:
    """Lay all the elements on diagonal `k` of a square of zeros."""
    return call("diag", ravel(array), k)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """Replace two axes by their diagonal `offset`, which becomes the last axis."""
    return call("diag", _with_axes("diagonal", a, 2), offset, axis1, axis2)


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, out: Any = None) -> Any:
    """Return the sum along a `diagonal`."""
    return into(out, diagonal(a, offset, axis1, axis2).sum(-1))
