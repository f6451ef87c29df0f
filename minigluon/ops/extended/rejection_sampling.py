"""The samplers that loop until they accept, so that NumPy runs them, on the host.

Its generator is seeded from the call's own random bits, so every back end draws the same numbers.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigluon.base import DType, MXNetError, Shape, float32, float64, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.compiler.ir.pointwise import digamma
from minigluon.ops import checks, sampling
from minigluon.ops.attributes import at_least
from minigluon.ops.registry import OPERATORS, operator
from minigluon.ops.scope import Scope

Array = np.ndarray

OPERATORS["sample_uniform"] = OPERATORS["random.uniform"]
OPERATORS["sample_exponential"] = OPERATORS["random_exponential"]


def _generator(bits: Array) -> np.random.Generator:
    return np.random.default_rng(bits.astype(np.uint32))


def _drawn(
    name: str,
    draw: Callable[..., Array],
    shape: Shape,
    dtype: DType,
    scope: Scope,
    **parameters: Value | float,
) -> Value:
    """Return `draw(generator, *parameters)`, which gets them in float64 and in the full shape."""
    whole, values = sampling.spread_parameters(shape, dtype, *parameters.values())
    numbers = [not isinstance(x, Value) or not x.shape for x in parameters.values()]

    def call(bits: Array, *arrays: Array) -> list[Array]:
        for key, array, is_number in zip(parameters, arrays, numbers):
            if key == "p" and ((array <= 0) | (array > 1)).any():
                raise MXNetError(f"{name}: p must be above 0 and at most 1")
            # A zero in an array is what underflowed, and draws zeros.
            if draw is _gamma and is_number and not array.all():
                raise MXNetError(f"{name}: {key} must be positive")
            if (array < 0).any():
                raise MXNetError(f"{name}: {key} must not be negative")
        return [
            draw(
                _generator(bits), *(np.broadcast_to(np.abs(x, dtype=float), whole) for x in arrays)
            )
        ]

    return ir.host_call(call, [scope.random_bits((4,)), *values], [Type(whole, dtype)], name)[0]


def _gamma(generator: np.random.Generator, alpha: Array, beta: Array) -> Array:
    return np.asarray(generator.standard_gamma(alpha) * beta)


def _poisson(generator: np.random.Generator, rate: Array) -> Array:
    usual = rate < 1e18  # Beyond that, the spread is lost in rounding. NaN stays NaN.
    return np.where(usual, generator.poisson(np.where(usual, rate, 0)), rate)


def _failures(generator: np.random.Generator, k: Array, p: Array) -> Array:
    return _poisson(generator, _gamma(generator, k, (1 - p) / p))


def _dispersed(generator: np.random.Generator, mu: Array, alpha: Array) -> Array:
    spread = np.where(alpha == 0, 1, alpha)
    return _poisson(generator, mu * np.where(alpha == 0, 1, _gamma(generator, 1 / spread, spread)))


def _spellings(family: str) -> list[str]:
    return [f"random.{family}", f"random_{family}", f"sample_{family}"]


@operator(*_spellings("gamma"))
def gamma(
    alpha: Value | float = 1,
    beta: Value | float = 1,
    shape: tuple[int, ...] = (),
    dtype: DType = float32,
    *,
    scope: Scope,
) -> Value:
    """Draw from the gamma distribution with shape `alpha` and scale `beta`."""
    return _drawn("random.gamma", _gamma, shape, dtype, scope, alpha=alpha, beta=beta)


def standard_gamma(alpha: Value, scope: Scope) -> Value:
    """Draw from the gamma distribution of scale 1 for each `alpha`, to which a gradient flows."""

    def rule(grad: Value, sample: Value, alpha: Value) -> list[Value]:
        slope = _slope_of_quantile(ir.cast(sample, float64), ir.cast(alpha, float64))
        return [grad * ir.cast(slope, grad.dtype)]

    return ir.custom_gradient(gamma(alpha, 1, (), alpha.dtype, scope=scope), [alpha], rule)


def _slope_of_quantile(sample: Value, alpha: Value) -> Value:
    """Return how a gamma sample z moves with `alpha`, if the chance below it is to stay the same.

    That is implicit reparameterization. With the density p, the slope is the integral of
    `p(t) / p(z) * (log(t) - digamma(alpha))` from z to either end, 0 or infinity. This takes the
    thinner tail, puts `t = z * exp(s)`, and sums over points whose |s| grow by a fixed factor.
    """
    z, a = (ir.reshape(x, (*x.shape, 1)) for x in (ir.where(sample, sample, 1), alpha))
    upward = z > apply("maximum", a, 1)
    # The integrand falls off over about 1 / rate. The points reach from e^-20 to e^5 times that.
    rate = apply("minimum", apply("abs", a - z) + apply("sqrt", a), ir.where(upward, z, a))
    count, step = 128, 0.2
    size = apply("exp", ir.cast(ir.iota(count), float64) * step - 20) / rate
    s = ir.where(upward, size, -size)
    terms = apply("exp", a * s - z * apply("expm1", s)) * (apply("log", z) + s - digamma(a))
    total = ir.reduce("sum", terms * s * step, [sample.ndim])
    return sample * ir.reshape(total, sample.shape)


@operator(*_spellings("poisson"))
def poisson(
    lam: Value | float = 1, shape: tuple[int, ...] = (), dtype: DType = float32, *, scope: Scope
) -> Value:
    """Draw counts, as floats, from the Poisson distribution with mean `lam`."""
    return _drawn("random.poisson", _poisson, shape, dtype, scope, lam=lam)


@operator(*_spellings("negative_binomial"))
def negative_binomial(
    k: Value | float = 1,
    p: Value | float = 1,
    shape: tuple[int, ...] = (),
    dtype: DType = float32,
    *,
    scope: Scope,
) -> Value:
    """Draw the count of failures before success number `k`, when each try has the chance `p`."""
    return _drawn("random.negative_binomial", _failures, shape, dtype, scope, k=k, p=p)


@operator(*_spellings("generalized_negative_binomial"))
def generalized_negative_binomial(
    mu: Value | float = 1,
    alpha: Value | float = 1,
    shape: tuple[int, ...] = (),
    dtype: DType = float32,
    *,
    scope: Scope,
) -> Value:
    """Draw negative binomial counts with mean `mu` and variance `mu + alpha * mu**2`."""
    name = "random.generalized_negative_binomial"
    return _drawn(name, _dispersed, shape, dtype, scope, mu=mu, alpha=alpha)


@operator("random.gamma_like")
def gamma_like(data: Value, alpha: float = 1, beta: float = 1, *, scope: Scope) -> Value:
    """Draw as `gamma` does, in the shape and dtype of `data`."""
    return gamma(alpha, beta, *checks.floating(data).type, scope=scope)


@operator("random.poisson_like")
def poisson_like(data: Value, lam: float = 1, *, scope: Scope) -> Value:
    """Draw as `poisson` does, in the shape and dtype of `data`."""
    return poisson(lam, *checks.floating(data).type, scope=scope)


@operator("random.negative_binomial_like")
def negative_binomial_like(data: Value, k: float = 1, p: float = 1, *, scope: Scope) -> Value:
    """Draw as `negative_binomial` does, in the shape and dtype of `data`."""
    return negative_binomial(k, p, *checks.floating(data).type, scope=scope)


@operator("random.generalized_negative_binomial_like")
def generalized_negative_binomial_like(
    data: Value, mu: float = 1, alpha: float = 1, *, scope: Scope
) -> Value:
    """Draw as `generalized_negative_binomial` does, in the shape and dtype of `data`."""
    return generalized_negative_binomial(mu, alpha, *checks.floating(data).type, scope=scope)


@operator("sample_normal")
def sample_normal(
    mu: Value, sigma: Value, shape: tuple[int, ...] = (), dtype: DType = float32, *, scope: Scope
) -> Value:
    """Draw `shape` normal samples for each mean in `mu` and standard deviation in `sigma`."""
    return sampling.normal(mu, sigma, shape, dtype, scope=scope)


@operator("_sample_unique_zipfian", outputs=2)
def unique_zipfian(range_max: int, shape: tuple[int, ...], *, scope: Scope) -> list[Value]:
    """Draw rows of distinct log-uniform classes below `range_max`, and count each row's tries."""
    if len(shape) != 2 or shape[1] > at_least(1, "range_max", range_max):
        raise MXNetError(f"shape must be (rows, at most {range_max} classes), got {shape}")

    def call(bits: Array) -> list[Array]:
        generator, classes, tries = _generator(bits), np.zeros(shape, int64), []
        for row in classes:
            seen = first = np.zeros(0, int64)
            while len(first) < len(row):
                more = (range_max + 1.0) ** generator.random(len(seen) + len(row)) - 1
                seen = np.append(seen, np.minimum(more.astype(int64), range_max - 1))
                first = np.sort(np.unique(seen, return_index=True)[1])[: len(row)]
            row[:] = seen[first]
            tries.append(first.max(initial=-1) + 1)
        return [classes, np.array(tries)]

    kinds = [Type(shape, int64), Type(shape[:1], int64)]
    return ir.host_call(call, [scope.random_bits((4,))], kinds, "_sample_unique_zipfian")
