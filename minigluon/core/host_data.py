"""Reading the numbers, lists and NumPy arrays that users give in place of an array."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from minigluon.base import INTEGERS, DType, MXNetError, MXNetTypeError, bfloat16
from minigluon.compiler.backend import storage
from minigluon.compiler.backend.devices import Buffer
from minigluon.core.methods import Array
from minigluon.core.stored import StoredArray
from minigluon.ops import scalars


def host_array(source: Any, dtype: DType, who: str) -> Buffer:
    """Return numbers, in whatever form they came, as NumPy data. It may share their memory.

    The data of an array on a GPU stays there.
    """
    if isinstance(source, StoredArray):
        return storage.convert(source._data, dtype)
    try:
        data = np.asarray(source)
        if data.dtype == object and source is not None and not any(x is None for x in data.flat):
            data = data.astype(np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise MXNetError(f"{who} must be numbers in a regular shape: {error}") from None
    if data.dtype.kind in "SU":
        data = _parsed(data, dtype, who)
    if data.dtype.kind not in "biuf" and data.dtype != bfloat16:
        raise MXNetTypeError(f"{who} must be real numbers, got {source!r:.100}")
    if dtype in INTEGERS and isinstance(source, int | float | list | tuple) and data.size:
        for number in (data.min(), data.max()):  # An array is cast, but numbers must not wrap.
            scalars.fill(number.item(), dtype, f"{who} has a number that")
    return storage.convert(data, dtype)


def _parsed(texts: np.ndarray, dtype: DType, who: str) -> np.ndarray:
    """Read numbers that come as text, such as the fields of a line."""
    try:
        numbers = texts.astype(np.int64 if dtype in INTEGERS else np.float64)
    except (ValueError, OverflowError) as error:
        raise MXNetTypeError(f"{who} must be real numbers: {error}") from None
    if dtype in INTEGERS and (numbers.astype(dtype) != numbers).any():
        raise MXNetError(f"{who} must be real numbers in the range of {dtype}")
    return numbers


def arrays_in(nest: Any) -> list[Array]:
    """Return the arrays in nested lists and tuples. A long row of numbers is passed quickly."""
    if isinstance(nest, Array):
        return [nest]
    if not isinstance(nest, list | tuple) or set(map(type, nest)) <= {int, float}:
        return []
    return [x for item in nest for x in arrays_in(item)]


def is_scipy_sparse(source: Any) -> bool:
    scipy = sys.modules.get("scipy.sparse")  # If it is not loaded, nobody has made such a matrix.
    return scipy is not None and scipy.issparse(source)
