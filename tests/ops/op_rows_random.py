"""Rows for the random operators. Their references name a distribution."""

import numpy as np
from op_records import Call, Data, Drawn, Fixed, Given, Index, Row
from scipy import stats

MANY = (50, 80)
LOWS, HIGHS = Given([-1, 10]), Given([3, 20])
INTEGERS = Index(3, high=2, dtype="int32")


def drawn(family, shape, loc, scale):
    loc, scale = (np.reshape(x, np.shape(x) + (1,) * len(shape)) for x in (loc, scale))
    return Drawn(scale.shape[: -len(shape)] + shape, family(loc, scale))


def uniform(low=0, high=1, shape=MANY, dtype=None):
    return drawn(stats.uniform, shape, low, high - low)


def normal(loc=0, scale=1, shape=MANY, dtype=None):
    return drawn(stats.norm, shape, loc, scale)


def exponential(scale=1, shape=MANY, dtype=None, lam=1):
    return drawn(stats.expon, shape, 0, scale / lam)


def multinomial(weights, shape, dtype=None):
    chances = weights / weights.sum()
    return Drawn(shape, stats.rv_discrete(values=(range(len(weights)), chances)))


def in_dtypes(*numbers, dtypes=("float32", "float64", "float16"), **attributes):
    return [Call(*numbers, shape=MANY, dtype=d, gives=d, **attributes) for d in dtypes]


def row(name, reference, samples, bad):
    return Row(name, reference, samples, bad, ("float32",), slopes=False)


def like(name, reference, **attributes):
    samples = [Call(Fixed(*MANY), **attributes)]
    bad = {"floating dtype": Call(INTEGERS)}
    return Row(name, lambda x, **given: reference(**given), samples, bad, slopes=False)


ROWS = [
    row(
        "random.uniform",
        uniform,
        [*in_dtypes(-2, 5), Call(LOWS, HIGHS, shape=MANY), Call(shape=MANY)],
        {"floating": Call(dtype="int32"), "do not broadcast": Call(LOWS, Data(3))},
    ),
    row(
        "random.normal",
        normal,
        [*in_dtypes(1, 4), Call(LOWS, HIGHS, shape=MANY), Call(shape=MANY)],
        {"scale must not be negative": Call(0, -0.5), "negative": Call(shape=-1)},
    ),
    row(
        "random.exponential",
        exponential,
        [*in_dtypes(4), Call(HIGHS, shape=MANY)],
        {"scale must not be negative": Call(-1)},
    ),
    row("random_exponential", exponential, in_dtypes(lam=4), {"lam must be positive": Call(0)}),
    like("random.uniform_like", uniform, low=1, high=3),
    like("random.normal_like", normal, loc=1, scale=3),
    like("random.exponential_like", exponential, lam=3),
    row(
        "random.randint",
        lambda low, high, shape, dtype: Drawn(shape, stats.randint(low, high)),
        [*in_dtypes(-3, 4, dtypes=["int32", "int8"]), *in_dtypes(-5, 2**40, dtypes=["int64"])],
        {
            "low must be below": Call(3, 3),
            "within int32": Call(0, 2**31 + 1),
            "integer": Call(0, 2, dtype="float32"),
        },
    ),
    row(
        "random.multinomial",
        multinomial,
        [
            Call(Given([0.125, 0, 0.5, 0.375]), shape=MANY, gives="int32"),
            *in_dtypes(Given([1, 3]), dtypes=["float32"]),
        ],
        {
            "must not be negative": Call(Given([2, -1])),
            "must sum": Call(Given([0, 0])),
            "one class": Call(Data(0)),
        },
    ),
    row(
        "random.shuffle",
        lambda x: Drawn(x.shape, stats.randint(0, len(x))),
        [Call(Given(range(1000)))],
        {"must be an NDArray": Call([1, 2])},
    ),
]
