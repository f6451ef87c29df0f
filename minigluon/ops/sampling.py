"""Random operators. A parameter may be an array: each of its elements then gets `shape` samples.

No gradient flows from a sample to its parameters.
"""

from __future__ import annotations

import math

import numpy as np

from minigluon.base import (
    INTEGERS,
    DType,
    MXNetError,
    Shape,
    computing_dtype,
    float32,
    float64,
    int32,
    int64,
)
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.compiler.ir.value import as_value, check_shape
from minigluon.ops import checks
from minigluon.ops.indexing import look_up
from minigluon.ops.reductions import holds_indices, index_dtype
from minigluon.ops.registry import operator
from minigluon.ops.scope import Scope

_FEW = 32  # Up to so many classes, or draws from each row, a draw may look at every class.


def _long_bits(scope: Scope, shape: Shape) -> Value:
    """Return int64 numbers with 63 random bits."""
    high, low = (ir.cast(scope.random_bits(shape), int64) for _ in range(2))
    return (high & 2**31 - 1) * 2**32 + (low & 2**32 - 1)


def unit_uniform(scope: Scope, shape: Shape, dtype: DType) -> Value:
    """Draw from [0, 1) with as many bits as float32 or float64 holds, so that none rounds to 1."""
    if dtype == float64:
        return ir.cast(_long_bits(scope, shape) & 2**53 - 1, dtype) * 2.0**-53
    return ir.cast(scope.random_bits(shape) & 2**24 - 1, dtype) * 2.0**-24


def between(low: Value, high: Value, share: Value, dtype: DType) -> Value:
    """Return the point at `share` of the way from `low` to `high`. In `dtype`, it is not `high`."""
    half = low * 0.5 + (high * 0.5 - low * 0.5) * share  # `high - low` could overflow.
    sample = ir.cast(half * 2, dtype)
    # Rounding takes half a step from the first value and gives it to `high`. Give it back.
    bound = apply("minimum", high, ir.widen(ir.cast(high, dtype)))
    return ir.where((ir.widen(sample) >= bound) & (low < high), ir.cast(low, dtype), sample)


def _unit_exponential(scope: Scope, shape: Shape, dtype: DType) -> Value:
    return 0 - apply("log", 1 - unit_uniform(scope, shape, dtype))


def spread_parameters(
    shape: Shape, dtype: DType, *given: Value | float
) -> tuple[Shape, list[Value]]:
    """Return the shape of all samples, and the parameters in the dtype to compute them in."""
    check_shape(shape)
    wide = computing_dtype(checks.floating_dtype(dtype))
    values = [ir.stop_gradient(ir.cast(as_value(x, wide), wide)) for x in given]
    whole = (*ir.broadcast_shapes(*(x.shape for x in values)), *shape)
    return whole, [ir.reshape(x, (*x.shape, *(1 for _ in shape))) for x in values]


def _not_negative(x: Value, name: str) -> Value:
    return ir.require(x, x >= 0, f"{name} must not be negative", MXNetError)


@operator("random.uniform", "random_uniform", "uniform")
def uniform(
    low: Value | float = 0,
    high: Value | float = 1,
    shape: tuple[int, ...] = (),
    dtype: DType = float32,
    *,
    scope: Scope,
) -> Value:
    """Draw evenly from `low` until below `high`. No sample rounds up to `high`, in any dtype."""
    shape, (start, end) = spread_parameters(shape, dtype, low, high)
    return between(start, end, unit_uniform(scope, shape, start.dtype), dtype)


@operator("random.normal", "random_normal", "normal")
def normal(
    loc: Value | float = 0,
    scale: Value | float = 1,
    shape: tuple[int, ...] = (),
    dtype: DType = float32,
    *,
    scope: Scope,
) -> Value:
    """Draw from the normal distribution with mean `loc` and standard deviation `scale`."""
    shape, (center, spread) = spread_parameters(shape, dtype, loc, scale)
    unit = unit_normal(scope, shape, center.dtype)
    return ir.cast(center + _not_negative(spread, "scale") * unit, dtype)


def unit_normal(scope: Scope, shape: Shape, dtype: DType) -> Value:
    radius = apply("sqrt", 2 * _unit_exponential(scope, shape, dtype))  # Box and Muller.
    return radius * apply("cos", unit_uniform(scope, shape, dtype) * math.tau)


@operator("random.exponential")
def exponential(
    scale: Value | float = 1, shape: tuple[int, ...] = (), dtype: DType = float32, *, scope: Scope
) -> Value:
    """Draw from the exponential distribution with mean `scale`."""
    shape, (mean,) = spread_parameters(shape, dtype, scale)
    return ir.cast(
        _not_negative(mean, "scale") * _unit_exponential(scope, shape, mean.dtype), dtype
    )


@operator("random_exponential")
def exponential_by_rate(
    lam: Value | float = 1, shape: tuple[int, ...] = (), dtype: DType = float32, *, scope: Scope
) -> Value:
    """Draw from the exponential distribution with rate `lam`, whose mean is `1 / lam`."""
    shape, (rate,) = spread_parameters(shape, dtype, lam)
    rate = ir.require(rate, rate > 0, "lam must be positive", MXNetError)
    return ir.cast(_unit_exponential(scope, shape, rate.dtype) / rate, dtype)


@operator("random.uniform_like")
def uniform_like(data: Value, low: float = 0, high: float = 1, *, scope: Scope) -> Value:
    """Draw as `uniform` does, in the shape and dtype of `data`."""
    return uniform(low, high, data.shape, checks.floating(data).dtype, scope=scope)


@operator("random.normal_like")
def normal_like(data: Value, loc: float = 0, scale: float = 1, *, scope: Scope) -> Value:
    """Draw as `normal` does, in the shape and dtype of `data`."""
    return normal(loc, scale, data.shape, checks.floating(data).dtype, scope=scope)


@operator("random.exponential_like")
def exponential_like(data: Value, lam: float = 1, *, scope: Scope) -> Value:
    """Draw from the exponential distribution with rate `lam`, in the shape and dtype of `data`."""
    return exponential_by_rate(lam, data.shape, checks.floating(data).dtype, scope=scope)


@operator("random.randint", "random_randint")
def randint(
    low: int, high: int, shape: tuple[int, ...] = (), dtype: DType = int32, *, scope: Scope
) -> Value:
    """Draw integers evenly from `low` until below `high`."""
    if dtype not in INTEGERS:
        raise MXNetError(f"dtype must be an integer one, got {dtype.name}")
    if not np.iinfo(dtype).min <= low < high <= np.iinfo(dtype).max + 1 or high - low >= 2**63:
        raise MXNetError(
            f"low must be below high, by less than 2**63, and both within {dtype.name}, "
            f"got {low} and {high}"
        )
    return ir.cast(_evenly_below(high - low, scope, shape) + low, dtype)


def _evenly_below(span: int, scope: Scope, shape: Shape) -> Value:
    """Draw int64 numbers below `span`, so that no event's chance is off by as much as 2**-32.

    Each is the remainder of 63 random bits. The last `2**63 % span` of those would make the small
    remainders more likely. If they are many, each gives way to the remainder of 95 other bits.
    """
    surplus = 2**63 % span
    if surplus < 2**31:
        return apply("mod", _long_bits(scope, shape), span)
    bits = _long_bits(scope, (3, *shape))  # The first third is what `shape` alone would get.
    first, second, third = (ir.reshape(ir.slices(bits, [slice(i, i + 1)]), shape) for i in range(3))
    rest = apply("mod", second, span)
    for place in range(32):  # Append a bit to the remainder, with no sum that overflows.
        rest = rest - (span - rest) + ir.cast(apply("ne", third & 2**place, 0), int64)
        rest = ir.where(rest < 0, rest + span, rest)
    return ir.where(first < 2**63 - surplus, apply("mod", first, span), rest)


@operator("random.multinomial", "sample_multinomial", outputs=lambda s: 2 if s["get_prob"] else 1)
def multinomial(
    data: Value,
    shape: tuple[int, ...] = (),
    get_prob: bool = False,
    dtype: DType = int32,
    *,
    scope: Scope,
) -> Value | list[Value]:
    """Draw `shape` indices from each distribution along the last axis of `data`.

    Each distribution is divided by its sum first, which MXNet does not do. `get_prob` adds the
    logarithm of each drawn index's probability, which has a gradient.
    """
    check_shape(shape)
    *lead, classes = checks.with_an_axis(checks.floating(data)).shape
    if classes == 0 or not holds_indices(dtype, classes):
        raise MXNetError(f"needs at least one class, and no more than {dtype.name} can count")
    rows, count = math.prod(lead), math.prod(shape)
    weights = ir.cast(ir.reshape(data, (rows, 1, classes)), float64)
    ends = ir.cumsum(_not_negative(ir.stop_gradient(weights), "a probability"), 2)
    total = ir.slice_along(ends, 2, slice(-1, None))
    total = ir.require(
        total, (total > 0) & (total < math.inf), "probabilities must sum to 1", MXNetError
    )
    points = unit_uniform(scope, (rows, count, 1), float64) * total
    drawn = _count_up_to(ends, points)
    indices = ir.reshape(ir.cast(drawn, dtype), (*lead, *shape))
    if not get_prob:
        return indices
    chances = ir.gather(ir.swap_axes(weights, 1, 2), drawn, 1) / total
    return [indices, ir.reshape(ir.cast(apply("log", chances), data.dtype), indices.shape)]


def _count_up_to(ends: Value, points: Value) -> Value:
    """Count the ascending `ends` (rows, 1, classes) up to each of the `points` (rows, count, 1)."""
    classes = ends.shape[2]
    dtype = index_dtype(2 * classes)
    if min(classes, points.shape[1]) <= _FEW:
        return ir.reduce("sum", ir.cast(ends <= points, dtype), [2])
    # Bisect. A look past the last end finds that one, which is above every point.
    points = ir.swap_axes(points, 1, 2)
    count = ir.constant(0, dtype, points.shape)
    for bit in reversed(range((classes - 1).bit_length())):
        is_past = ir.gather(ends, count + (2**bit - 1), 2) <= points
        count = ir.where(is_past, count + 2**bit, count)
    return ir.swap_axes(count, 1, 2)


@operator("random.shuffle", "shuffle")
def shuffle(data: Value, *, scope: Scope) -> Value:
    """Return the rows of `data` in a random order."""
    keys = _long_bits(scope, checks.with_an_axis(data).shape[:1])
    return look_up(data, ir.argsort(keys, 0), 0)
