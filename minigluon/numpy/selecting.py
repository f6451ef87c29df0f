"""The functions of `mx.np` that choose elements by conditions, or apply a function to parts.

Where values decide the shape, NumPy finds the positions, and a lookup carries the gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigluon.base import MXNetValueError, int64
from minigluon.numpy import creation, shaping
from minigluon.numpy.arrays import asarray, call, host, into, rearranged, together
from minigluon.numpy.on_host import compute, in_place_of_numpys, where_a_gradient_is_due
from minigluon.numpy.ufuncs import choose_by


@in_place_of_numpys
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    """Take each element from the first choice whose condition holds, or else from `default`."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise MXNetValueError("select: needs conditions, and one choice for each")
    result = default
    for position in reversed(range(len(condlist))):
        result = choose_by(condlist[position], choicelist[position], result)
    return result


@where_a_gradient_is_due(np.choose)
def choose(a: Any, choices: Sequence[Any], out: Any = None, mode: str = "raise") -> Any:
    """Take each element from the choice that `a` numbers."""
    index, *options = shaping.broadcast_arrays(*together(a, *choices))
    index = compute(np.choose, index.astype(int64), list(range(len(options))), mode=mode)
    return into(out, shaping.take_along_axis(shaping.stack(options), asarray(index)[None], 0)[0])


@where_a_gradient_is_due(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    """Return the slices along `axis`, or the elements, at which `condition` holds."""
    return rearranged(asarray(a), lambda at: np.compress(host(condition), at), axis)


@where_a_gradient_is_due(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    """Return the elements at which `condition` holds."""
    return rearranged(asarray(arr), lambda at: np.extract(host(condition), at))


@where_a_gradient_is_due(np.trim_zeros)
def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    """Drop the zeros at the front ("f") and the back ("b") of a vector."""
    values = host(filt)
    if values.ndim != 1:
        raise MXNetValueError(f"trim_zeros: needs a vector for a gradient, got {values.shape}")
    start = len(values) - len(np.trim_zeros(values, "f")) if "f" in trim.lower() else 0
    return filt[start : start + len(np.trim_zeros(values, trim))].copy()


@where_a_gradient_is_due(np.partition)
def partition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    """Put the elements `kth` along `axis` in their sorted places, with the smaller ones before."""
    return shaping.take_along_axis(a, compute(np.argpartition, a, kth, axis), axis)


@where_a_gradient_is_due(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Any:
    """Apply each function, or put each number, where its condition holds. One more is "else"."""
    conditions = np.asarray(host(condlist), bool).reshape(-1, x.size)
    if len(funclist) - len(conditions) not in (0, 1):
        raise MXNetValueError(
            "piecewise: needs a function for each condition, and at most one more"
        )
    result = creation.zeros_like(x).reshape(-1)
    for chosen, piece in zip([*conditions, ~conditions.any(0)], funclist):
        if chosen.any():
            values = piece(x.reshape(-1)[chosen], *args, **kw) if callable(piece) else piece
            spread = (
                asarray(values, x.dtype, x.ctx).reshape(-1).take(chosen.cumsum() - 1, 0, "clip")
            )
            result = choose_by(chosen, spread, result)
    return result.reshape(x.shape)


@where_a_gradient_is_due(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Any:
    """Call `func1d` on each vector along `axis`, which the axes of its results replace."""
    vectors = shaping.moveaxis(arr, axis, -1)
    lead, first = vectors.shape[:-1], axis % vectors.ndim
    results = shaping.stack([func1d(vectors[at], *args, **kwargs) for at in np.ndindex(lead)])
    own = range(results.ndim - 1)
    results = results.reshape(lead + results.shape[1:])
    return shaping.moveaxis(results, [len(lead) + i for i in own], [first + i for i in own])


@where_a_gradient_is_due(np.apply_over_axes)
def apply_over_axes(func: Callable[[Any, int], Any], a: Any, axes: Any) -> Any:
    """Call `func(a, axis)` for each of `axes` in turn. An axis that it drops keeps a size of 1."""
    for axis in np.atleast_1d(axes) % a.ndim:
        result = func(a, int(axis))
        a = result if result.ndim == a.ndim else call("expand_dims", result, int(axis))
    return a
