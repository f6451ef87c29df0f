"""The functions of `mx.np` that NumPy itself computes, on copies. They cannot be traced.

That is so where the shape of a result depends on values, and for the rarely used.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from minigluon.base import DTYPES, FLOATS, MXNetError, NeedsValues
from minigluon.compiler.backend import storage
from minigluon.context import Context
from minigluon.core.internals import buffer_of
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.tracing.nesting import flatten
from minigluon.ndarray.composed import warn_of_a_range_beside_edges
from minigluon.numpy.arrays import Unsupported, array, asarray, call, host, refuse_unless
from minigluon.numpy.ufuncs import FUNCTIONS, choose_by

BORROWED = """
allclose argpartition argwhere array_equal array_equiv count_nonzero digitize flatnonzero
histogram2d histogram_bin_edges histogramdd intersect1d isclose isin ix_ lexsort min_scalar_type
nanargmax nanargmin packbits promote_types result_type searchsorted setdiff1d setxor1d signbit
spacing tril_indices_from triu_indices_from union1d unpackbits
"""

Function = Callable[..., Any]


# These write to their first argument. "at" is the method of ufuncs.
_IN_PLACE = ("at", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask")


def _back(result: Any, ctx: Context | None) -> Any:
    if isinstance(result, list | tuple):
        items = [_back(item, ctx) for item in result]
        return items if isinstance(result, list) else tuple(items)
    ours = isinstance(result, np.ndarray) and (
        result.dtype.name in DTYPES or result.dtype.kind in "iu"
    )
    return array(result, ctx=ctx) if ours else result


def compute(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call one of NumPy's functions on copies of the arrays among the arguments."""
    arrays = _arrays_in(args, kwargs)
    name = getattr(function, "__name__", "the function")
    if not all(isinstance(x, NDArray) for x in arrays):
        raise NeedsValues(f"{name}: needs the values of its arrays, which a graph does not have")
    if kwargs.get("out") is not None:
        raise MXNetError(f"{name}: takes no out, since NumPy computes it on copies")
    copies = host(args)
    result = function(*copies, **{key: host(given) for key, given in kwargs.items()})
    writes = name in _IN_PLACE and bool(args) and isinstance(args[0], NDArray)
    results = copies[:1] if writes else result if isinstance(result, list | tuple) else [result]
    real = any(getattr(x, "dtype", None) in FLOATS for x in results)
    if real and modes.recording and any(x._is_watched() for x in arrays):
        raise MXNetError(f"{name}: has no gradient. Call it on x.detach(), or outside record().")
    if writes:
        args[0][...] = array(copies[0], ctx=args[0].ctx)
    return _back(result, arrays[0].ctx if arrays else None)


def borrowed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return one of NumPy's functions as `mx.np` offers it."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return compute(function, *args, **kwargs)

    wrapper.__name__ = wrapper.__qualname__ = function.__name__
    wrapper.__doc__ = f"Call NumPy's `{function.__name__}`. It has no gradient, and no trace."
    return wrapper


def _arrays_in(args: Any, kwargs: Any) -> list[Any]:
    arrays: list[Any] = []
    flatten((args, kwargs), arrays)
    return arrays


def _with_fallback(
    ours: Function, theirs: Function, suits: Callable[[list[Any]], bool]
) -> Function:
    """Return a function that calls `ours` if it `suits` the arrays and has the options given."""
    signature = inspect.signature(ours)

    @functools.wraps(ours)
    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            return compute(theirs, *args, **kwargs)
        if suits(_arrays_in(args, kwargs)):
            with contextlib.suppress(Unsupported):
                return ours(*args, **kwargs)
        return compute(theirs, *args, **kwargs)

    return function


def in_place_of_numpys(ours: Function) -> Function:
    """Mark a function that leaves NumPy's rarer options, and calls with no array, to NumPy's."""
    return _with_fallback(ours, getattr(np, ours.__name__), bool)


def where_a_gradient_is_due(theirs: Function) -> Callable[[Function], Function]:
    """Mark a function that needs values. It runs only for a gradient, since NumPy's is quicker."""
    return lambda ours: _with_fallback(ours, theirs, _are_recorded)


def _are_recorded(arrays: list[Any]) -> bool:
    return modes.trace is None and any(isinstance(x, NDArray) and x._is_watched() for x in arrays)


@where_a_gradient_is_due(np.frexp)
def frexp(x: Any) -> tuple[Any, Any]:
    """Return m and the int32 e for which `x` is `m * 2**e`, with `abs(m)` from 0.5 to below 1."""
    exponents = asarray(compute(np.frexp, x.detach())[1], ctx=x.ctx)
    return FUNCTIONS["ldexp"](x, -exponents), exponents


def _constant(x: Any) -> Any:
    return asarray(x).detach()


def nonzero(a: Any) -> tuple[Any, ...]:
    """Return the indices of the elements that are not zero, as one int64 array for each axis."""
    return compute(np.nonzero, asarray(a).reshape(asarray(a).shape or -1))


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """Take `x` where `condition` is not zero, and `y` elsewhere. Without them, it is `nonzero`."""
    if x is None and y is None:
        return nonzero(condition)
    if np.isscalar(condition) and isinstance(x if condition else y, Array):
        return x if condition else y
    return choose_by(condition, x, y)


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """Return the sorted distinct elements, or slices along `axis`, and what else is asked for.

    The gradient goes to the first of equal elements.
    """
    ar = asarray(ar)
    _, first, inverse, counts = compute(np.unique, ar.detach(), True, True, True, axis)
    found = call("np.take", ar.reshape(-1) if axis is None else ar, first, axis or 0)
    inverse = inverse.reshape(-1)  # Its shape has changed between versions of NumPy.
    options = (return_index, first), (return_inverse, inverse), (return_counts, counts)
    extras = [extra for wanted, extra in options if wanted]
    return (found, *extras) if extras else found


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    """Count each integer from 0 on, or add up its `weights`.

    The result has the dtype of `weights`, or else of `x`, widened if that has under 32 bits.
    """
    x = asarray(x)
    plain = weights.detach() if isinstance(weights, Array) else weights
    counts = compute(np.bincount, x.astype(np.int64), plain, minlength)
    if _are_recorded([weights]) and x.size:
        counts = call("np.add_at", weights, x, len(counts))
    dtype = x.dtype if weights is None else asarray(weights).dtype
    if dtype.itemsize < 4:
        dtype = np.float32 if dtype in FLOATS else np.int64
    return counts.astype(dtype)


def histogram(
    a: Any,
    bins: Any = 10,
    range: Any = None,
    normed: Any = None,
    weights: Any = None,
    density: Any = None,
) -> list[Any]:
    """Return the count in each bin, and the bins' edges."""
    refuse_unless("histogram", "normed", normed, None, False)
    if not np.isscalar(bins) and getattr(bins, "ndim", 1) > 0:
        warn_of_a_range_beside_edges(range)
    return list(compute(np.histogram, _constant(a), bins, range, density=density, weights=weights))


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    """Do as `isin`, on the flattened `ar1`."""
    return compute(np.isin, asarray(ar1).reshape(-1), ar2, assume_unique, invert)


def shares_memory(a: Any, b: Any, max_work: Any = None) -> bool:
    """Tell whether writing to one array can change the other. `max_work` is only a hint."""
    return may_share_memory(a, b) and (
        not a.ctx.device.is_host or np.shares_memory(buffer_of(a), buffer_of(b))
    )


def may_share_memory(a: Any, b: Any, max_work: Any = None) -> bool:
    """Tell whether the memory of two arrays overlaps, going by its bounds."""
    return (
        isinstance(a, NDArray)
        and isinstance(b, NDArray)
        and storage.overlap(buffer_of(a), buffer_of(b))
    )
