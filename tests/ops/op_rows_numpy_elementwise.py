"""Rows for the operators of `mx.np` that work element by element. NumPy's own are the reference."""

import numpy as np
from op_records import EVERY, FLOATS, NUMBERS, B, Call, Data, Fixed, Given, Index, Row, positive
from scipy import special

INF, NAN = np.inf, np.nan
ANY, POSITIVE, UNIT = Data(B, 5), positive(B, 5), Data(B, 5, low=-0.9, high=0.9)
EDGES = Given([-INF, -200, -2.5, -1, -0.5, 0, 0.5, 1, 1.5, 200, INF, NAN])
COLUMN = np.array([[-2], [0], [0.5], [2], [INF], [NAN]])
NO_ARRAY = {"must be an NDArray": Call([1.0])}


def real(dtype):
    return dtype if dtype in FLOATS else "float32"


def unary(name, data=ANY, gives=None, dtypes=NUMBERS, reference=None):
    samples = [Call(data, gives=gives), Call(EDGES, gives=gives)]
    return Row(f"np.{name}", reference or getattr(np, name), samples, NO_ARRAY, dtypes)


def binary(name, left=Data, right=Data, gives=None, dtypes=NUMBERS, reference=None):
    samples = [
        Call(left(B, 1, 5), right(4, 1), gives=gives),
        Call(left(B, 5), 3, gives=gives),
        Call(Given(COLUMN), Given(COLUMN.T), gives=gives),
    ]
    bad = {"do not broadcast": Call(ANY, Data(4))}
    return Row(f"np.{name}", reference or getattr(np, name), samples, bad, dtypes)


def of_integers(name, count=2):
    def reference(*arrays):
        return getattr(np, name)(*(x.astype(int) for x in arrays))

    samples = [
        Call(*[Index(B, 5, low=-9 * i, high=20, dtype=dtype) for i in range(count)], gives=dtype)
        for dtype in ("int32", "int64")
    ]
    bad = {"needs integers": Call(*[ANY] * count)}
    return Row(f"np.{name}", reference, samples, bad, ("float32",))


SMOOTH = "cbrt exp expm1 sin cos arctan sinh cosh tanh arcsinh degrees radians fabs"
ROWS = [
    *(unary(name, gives=real) for name in SMOOTH.split()),
    *(unary(name, POSITIVE, real) for name in ("sqrt", "log", "log1p", "log2", "log10")),
    *(unary(name, UNIT, real, FLOATS) for name in ("tan", "arcsin", "arccos", "arctanh")),
    unary("arccosh", Data(B, 5, low=1.2, high=4), real),
    *map(unary, ("negative", "sign", "square", "floor", "ceil", "trunc", "rint")),
    unary("fix", reference=np.trunc),
    unary("absolute", dtypes=EVERY),
    unary("reciprocal", POSITIVE),
    *(
        unary(name, gives="bool", dtypes=EVERY)
        for name in ("logical_not", "isnan", "isinf", "isposinf", "isneginf", "isfinite")
    ),
    *map(binary, ("add", "subtract", "multiply", "maximum", "minimum", "fmax", "fmin")),
    *(binary(name, right=positive) for name in ("mod", "fmod", "floor_divide")),
    binary("power", positive, positive),
    binary("true_divide", right=positive, gives=real),
    *(binary(name, gives=real) for name in ("hypot", "arctan2", "copysign", "heaviside")),
    binary(
        "ldexp", gives=real, reference=lambda a, b: np.where(a == 0, a + 0 * np.sign(b), a * 2.0**b)
    ),
    *(
        binary(name, gives="bool", dtypes=EVERY)
        for names in (
            ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal"),
            ("logical_and", "logical_or", "logical_xor"),
        )
        for name in names
    ),
    *map(of_integers, ("lcm", "gcd", "bitwise_and", "bitwise_or", "bitwise_xor")),
    of_integers("bitwise_not", 1),
    Row("np.i0", lambda x: special.i0(x), [Call(ANY, gives=real)], NO_ARRAY, NUMBERS),
    Row(
        "np.around",
        np.around,
        [Call(ANY), Call(EDGES), Call(Given([0.25, 0.75, -1.125]), decimals=1)],
        {"decimals must be": Call(ANY, decimals=0.5)},
        NUMBERS,
    ),
    Row(
        "np.nan_to_num",
        np.nan_to_num,
        [Call(ANY), Call(EDGES, nan=3, posinf=4, neginf=-5)],
        {"nan must be a number": Call(ANY, nan="none")},
        EVERY,
    ),
    Row(
        "np.where",
        np.where,
        [Call(Index(5, high=2, dtype="bool"), ANY, Data(B, 1))],
        {"do not broadcast": Call(ANY, ANY, Data(4))},
        EVERY,
    ),
    Row(
        "np.where_number",
        lambda c, x, scalar, number_first: np.where((c != 0) != number_first, x, scalar),
        [
            Call(Index(5, high=2), ANY, scalar=0.5, number_first=True, gives=real),
            Call(
                Index(B, 5, high=2),
                ANY,
                scalar=-1000,
                number_first=False,
                gives=lambda dtype: "int64" if dtype in ("bool", "int8", "uint8") else dtype,
            ),
        ],
        {"scalar is required": Call(ANY, ANY)},
        EVERY,
    ),
    Row(
        "np.full_like",
        lambda a, fill_value: np.full_like(a, fill_value),
        [Call(Fixed(B, 5), fill_value=3)],
        {"outside the range of uint8": Call(ANY, fill_value=-1, dtype="uint8")},
        NUMBERS,
    ),
    Row(
        "np.linalg.root",
        lambda x, degree: x ** (1 / degree),
        [Call(POSITIVE, degree=2), Call(POSITIVE, degree=3)],
        {"degree is required": Call(ANY)},
    ),
]
