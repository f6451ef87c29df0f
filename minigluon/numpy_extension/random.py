"""`mx.npx.random`: the seed, and the samplers that NumPy lacks."""

from __future__ import annotations

from typing import Any

from minigluon import random as _classic
from minigluon.base import MXNetValueError
from minigluon.context import Context
from minigluon.numpy.arrays import sizes
from minigluon.numpy.random import Place, draw

__all__ = ["bernoulli", "normal_n", "seed", "uniform_n"]


def seed(seed: int, ctx: Context | str = "all") -> None:
    """Fix the random numbers to come, as `mx.random.seed` does."""
    _classic.seed(seed, ctx)


def bernoulli(
    prob: Any = None,
    logit: Any = None,
    size: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Any:
    """Draw 1 with the probability `prob`, or `sigmoid(logit)`, and 0 otherwise."""
    if (prob is None) == (logit is None):
        raise MXNetValueError("bernoulli: needs either prob or logit")
    name, given = ("bernoulli", prob) if logit is None else ("bernoulli_logit", logit)
    return draw(name, given, 1, size, ctx, out, dtype=dtype)


def uniform_n(
    low: Any = 0.0, high: Any = 1.0, batch_shape: Any = None, dtype: Any = None, ctx: Place = None
) -> Any:
    """Draw as `np.random.uniform` does, with `batch_shape` before the shape of the parameters."""
    return draw("uniform", low, high, None, ctx, None, dtype=dtype, batch=_batch(batch_shape))


def normal_n(
    loc: Any = 0.0, scale: Any = 1.0, batch_shape: Any = None, dtype: Any = None, ctx: Place = None
) -> Any:
    """Draw as `np.random.normal` does, with `batch_shape` before the shape of the parameters."""
    return draw("normal", loc, scale, None, ctx, None, dtype=dtype, batch=_batch(batch_shape))


def _batch(shape: Any) -> tuple[int, ...]:
    return () if shape is None else sizes(shape)
