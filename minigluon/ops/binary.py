"""Arithmetic, comparisons and logic between arrays.

Each function comes in up to three spellings: `add` takes arrays or numbers, `broadcast_add` takes
arrays, and `elemwise_add` takes arrays of one shape.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from minigluon.base import FLOATS, MXNetError, boolean, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks, scalars
from minigluon.ops.pointwise import as_real
from minigluon.ops.registry import operator

Formula = Callable[[Value, Value], Value]


class _Binary(NamedTuple):
    names: str
    suffixes: str  # What follows `broadcast_` and `elemwise_`.
    formula: Formula
    gives: str
    elemwise: bool = False
    compares: bool = False


def _arithmetic(primitive: str) -> Formula:
    return lambda a, b: apply(primitive, checks.numeric(a, "lhs"), b)


def logic(primitive: str) -> Formula:
    return lambda a, b: apply(primitive, ir.cast(a, boolean), ir.cast(b, boolean))


def _hypot(a: Value, b: Value) -> Value:
    return apply("hypot", as_real(a, "lhs"), as_real(b, "rhs"))


def _test(name: str, formula: Formula, holds: str) -> _Binary:
    return _Binary(
        name, name, formula, f"1 where {holds} and 0 elsewhere, in their dtype", compares=True
    )


_TABLE = [
    _Binary("add", "add plus", _arithmetic("add"), "`lhs + rhs`", elemwise=True),
    _Binary("subtract", "sub minus", _arithmetic("sub"), "`lhs - rhs`", elemwise=True),
    _Binary("multiply", "mul", _arithmetic("mul"), "`lhs * rhs`", elemwise=True),
    _Binary(
        "divide true_divide",
        "div",
        _arithmetic("div"),
        "`lhs / rhs`. Integers round toward zero, and give 0 where `rhs` is 0",
        elemwise=True,
    ),
    _Binary("modulo", "mod", _arithmetic("mod"), "`lhs % rhs`, which is 0 where `rhs` is 0"),
    _Binary("power", "power", _arithmetic("pow"), "`lhs ** rhs`"),
    _Binary("maximum", "maximum", _arithmetic("maximum"), "the larger of `lhs` and `rhs`"),
    _Binary("minimum", "minimum", _arithmetic("minimum"), "the smaller of `lhs` and `rhs`"),
    _Binary("hypot", "hypot", _hypot, "`sqrt(lhs**2 + rhs**2)`"),
    _test("equal", functools.partial(apply, "eq"), "`lhs == rhs`"),
    _test("not_equal", functools.partial(apply, "ne"), "`lhs != rhs`"),
    _test("greater", lambda a, b: a > b, "`lhs > rhs`"),
    _test("greater_equal", lambda a, b: a >= b, "`lhs >= rhs`"),
    _test("lesser", lambda a, b: a < b, "`lhs < rhs`"),
    _test("lesser_equal", lambda a, b: a <= b, "`lhs <= rhs`"),
    _test("logical_and", logic("and"), "neither `lhs` nor `rhs` is zero"),
    _test("logical_or", logic("or"), "`lhs` or `rhs` is not zero"),
    _test("logical_xor", logic("xor"), "just one of `lhs` and `rhs` is zero"),
]

# What the operators give for two Python numbers: a number, as in MXNet.
ON_NUMBERS: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "modulo": lambda a, b: a % b,
    "power": pow,
    "maximum": max,
    "minimum": min,
    "hypot": math.hypot,
    "equal": lambda a, b: int(a == b),
    "not_equal": lambda a, b: int(a != b),
    "greater": lambda a, b: int(a > b),
    "greater_equal": lambda a, b: int(a >= b),
    "lesser": lambda a, b: int(a < b),
    "lesser_equal": lambda a, b: int(a <= b),
    "logical_and": lambda a, b: int(bool(a and b)),
    "logical_or": lambda a, b: int(bool(a or b)),
    "logical_xor": lambda a, b: int(bool(a) != bool(b)),
}


def _with_a_number(row: _Binary, lhs: Value, rhs: Value) -> Value:
    array, number = (rhs, lhs) if isinstance(lhs, scalars.Scalar) else (lhs, rhs)
    if row.compares:
        return ir.cast(row.formula(*scalars.comparable(lhs, rhs)), array.dtype)
    checks.numeric(array, "lhs" if array is lhs else "rhs")
    if row.names in ("maximum", "minimum"):
        lhs, rhs = array, number  # A tie's gradient goes to the left, and a number has none.
        if array.dtype not in FLOATS and number.dtype != array.dtype:
            x, bound = scalars.comparable(array, number)
            return scalars.put(x < bound if row.names == "maximum" else x > bound, number, array)
    dtype = number.dtype
    if array.dtype not in FLOATS and dtype in FLOATS:
        dtype = int64  # As in MXNet, int32 3 * 1.5 is 3.
    return ir.cast(row.formula(ir.cast(lhs, dtype), ir.cast(rhs, dtype)), array.dtype)


def _define(row: _Binary) -> None:
    def broadcasting(lhs: Value, rhs: Value) -> Value:
        dtype = ir.common_dtype(lhs, rhs)
        # Widened before they broadcast, so that gradients add up in float32 too.
        return ir.cast(row.formula(ir.widen(lhs), ir.widen(rhs)), dtype)

    def with_numbers(lhs: Value | float, rhs: Value | float) -> Value:
        assert isinstance(lhs, Value) and isinstance(rhs, Value)  # Numbers arrive as values.
        if isinstance(lhs, scalars.Scalar) == isinstance(rhs, scalars.Scalar):
            return broadcasting(lhs, rhs)
        return _with_a_number(row, lhs, rhs)

    def same_shape(lhs: Value, rhs: Value) -> Value:
        if lhs.shape != rhs.shape:
            raise MXNetError(f"shapes must match, got {lhs} and {rhs}. Use broadcast_{first}.")
        return broadcasting(lhs, rhs)

    first, summary = row.suffixes.split()[0], f"Return {row.gives}.\n\n"
    broadcasting.__doc__ = summary + "The arrays have one dtype, and their shapes broadcast."
    with_numbers.__doc__ = broadcasting.__doc__ + " A number leaves that dtype as it is."
    with_numbers.__doc__ += (
        "\nArithmetic on integers truncates it first. Two numbers give a number."
    )
    same_shape.__doc__ = summary + "The arrays have one dtype and one shape."
    operator(*row.names.split())(with_numbers)
    operator(*(f"broadcast_{suffix}" for suffix in row.suffixes.split()))(broadcasting)
    if row.elemwise:
        operator(f"elemwise_{first}")(same_shape)


for _row in _TABLE:
    _define(_row)


@operator("add_n", "ElementWiseSum")
def add_n(*args: Value, num_args: int | None = None) -> Value:
    """Add up arrays of one shape and dtype."""
    dtype = ir.common_dtype(*checks.counted(args, num_args))
    terms = [ir.widen(checks.shaped(x, args[0].shape, f"args[{i}]")) for i, x in enumerate(args)]
    checks.numeric(args[0], "args[0]")
    return ir.cast(functools.reduce(Value.__add__, terms), dtype)
