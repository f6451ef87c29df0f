"""`mx.np.random`: samplers whose parameters broadcast to `size`. `npx.random.seed` fixes them.

Gradients reach the parameters of every sampler that is not discrete.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigluon.base import FLOATS, HALVES, DType, MXNetValueError, Shape, computing_dtype, float32
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.context import Context
from minigluon.core.methods import Array
from minigluon.numpy import products, shaping
from minigluon.numpy.arrays import array, asarray, call, into, is_untyped, refuse_unless, sizes
from minigluon.numpy.linalg import cholesky
from minigluon.numpy.ufuncs import choose_by
from minigluon.ops import checks, sampling
from minigluon.ops.extended.rejection_sampling import standard_gamma
from minigluon.ops.registry import operator
from minigluon.ops.scope import Scope
from minigluon.random import seed as seed

__all__ = """
beta chisquare choice exponential gamma gumbel laplace logistic lognormal multinomial
multivariate_normal normal pareto permutation power rand randint randn rayleigh seed shuffle uniform
weibull
""".split()  # noqa: SIM905

Place = Context | None


class _Noise:
    """Fresh draws from the standard distributions, in one shape and the `dtype` to compute in."""

    def __init__(self, scope: Scope, shape: Shape, result_dtype: DType) -> None:
        self.scope, self.shape, self.result_dtype = scope, shape, result_dtype
        self.dtype = computing_dtype(result_dtype) if result_dtype in FLOATS else float32

    def uniform(self) -> Value:
        return sampling.unit_uniform(self.scope, self.shape, self.dtype)

    def exponential(self) -> Value:
        """Return draws that are above 0, so that their logarithms are finite."""
        least = 2.0 ** -(np.finfo(self.dtype).nmant + 2)
        return apply("maximum", -apply("log1p", -self.uniform()), least)

    def normal(self) -> Value:
        return sampling.normal(0, 1, self.shape, self.dtype, scope=self.scope)

    def logistic(self) -> Value:
        return apply("log", apply("expm1", self.exponential()))


def _scale(x: Value) -> Value:
    return ir.require(x, x >= 0, "the scale must not be negative", MXNetValueError)


def _positive(x: Value, name: str = "a") -> Value:
    return ir.require(x, x > 0, f"{name} must be positive", MXNetValueError)


def _chance(x: Value) -> Value:
    return ir.require(x, (x >= 0) & (x <= 1), "prob must be from 0 to 1", MXNetValueError)


_FORMULAS: dict[str, Callable[[_Noise, Value, Value], Value]] = {
    "uniform": lambda n, a, b: sampling.between(a, b, n.uniform(), n.result_dtype),
    "normal": lambda n, a, b: a + _scale(b) * n.normal(),
    "lognormal": lambda n, a, b: apply("exp", a + _scale(b) * n.normal()),
    "logistic": lambda n, a, b: a + _scale(b) * n.logistic(),
    "gumbel": lambda n, a, b: a - _scale(b) * apply("log", n.exponential()),
    "laplace": lambda n, a, b: a + _scale(b) * (n.exponential() - n.exponential()),
    "exponential": lambda n, a, _: _scale(a) * n.exponential(),
    "rayleigh": lambda n, a, _: _scale(a) * apply("sqrt", 2 * n.exponential()),
    "weibull": lambda n, a, _: apply("pow", n.exponential(), 1 / _positive(a)),
    "pareto": lambda n, a, _: apply("expm1", n.exponential() / _positive(a)),
    "power": lambda n, a, _: apply("exp", -n.exponential() / _positive(a)),
    "gamma": lambda n, a, b: standard_gamma(_positive(a, "shape"), n.scope) * _positive(b, "scale"),
    "bernoulli": lambda n, a, _: n.uniform() < _chance(a),
    "bernoulli_logit": lambda n, a, _: n.uniform() < apply("sigmoid", a),
}


def _define(name: str, formula: Callable[[_Noise, Value, Value], Value]) -> None:
    def function(
        first: Value | float,
        second: Value | float,
        size: tuple[int, ...] | None = None,
        batch: tuple[int, ...] = (),
        dtype: DType = float32,
        *,
        scope: Scope,
    ) -> Value:
        assert isinstance(first, Value) and isinstance(second, Value)  # Numbers arrive as values.
        if not name.startswith("bernoulli"):
            checks.floating_dtype(dtype)
        shape = (*batch, *ir.broadcast_shapes(first.shape, second.shape)) if size is None else size
        noise = _Noise(scope, shape, dtype)
        a, b = (ir.broadcast_to(ir.cast(x, noise.dtype), shape) for x in (first, second))
        return ir.cast(formula(noise, a, b), dtype)

    operator(f"np.random.{name}")(function)


for _name, _formula in _FORMULAS.items():
    _define(_name, _formula)


def _parameter(x: Any, ctx: Place) -> Any:
    if np.isscalar(x) or is_untyped(x):
        return x
    x = asarray(x, ctx=None if isinstance(x, Array) else ctx)
    return x if x.dtype in FLOATS else x.astype(float32)


def draw(name: str, a: Any, b: Any, size: Any, ctx: Place, out: Any, **options: Any) -> Any:
    """Draw from one of the formulas, by default in the shape and on the context of `out`."""
    if isinstance(out, Array):
        size, ctx = out.shape if size is None else size, ctx or out.ctx
    a, b, size = _parameter(a, ctx), _parameter(b, ctx), None if size is None else sizes(size)
    return into(out, call(f"np.random.{name}", a, b, size=size, ctx=ctx, **options))


def uniform(
    low: Any = 0.0,
    high: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Any:
    """Draw evenly from `low` until below `high`."""
    if dtype is None and isinstance(out, Array) and out.dtype in HALVES:
        dtype = out.dtype  # A cast afterwards could round up to `high`.
    return draw("uniform", low, high, size, ctx, out, dtype=dtype)


def normal(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Any:
    """Draw from the normal distribution with mean `loc` and standard deviation `scale`."""
    return draw("normal", loc, scale, size, ctx, out, dtype=dtype)


def lognormal(
    mean: Any = 0.0,
    sigma: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Any:
    """Draw the exponentials of normal samples."""
    return draw("lognormal", mean, sigma, size, ctx, out, dtype=dtype)


def rand(*size: int, **kwargs: Any) -> Any:
    """Draw evenly from 0 until below 1, with the shape given as separate sizes."""
    return uniform(size=size, **kwargs)


def randn(*size: int, **kwargs: Any) -> Any:
    """Draw from the standard normal distribution, with the shape given as separate sizes."""
    return normal(size=size, **kwargs)


def _located(name: str) -> Callable[..., Any]:
    def sampler(
        loc: Any = 0.0, scale: Any = 1.0, size: Any = None, ctx: Place = None, out: Any = None
    ) -> Any:
        return draw(name, loc, scale, size, ctx, out)

    return _named(sampler, name)


def _scaled(name: str) -> Callable[..., Any]:
    def sampler(scale: Any = 1.0, size: Any = None, ctx: Place = None, out: Any = None) -> Any:
        return draw(name, scale, 1, size, ctx, out)

    return _named(sampler, name)


def _shaped(name: str) -> Callable[..., Any]:
    def sampler(a: Any, size: Any = None, ctx: Place = None, out: Any = None) -> Any:
        return draw(name, a, 1, size, ctx, out)

    return _named(sampler, name)


def _named(sampler: Callable[..., Any], name: str) -> Callable[..., Any]:
    sampler.__name__ = sampler.__qualname__ = name
    sampler.__doc__ = f"Draw as `numpy.random.{name}` does, in float32."
    return sampler


gumbel, laplace, logistic = map(_located, ("gumbel", "laplace", "logistic"))
exponential, rayleigh = map(_scaled, ("exponential", "rayleigh"))
pareto, power, weibull = map(_shaped, ("pareto", "power", "weibull"))


def gamma(
    shape: Any,
    scale: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Any:
    """Draw from the gamma distribution, whose mean is `shape * scale`."""
    return draw("gamma", shape, scale, size, ctx, out, dtype=dtype)


def beta(a: Any, b: Any, size: Any = None, dtype: Any = None, ctx: Place = None) -> Any:
    """Draw from the beta distribution, whose mean is `a / (a + b)`."""
    size = ir.broadcast_shapes(shaping.shape(a), shaping.shape(b)) if size is None else size
    x = gamma(a, 1, size, np.float64, ctx)
    a, b = (shaping.broadcast_to(asarray(each, np.float64, x.ctx), x.shape) for each in (a, b))
    # The exponential `spare` shares y's draw, since a third would shift what a seed gives later.
    y, spare = gamma(shaping.stack([b, call("np.full_like", b, 1)]), dtype=np.float64)
    total = x + y
    # For tiny parameters both may all but vanish. The share is then 1, with the chance of its mean.
    usual = total > 1e-290
    extreme = call("np.exp", -spare) * (a + b) < a
    return choose_by(usual, x / choose_by(usual, total, 1), extreme).astype(dtype)


def chisquare(df: Any, size: Any = None, dtype: Any = None, ctx: Place = None) -> Any:
    """Draw from the chi-square distribution with `df` degrees of freedom."""
    return gamma((df if isinstance(df, Array) else np.asarray(df)) / 2, 2, size, dtype, ctx)


def multivariate_normal(
    mean: Any, cov: Any, size: Any = None, check_valid: Any = None, tol: Any = None
) -> Any:
    """Draw `size` vectors for each `mean` and positive definite `cov`, which may be stacked."""
    refuse_unless("multivariate_normal", "check_valid", check_valid, None)
    refuse_unless("multivariate_normal", "tol", tol, None)
    mean, root = asarray(mean), cholesky(cov)
    shape = (*sizes(size or ()), *ir.broadcast_shapes(mean.shape, root.shape[:-1]), 1)
    return mean + products.matmul(root, normal(0, 1, shape, root.dtype, root.ctx))[..., 0]


def randint(
    low: int,
    high: int | None = None,
    size: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Any:
    """Draw int64 numbers from `low` until below `high`, or from 0 until below `low`."""
    low, high = sizes((0, low) if high is None else (low, high))
    size = sizes(getattr(out, "shape", ()) if size is None else size)
    return into(out, call("random.randint", low, high, size, dtype or int, ctx=ctx).reshape(size))


def permutation(x: Any) -> Any:
    """Return the rows of an array, or the numbers below an integer, in a random order."""
    rows = call("arange", x, dtype=np.int64) if np.isscalar(x) else asarray(x)
    return call("random.shuffle", rows)


def shuffle(x: Any) -> None:
    """Put the rows of `x` in a random order, in place."""
    call("random.shuffle", x, out=x)


def choice(
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Any:
    """Draw from a vector, or from the numbers below an integer, with the probabilities `p`."""
    pool = None if np.isscalar(a) else asarray(a, ctx=ctx)
    size = sizes(() if size is None else size)
    length, count = a if pool is None else len(pool), math.prod(size)
    ctx = ctx or next((x.ctx for x in (pool, p) if isinstance(x, Array)), None)
    if p is not None and shaping.shape(p) != (length,):
        raise MXNetValueError(f"choice: p must have shape ({length},), got {shaping.shape(p)}")
    if not replace and count > length:
        raise MXNetValueError(f"choice: cannot draw {count} of {length} without replacement")
    if p is None:
        drawn = randint(length, size=size, ctx=ctx) if replace else None
        if drawn is None:
            drawn = call("random.shuffle", call("arange", length, dtype=int, ctx=ctx))[:count]
    elif replace:
        drawn = call("random.multinomial", asarray(p, np.float64, ctx), (count,), dtype=np.int64)
    else:  # Exponential clocks at the rates `p` ring in the order of such draws.
        p = asarray(p, ctx=ctx)
        valid = call("np.constraint_check", p >= 0, "p must not be negative")
        enough = (p > 0).sum() >= count
        valid = valid & call("np.constraint_check", enough, "fewer of p are above 0 than are drawn")
        drawn = (exponential(size=length, ctx=ctx) / (p * valid)).argsort()[:count]
    drawn = drawn.reshape(size)
    return into(out, drawn if pool is None else shaping.take(pool, drawn, 0))


def multinomial(n: int, pvals: Any, size: Any = None, ctx: Place = None) -> Any:
    """Count the outcomes of `n` trials. The last outcome has the probability that is left."""
    first = asarray(pvals, np.float64, ctx)[:-1]
    rest = 1 - first.sum(keepdims=True)
    valid = call("np.constraint_check", rest > -1e-6, "pvals must not sum to more than 1")
    chances = shaping.concatenate([first, (rest * valid).clip(0, 1)])
    size = sizes(() if size is None else size)
    rows, classes = math.prod(size), len(chances)
    drawn = call("random.multinomial", chances, (rows, n), dtype=np.int64)
    cells = (drawn + array(np.arange(rows)[:, None] * classes, np.int64, drawn.ctx)).reshape(-1)
    ones = call("np.ones", cells.shape, np.int64, ctx=drawn.ctx)
    return call("np.add_at", ones, cells, rows * classes).reshape(*size, classes)
