"""The special functions that NumPy lacks, on whole arrays. Each computes in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]

_CHUNK = 1 << 13  # Elements whose temporaries stay in the processor's cache.
_SLOPE = 2 / math.sqrt(math.pi)  # Of erf, at 0.
_STEPS, _ERF_END, _DEGREE = 256, 6.5, 7  # erfc is below 2^-64 from the end on.
# Stirling's series for log gamma, in 1 / x^2 from the highest power down, and where it is exact.
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_FAR = 10


def _in_float64(function: Function) -> Function:
    """Make a function of a float64 vector take any floating array, and keep its type."""

    @functools.wraps(function)
    def on_any(x: np.ndarray) -> np.ndarray:
        flat, result = np.ravel(x), np.empty(x.size, x.dtype)
        with np.errstate(all="ignore"):
            for start in range(0, x.size, _CHUNK):
                part = slice(start, start + _CHUNK)
                result[part] = function(flat[part].astype(np.float64))
        return result.reshape(x.shape)

    return on_any


@functools.cache
def _erf_tables() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return erf and erfc at each multiple of 1 / _STEPS, and erf's further Taylor coefficients."""
    points = np.arange(_ERF_END * _STEPS + 1) / _STEPS
    # Derivative n + 1 is the first one times (-1)^n H_n, where H are Hermite's polynomials.
    derivatives = np.polynomial.hermite.hermvander(-points, _DEGREE - 1).T
    derivatives = derivatives * _SLOPE * np.exp(-points * points)
    coefficients = derivatives / np.cumprod(np.arange(1, _DEGREE + 1))[:, None]
    values, complements = ([f(x) for x in points] for f in (math.erf, math.erfc))
    return np.array(values), np.array(complements), np.ascontiguousarray(coefficients)


def _erf_and_erfc(size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Expand about the nearest point of the tables, for arguments that are not negative."""
    values, complements, coefficients = _erf_tables()
    size = np.minimum(size, _ERF_END)
    nearest = np.rint(np.fmax(size, 0) * _STEPS)  # A NaN looks up 0, and lives on in the offset.
    offset, point = size - nearest / _STEPS, nearest.astype(np.intp)
    rise = np.zeros_like(size)
    for coefficient in coefficients[::-1]:
        rise += coefficient[point]
        rise *= offset
    return values[point] + rise, complements[point] - rise


@_in_float64
def erf(x: np.ndarray) -> np.ndarray:
    return np.copysign(_erf_and_erfc(np.abs(x))[0], x)


@_in_float64
def erfinv(x: np.ndarray) -> np.ndarray:
    """Improve Winitzki's estimate by Halley's method, as the kernels do."""
    size, a = np.abs(x), 0.147
    w = -np.log((1 - size) * (1 + size))
    b = 2 / (math.pi * a) - w / 2
    y = np.where(size < 0.01, size / _SLOPE, np.sqrt(np.sqrt(b * b + w / a) - b))
    for _ in range(3):
        value, complement = _erf_and_erfc(y)
        error = np.where(size < 0.5, value - size, (1 - size) - complement)
        newton = error / _SLOPE * np.exp(y * y)
        y -= newton / (1 + y * newton)
    return np.copysign(np.where(size == 1, np.inf, y), x)


def _stepped_up(size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return z >= _FAR and p, such that gamma(size) = gamma(z) / p."""
    steps = np.ceil(np.fmax(_FAR - size, 0))
    product = np.ones_like(size)
    for step in range(_FAR):
        product *= np.where(step < steps, size + step, 1)
    return size + steps, product


def _stirling_correction(z: np.ndarray) -> np.ndarray:
    return np.polyval(_STIRLING, 1 / (z * z)) / z


def _sine_of_half_turns(size: np.ndarray) -> np.ndarray:
    """Return sin(pi * size), which is exactly 0 at whole numbers."""
    whole = np.rint(size)
    return np.sin(math.pi * (size - whole)) * (1 - 2 * (whole % 2))


@_in_float64
def gamma(x: np.ndarray) -> np.ndarray:
    size = np.abs(x)
    z, product = _stepped_up(np.minimum(size, 200))  # The result has left float64 by then.
    root = z ** (z / 2 - 0.25)  # The whole power would overflow before the result does.
    rest = math.sqrt(math.tau) * np.exp(-z) * np.exp(_stirling_correction(z)) * root
    sine = _sine_of_half_turns(size)
    reflected = np.where(sine == 0, np.nan, -math.pi / sine * (product / size) / rest / root)
    result = np.where(x < 0, reflected, rest * root / product)
    result = np.where((x == np.rint(x)) & (x > 0), np.rint(result), result)  # Factorials.
    return np.where(x == 0, 1 / x, result)


@_in_float64
def lgamma(x: np.ndarray) -> np.ndarray:
    size = np.abs(x)
    z, product = _stepped_up(size)
    result = (z - 0.5) * (np.log(z) - 1) + (math.log(math.tau) - 1) / 2 + _stirling_correction(z)
    result = np.where((size == 1) | (size == 2), 0, result - np.log(product))
    sine = np.abs(_sine_of_half_turns(size))
    result = np.where(x < 0, math.log(math.pi) - np.log(sine) - np.log(size) - result, result)
    return np.where(np.isinf(x), np.inf, result)
