"""How far apart two arrays of a dtype may be, unless a check is told otherwise."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from minigluon.base import DType, bfloat16, float16, float32, float64

__all__ = [
    "default_atols",
    "default_dtype",
    "default_numeric_eps",
    "default_rtols",
    "effective_dtype",
    "get_atol",
    "get_etol",
    "get_rtol",
    "get_tolerance",
    "get_tols",
]

Tolerance = float | Mapping[Any, float] | None  # One for all dtypes, or one for each.

_EXACT = {np.dtype(code): 0 for code in "? i1 u1 i2 u2 i4 u4 i8 u8".split()}  # noqa: SIM905


def default_dtype() -> type:
    """Return the dtype of the arrays that these helpers make."""
    return np.float32


def default_rtols() -> dict[DType, float]:
    """Return the relative tolerance of each dtype."""
    return {bfloat16: 5e-2, float16: 1e-2, float32: 1e-4, float64: 1e-5, **_EXACT}


def default_atols() -> dict[DType, float]:
    """Return the absolute tolerance of each dtype."""
    return {bfloat16: 1e-1, float16: 1e-1, float32: 1e-3, float64: 1e-20, **_EXACT}


def default_numeric_eps() -> dict[DType, float]:
    """Return the step of finite differences for each dtype. Powers of two add exactly."""
    return {float16: 2**-6, float32: 2**-9, float64: 2**-14}


def effective_dtype(dat: Any) -> DType:
    """Return the dtype whose precision an array or a number has."""
    return np.dtype(dat.dtype) if hasattr(dat, "dtype") else np.asarray(dat).dtype


def get_tolerance(dat: Any, tol: Tolerance, default_tol: Mapping[DType, float]) -> float:
    """Return `tol` if it is a number, and else its entry, or the default, for `dat`'s dtype."""
    if tol is not None and not isinstance(tol, Mapping):
        return tol
    given = {np.dtype(dtype): value for dtype, value in (tol or {}).items()}
    return {**default_tol, **given}[effective_dtype(dat)]


def get_tols(x: Any, y: Any, rtol: Tolerance, atol: Tolerance) -> tuple[float, float]:
    """Return the relative and the absolute tolerance of the less precise of two arrays."""
    return (
        max(get_tolerance(array, rtol, default_rtols()) for array in (x, y)),
        max(get_tolerance(array, atol, default_atols()) for array in (x, y)),
    )


def get_rtol(rtol: float | None = None, dtype: Any = float64) -> float:
    """Return `rtol`, or else the relative tolerance of `dtype`."""
    return default_rtols()[np.dtype(dtype)] if rtol is None else rtol


def get_atol(atol: float | None = None, dtype: Any = float64) -> float:
    """Return `atol`, or else the absolute tolerance of `dtype`."""
    return default_atols()[np.dtype(dtype)] if atol is None else atol


def get_etol(etol: float | None = None) -> float:
    """Return the share of elements that may be wrong: `etol`, or else none."""
    return 0 if etol is None else etol
