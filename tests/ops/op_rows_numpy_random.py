"""Rows for the samplers of `mx.np`. Each takes two parameters, and may ignore the second."""

from op_records import Call, Data, Drawn, Given, Row
from scipy import special, stats

MANY = (50, 80)


def sampler(name, first, second, distribution, bad=None):
    samples = [
        Call(first, second, size=MANY, dtype=dtype, gives=dtype) for dtype in ("float32", "float16")
    ]
    samples.append(Call(Given([first]), second, size=MANY))
    bad = {"cannot broadcast": Call(Data(3), 1, size=(2,)), **(bad or {})}
    drawn = Drawn(MANY, distribution)
    return Row(
        f"np.random.{name}", lambda *_, **__: drawn, samples, bad, ("float32",), slopes=False
    )


SCALE = {"must not be negative": Call(-1, -1)}
SHAPE = {"must be positive": Call(0, 1)}
ROWS = [
    sampler("uniform", -2, 5, stats.uniform(-2, 7)),
    sampler("normal", 1, 4, stats.norm(1, 4), SCALE),
    sampler("lognormal", 0, 0.5, stats.lognorm(0.5), SCALE),
    sampler("logistic", 1, 4, stats.logistic(1, 4), SCALE),
    sampler("gumbel", 1, 4, stats.gumbel_r(1, 4), SCALE),
    sampler("laplace", 1, 4, stats.laplace(1, 4), SCALE),
    sampler("exponential", 4, 1, stats.expon(0, 4), SCALE),
    sampler("rayleigh", 4, 1, stats.rayleigh(0, 4), SCALE),
    sampler("weibull", 2, 1, stats.weibull_min(2), SHAPE),
    sampler("pareto", 3, 1, stats.lomax(3), SHAPE),
    sampler("power", 3, 1, stats.powerlaw(3), SHAPE),
    sampler("gamma", 3, 2, stats.gamma(3, 0, 2), SHAPE),
    sampler("bernoulli", 0.25, 1, stats.bernoulli(0.25), {"from 0 to 1": Call(2, 1)}),
    sampler("bernoulli_logit", 1, 1, stats.bernoulli(special.expit(1))),
]
