"""The functions of `mx.np` for sampled signals: correlation, interpolation and phases."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from minigluon.base import MXNetValueError, computing_dtype, float64, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.numpy import operators, shaping, statistics
from minigluon.numpy.arrays import as_real, asarray, call, together
from minigluon.numpy.on_host import in_place_of_numpys
from minigluon.numpy.ufuncs import choose_by
from minigluon.ops import checks
from minigluon.ops.registry import operator


def _slid(long: Value, short: Value) -> Value:
    """Return the `dot` of `short` with each part of `long`. No table of those parts is made."""

    def rule(grad: Value, result: Value, long: Value, short: Value) -> list[Value]:
        margin = short.size - 1
        return [_slid(ir.pad(grad, [(margin, margin)]), ir.flip(short, 0)), _slid(long, grad)]

    kind = ir.Type((long.size - short.size + 1,), long.dtype)
    (result,) = ir.host_call(lambda a, v: [np.correlate(a, v)], [long, short], [kind], "correlate")
    return ir.custom_gradient(result, [long, short], rule)


@operator("np.correlate")
def _correlate(a: Value, v: Value, mode: Literal["valid", "same", "full"] = "valid") -> Value:
    if (a.ndim, v.ndim) != (1, 1) or not (a.size and v.size):
        raise MXNetValueError("a and v must be vectors, and not empty")
    if a.size < v.size:
        return ir.flip(_correlate(v, a, mode), 0)
    dtype = operators.promoted([a.dtype, v.dtype])
    a, v = (ir.cast(x, computing_dtype(dtype)) for x in (a, v))
    before = {"valid": 0, "same": v.size // 2, "full": v.size - 1}[mode]
    after = v.size - 1 - before if mode == "same" else before
    return ir.cast(_slid(ir.pad(a, [(before, after)]), v), dtype)


@in_place_of_numpys
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    """Return the sums `a[k + n] * v[n]` over n. `mode` says for which shifts k, as in NumPy."""
    return call("np.correlate", *together(a, v), mode)


@in_place_of_numpys
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    """Do as `correlate`, with the shorter vector reversed."""
    long, short = sorted(shaping.atleast_1d(*together(a, v)), key=len, reverse=True)
    return correlate(long, short[::-1], mode)


@in_place_of_numpys
def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Any:
    """Return in float64 the covariances of the rows of `m` and `y`, or else of their columns."""
    parts = together(*([m] if y is None else [m, y]))
    if max(part.ndim for part in parts) > 2:
        raise MXNetValueError("cov: takes arrays of at most two axes")
    rows = shaping.vstack([(x if rowvar else x.T).astype(float64) for x in parts])
    centered = rows - rows.mean(1, keepdims=True)
    freedom = rows.shape[1] - (int(not bias) if ddof is None else ddof)
    return (centered @ centered.T / max(freedom, 0)).squeeze()


@in_place_of_numpys
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    """Return what `cov` does, divided by the standard deviations."""
    covariances = cov(x, y, rowvar)
    if not covariances.ndim:
        return covariances / covariances
    deviations = call("np.sqrt", covariances.diagonal())
    return (covariances / deviations[:, None] / deviations).clip(-1, 1)


@operator("np.count_up_to")
def _count_up_to(ordered: Value, x: Value) -> Value:
    """Return, for each of `x`, how many of the rising numbers `ordered` are not above it."""
    checks.with_axes(ordered, 1, "the points")

    def count(ordered: np.ndarray, x: np.ndarray) -> list[Any]:
        return [np.searchsorted(ordered, x, "right")]

    given = [ir.widen(each) for each in (ordered, x)]
    return ir.host_call(count, given, [ir.Type(x.shape, int64)], "searchsorted")[0]


@in_place_of_numpys
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    """Return in float64 the broken line through the points (`xp`, `fp`), at `x`. `xp` rises."""
    ctx = together(x, xp, fp)[0].ctx
    x, xp, fp = (asarray(each, float64, ctx) for each in (x, xp, fp))
    if xp.shape != fp.shape or not xp.size:
        raise MXNetValueError(f"interp: xp and fp must have one size, got {xp.shape}, {fp.shape}")
    after = call("np.count_up_to", xp, x)
    x0, f0, x1, f1 = (each.take(at, 0, "clip") for at in (after - 1, after) for each in (xp, fp))
    between = (x > x0) & (x1 > x0) | (x == x0) & (x1 > x0) & call("np.isfinite", f1 - f0)
    share = choose_by(between, x - x0, 0) / choose_by(between, x1 - x0, 1)
    result = choose_by(between, f0 * (1 - share) + f1 * share, f0)
    if left is not None:
        result = choose_by(x < xp[0], left, result)
    if right is not None:
        result = choose_by(x > xp[-1], right, result)
    return choose_by(x == x, result, math.nan)


@in_place_of_numpys
def unwrap(p: Any, discont: float | None = None, axis: int = -1) -> Any:
    """Add multiples of 2 pi, so that no step along `axis` is larger than pi, or than `discont`."""
    p = as_real(p).swapaxes(axis, -1)
    steps = statistics.diff(p.detach().astype(float64))
    wrapped = (steps + math.pi) % math.tau - math.pi
    wrapped = choose_by((wrapped == -math.pi) & (steps > 0), math.pi, wrapped)
    jumps = choose_by(abs(steps) < (math.pi if discont is None else discont), 0, wrapped - steps)
    rest = (p[..., 1:] + jumps.cumsum(-1)).astype(p.dtype)
    return shaping.concatenate([p[..., :1], rest], -1).swapaxes(axis, -1)


def _bessel_on_host(x: np.ndarray, order: int) -> np.ndarray:
    """Average `exp(x cos t) cos(order t)` around the circle, which converges geometrically."""
    if order == 0:
        return np.i0(x)
    total = np.zeros(x.shape)
    for angle in (np.arange(256) + 0.5) * (math.pi / 256):
        total += np.expm1(x * math.cos(angle)) * (math.cos(order * angle) / 256)
    return total


def _bessel(x: Value, order: int) -> Value:
    """Return the modified Bessel function of the first kind, for float64."""

    def rule(grad: Value, result: Value, x: Value) -> list[Value]:
        return [grad * (_bessel(x, abs(order - 1)) + _bessel(x, order + 1)) / 2]

    (result,) = ir.host_call(lambda x: [_bessel_on_host(x, order)], [x], [x.type], "i0")
    return ir.custom_gradient(result, [x], rule)


@operator("np.i0")
def _i0(x: Value) -> Value:
    return ir.cast(_bessel(ir.cast(x, float64), 0), operators.as_float(x).dtype)


@in_place_of_numpys
def i0(x: Any) -> Any:
    """Return the modified Bessel function of the first kind and of order 0."""
    return call("np.i0", asarray(x))
