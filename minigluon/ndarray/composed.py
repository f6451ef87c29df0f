"""Functions of `nd` that are a few operator calls, rather than one."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from minigluon.base import MXNetError, MXNetTypeError, NeedsValues
from minigluon.core import creation
from minigluon.core.dispatch import invoke
from minigluon.core.internals import type_of
from minigluon.core.methods import Array
from minigluon.core.modes import modes


def _check_arrays(who: str, named: dict[str, Any]) -> None:
    for name, given in named.items():
        if not isinstance(given, Array):
            raise MXNetTypeError(f"{who}: {name} must be an NDArray, got {type(given).__name__}")


def warn_of_a_range_beside_edges(range: Any) -> None:
    """MXNet and NumPy ignore it in silence, so programs that give both must still run."""
    if range is not None:
        warnings.warn("histogram: range has no effect, since bins gives the edges", stacklevel=3)


def histogram(a: Any, bins: Any = 10, range: Any = None, **options: Any) -> Any:
    """Return the counts of `a` in each bin, and the bins' edges.

    `bins` is an array of edges, or a number of equal bins over `range`, by default that of `a`.
    Edges take the place of `range`, which then draws a warning.
    """
    if isinstance(bins, Array):
        warn_of_a_range_beside_edges(range)
        return invoke("_histogram", a, bins, **options)
    return invoke("_histogram", a, bin_cnt=bins, range=range, **options)


def onehot_encode(indices: Any, out: Any) -> Any:
    """Write `one_hot(indices)` into the matrix `out`, and return it."""
    _check_arrays("onehot_encode", {"out": out})
    return invoke("one_hot", indices, out.shape[-1], dtype=out.dtype, out=out)


def reset_arrays(*data: Any, num_arrays: int | None = None) -> None:
    """Fill each array with zeros."""
    _check_arrays("reset_arrays", {f"data[{i}]": x for i, x in enumerate(data)})
    if num_arrays not in (None, len(data)):
        raise MXNetError(
            f"reset_arrays: needs num_arrays={num_arrays} arrays, got {len(data)} arguments"
        )
    for array in data:
        array[:] = 0


def boolean_mask(data: Any, index: Any, axis: int = 0) -> Any:
    """Return the slices along `axis` where the vector `index` is not zero.

    The result's shape depends on values, so a hybridized block that calls this runs imperatively.
    """
    if modes.trace is not None:
        raise NeedsValues("boolean_mask: its shape depends on values, which a graph cannot hold")
    _check_arrays("boolean_mask", {"data": data, "index": index})
    if not -data.ndim <= axis < data.ndim or index.shape != (data.shape[axis],):
        raise MXNetError(
            f"boolean_mask: index must have one element for each slice along axis {axis} of "
            f"{type_of(data)}, got {type_of(index)}"
        )
    kept = creation.array(np.flatnonzero(index.asnumpy()), data.context, "int64")
    return invoke("take", data, kept, axis=axis)


def rand_zipfian(true_classes: Any, num_sampled: int, range_max: int, ctx: Any = None) -> Any:
    """Draw log-uniform classes below `range_max`, with replacement.

    Return them, and how often each of `true_classes` and each of them is expected to be drawn.
    """
    _check_arrays("rand_zipfian", {"true_classes": true_classes})
    if not range_max >= 1:
        raise MXNetError(f"rand_zipfian: range_max must be at least 1, got {range_max}")
    span = math.log(range_max + 1)
    logs = invoke("random.uniform", 0, span, shape=(num_sampled,), dtype="float64", ctx=ctx)
    sampled = logs.expm1().astype("int64") % range_max
    true_classes = true_classes if ctx is None else true_classes.as_in_context(ctx)
    expected = (
        (1 / (classes.astype("float64") + 1)).log1p() * (num_sampled / span)
        for classes in (true_classes, sampled)
    )
    return sampled, *expected
