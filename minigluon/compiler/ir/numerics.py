"""NumPy forms of the arithmetic that NumPy lacks, or leaves undefined at the edges."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from minigluon.base import FLOATS, HALVES, INTEGERS, DType, float32, int32, int64

Array = np.ndarray


def convert(x: ArrayLike, dtype: DType) -> np.ndarray:
    """Cast an array or a number, with the same result on every machine.

    Floats go to integers toward zero, saturating at the limits of int32 (of int64, for int64),
    with 0 for NaN. Integers wrap into narrower ones. The 16-bit floats go by way of float32.
    """
    source = np.asarray(x)
    if source.dtype == dtype:
        return source
    with np.errstate(all="ignore"):
        if source.dtype == object:  # A Python integer past 64 bits.
            source = source.astype(np.float64)
        if source.dtype in HALVES or dtype in HALVES:
            source = source.astype(float32)
        if source.dtype in FLOATS and dtype in INTEGERS:
            limits = np.iinfo(int64 if dtype == int64 else int32)
            edge = -float(limits.min)
            inside = np.where(np.abs(source) < edge, source, 0).astype(limits.dtype)
            source = np.where(source >= edge, limits.max, inside)
            source = np.where(np.asarray(x).astype(np.float64) <= -edge, limits.min, source)
        return source.astype(dtype)


def converter(source: DType, dtype: DType) -> Callable[[np.ndarray], np.ndarray]:
    """Return `convert` for two dtypes, for a caller that has turned NumPy's warnings off."""
    if source in HALVES or dtype in HALVES or (source in FLOATS and dtype in INTEGERS):
        return functools.partial(convert, dtype=dtype)
    return functools.partial(np.asarray, dtype=dtype)  # It gives the same, and is much quicker.


def divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Divide. Integers round toward zero, and give 0 for a divisor of 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def modulo(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the remainder with the sign of `b`, and 0 where `b` is 0."""
    return np.where(b == 0, b, np.mod(a, b))


def power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Raise to a power. For integers, a negative power rounds toward zero."""
    if a.dtype.kind == "f":
        # NumPy may take a square root instead, which differs from C's pow at -inf and at -0.
        if (b == 0.5) if b.size == 1 else (b == 0.5).any():
            a = np.where((b == 0.5) & ((a == 0) | (a == -np.inf)), np.abs(a), a)
        return np.power(a, b)
    return np.power(a, np.where(b < 0, b & 1, b)) * ((b >= 0) | (np.abs(a) == 1))


def sigmoid(x: np.ndarray) -> np.ndarray:
    return np.reciprocal(np.ones((), x.dtype) + np.exp(-x))
