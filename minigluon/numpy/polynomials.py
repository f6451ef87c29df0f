"""The functions of `mx.np` on polynomials, whose coefficients go from the highest power down."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigluon.base import MXNetValueError, float64
from minigluon.numpy import creation, linalg, shaping, signals, statistics
from minigluon.numpy.arrays import array, as_real, asarray, call, together
from minigluon.numpy.on_host import in_place_of_numpys, where_a_gradient_is_due
from minigluon.numpy.selecting import trim_zeros


def polyval(p: Any, x: Any) -> Any:
    """Evaluate at `x` the polynomial whose coefficients are `p`, from the highest power down."""
    p, x = together(p, x)
    result = call("np.full_like", x, 0)
    for position in range(p.shape[0]):
        result = result * x + p[position]
    return result


def _of_one_length(a1: Any, a2: Any) -> list[Any]:
    both = shaping.atleast_1d(*together(a1, a2))
    return [shaping.pad(p, (max(map(len, both)) - len(p), 0)) for p in both]


@in_place_of_numpys
def polyadd(a1: Any, a2: Any) -> Any:
    """Return the sum of two polynomials."""
    first, second = _of_one_length(a1, a2)
    return first + second


@in_place_of_numpys
def polysub(a1: Any, a2: Any) -> Any:
    """Return the difference of two polynomials."""
    first, second = _of_one_length(a1, a2)
    return first - second


@in_place_of_numpys
def polyint(p: Any, m: int = 1) -> Any:
    """Integrate a polynomial `m` times, in float64, with constants of 0."""
    if m < 0:
        raise MXNetValueError(f"polyint: m must not be negative, got {m}")
    p = asarray(p)
    for _ in range(m):
        p = shaping.pad(p / array(np.arange(len(p), 0.0, -1), ctx=p.ctx), (0, 1))
    return p


@in_place_of_numpys
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    """Return the powers 0 to `N` - 1 of a vector, as columns, by default the highest first."""
    x = asarray(x)
    if x.ndim != 1:
        raise MXNetValueError(f"vander: needs a vector, got shape {x.shape}")
    count = len(x) if N is None else N
    repeated = shaping.broadcast_to(x[:, None], (len(x), max(count - 1, 0)))
    wide = float64 if x.dtype.kind not in "biu" else None
    powers = shaping.pad(statistics.cumprod(repeated, 1, wide), [(0, 0), (1, 0)], constant_values=1)
    return powers[:, :count] if increasing else shaping.flip(powers[:, :count], 1)


@where_a_gradient_is_due(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    """Return the product of two polynomials, without their leading zeros."""
    factors = shaping.atleast_1d(*together(a1, a2))
    return signals.convolve(*(trim_zeros(p, "f") if p.any() else p[-1:] for p in factors))


@where_a_gradient_is_due(np.polydiv)
def polydiv(u: Any, v: Any) -> tuple[Any, Any]:
    """Return the quotient and the remainder of two polynomials."""
    rest, v = map(as_real, shaping.atleast_1d(*together(u, v)))
    quotient = []
    while len(rest) >= len(v):
        quotient.append(rest[0] / v[0])
        last = rest - quotient[-1] * shaping.pad(v, (0, len(rest) - len(v)))
        rest = last[1:]
    rest = rest if len(rest) else last
    while len(rest) > 1 and abs(rest[0]) <= 1e-8:  # As in NumPy.
        rest = rest[1:]
    return shaping.stack(quotient) if quotient else creation.zeros_like(rest[:1]), rest


@where_a_gradient_is_due(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    """Return the polynomial that has these roots, or a square matrix's real eigenvalues."""
    zeros = shaping.atleast_1d(as_real(seq_of_zeros))
    result = creation.ones(1, zeros.dtype, ctx=zeros.ctx)
    for zero in linalg.eigvals(zeros) if zeros.ndim == 2 else zeros:
        result = shaping.pad(result, (0, 1)) - zero * shaping.pad(result, (1, 0))
    return result


@where_a_gradient_is_due(np.roots)
def roots(p: Any) -> Any:
    """Return the roots of a polynomial. For a gradient, they must be real."""
    p = trim_zeros(as_real(p), "f")
    if len(p) < 2:
        return p[:0]
    below = creation.eye(len(p) - 1, dtype=p.dtype, ctx=p.ctx)[:-1]
    return linalg.eigvals(shaping.vstack([-p[1:] / p[0], below]))  # Its companion matrix.


@where_a_gradient_is_due(np.polyfit)
def polyfit(x: Any, y: Any, deg: int, rcond: float | None = None, *, w: Any = None) -> Any:
    """Return the polynomial of degree `deg` with the least squared error, each weighted by `w`."""
    x, y = together(x, y)
    powers, targets = vander(x.astype(float64), deg + 1), y.astype(float64).reshape(len(y), -1)
    if w is not None:
        weights = asarray(w, float64, x.ctx)[:, None]
        powers, targets = powers * weights, targets * weights
    lengths = linalg.norm(powers, axis=0).detach()  # Columns of one length are better conditioned.
    rcond = len(x) * float(np.finfo(as_real(x).dtype).eps) if rcond is None else rcond
    fitted = linalg.pinv(powers / lengths, rcond) @ targets / lengths[:, None]
    return fitted.reshape(deg + 1, *y.shape[1:])
