"""Rows for the operators that work element by element."""

import numpy as np
from op_records import EVERY, FLOATS, NUMBERS, B, Call, Data, Fixed, Given, Index, Row, positive
from scipy import special

INF, NAN = np.inf, np.nan
ANY, POSITIVE, UNIT = Data(B, 5), positive(B, 5), Data(B, 5, low=-0.9, high=0.9)
EDGES = Given([-INF, -200, -1, -0.5, 0, 0.5, 1, 200, INF, NAN])
HALVES = Given([-2.5, -1.5, -0.5, -0.49999997, 0.49999997, 0.5, 1.5, 2.5, 8388609, INF, NAN])
BOOLS, INTEGERS = Index(2, 3, high=2, dtype="bool"), Index(2, 3, high=4, dtype="int32")
NO_ARRAY = {"data must be an NDArray": Call([1.0])}


def unary(name, reference, data=ANY, edges=EDGES, dtypes=FLOATS):
    samples = [Call(data), Call(edges)] if edges else [Call(data)]
    bad = NO_ARRAY if "bool" in dtypes else {"bool": Call(BOOLS)}
    return Row(name, reference, samples, bad, dtypes)


def smooth_l1(x, scalar=1):
    return np.where(abs(x) < scalar**-2, (scalar * x) ** 2 / 2, abs(x) - 0.5 / scalar**2)


ROWS = [
    unary("abs", np.abs, dtypes=NUMBERS),
    unary("negative", np.negative, dtypes=NUMBERS),
    unary("sign", np.sign, dtypes=NUMBERS),
    unary("relu", lambda x: np.maximum(x, 0), dtypes=NUMBERS),
    unary("square", np.square, dtypes=NUMBERS),
    unary("floor", np.floor, edges=HALVES, dtypes=NUMBERS),
    unary("ceil", np.ceil, edges=HALVES, dtypes=NUMBERS),
    unary("trunc", np.trunc, edges=HALVES, dtypes=NUMBERS),
    unary("fix", np.trunc, edges=HALVES, dtypes=NUMBERS),
    unary("round", lambda x: np.sign(x) * np.floor(abs(x) + 0.5), edges=HALVES, dtypes=NUMBERS),
    unary("rint", lambda x: np.ceil(x - 0.5), edges=HALVES, dtypes=NUMBERS),
    unary("reciprocal", np.reciprocal, POSITIVE),
    unary("sqrt", np.sqrt, POSITIVE, dtypes=NUMBERS),
    unary("rsqrt", lambda x: 1 / np.sqrt(x), POSITIVE),
    unary("cbrt", np.cbrt),
    unary("rcbrt", lambda x: 1 / np.cbrt(x), POSITIVE),
    unary("exp", np.exp, dtypes=NUMBERS),
    unary("expm1", np.expm1),
    unary("log", np.log, POSITIVE),
    unary("log1p", np.log1p, POSITIVE),
    unary("log2", np.log2, POSITIVE),
    unary("log10", np.log10, POSITIVE),
    unary("sigmoid", special.expit),
    unary("softsign", lambda x: x / (1 + abs(x))),
    unary("sin", np.sin),
    unary("cos", np.cos),
    unary("tan", np.tan, UNIT),
    unary("arcsin", np.arcsin, UNIT),
    unary("arccos", np.arccos, UNIT),
    unary("arctan", np.arctan),
    unary("sinh", np.sinh),
    unary("cosh", np.cosh),
    unary("tanh", np.tanh),
    unary("arcsinh", np.arcsinh),
    unary("arccosh", np.arccosh, Data(B, 5, low=1.2, high=4)),
    unary("arctanh", np.arctanh, UNIT),
    unary("degrees", np.degrees),
    unary("radians", np.radians),
    unary("erf", special.erf),
    unary("erfinv", special.erfinv, UNIT),
    unary("gamma", special.gamma, POSITIVE, Data(4, low=-1.8, high=-1.2)),
    unary("gammaln", special.gammaln, POSITIVE, Data(4, low=-1.8, high=-1.2)),
    unary("logical_not", lambda x: x == 0, dtypes=EVERY),
    unary("contrib.isnan", np.isnan, dtypes=EVERY),
    unary("contrib.isinf", np.isinf, dtypes=EVERY),
    unary("contrib.isfinite", np.isfinite, dtypes=EVERY),
    unary("identity", np.copy, dtypes=EVERY),
    unary("zeros_like", np.zeros_like, dtypes=EVERY),
    unary("ones_like", np.ones_like, dtypes=EVERY),
    unary("contrib.div_sqrt_dim", lambda x: x / np.sqrt(x.shape[-1])),
    Row("BlockGrad", np.copy, [Call(Fixed(B, 5))], NO_ARRAY, EVERY),
    Row("make_loss", np.copy, [Call(ANY)], NO_ARRAY, slopes=False),
    Row(
        "hard_sigmoid",
        lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
        [Call(ANY, alpha=0.75, beta=0.25), Call(EDGES)],
        {"alpha must be a number": Call(ANY, alpha="steep")},
    ),
    Row(
        "smooth_l1",
        smooth_l1,
        [Call(ANY), Call(ANY, scalar=1.5), Call(EDGES)],
        {"scalar must be a number": Call(ANY, scalar=(1, 2))},
    ),
    Row(
        "clip",
        lambda x, a_min, a_max: np.clip(x, a_min, a_max),
        [
            Call(ANY, a_min=-1, a_max=1),
            Call(ANY, a_min=-300, a_max=257),
            Call(EDGES, a_min=0, a_max=INF),
        ],
        {"a_max is required": Call(ANY, a_min=0)},
        NUMBERS,
    ),
    Row(
        "Cast",
        lambda x, dtype: x,
        [Call(ANY, dtype=dtype, gives=dtype) for dtype in ("float64", "int32", "bool")],
        {"dtype must be": Call(ANY, dtype="complex64")},
        EVERY,
    ),
    Row(
        "amp_cast",
        lambda x, dtype: x,
        [
            Call(ANY, dtype="float64", gives="float64"),
            Call(INTEGERS, dtype="float16", gives="int32"),
        ],
        {"dtype is required": Call(ANY)},
    ),
    Row(
        "where",
        lambda c, x, y: np.where(c if c.ndim > 1 else c[:, None], x, y),
        [
            Call(Index(B, 5, high=2), ANY, ANY),
            Call(Index(B, high=2, dtype="int32"), ANY, ANY),
            Call(Index(B, 1, high=2, dtype="bool"), Data(5), Data(2, 1, 5)),
            Call(Index(1, 5, high=2), ANY, 1),
            Call(Index(B, high=2), 0, ANY),
            Call(Index(B, 5, high=2, dtype="int32"), 0.5, -2, gives="float32"),
        ],
        {
            "for each of the 3 rows": Call(Data(5), ANY, ANY),
            "broadcast": Call(ANY, ANY, Data(2, 5)),
            "int32 cannot hold": Call(Index(2, 3, high=1), INTEGERS, 0.5),
            "dtypes must match": Call(BOOLS, Data(2, 3), INTEGERS),
        },
        EVERY,
    ),
    Row(
        "add_n",
        lambda *terms: sum(terms),
        [Call(ANY, ANY, ANY), Call(ANY)],
        {"must have shape": Call(ANY, Data(5)), "num_args is 3": Call(ANY, ANY, num_args=3)},
        NUMBERS,
    ),
]


def binary(name, suffix, reference, left=Data, right=Data, dtypes=NUMBERS, elemwise=False):
    """Return the rows of one function's spellings."""
    same, crossed = Call(left(B, 5), right(B, 5)), Call(left(B, 1, 5), right(4, 1))
    column = np.array([[-2], [0], [0.5], [2], [NAN]])
    edges = Call(Given(column), Given(column.T))
    numbers = [Call(left(B, 5), 2), Call(4, right(B, 5))]
    bad = {"do not broadcast": Call(ANY, Data(4)), "dtypes must match": Call(Data(2, 3), INTEGERS)}
    rows = [
        Row(name, reference, [crossed, *numbers, edges], bad, dtypes),
        Row(f"broadcast_{suffix}", reference, [crossed], {**bad, "NDArray": Call(ANY, 2)}, dtypes),
    ]
    if elemwise:
        bad = {"shapes must match": crossed}
        rows.append(Row(f"elemwise_{suffix}", reference, [same], bad, dtypes))
    return rows


ROWS += [
    *binary("add", "add", np.add, elemwise=True),
    *binary("subtract", "sub", np.subtract, elemwise=True),
    *binary("multiply", "mul", np.multiply, elemwise=True),
    *binary("divide", "div", np.divide, right=positive, elemwise=True),
    *binary("modulo", "mod", lambda a, b: np.where(b == 0, 0, a % b), right=positive),
    *binary("power", "power", np.power, left=positive),
    *binary("maximum", "maximum", np.maximum),
    *binary("minimum", "minimum", np.minimum),
    *binary("hypot", "hypot", np.hypot, dtypes=FLOATS),
    *binary("equal", "equal", np.equal, dtypes=EVERY),
    *binary("not_equal", "not_equal", np.not_equal, dtypes=EVERY),
    *binary("greater", "greater", np.greater, dtypes=EVERY),
    *binary("greater_equal", "greater_equal", np.greater_equal, dtypes=EVERY),
    *binary("lesser", "lesser", np.less, dtypes=EVERY),
    *binary("lesser_equal", "lesser_equal", np.less_equal, dtypes=EVERY),
    *binary("logical_and", "logical_and", np.logical_and, dtypes=EVERY),
    *binary("logical_or", "logical_or", np.logical_or, dtypes=EVERY),
    *binary("logical_xor", "logical_xor", np.logical_xor, dtypes=EVERY),
]
