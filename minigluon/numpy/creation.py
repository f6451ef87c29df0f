"""The functions of `mx.np` that make arrays. The dtype is float32 unless it is given."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigluon.base import MXNetTypeError, MXNetValueError, as_dtype
from minigluon.context import Context
from minigluon.core.methods import Array
from minigluon.core.ndarray import NDArray
from minigluon.numpy.arrays import array, asarray, call, into, refuse_unless, sizes, together

Place = Context | None


def zeros(shape: Any, dtype: Any = None, order: str = "C", ctx: Place = None) -> Any:
    """Return an array of zeros."""
    refuse_unless("zeros", "order", order, "C")
    return call("np.zeros", sizes(shape), dtype=dtype, ctx=ctx)


def ones(shape: Any, dtype: Any = None, order: str = "C", ctx: Place = None) -> Any:
    """Return an array of ones."""
    refuse_unless("ones", "order", order, "C")
    return call("np.ones", sizes(shape), dtype=dtype, ctx=ctx)


def empty(shape: Any, dtype: Any = None, order: str = "C", ctx: Place = None) -> Any:
    """Return an array to be filled later. It holds zeros, so that no run depends on chance."""
    refuse_unless("empty", "order", order, "C")
    return zeros(shape, dtype, ctx=ctx)


def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    ctx: Place = None,
    out: Any = None,
) -> Any:
    """Return an array of `fill_value`: a number, or an array that broadcasts to `shape`."""
    refuse_unless("full", "order", order, "C")
    if not np.isscalar(fill_value):
        return into(out, call("np.broadcast_to", asarray(fill_value, dtype, ctx), sizes(shape)))
    if isinstance(fill_value, bool | np.bool_):
        fill_value, dtype = int(fill_value), bool if dtype is None else dtype
    return into(out, call("np.full", sizes(shape), fill_value, dtype, ctx=ctx))


def zeros_like(
    a: Any, dtype: Any = None, order: str = "C", ctx: Place = None, out: Any = None
) -> Any:
    """Return zeros in the shape and, by default, the dtype and context of `a`."""
    return full_like(a, 0, dtype, order, ctx, out)


def ones_like(
    a: Any, dtype: Any = None, order: str = "C", ctx: Place = None, out: Any = None
) -> Any:
    """Return ones in the shape and, by default, the dtype and context of `a`."""
    return full_like(a, 1, dtype, order, ctx, out)


def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "C", ctx: Place = None, out: Any = None
) -> Any:
    """Return `fill_value` in the shape and, by default, the dtype and context of `a`."""
    refuse_unless("full_like", "order", order, "C")
    a = asarray(a)
    if not isinstance(fill_value, int | float):
        return full(a.shape, fill_value, dtype or a.dtype, order, ctx or a.ctx, out)
    return into(out, asarray(call("np.full_like", a, fill_value + 0, dtype), ctx=ctx))


def empty_like(
    prototype: Any, dtype: Any = None, order: str = "C", subok: bool = False, shape: Any = None
) -> Any:
    """Do as `empty`, by default in the shape, dtype and context of `prototype`."""
    refuse_unless("empty_like", "subok", subok, False)
    like = zeros_like(prototype, dtype, order)
    return like if shape is None else zeros(shape, like.dtype, ctx=like.ctx)


def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, ctx: Place = None
) -> Any:
    """Count from `start`, or from 0 if it is alone, by `step` until before `stop`."""
    if step == 0:
        raise ZeroDivisionError("arange: step must not be 0")
    return call("arange", *sizes((start, stop, step)), dtype=dtype, ctx=ctx)


def _count(who: str, name: str, given: Any) -> int:
    if not isinstance(given, int | np.integer):
        raise MXNetTypeError(f"{who}: {name} must be an integer, got {given!r:.100}")
    if given < 0:
        raise MXNetValueError(f"{who}: {name} must not be negative, got {given}")
    return int(given)


def _is_in_a_graph(x: Any) -> bool:
    """Tell whether `x` is traced or recorded, so that it must not be read as a plain number."""
    return x._is_watched() if isinstance(x, NDArray) else isinstance(x, Array)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    ctx: Place = None,
) -> Any:
    """Return `num` evenly spaced numbers between two numbers and, with `retstep`, their spacing."""
    refuse_unless("linspace", "axis", axis, 0)
    if _is_in_a_graph(start) or _is_in_a_graph(stop):
        start, stop = (asarray(x, np.float64, ctx).reshape(()) for x in together(start, stop))
        shares = call("linspace", 0, 1, num, endpoint, dtype=np.float64, ctx=start.ctx)
        result = (start * (1 - shares) + stop * shares).astype(dtype)
    else:
        start, stop = sizes((start, stop))
        result = call("linspace", start, stop, num, endpoint, dtype=dtype, ctx=ctx)
    intervals = num - bool(endpoint)
    return (result, (stop - start) / intervals if intervals > 0 else np.nan) if retstep else result


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    axis: int = 0,
    ctx: Place = None,
) -> Any:
    """Return `base` to the powers that `linspace` gives."""
    powers = linspace(start, stop, num, endpoint, False, np.float64, axis, ctx)
    return (base**powers).astype(as_dtype(dtype))


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Place = None) -> Any:
    """Return `N` rows and `M` columns with ones on diagonal `k`, and zeros elsewhere."""
    return zeros((N, 0), dtype, ctx=ctx) if M == 0 else call("eye", N, M, k, dtype=dtype, ctx=ctx)


def identity(n: int, dtype: Any = None, ctx: Place = None) -> Any:
    """Return the identity matrix of `n` rows."""
    return eye(_count("identity", "n", n), dtype=dtype, ctx=ctx)


def indices(dimensions: Any, dtype: Any = np.int32, ctx: Place = None) -> Any:
    """Return, for each axis of the shape `dimensions`, every element's index along it."""
    return array(np.indices(dimensions), np.int32 if dtype is None else dtype, ctx)


def diag_indices_from(arr: Any) -> tuple[Any, ...]:
    """Return the index of the main diagonal of an array whose axes have one size."""
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise MXNetValueError(f"diag_indices_from: needs equal axes, got shape {arr.shape}")
    return tuple(arange(arr.shape[0], dtype=np.int64, ctx=arr.ctx) for _ in arr.shape)


def genfromtxt(*args: Any, **kwargs: Any) -> Any:
    """Read a table of numbers as `numpy.genfromtxt` does, to the context `ctx`."""
    ctx = kwargs.pop("ctx", None)
    return array(np.genfromtxt(*args, **kwargs), ctx=ctx)


def copy(a: Array, out: Any = None) -> Any:
    """Return a copy."""
    return into(out, array(a))


def _window(name: str) -> Callable[..., Any]:
    def window(M: int, dtype: Any = None, ctx: Place = None) -> Any:
        return array(getattr(np, name)(M), as_dtype(dtype), ctx)

    window.__name__, window.__doc__ = name, f"Return the {name.title()} window of `M` points."
    return window


blackman, hamming, hanning = map(_window, ("blackman", "hamming", "hanning"))
