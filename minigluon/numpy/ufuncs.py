"""The functions of `mx.np` that work element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from minigluon import ir
from minigluon.base import (
    FLOATS,
    INTEGERS,
    DType,
    MXNetError,
    MXNetTypeError,
    MXNetValueError,
    boolean,
    float32,
    float64,
    int64,
)
from minigluon.ir import Value, apply
from minigluon.ir.host import host_call
from minigluon.ir.pointwise import whole_quotient
from minigluon.ndarray.methods import Array
from minigluon.ndarray.ndarray import NDArray
from minigluon.numpy import operators
from minigluon.numpy.arrays import (
    asarray,
    call,
    into,
    is_untyped,
    refuse_unless,
    together,
)
from minigluon.numpy.operators import as_float, as_number
from minigluon.ops.binary import logic
from minigluon.ops.registry import OPERATORS, operator

Formula = Callable[..., Value]


def _classic(name: str, prepare: Formula = lambda x: x) -> Formula:
    return lambda *values: OPERATORS[name].function(*map(prepare, values))


def _real(formula: Formula) -> Formula:
    """Return `formula` for any dtypes. It sees float32 or float64."""

    def function(*values: Value) -> Value:
        floats = list(map(as_float, values))
        return ir.cast(formula(*map(ir.widen, floats)), floats[0].dtype)

    return function


def _arithmetic(name: str) -> Formula:
    """Bools add as "or", and multiply as "and"."""
    formula = _classic(f"broadcast_{name}", as_number)
    return lambda a, b: ir.cast(formula(a, b), a.dtype)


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
    turn = apply("xor", *(_sign_bit(ir.widen(as_float(x))) for x in (a, b)))
    return ir.where(turn, -a, a)


def _floor_divide(a: Value, b: Value) -> Value:
    a, b = as_number(a), as_number(b)
    if a.dtype in FLOATS:
        return _real(lambda a, b: whole_quotient(a, b, apply("mod", a, b)))(a, b)
    rest = apply("mod", a, b)
    return a / b - ir.cast(apply("ne", rest, 0) & apply("ne", a / b * b + rest, a), a.dtype)


def _on_host(function: np.ufunc) -> Formula:
    def formula(a: Value, b: Value) -> Value:
        kind = ir.Type(ir.broadcast_shapes(a.shape, b.shape), _whole(a).dtype)
        return host_call(lambda a, b: [function(a, b)], [a, b], [kind], function.__name__)[0]

    return formula


def _infinite(sign: int) -> Formula:
    return lambda x: apply("eq", ir.widen(as_float(x)), sign * math.inf)


_REAL = (
    "sqrt cbrt exp expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan sinh cosh tanh "
    "arcsinh arccosh arctanh degrees radians"
)
_EXACT = "negative sign square floor ceil trunc fix"
UNARY: dict[str, Formula] = {
    **{name: _classic(name, as_float) for name in _REAL.split()},
    **{name: _classic(name, as_number) for name in _EXACT.split()},
    **{name: _classic("abs", as_number) for name in ("absolute", "fabs")},
    "reciprocal": _classic("reciprocal"),
    "rint": lambda x: _real(operators.halves_to_even)(x) if x.dtype in FLOATS else x,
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
_REAL_PAIRS: dict[str, Formula] = {
    "true_divide": _real(Value.__truediv__),
    "hypot": _classic("broadcast_hypot", as_float),
    "arctan2": _real(_arctan2),
    "ldexp": _real(lambda a, b: a * apply("pow", 2, b)),
}
BINARY: dict[str, Formula] = {
    **{name: _arithmetic(name) for name in ("add", "mod", "power", "maximum", "minimum")},
    "subtract": _arithmetic("sub"),
    "multiply": _arithmetic("mul"),
    "floor_divide": _floor_divide,
    "copysign": _copysign,
    "lcm": _on_host(np.lcm),
    "gcd": _on_host(np.gcd),
    **{f"bitwise_{name}": _bits(name) for name in ("and", "or", "xor")},
    **_REAL_PAIRS,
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
# For these, wrapping a number into the array's dtype is the same as wrapping the result.
_WRAPPING = ("add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor")
_RANGES = {dtype: range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1) for dtype in INTEGERS}
_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "dtype": None, "subok": True}
_CHOICES = ("no", "equiv", "safe", "same_kind", "unsafe", "C", "F", "A", "K")
_NOT_FINITE = ("isnan", "isposinf", "isneginf")
_NUMBERS: Any = (int, float, np.generic)


def _check_options(name: str, options: dict[str, Any]) -> None:
    for key, given in options.items():
        if key not in _DEFAULTS:
            raise MXNetTypeError(f"{name}: has no argument {key!r}")
        if key in ("casting", "order") and given not in _CHOICES:
            raise MXNetTypeError(f"{name}: {key} cannot be {given!r}")
        refuse_unless(name, key, given, _DEFAULTS[key])


def _dtype_beside(dtype: DType, number: Any) -> DType:
    """Return the dtype of a result of an array of `dtype` and a number."""
    if dtype in FLOATS or isinstance(number, bool | np.bool_):
        return dtype
    if not isinstance(number, int | np.integer):
        return float32
    return int64 if dtype == boolean else dtype


def _ready_for(name: str, x: Any, number: Any) -> Any:
    """Return `x` in a dtype that holds `number`, since an operator gives a number that dtype."""
    if isinstance(x, NDArray):
        dtype = x._data.dtype
    elif is_untyped(x):
        return x
    else:
        dtype = np.dtype(x.dtype)
    if dtype in FLOATS:
        return x
    needed = float32 if name in _REAL_PAIRS else _dtype_beside(dtype, number)
    if name in COMPARISONS:
        needed = float64 if needed in FLOATS else int64
    elif needed in _RANGES and name not in _WRAPPING and int(number) not in _RANGES[needed]:
        needed = int64
    return x if needed == dtype else call("np.Cast", x, dtype=needed)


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
        return into(out, call(spelling, x))

    spelling = f"np.{name}"
    operator(spelling)(expand)
    return function


def _binary(name: str, formula: Formula) -> Callable[..., Any]:
    def expand(x1: Value | float, x2: Value | float) -> Value:
        assert isinstance(x1, Value) and isinstance(x2, Value)  # Numbers arrive as values.
        return formula(*operators.promote(x1, x2))

    def function(x1: Any, x2: Any, out: Any = None, **kwargs: Any) -> Any:
        if kwargs:
            _check_options(name, kwargs)
        if isinstance(x1, Array) and isinstance(x2, _NUMBERS):
            x1 = _ready_for(name, x1, x2)
        elif isinstance(x2, Array) and isinstance(x1, _NUMBERS):
            x2 = _ready_for(name, x2, x1)
            if name in ("maximum", "minimum"):
                x1, x2 = x2, x1  # A tie's gradient goes to the left, and a number has none.
        elif isinstance(x1, _NUMBERS) and isinstance(x2, _NUMBERS):
            return getattr(np, name)(x1, x2)
        elif not (isinstance(x1, Array) and isinstance(x2, Array)):
            x1, x2 = _operands(name, x1, x2)
        if out is x1 and name in _IN_PLACE and _keeps_dtype(x1, x2):
            return call(spelling, x1, x2, out=out)
        return into(out, call(spelling, x1, x2))

    spelling = f"np.{name}"
    operator(spelling)(expand)
    return function


def _keeps_dtype(x1: Any, x2: Any) -> bool:
    if not isinstance(x1, NDArray) or x1._data.dtype not in FLOATS:
        return False
    return isinstance(x2, _NUMBERS) or (
        isinstance(x2, NDArray) and x2._data.dtype == x1._data.dtype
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
    """Limit each element. A bound is a number, an array or None."""
    if a_min is None and a_max is None:
        raise MXNetValueError("clip: needs a_min or a_max")
    if isinstance(a, Array) and not is_untyped(a) and np.dtype(a.dtype).kind in "iu":
        least, most = np.iinfo(a.dtype).min, np.iinfo(a.dtype).max
        a_min, a_max = (
            int(min(max(bound, least), most)) if isinstance(bound, _NUMBERS) else bound
            for bound in (a_min, a_max)
        )
    a = a if a_min is None else FUNCTIONS["maximum"](a, a_min)
    return into(out, a if a_max is None else FUNCTIONS["minimum"](a, a_max))


def choose_by(condition: Any, x: Any, y: Any) -> Any:
    """Take `x` where `condition` is not zero, and `y` elsewhere. All three broadcast."""
    if isinstance(x, _NUMBERS) and isinstance(y, _NUMBERS):
        x = call("np.full_like", asarray(condition), x + 0, float32)
    if isinstance(y, _NUMBERS):
        return call("np.where_number", *together(condition, x), y + 0, False)
    if isinstance(x, _NUMBERS):
        return call("np.where_number", *together(condition, y), x + 0, True)
    return call("np.where", *together(condition, x, y))


@operator("np.nan_to_num")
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


FUNCTIONS |= {"around": around, "round": around, "round_": around}
FUNCTIONS |= {"clip": clip, "nan_to_num": nan_to_num}
