"""Checks that a generator, a function from a count to that many samples, has a distribution."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigluon.classic.test_utils.comparing import on_host
from minigluon.support import extras
from minigluon.support.arguments import refuse

__all__ = [
    "chi_square_check",
    "gen_buckets_probs_with_ppf",
    "mean_check",
    "var_check",
    "verify_generator",
]

Generator = Callable[[int], Any]


def _samples(generator: Generator, count: int) -> np.ndarray:
    return on_host(generator(count)).astype(float).ravel()


def gen_buckets_probs_with_ppf(
    ppf: Callable[[float], float], nbuckets: int
) -> tuple[list[tuple[float, float]], list[float]]:
    """Return equally likely (low, high) buckets of a quantile function, and their chances."""
    edges = [ppf(i / nbuckets) for i in range(nbuckets + 1)]
    return list(itertools.pairwise(edges)), [1 / nbuckets] * nbuckets


def mean_check(generator: Generator, mu: float, sigma: float, nsamples: int = 1000000) -> bool:
    """Tell whether the samples' mean is within three standard errors of `mu`."""
    return bool(abs(_samples(generator, nsamples).mean() - mu) < 3 * sigma / math.sqrt(nsamples))


def var_check(generator: Generator, sigma: float, nsamples: int = 1000000) -> bool:
    """Tell whether the variance of normal samples is within three standard errors of `sigma**2`."""
    error = sigma**2 * math.sqrt(2 / (nsamples - 1))
    return bool(abs(_samples(generator, nsamples).var(ddof=1) - sigma**2) < 3 * error)


def chi_square_check(
    generator: Generator, buckets: Sequence[Any], probs: Sequence[float], nsamples: int = 1000000
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the p-value of Pearson's test, and the observed and expected counts of the buckets.

    A bucket is a value, or a pair (low, high) that includes its low.
    """
    if len(buckets) != len(probs):
        refuse("chi_square_check", "probs", f"one chance for each of {len(buckets)} buckets", probs)
    special = extras.require("scipy.special", "sparse", "chi_square_check")
    samples = np.sort(_samples(generator, nsamples))
    bounds = np.array(buckets, float).reshape(len(buckets), -1)
    ends = np.searchsorted(samples, bounds[:, -1], "right" if bounds.shape[1] == 1 else "left")
    observed = ends - np.searchsorted(samples, bounds[:, 0])
    expected = nsamples * np.asarray(probs, float)
    with np.errstate(all="ignore"):
        terms = np.where(observed == expected, 0, (observed - expected) ** 2 / expected)
    p = special.chdtrc(max(len(buckets) - 1, 1), terms.sum())
    return p, observed, np.rint(expected).astype(np.int32)


def verify_generator(
    generator: Generator,
    buckets: Sequence[Any],
    probs: Sequence[float],
    nsamples: int = 1000000,
    nrepeat: int = 5,
    success_rate: float = 0.2,
    alpha: float = 0.05,
) -> list[float]:
    """Fail unless `success_rate` of `nrepeat` chi-square tests pass. Return their p-values."""
    runs = [chi_square_check(generator, buckets, probs, nsamples) for _ in range(nrepeat)]
    p_values = [float(p) for p, _, _ in runs]
    if sum(p > alpha for p in p_values) < nrepeat * success_rate:
        raise AssertionError(
            f"the samples do not fit: the p-values are {p_values}, and the last counts were "
            f"{runs[-1][1]} where {runs[-1][2]} are due"
        )
    return p_values
