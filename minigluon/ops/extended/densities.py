"""Probability densities, with gradients for the parameters, and for samples that are not counts.

The parameters have one shape, which leads that of `sample`. `is_log` gives the logarithm.
"""

from __future__ import annotations

import math

from minigluon.base import DType, MXNetError
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks
from minigluon.ops.registry import operator


def _aligned(sample: Value, *parameters: Value, event: int = 0) -> list[Value]:
    """Return all widened and ready to broadcast. The last `event` axes belong to one sample."""
    ir.common_dtype(checks.floating(sample, "sample"), *parameters)
    shape = parameters[0].shape
    at, extra = len(shape) - event, sample.ndim - len(shape)
    fits = min(at, extra) >= 0 and sample.shape[:at] + sample.shape[at + extra :] == shape
    if not fits or any(x.shape != shape for x in parameters):
        raise MXNetError(
            f"the parameters must have one shape, which leads that of sample, got "
            f"{list(parameters)} and {sample}"
        )
    spread = (*shape[:at], *[1] * extra, *shape[at:])
    return [ir.widen(sample), *(ir.reshape(ir.widen(x), spread) for x in parameters)]


def _density(log: Value, is_log: bool, dtype: DType, possible: Value | None = None) -> Value:
    log = log if possible is None else ir.where(possible, log, -math.inf)
    return ir.cast(log if is_log else apply("exp", log), dtype)


def _times_log(factor: Value, x: Value) -> Value:
    """Return `factor * log(x)`, which is 0 where both are."""
    return factor * apply("log", ir.where(~factor & ~x, 1, x))


def _lgamma(x: Value) -> Value:
    return apply("lgamma", x)


@operator("random_pdf_uniform")
def uniform(sample: Value, low: Value, high: Value, is_log: bool = False) -> Value:
    """Return the density of the uniform distribution from `low` to `high`."""
    x, low, high = _aligned(sample, low, high)
    return _density(-apply("log", high - low), is_log, sample.dtype, (low <= x) & (x <= high))


@operator("random_pdf_normal")
def normal(sample: Value, mu: Value, sigma: Value, is_log: bool = False) -> Value:
    """Return the normal density with mean `mu` and standard deviation `sigma`."""
    x, mu, sigma = _aligned(sample, mu, sigma)
    unit = (x - mu) / sigma
    log = -0.5 * unit * unit - apply("log", sigma * math.sqrt(math.tau))
    return _density(log, is_log, sample.dtype)


@operator("random_pdf_gamma")
def gamma(sample: Value, alpha: Value, beta: Value, is_log: bool = False) -> Value:
    """Return the gamma density with shape `alpha` and rate `beta`. The sampler takes a scale."""
    x, alpha, beta = _aligned(sample, alpha, beta)
    log = alpha * apply("log", beta) + _times_log(alpha - 1, x) - beta * x - _lgamma(alpha)
    return _density(log, is_log, sample.dtype, ~(x < 0))


@operator("random_pdf_exponential")
def exponential(sample: Value, lam: Value, is_log: bool = False) -> Value:
    """Return the exponential density with rate `lam`."""
    x, lam = _aligned(sample, lam)
    return _density(apply("log", lam) - lam * x, is_log, sample.dtype, ~(x < 0))


@operator("random_pdf_poisson")
def poisson(sample: Value, lam: Value, is_log: bool = False) -> Value:
    """Return the chance of each count under the Poisson distribution with mean `lam`."""
    x, lam = _aligned(ir.stop_gradient(sample), lam)
    return _density(_times_log(x, lam) - lam - _lgamma(x + 1), is_log, sample.dtype)


def _log_failures(x: Value, k: Value, p: Value) -> Value:
    x = ir.stop_gradient(x)
    ways = _lgamma(x + k) - _lgamma(x + 1) - _lgamma(k)
    return ways + k * apply("log", p) + _times_log(x, 1 - p)


@operator("random_pdf_negative_binomial")
def negative_binomial(sample: Value, k: Value, p: Value, is_log: bool = False) -> Value:
    """Return the chance of so many failures before success number `k`, each of chance `p`."""
    return _density(_log_failures(*_aligned(sample, k, p)), is_log, sample.dtype)


@operator("random_pdf_generalized_negative_binomial")
def generalized_negative_binomial(
    sample: Value, mu: Value, alpha: Value, is_log: bool = False
) -> Value:
    """Return the negative binomial chance with mean `mu` and variance `mu + alpha * mu**2`."""
    x, mu, alpha = _aligned(sample, mu, alpha)
    return _density(_log_failures(x, 1 / alpha, 1 / (1 + mu * alpha)), is_log, sample.dtype)


@operator("random_pdf_dirichlet")
def dirichlet(sample: Value, alpha: Value, is_log: bool = False) -> Value:
    """Return the Dirichlet density of the shares along the last axis."""
    x, alpha = _aligned(sample, alpha, event=1)
    last = [x.ndim - 1]
    log = ir.reduce("sum", _times_log(alpha - 1, x) - _lgamma(alpha), last)
    log = log + _lgamma(ir.reduce("sum", alpha, last))
    return _density(ir.reshape(log, x.shape[:-1]), is_log, sample.dtype)
