"""The functions of `mx.np` that work element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from minigluon.base import (
    FLOATS,
    MXNetError,
    MXNetTypeError,
    MXNetValueError,
    boolean,
    float32,
    float64,
    int64,
)
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.compiler.ir.host import host_call
from minigluon.core.internals import buffer_of
from minigluon.core.methods import Array
from minigluon.core.ndarray import NDArray
from minigluon.numpy import operators
from minigluon.numpy.arrays import (
    as_real,
    asarray,
    call,
    dtype_of_numbers,
    into,
    is_untyped,
    refuse_unless,
    together,
)
from minigluon.numpy.operators import as_float, as_number
from minigluon.ops import scalars
from minigluon.ops.binary import logic
from minigluon.ops.floor_division import floor_quotient
from minigluon.ops.registry import OPERATORS, operator

Formula = Callable[..., Value]


def _classic(name: str, prepare: Formula = lambda x: x) -> Formula:
    return lambda *values: OPERATORS[name].function(*map(prepare, values))


def _of_reals(name: str) -> Formula:
    """Return a classic function for any dtype. That of integers is rounded to float32 last."""

    def function(x: Value) -> Value:
        if x.dtype in FLOATS:
            return OPERATORS[name].function(x)
        wide = ir.cast(x, scalars.exact_dtype(x.dtype, float32))
        return ir.cast(OPERATORS[name].function(wide), float32)

    return function


def _arithmetic(primitive: str) -> Formula:
    """Bools add as "or", and multiply as "and"."""
    return lambda a, b: ir.cast(apply(primitive, as_number(a), as_number(b)), a.dtype)


def _test(formula: Formula) -> Formula:
    return lambda *values: formula(*(ir.widen(as_number(x)) for x in values))


def _whole(x: Value) -> Value:
    if x.dtype in FLOATS:
        raise MXNetTypeError(f"needs integers or bools, got {x}")
    return x


def _bits(primitive: str) -> Formula:
    return lambda a, b: apply(primitive, _whole(a), b)


def _sign_bit(x: Value) -> Value:
    return (x < 0) | (1 / x < 0)


def _arctan2(y: Value, x: Value) -> Value:
    def slopes(grad: Value, result: Value, y: Value, x: Value) -> list[Value]:
        radius = apply("hypot", x, y)
        radius = ir.where(radius, radius, 1)
        return [grad * (x / radius) / radius, -grad * (y / radius) / radius]

    y, x = (ir.broadcast_to(v, ir.broadcast_shapes(x.shape, y.shape)) for v in (y, x))
    rise, run = apply("abs", y), apply("abs", x)
    # Equal sizes are apart because both may be 0, or infinite.
    ratio = ir.where(apply("eq", rise, run), apply("sign", rise), rise / run)
    angle = ir.where(_sign_bit(x), math.pi - apply("atan", ratio), apply("atan", ratio))
    return ir.custom_gradient(ir.where(_sign_bit(y), -angle, angle), [y, x], slopes)


def _copysign(a: Value, b: Value) -> Value:
    return ir.where(apply("xor", _sign_bit(a), _sign_bit(b)), -a, a)


def _ldexp(x: Value, exponent: Value) -> Value:
    """Scale in three steps, since `2**exponent` can overflow or vanish where the result fits."""
    info = np.finfo(x.dtype)
    reach = info.maxexp - info.minexp + info.nmant + 2  # Beyond it, every result is 0 or infinite.
    exponent = ir.clamp(exponent, -reach, reach)
    third = apply("trunc", exponent / 3)
    step = apply("pow", 2, third)
    return x * step * step * apply("pow", 2, exponent - 2 * third)


def _remainder(a: Value, b: Value) -> Value:
    rest = apply("mod", as_number(a), as_number(b))
    return ir.where(b, rest, math.nan) if rest.dtype in FLOATS else rest


def _fmod(a: Value, b: Value) -> Value:
    """Return the remainder that has the sign of `a`."""
    a, b = as_number(a), as_number(b)
    if a.dtype not in FLOATS:
        return ir.where(b, a - a / b * b, 0)
    size = _remainder(ir.where(a < 0, -a, a), apply("abs", b))
    return ir.where(a < 0, -size, size)


def _power(a: Value, b: Value) -> Value:
    a, b = as_number(a), as_number(b)
    if b.dtype not in FLOATS:
        complaint = "integers have no negative integer powers. Use a float."
        b = ir.require(b, b >= 0, complaint, MXNetValueError)
    return apply("pow", a, b)


def _floor_divide(a: Value, b: Value) -> Value:
    a, b = as_number(a), as_number(b)
    return floor_quotient(a, b, apply("mod", a, b), lambda name, *values: _classic(name)(*values))


def _past_nan(primitive: str) -> Formula:
    """Return "maximum" or "minimum" in the form that gives NaN only for two of them."""

    def formula(a: Value, b: Value) -> Value:
        chosen = ir.where(apply("ne", b, b), a, _arithmetic(primitive)(a, b))
        return ir.where(apply("ne", a, a), b, chosen)

    return formula


def _heaviside(x: Value, at_zero: Value) -> Value:
    return ir.where(x, apply("relu", apply("sign", x)), at_zero)


def _on_host(function: np.ufunc) -> Formula:
    def formula(a: Value, b: Value) -> Value:
        kind = ir.Type(ir.broadcast_shapes(a.shape, b.shape), _whole(a).dtype)
        return host_call(lambda a, b: [function(a, b)], [a, b], [kind], function.__name__)[0]

    return formula


def _rint(x: Value) -> Value:
    return ir.cast(operators.halves_to_even(ir.widen(x)), x.dtype) if x.dtype in FLOATS else x


def _infinite(sign: int) -> Formula:
    return lambda x: apply("eq", ir.widen(as_float(x)), sign * math.inf)


_REAL = (
    "sqrt cbrt exp expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan sinh cosh tanh "
    "arcsinh arccosh arctanh degrees radians"
)
_EXACT = "negative sign square floor ceil trunc fix"
UNARY: dict[str, Formula] = {
    **{name: _of_reals(name) for name in _REAL.split()},
    **{name: _classic(name, as_number) for name in _EXACT.split()},
    "absolute": lambda x: x if x.dtype == boolean else _classic("abs")(x),
    "fabs": _classic("abs", as_float),
    "reciprocal": lambda x: _classic("reciprocal")(x) if x.dtype in FLOATS else 1 / as_number(x),
    "rint": _rint,
    "logical_not": lambda x: ~x,
    "bitwise_not": lambda x: ~x if x.dtype == boolean else -_whole(x) - 1,
    "isnan": _test(lambda x: apply("ne", x, x)),
    "isinf": lambda x: _infinite(1)(x) | _infinite(-1)(x),
    "isposinf": _infinite(1),
    "isneginf": _infinite(-1),
    "isfinite": lambda x: apply("abs", ir.widen(as_float(x))) < math.inf,
}
COMPARISONS: dict[str, Formula] = {
    "equal": _test(lambda a, b: apply("eq", a, b)),
    "not_equal": _test(lambda a, b: apply("ne", a, b)),
    "greater": _test(Value.__gt__),
    "greater_equal": _test(Value.__ge__),
    "less": _test(Value.__lt__),
    "less_equal": _test(Value.__le__),
    **{f"logical_{name}": logic(name) for name in ("and", "or", "xor")},
}
# These see float32 or float64, whatever they are given.
REAL_PAIRS: dict[str, Formula] = {
    "true_divide": Value.__truediv__,
    "hypot": lambda a, b: apply("hypot", a, b),
    "arctan2": _arctan2,
    "copysign": _copysign,
    "heaviside": _heaviside,
    "ldexp": _ldexp,
}
BINARY: dict[str, Formula] = {
    **{name: _arithmetic(name) for name in ("add", "maximum", "minimum")},
    "subtract": _arithmetic("sub"),
    "multiply": _arithmetic("mul"),
    "mod": _remainder,
    "fmod": _fmod,
    "power": _power,
    "fmax": _past_nan("maximum"),
    "fmin": _past_nan("minimum"),
    "floor_divide": _floor_divide,
    "lcm": _on_host(np.lcm),
    "gcd": _on_host(np.gcd),
    **{f"bitwise_{name}": _bits(name) for name in ("and", "or", "xor")},
    **REAL_PAIRS,
    **COMPARISONS,
}
_ALIASES = {
    "abs": "absolute",
    "deg2rad": "radians",
    "rad2deg": "degrees",
    "invert": "bitwise_not",
    "divide": "true_divide",
    "remainder": "mod",
}
_IN_PLACE = ("add", "subtract", "multiply", "true_divide")
_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "dtype": None, "subok": True}
_CHOICES = ("no", "equiv", "safe", "same_kind", "unsafe", "C", "F", "A", "K")
_NOT_FINITE = ("isnan", "isposinf", "isneginf")
_NUMBERS: Any = (int, float, np.generic)
_OPERANDS: Any = (Array, *_NUMBERS)


def _check_options(name: str, options: dict[str, Any]) -> None:
    for key, given in options.items():
        if key not in _DEFAULTS:
            raise MXNetTypeError(f"{name}: has no argument {key!r}")
        if key in ("casting", "order") and given not in _CHOICES:
            raise MXNetTypeError(f"{name}: {key} cannot be {given!r}")
        refuse_unless(name, key, given, _DEFAULTS[key])


def _promoted(name: str, formula: Formula, x1: Value, x2: Value) -> Value:
    """Apply a binary function to any two dtypes. Only the result is rounded to a narrow float."""
    if name in COMPARISONS:
        return formula(*scalars.comparable(x1, x2))
    dtypes = [x1.dtype, x2.dtype]
    if name not in REAL_PAIRS and FLOATS.isdisjoint(dtypes):
        return formula(*operators.promote(x1, x2))
    floats = [x.dtype for x in (x1, x2) if x.dtype in FLOATS and not isinstance(x, scalars.Scalar)]
    wide = scalars.exact_dtype(*dtypes, float32)
    result = formula(ir.cast(x1, wide), ir.cast(x2, wide))
    return ir.cast(result, operators.promoted(floats or [float32]))


def _unary(name: str, formula: Formula) -> Callable[..., Any]:
    def expand(x: Value) -> Value:
        return formula(x)

    def function(x: Any, out: Any = None, **kwargs: Any) -> Any:
        if kwargs:
            _check_options(name, kwargs)
        if not isinstance(x, Array):
            if isinstance(x, _NUMBERS):
                return getattr(np, name)(x)
            x = asarray(x)
        return call(spelling, x) if out is None else into(out, call(spelling, x))

    spelling = f"np.{name}"
    operator(spelling, elementwise=True)(expand)
    return function


def _binary(name: str, formula: Formula) -> Callable[..., Any]:
    def expand(x1: Value | float, x2: Value | float) -> Value:
        assert isinstance(x1, Value) and isinstance(x2, Value)  # Numbers arrive as values.
        return _promoted(name, formula, x1, x2)

    def function(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> Any:
        if kwargs:
            _check_options(name, kwargs)
        if not (isinstance(x1, Array) and isinstance(x2, _OPERANDS)):
            if not (isinstance(x1, _NUMBERS) and isinstance(x2, _OPERANDS)):
                x1, x2 = _operands(name, x1, x2)
            elif isinstance(x2, _NUMBERS):
                return getattr(np, name)(x1, x2)
            elif name in ("maximum", "minimum", "fmax", "fmin"):
                x1, x2 = x2, x1  # A tie's gradient goes to the left, and a number has none.
        if out is None:
            return call(spelling, x1, x2)
        if out is x1 and name in _IN_PLACE and _keeps_dtype(x1, x2):
            return call(spelling, x1, x2, out=out)
        return into(out, call(spelling, x1, x2))

    spelling = f"np.{name}"
    operator(spelling, elementwise=True)(expand)
    return function


def _keeps_dtype(x1: Any, x2: Any) -> bool:
    if not isinstance(x1, NDArray) or buffer_of(x1).dtype not in FLOATS:
        return False
    return isinstance(x2, _NUMBERS) or (
        isinstance(x2, NDArray) and buffer_of(x2).dtype == buffer_of(x1).dtype
    )


def _operands(name: str, *given: Any) -> list[Any]:
    try:
        return together(*given)
    except MXNetError:
        kinds = " and ".join(type(x).__name__ for x in given)
        raise MXNetTypeError(f"{name}: needs arrays or numbers, got {kinds}") from None


FUNCTIONS = {name: _unary(name, formula) for name, formula in UNARY.items()}
FUNCTIONS |= {name: _binary(name, formula) for name, formula in BINARY.items()}
for _name, _function in FUNCTIONS.items():
    _function.__name__ = _function.__qualname__ = _name
    _function.__doc__ = f"Do as `numpy.{_name}`, for each element. Numbers alone give a number."
FUNCTIONS |= {alias: FUNCTIONS[name] for alias, name in _ALIASES.items()}


def around(x: Any, decimals: int = 0, out: Any = None) -> Any:
    """Round to `decimals` places, and halves to the even neighbour."""
    if isinstance(x, _NUMBERS):
        return np.around(x, decimals)
    return into(out, call("np.around", asarray(x), decimals))


def clip(a: Any, a_min: Any, a_max: Any, out: Any = None) -> Any:
    """Limit each element. A bound is a number, an array or None.

    Integers stay integers between whole bounds.
    """
    if a_min is None and a_max is None:
        raise MXNetValueError("clip: needs a_min or a_max")
    if a_min is not None:
        a = FUNCTIONS["maximum"](a, _bound_for(a, a_min, upper=False))
    if a_max is not None:
        a = FUNCTIONS["minimum"](a, _bound_for(a, a_max, upper=True))
    return into(out, a)


def _bound_for(a: Any, bound: Any, upper: bool) -> Any:
    """Return a bound as one that keeps the dtype of integers, if that changes no result."""
    typed = isinstance(a, Array) and not is_untyped(a)
    if not (typed and np.dtype(a.dtype).kind in "iu" and isinstance(bound, _NUMBERS)):
        return bound
    limits = np.iinfo(a.dtype)
    bound = min(bound, limits.max) if upper else max(bound, limits.min)
    return int(bound) if scalars.holds(int64, bound) else bound


def choose_by(condition: Any, x: Any, y: Any) -> Any:
    """Take `x` where `condition` is not zero, and `y` elsewhere. All three broadcast."""
    if isinstance(x, _NUMBERS) and isinstance(y, _NUMBERS):
        x = call("np.full_like", asarray(condition), x + 0, dtype_of_numbers([x, y]))
    if isinstance(y, _NUMBERS):
        return call("np.where_number", *together(condition, x), y + 0, False)
    if isinstance(x, _NUMBERS):
        return call("np.where_number", *together(condition, y), x + 0, True)
    return call("np.where", *together(condition, x, y))


@operator("np.nan_to_num", elementwise=True)
def _nan_to_num(
    x: Value,
    copy: bool = True,  # MXNet's files have it.
    nan: float = 0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Value:
    if x.dtype not in FLOATS:
        return x
    result, most = x, float(ml_dtypes.finfo(x.dtype).max)
    for test, fill, default in zip(_NOT_FINITE, (nan, posinf, neginf), (0, most, -most)):
        result = ir.where(UNARY[test](x), default if fill is None else fill, result)
    return result


def nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    """Replace NaN and the infinities, by default with 0 and the largest finite numbers."""
    if isinstance(x, _NUMBERS):
        return np.nan_to_num(x, True, nan, posinf, neginf)
    x = asarray(x)
    fills = dict(zip(_NOT_FINITE, (nan, posinf, neginf)))
    numbers = [fill if isinstance(fill, _NUMBERS) else None for fill in fills.values()]
    result = call("np.nan_to_num", x, True, *numbers)
    for test, fill in fills.items():  # The operator takes only numbers.
        if fill is not None and not isinstance(fill, _NUMBERS) and x.dtype in FLOATS:
            result = choose_by(FUNCTIONS[test](x), fill, result)
    return into(None if copy else x, result)


def positive(x: Any, out: Any = None) -> Any:
    """Return a copy."""
    return np.positive(x) if isinstance(x, _NUMBERS) else into(out, asarray(x).copy())


def real(val: Any) -> Any:
    """Return a copy, since no array here is complex."""
    return positive(val) if isinstance(val, Array) else np.real(val)


def float_power(x1: Any, x2: Any, out: Any = None) -> Any:
    """Do as `power`, in float64."""
    ctx = together(x1, x2)[0].ctx
    return FUNCTIONS["power"](asarray(x1, float64, ctx), asarray(x2, float64, ctx), out)


def divmod(x1: Any, x2: Any) -> tuple[Any, Any]:
    """Return `x1 // x2` and `x1 % x2`."""
    return FUNCTIONS["floor_divide"](x1, x2), FUNCTIONS["mod"](x1, x2)


def modf(x: Any) -> tuple[Any, Any]:
    """Return the fraction and the whole part of each element, both with its sign."""
    x = as_real(x)
    whole = FUNCTIONS["trunc"](x)
    return choose_by(FUNCTIONS["isinf"](x), 0, x - whole), whole


FUNCTIONS |= {each.__name__: each for each in (positive, real, float_power, divmod, modf)}
FUNCTIONS |= {"around": around, "round": around, "round_": around}
FUNCTIONS |= {"clip": clip, "nan_to_num": nan_to_num}
