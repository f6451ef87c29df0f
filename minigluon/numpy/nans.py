"""The functions of `mx.np` that reduce along axes and leave NaN out. It gets a gradient of 0."""

from __future__ import annotations

import math
from typing import Any

from minigluon.base import float64
from minigluon.numpy import statistics
from minigluon.numpy.arrays import as_real, asarray, call, into
from minigluon.numpy.on_host import in_place_of_numpys
from minigluon.numpy.ufuncs import choose_by


def _filled(a: Any, fill: float) -> Any:
    return choose_by(call("np.isnan", asarray(a)), fill, a)


def _count(a: Any, axis: Any, keepdims: bool) -> Any:
    return (a == a).sum(axis, keepdims=keepdims)


@in_place_of_numpys
def nansum(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    """Do as `sum`, with 0 for NaN."""
    return statistics.sum(_filled(a, 0), axis, dtype, keepdims, out=out)


@in_place_of_numpys
def nanprod(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    """Do as `prod`, with 1 for NaN."""
    return statistics.prod(_filled(a, 1), axis, dtype, out, keepdims)


@in_place_of_numpys
def nancumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """Do as `cumsum`, with 0 for NaN."""
    return statistics.cumsum(_filled(a, 0), axis, dtype, out)


@in_place_of_numpys
def nancumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """Do as `cumprod`, with 1 for NaN."""
    return statistics.cumprod(_filled(a, 1), axis, dtype, out)


@in_place_of_numpys
def nanmax(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """Return the largest element that is not NaN, or NaN if there is none."""
    return into(out, _extreme("max", -math.inf, asarray(a), axis, keepdims))


@in_place_of_numpys
def nanmin(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    """Return the smallest element that is not NaN, or NaN if there is none."""
    return into(out, _extreme("min", math.inf, asarray(a), axis, keepdims))


def _extreme(how: str, fill: float, a: Any, axis: Any, keepdims: bool) -> Any:
    if a.dtype.kind in "biu":
        return getattr(a, how)(axis, keepdims=keepdims)
    found = getattr(_filled(a, fill), how)(axis, keepdims=keepdims)
    return choose_by(_count(a, axis, keepdims), found, math.nan)


@in_place_of_numpys
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    """Return the mean of the elements that are not NaN."""
    a = asarray(a)
    mean = nansum(a, axis, float64, keepdims=keepdims) / _count(a, axis, keepdims)
    return into(out, mean.astype(dtype or as_real(a).dtype))


@in_place_of_numpys
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Any:
    """Do as `var`, on the elements that are not NaN."""
    a = asarray(a)
    centered = choose_by(a == a, a.astype(float64) - nanmean(a, axis, float64, keepdims=True), 0)
    freedom = _count(a, axis, keepdims) - ddof
    variance = (centered * centered).sum(axis, keepdims=keepdims) / freedom.clip(1)
    return into(out, choose_by(freedom > 0, variance, math.nan).astype(dtype or as_real(a).dtype))


@in_place_of_numpys
def nanstd(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Any:
    """Return the square root of `nanvar`."""
    root = call("np.linalg.root", nanvar(a, axis, float64, None, ddof, keepdims), 2)
    return into(out, root.astype(dtype or as_real(a).dtype))


@in_place_of_numpys
def nanquantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = None,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """Do as `quantile`, on the elements that are not NaN."""
    return into(out, statistics.quantiles(a, q, axis, method, keepdims, skips_nan=True))


@in_place_of_numpys
def nanpercentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = None,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """Return the `nanquantile` at `q / 100`."""
    share = asarray(q, float64, asarray(a).ctx) / 100
    return nanquantile(a, share, axis, out, overwrite_input, method, keepdims)


@in_place_of_numpys
def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = None, keepdims: bool = False
) -> Any:
    """Return the `nanquantile` at one half."""
    return nanquantile(a, 0.5, axis, out, keepdims=keepdims)
