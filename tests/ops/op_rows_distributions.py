"""Rows for the samplers that run on the host, and for the densities."""

import numpy as np
from op_records import B, Call, Data, Drawn, Fixed, Given, Index, Row, positive
from op_rows_random import HIGHS, LOWS, MANY, in_dtypes, like, normal, row
from scipy import special, stats


def sampler(family):
    def reference(*parameters, shape=MANY, dtype=None, **named):
        spread = [np.reshape(x, np.shape(x) + (1,) * len(shape)) for x in parameters]
        lead = np.shape(parameters[0]) if parameters else ()
        return Drawn(lead + shape, family(*spread, **named))

    return reference


gamma = sampler(lambda alpha, beta: stats.gamma(alpha, scale=beta))
poisson = sampler(lambda lam: stats.poisson(lam))
failures = sampler(lambda k, p: stats.nbinom(k, p))
dispersed = sampler(lambda mu, alpha: stats.nbinom(1 / alpha, 1 / (1 + mu * alpha)))


def density(name, log_density, *parameters, sample=None):
    def reference(x, *given, is_log=False):
        log = log_density(x, *(p.reshape(p.shape + (1,) * (x.ndim - p.ndim)) for p in given))
        return log if is_log else np.exp(log)

    sample = sample or positive(B, 2)
    samples = [Call(sample, *parameters), Call(sample, *parameters, is_log=True)]
    bad = {"which leads that of sample": Call(Data(5, 2), *parameters)}
    return Row(f"random_pdf_{name}", reference, samples, bad)


def dirichlet(x, alpha, is_log=False):
    alpha = alpha[:, None]
    log = ((alpha - 1) * np.log(x) - special.gammaln(alpha)).sum(-1)
    log = log + special.gammaln(alpha.sum(-1))
    return log if is_log else np.exp(log)


SMALL, SOME = Data(B, low=0.25, high=0.75), positive(B)
COUNTS = Fixed(B, 2)
COUNTS.draw = Index(high=5).draw
ROWS = [
    row(
        "random.gamma",
        gamma,
        [*in_dtypes(0.5, 3), Call(HIGHS, HIGHS, shape=MANY)],
        {"alpha must be positive": Call(0), "beta must not be negative": Call(HIGHS, LOWS)},
    ),
    row(
        "random.poisson",
        poisson,
        [*in_dtypes(4), Call(HIGHS, shape=MANY)],
        {"lam must not be negative": Call(-2), "floating": Call(dtype="int32")},
    ),
    row(
        "random.negative_binomial",
        failures,
        [*in_dtypes(4, 0.25), Call(HIGHS, Given([0.5, 0.75]), shape=MANY)],
        {"p must be above 0": Call(1, 1.5)},
    ),
    row(
        "random.generalized_negative_binomial",
        dispersed,
        [*in_dtypes(4, 0.5), Call(HIGHS, Given([0.5, 2]), shape=MANY)],
        {"alpha must not be negative": Call(1, -0.5)},
    ),
    like("random.gamma_like", gamma, alpha=2, beta=3),
    like("random.poisson_like", poisson, lam=3),
    like("random.negative_binomial_like", failures, k=3, p=0.5),
    like("random.generalized_negative_binomial_like", dispersed, mu=3, alpha=0.5),
    row("sample_normal", normal, [Call(LOWS, HIGHS, shape=MANY)], {"negative": Call(LOWS, LOWS)}),
    density(
        "uniform",
        lambda x, low, high: stats.uniform.logpdf(x, low, high - low),
        Data(B, high=0),
        Data(B, low=3, high=4),
    ),
    density("normal", stats.norm.logpdf, Data(B), Data(B, low=1)),
    density("gamma", lambda x, a, rate: stats.gamma.logpdf(x, a, scale=1 / rate), SOME, SOME),
    density("exponential", lambda x, rate: stats.expon.logpdf(x, scale=1 / rate), SOME),
    density("poisson", stats.poisson.logpmf, SOME, sample=COUNTS),
    density("negative_binomial", stats.nbinom.logpmf, SOME, SMALL, sample=COUNTS),
    density(
        "generalized_negative_binomial",
        lambda x, mu, alpha: stats.nbinom.logpmf(x, 1 / alpha, 1 / (1 + mu * alpha)),
        SOME,
        SMALL,
        sample=COUNTS,
    ),
    Row(
        "random_pdf_dirichlet",
        dirichlet,
        [Call(Data(B, 2, 3, low=0.2, high=0.5), positive(B, 3), is_log=log) for log in (0, 1)],
        {"which leads that of sample": Call(Data(2, 4), Data(2, 3))},
    ),
]
