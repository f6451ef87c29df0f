"""The pointwise primitives, one row each: NumPy function, C expression, derivatives.

Both forms see 16-bit floats widened to float32, and the caller rounds the result. The C
expressions serve every generated kernel; each back end's prelude supplies the `mg_` functions.
`MG_LIBM` calls any other function of C's math library, so a new primitive is just its row:

    "exp2": Pointwise(
        np.exp2, "MG_LIBM(exp2, {0})", (lambda g, y, x: g * y * math.log(2),), floats_only=True),
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minigluon.base import (
    FLOATS,
    HALVES,
    DType,
    MXNetError,
    MXNetIndexError,
    boolean,
    float32,
    int8,
)
from minigluon.compiler.ir import numerics, special
from minigluon.compiler.ir.rules import PRIMITIVES, Primitive, Rule
from minigluon.compiler.ir.value import (
    Operand,
    Value,
    broadcast_to,
    cast,
    common_dtype,
    elementwise,
    where,
)


class Pointwise(NamedTuple):
    numpy: Callable[..., np.ndarray]
    c: str
    grads: tuple[Rule | None, ...] = ()  # One per input: (grad, result, *inputs). None is zero.
    c_integer: str | None = None  # The expression for integers, where it differs.
    floats_only: bool = False
    compares: bool = False
    cost: int = 1  # In additions, roughly. It decides what is worth computing twice.
    exact: bool = False  # Whether a float result is free of rounding.

    @property
    def arity(self) -> int:
        return len(set(re.findall(r"{\d}", self.c)))


def _function(name: str, numpy: Callable[..., np.ndarray], *grads: Rule) -> Pointwise:
    arguments = ", ".join(f"{{{i}}}" for i in range(len(grads)))
    return Pointwise(numpy, f"mg_{name}({arguments})", grads, floats_only=True, cost=8)


def _rounding(name: str, numpy: Callable[..., np.ndarray]) -> Pointwise:
    return Pointwise(
        lambda x: numpy(x) if x.dtype.kind == "f" else np.copy(x), f"mg_{name}({{0}})", (), "{0}"
    )


def apply(op: str, *operands: Operand) -> Value:
    """Apply the row `op` of the table."""
    row, dtype = POINTWISE[op], common_dtype(*operands)
    if row.floats_only and dtype not in FLOATS:
        raise MXNetError(f"needs a floating dtype, got {dtype.name}. Use .astype('float32').")
    return elementwise(op, *operands, dtype=boolean if row.compares else None)


def whole_quotient(a: Value, b: Value, rest: Value) -> Value:
    """Return `a // b` for floats, given `a % b`, which is infinite in cases like `-5 % inf`."""
    infinite = apply("eq", apply("abs", rest), math.inf)
    return where(infinite, -1, apply("floor", (a - where(infinite, 0, rest)) / b + 0.5))


def digamma(x: Value) -> Value:
    """Reflect to the positive side, step up by six, and sum the asymptotic series."""
    reflected = x < 0
    z = where(reflected, 1 - x, x)
    far = z + 6
    r = 1 / (far * far)
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    result = apply("log", far) - 0.5 / far - series
    for step in range(6):
        result = result - 1 / (z + step)
    return result - where(reflected, math.pi / apply("tan", math.pi * where(reflected, x, 0.5)), 0)


def _power_by_base(g: Value, y: Value, a: Value, b: Value) -> Value:
    return g * b * apply("pow", a, where(b, b - 1, 1))  # a**0 is flat, at a = 0 too.


def _power_by_exponent(g: Value, y: Value, a: Value, b: Value) -> Value:
    return g * y * apply("log", where(a, a, 1))  # 0**b is flat.


_ERF_SLOPE = 2 / math.sqrt(math.pi)

# fmt: off
POINTWISE: dict[str, Pointwise] = {
    "copy": Pointwise(np.copy, "{0}", (lambda g, y, x: g,), cost=0, exact=True),
    "neg": Pointwise(np.negative, "-{0}", (lambda g, y, x: -g,), exact=True),
    "add": Pointwise(np.add, "{0} + {1}", (lambda g, y, a, b: g, lambda g, y, a, b: g)),
    "sub": Pointwise(np.subtract, "{0} - {1}", (lambda g, y, a, b: g, lambda g, y, a, b: -g)),
    "mul": Pointwise(
        np.multiply, "{0} * {1}", (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)),
    "div": Pointwise(
        numerics.divide, "{0} / {1}", (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y),
        "{1} == 0 ? 0 : {1} == -1 ? -{0} : {0} / {1}", cost=2),
    "mod": Pointwise(
        numerics.modulo, "mg_mod({0}, {1})",
        (lambda g, y, a, b: g,
         lambda g, y, a, b: where(b, -g * whole_quotient(a, b, y), 0)),
        "mg_mod_integer({0}, {1})", cost=8),
    "pow": Pointwise(
        numerics.power, "mg_pow({0}, {1})", (_power_by_base, _power_by_exponent),
        "mg_pow_integer({0}, {1})", cost=16),
    "maximum": Pointwise(
        np.maximum, "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
        (lambda g, y, a, b: where(a >= b, g, 0), lambda g, y, a, b: where(a >= b, 0, g)),
        exact=True),
    "minimum": Pointwise(
        np.minimum, "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
        (lambda g, y, a, b: where(a <= b, g, 0), lambda g, y, a, b: where(a <= b, 0, g)),
        exact=True),
    "relu": Pointwise(
        lambda x: np.maximum(x, np.zeros((), x.dtype)), "{0} <= 0 ? 0 : {0}",
        (lambda g, y, x: where(y > 0, g, 0),), exact=True),
    "abs": Pointwise(
        np.abs, "mg_fabs({0})", (lambda g, y, x: g * apply("sign", x),), "{0} < 0 ? -{0} : {0}",
        exact=True),
    "sign": Pointwise(np.sign, "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}"),
    "floor": _rounding("floor", np.floor),
    "ceil": _rounding("ceil", np.ceil),
    "trunc": _rounding("trunc", np.trunc),

    "lt": Pointwise(np.less, "{0} < {1}", compares=True),
    "le": Pointwise(np.less_equal, "{0} <= {1}", compares=True),
    "eq": Pointwise(np.equal, "{0} == {1}", compares=True),
    "ne": Pointwise(np.not_equal, "{0} != {1}", compares=True),
    # These three take integers and bools only.
    "and": Pointwise(np.bitwise_and, "{0} & {1}"),
    "or": Pointwise(np.bitwise_or, "{0} | {1}"),
    "xor": Pointwise(np.bitwise_xor, "{0} ^ {1}"),
    "where": Pointwise(
        np.where, "{0} ? {1} : {2}",
        (None, lambda g, y, c, a, b: where(c, g, 0), lambda g, y, c, a, b: where(c, 0, g)),
        exact=True),

    "sqrt": _function("sqrt", np.sqrt, lambda g, y, x: g / (2 * y))._replace(cost=2),
    "cbrt": _function("cbrt", np.cbrt, lambda g, y, x: g / (3 * y * y)),
    "exp": _function("exp", np.exp, lambda g, y, x: g * y),
    "expm1": _function("expm1", np.expm1, lambda g, y, x: g * apply("exp", x)),
    "log": _function("log", np.log, lambda g, y, x: g / x),
    "log1p": _function("log1p", np.log1p, lambda g, y, x: g / (1 + x)),
    "log2": _function("log2", np.log2, lambda g, y, x: g / (x * math.log(2))),
    "log10": _function("log10", np.log10, lambda g, y, x: g / (x * math.log(10))),
    "sigmoid": _function("sigmoid", numerics.sigmoid, lambda g, y, x: g * (y * (1 - y))),
    "sin": _function("sin", np.sin, lambda g, y, x: g * apply("cos", x)),
    "cos": _function("cos", np.cos, lambda g, y, x: -g * apply("sin", x)),
    "tan": _function("tan", np.tan, lambda g, y, x: g * (1 + y * y)),
    "asin": _function("asin", np.arcsin, lambda g, y, x: g / apply("sqrt", (1 - x) * (1 + x))),
    "acos": _function("acos", np.arccos, lambda g, y, x: -g / apply("sqrt", (1 - x) * (1 + x))),
    "atan": _function("atan", np.arctan, lambda g, y, x: g / (1 + x * x)),
    "sinh": _function("sinh", np.sinh, lambda g, y, x: g * apply("cosh", x)),
    "cosh": _function("cosh", np.cosh, lambda g, y, x: g * apply("sinh", x)),
    "tanh": _function("tanh", np.tanh, lambda g, y, x: g * (1 - y * y)),
    "asinh": _function("asinh", np.arcsinh, lambda g, y, x: g / apply("hypot", x, 1)),
    "acosh": _function("acosh", np.arccosh, lambda g, y, x: g / apply("sinh", y)),
    "atanh": _function("atanh", np.arctanh, lambda g, y, x: g / ((1 - x) * (1 + x))),
    "hypot": _function(
        "hypot", np.hypot,
        lambda g, y, a, b: g * (a / where(y, y, 1)), lambda g, y, a, b: g * (b / where(y, y, 1))),
    "erf": _function("erf", special.erf, lambda g, y, x: g * _ERF_SLOPE * apply("exp", -x * x)),
    "erfinv": _function(
        "erfinv", special.erfinv, lambda g, y, x: g / _ERF_SLOPE * apply("exp", y * y)),
    "gamma": _function("tgamma", special.gamma, lambda g, y, x: g * y * digamma(x)),
    "lgamma": _function("lgamma", special.lgamma, lambda g, y, x: g * digamma(x)),
}
# fmt: on


def numpy_form(node: Value) -> Callable[..., np.ndarray]:
    """Return the function that computes a cast, or a row of the table, on NumPy arrays."""
    return _numpy_form(node.op, node.dtype, node.inputs[-1].dtype)


def folded(op: str, dtype: DType, dtypes: tuple[DType, ...], *bits: bytes) -> bytes:
    """Return the bits of a cast or a row, for constants of these `dtypes` and `bits`."""
    numbers = [np.frombuffer(each, given).reshape(()) for each, given in zip(bits, dtypes)]
    with np.errstate(all="ignore"):
        return numerics.convert(_numpy_form(op, dtype, dtypes[-1])(*numbers), dtype).tobytes()


def _numpy_form(op: str, dtype: DType, given: DType) -> Callable[..., np.ndarray]:
    if op == "cast":
        return numerics.converter(given, dtype)
    row = POINTWISE[op]
    function, suits_bools = row.numpy, row.compares or op in ("and", "or", "xor", "where")
    if given not in HALVES and (given != boolean or suits_bools):
        return function
    wide = int8 if given == boolean else float32
    return lambda *arrays: function(*(x.astype(wide) for x in arrays)).astype(dtype)


def _rebuild(y: Value, *inputs: Value) -> Value:
    assert len(inputs) == POINTWISE[y.op].arity, "it has another number of inputs"
    return where(*inputs) if y.op == "where" else apply(y.op, *inputs)


def _gradient(y: Value, position: int) -> Rule | None:
    if position and y.op in ("pow", "mod") and y.dtype not in FLOATS:
        return None  # The formulas need fractions.
    grads = POINTWISE[y.op].grads
    return grads[position] if grads else None


def _numpy(y: Value, *arrays: np.ndarray) -> np.ndarray:
    return numpy_form(y)(*arrays)


for _name, _row in POINTWISE.items():
    PRIMITIVES[_name] = Primitive("pointwise", _rebuild, _numpy, _gradient, _row.cost)

PRIMITIVES["cast"] = Primitive(
    "pointwise",
    rebuild=lambda y, x: cast(x, y.dtype),
    numpy=_numpy,
    grads=(lambda g, y, x: cast(g, x.dtype),),
    cost=1,
)


class Copy(NamedTuple):
    kept: bool


def kept_copy(x: Value) -> Value:
    """Return a copy that simplifying leaves in place. It gives a view memory of its own."""
    return Value("copy", (x,), x.shape, x.dtype, Copy(kept=True))


class Require(NamedTuple):
    complaint: str  # Or a formula that gives the text.
    error: type[MXNetError]


def require(
    x: Value, condition: Value, complaint: str, error: type[MXNetError] = MXNetIndexError
) -> Value:
    """Return `x`, and make the run raise `complaint` unless `condition` holds everywhere.

    To name a size in it, use `sizes.formula(str.format, ...)`. An f-string would fix that size.
    """
    condition = broadcast_to(cast(condition, boolean), x.shape)
    return Value("require", (x, condition), x.shape, x.dtype, Require(complaint, error))


def complaint_of(node: Value) -> MXNetError:
    """Return the error to raise when a `require` fails."""
    return node.attrs.error(f"{node.origin}: {node.attrs.complaint}")


def _require(y: Value, x: np.ndarray, condition: np.ndarray) -> np.ndarray:
    if not condition.all():
        raise complaint_of(y)
    return x


PRIMITIVES["require"] = Primitive(
    "pointwise",
    rebuild=lambda y, x, condition: require(x, condition, *y.attrs),
    numpy=_require,
    grads=(lambda g, y, x, condition: g,),
    cost=1,
)
