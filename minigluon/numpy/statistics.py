"""The functions of `mx.np` that reduce, sort and take differences along axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigluon.base import MXNetTypeError, MXNetValueError
from minigluon.core.methods import Array
from minigluon.numpy import shaping
from minigluon.numpy.arrays import (
    as_real,
    asarray,
    call,
    into,
    is_untyped,
    refuse_unless,
    sizes,
    together,
)
from minigluon.numpy.on_host import in_place_of_numpys
from minigluon.numpy.operators import promoted
from minigluon.numpy.ufuncs import choose_by


def _reduce(how: str, a: Any, axis: Any, keepdims: bool, out: Any, **options: Any) -> Any:
    return into(out, call(f"np.{how}", asarray(a), axis=axis, keepdims=keepdims, **options))


def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    out: Any = None,
) -> Any:
    """Return the sum over `axis`, or over all. That of bools or integers is int64."""
    total = _reduce("sum", a, axis, keepdims, None, dtype=dtype)
    return into(out, total if initial is None else total + initial)


def prod(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    """Return the product over `axis`, or over all."""
    return _reduce("prod", a, axis, keepdims, out, dtype=dtype)


def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    """Return the mean over `axis`, or over all. That of integers is float32."""
    return _reduce("mean", a, axis, keepdims, out, dtype=dtype)


def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Any:
    """Return the sum of squared deviations, divided by their number less `ddof`."""
    return _reduce("var", a, axis, keepdims, out, dtype=dtype, ddof=ddof)


def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Any:
    """Return the square root of `var`."""
    return _reduce("std", a, axis, keepdims, out, dtype=dtype, ddof=ddof)


def max(a: Any, axis: Any = None, keepdims: bool = False, out: Any = None) -> Any:
    """Return the maximum over `axis`, or over all. Ties share its gradient."""
    return _reduce("max", a, axis, keepdims, out)


def min(a: Any, axis: Any = None, keepdims: bool = False, out: Any = None) -> Any:
    """Return the minimum over `axis`, or over all. Ties share its gradient."""
    return _reduce("min", a, axis, keepdims, out)


def all(a: Any, axis: Any = None, keepdims: bool = False, out: Any = None) -> Any:
    """Tell whether no element is zero."""
    return _reduce("all", a, axis, keepdims, out)


def any(a: Any, axis: Any = None, keepdims: bool = False, out: Any = None) -> Any:
    """Tell whether some element is not zero."""
    return _reduce("any", a, axis, keepdims, out)


amax, amin, product, sometrue, alltrue = max, min, prod, any, all


def argmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """Return the int64 index of the first largest element along `axis`, or of all."""
    return _reduce("argmax", a, axis, keepdims, out)


def argmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """Return the int64 index of the first smallest element along `axis`, or of all."""
    return _reduce("argmin", a, axis, keepdims, out)


def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """Return the running sums along `axis`, or of the flattened array."""
    return into(out, call("np.cumsum", asarray(a), axis, dtype))


@in_place_of_numpys
def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """Return the running products along `axis`, or of the flattened array."""
    return into(out, call("np.cumprod", asarray(a), axis, dtype))


@in_place_of_numpys
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """Return the maximum less the minimum, over `axis` or over all."""
    return into(out, max(a, axis, keepdims) - min(a, axis, keepdims))


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, out: Any = None
) -> Any:
    """Return the weighted mean and, with `returned`, the sums of the weights.

    `weights` has the shape of `a`, or lies along `axis`.
    """
    if weights is None and not returned:
        return mean(a, axis, out=out)
    a, weights = together(a, call("np.full_like", asarray(a), 1) if weights is None else weights)
    if weights.shape != a.shape:
        if np.ndim(axis) or axis is None or weights.shape != (a.shape[axis],):
            raise MXNetTypeError(
                f"average: weights {weights.shape} fit neither {a.shape} nor its axis"
            )
        weights = weights.reshape(-1, *[1] * (a.ndim - 1 - axis % a.ndim))
    weights = shaping.broadcast_to(weights, a.shape) * 1.0
    dtype = promoted([a.dtype, weights.dtype])
    wide = weights.astype(np.float64, copy=False)  # Sums and products outgrow narrower dtypes.
    total = sum(wide, axis)
    result = into(out, (sum(a * wide, axis) / total).astype(dtype, copy=False))
    return [result, total.astype(weights.dtype, copy=False)] if returned else result


def argsort(a: Any, axis: int | None = -1, kind: Any = None, order: Any = None) -> Any:
    """Return the int64 indices that sort `axis`. Every `kind` is stable."""
    refuse_unless("argsort", "order", order, None)
    return call("argsort", asarray(a), axis, dtype=np.int64)


def sort(a: Any, axis: int | None = -1, kind: Any = None, order: Any = None) -> Any:
    """Return a copy that is sorted along `axis`. Every `kind` is stable."""
    refuse_unless("sort", "order", order, None)
    return call("sort", asarray(a), axis)


def msort(a: Any) -> Any:
    """Return a copy that is sorted along axis 0."""
    return sort(a, 0)


def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = None,
    interpolation: str = "linear",
    keepdims: bool = False,
) -> Any:
    """Return the values that the fractions `q` of the elements lie below. The axes of `q` lead."""
    return into(out, quantiles(a, q, axis, interpolation, keepdims, skips_nan=False))


def quantiles(
    a: Any, q: Any, axis: Any, interpolation: str, keepdims: bool, skips_nan: bool
) -> Any:
    ways = ("linear", "lower", "higher", "midpoint", "nearest")
    refuse_unless("quantile", "interpolation", interpolation, *ways)
    a = asarray(a)
    q = asarray(q, np.float64, a.ctx)
    axes = tuple(range(a.ndim)) if axis is None else sizes(axis)
    front = shaping.moveaxis(a, axes, tuple(range(len(axes))))
    count, rest = math.prod(front.shape[: len(axes)]), front.shape[len(axes) :]
    ordered = sort(front.reshape(count, *rest), 0)  # NaN comes last.
    valid = call("np.constraint_check", (q >= 0) & (q <= 1), "q must be from 0 to 1")
    place = (q * valid).reshape(q.shape + (1,) * len(rest))
    place = place * ((sum(ordered == ordered, 0) - 1).clip(0) if skips_nan else count - 1)

    def at(index: Any) -> Any:
        if skips_nan:
            found = shaping.take_along_axis(ordered, index.reshape(q.size, *rest), 0)
        else:
            found = shaping.take(ordered, index.reshape(q.shape), 0, "clip")
        return found.reshape(q.shape + rest).astype(np.float64)

    below, above = call("np.floor", place), call("np.ceil", place)
    if interpolation in ("lower", "higher", "nearest"):
        result = at(
            {"lower": below, "higher": above, "nearest": call("np.rint", place)}[interpolation]
        )
    else:
        low, high = at(below), at(above)
        between = low + (high - low) * (place - below if interpolation == "linear" else 0.5)
        result = choose_by(call("np.isinf", low), low + high, between)  # There, `between` is NaN.
    if not skips_nan:
        result = choose_by(call("np.isnan", ordered[-1]), math.nan, result)
    result = result.astype(as_real(a).dtype)
    if keepdims:
        reduced = [each % a.ndim for each in axes]
        result = result.reshape(
            q.shape + tuple(n ** (i not in reduced) for i, n in enumerate(a.shape))
        )
    return result


def percentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = None,
    interpolation: str = "linear",
    keepdims: bool = False,
) -> Any:
    """Return the `quantile` at `q / 100`."""
    q = q.astype(np.float64) if isinstance(q, Array) else np.asarray(q)
    return quantile(a, q / 100, axis, out, overwrite_input, interpolation, keepdims)


def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = None, keepdims: bool = False
) -> Any:
    """Return the `quantile` at one half."""
    return quantile(a, 0.5, axis, out, keepdims=keepdims)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """Subtract each element from the next along `axis`, `n` times over."""
    if n < 0:
        raise MXNetValueError(f"diff: n must not be negative, got {n}")
    if n == 0:
        prepend = append = None  # As in NumPy.
    if is_untyped(a) and prepend is None and append is None:
        return call("np.diff", a, n, axis)
    x = shaping.swapaxes(a, axis, -1)
    if prepend is not None or append is not None:
        parts = together(*(part for part in (prepend, a, append) if part is not None))
        edge = (*x.shape[:-1], 1)
        x = shaping.concatenate(
            [p.swapaxes(axis, -1) if p.ndim else shaping.broadcast_to(p, edge) for p in parts], -1
        )
    for _ in range(n):
        x = x[..., 1:] - x[..., :-1]
    return shaping.swapaxes(x, axis, -1)


def trapz(y: Any, x: Any = None, dx: float = 1.0, axis: int = -1) -> Any:
    """Integrate along `axis` by trapezoids, between the points `x` or at steps of `dx`."""
    y = shaping.swapaxes(y, axis, -1) * 0.5  # Halved first, so that no sum wraps or overflows.
    if x is not None:
        x = asarray(x, ctx=y.ctx)
        dx = diff((x if x.ndim == 1 else x.swapaxes(axis, -1)).astype(np.float64))
        dx = dx.astype(promoted([x.dtype, y.dtype]))
    areas = (y[..., 1:] + y[..., :-1]) * dx
    return sum(shaping.swapaxes(areas, axis, -1), axis)


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    """Return the `diff` of the flattened array, between `to_begin` and `to_end`."""
    steps = diff(shaping.ravel(ary))
    if to_begin is None and to_end is None:
        return steps
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return shaping.concatenate([asarray(part, steps.dtype, steps.ctx) for part in parts], None)


def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    """Turn row-major numbers of elements into one index for each axis of `shape`."""
    refuse_unless("unravel_index", "order", order, "C")
    if isinstance(indices, int | np.integer):
        return np.unravel_index(indices, shape)
    rest, found = asarray(indices), []
    inside = (rest >= 0) & (rest < math.prod(sizes(shape)))
    rest = rest * call("np.constraint_check", inside, f"an index is out of range for shape {shape}")
    for length in reversed(sizes(shape)):
        found.append(rest % length)
        rest = rest // length
    return tuple(found[::-1])
