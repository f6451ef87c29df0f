"""Arithmetic, comparisons and logic between arrays.

Each function comes in up to three spellings: `add` takes arrays or numbers, `broadcast_add` takes
arrays, and `elemwise_add` takes arrays of one shape.
"""

from __future__ import annotations

import functools
import math
import operator as python
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from minigluon.base import FLOATS, INTEGERS, MXNetError, MXNetValueError, boolean, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks, scalars
from minigluon.ops.pointwise import as_real
from minigluon.ops.record import AmpClass, MaskRule
from minigluon.ops.registry import operator

Formula = Callable[[Value, Value], Value]


class _Binary(NamedTuple):
    names: str
    suffixes: str  # What follows `broadcast_` and `elemwise_`.
    stem: str  # What MXNet names a call by.
    formula: Formula
    on_numbers: Callable[[Any, Any], Any]  # Two Python numbers give a number, as in MXNet.
    gives: str
    elemwise: bool = False
    reflects: bool = False  # MXNet has another name for a call with the number first.
    wraps: bool = False
    mask: MaskRule | None = None
    amp: AmpClass | None = None
    other_names: Mapping[str, str] = {}


def _arithmetic(primitive: str) -> Formula:
    return lambda a, b: apply(primitive, checks.numeric(a, "lhs"), b)


def logic(primitive: str) -> Formula:
    return lambda a, b: apply(primitive, ir.cast(a, boolean), ir.cast(b, boolean))


def _hypot(a: Value, b: Value) -> Value:
    return apply("hypot", as_real(a, "lhs"), as_real(b, "rhs"))


def _test(name: str, formula: Formula, test: Callable[[Any, Any], object], holds: str) -> _Binary:
    gives = f"1 where {holds} and 0 elsewhere, in their dtype"
    return _Binary(
        name, name, name, formula, lambda a, b: int(bool(test(a, b))), gives, mask="makes"
    )


_SIDES = {"left": "lhs", "right": "rhs"}
_TABLE = [
    _Binary("add", "add plus", "plus", _arithmetic("add"), python.add, "`lhs + rhs`",
            elemwise=True, wraps=True, mask="combines"),
    _Binary("subtract", "sub minus", "minus", _arithmetic("sub"), python.sub, "`lhs - rhs`",
            elemwise=True, reflects=True, wraps=True, mask="subtracts"),
    _Binary("multiply", "mul", "mul", _arithmetic("mul"), python.mul, "`lhs * rhs`",
            elemwise=True, wraps=True, mask="combines"),
    _Binary("divide true_divide", "div", "div", _arithmetic("div"), python.truediv,
            "`lhs / rhs`. Integers round toward zero, and give 0 where `rhs` is 0",
            elemwise=True, reflects=True),
    _Binary("modulo", "mod", "mod", _arithmetic("mod"), python.mod,
            "`lhs % rhs`, which is 0 where `rhs` is 0", reflects=True),
    _Binary("power", "power", "power", _arithmetic("pow"), pow, "`lhs ** rhs`",
            amp="float32", other_names={"base": "lhs", "exp": "rhs"}),
    _Binary("maximum", "maximum", "maximum", _arithmetic("maximum"), max,
            "the larger of `lhs` and `rhs`", mask="combines", other_names=_SIDES),
    _Binary("minimum", "minimum", "minimum", _arithmetic("minimum"), min,
            "the smaller of `lhs` and `rhs`", mask="combines", other_names=_SIDES),
    _Binary("hypot", "hypot", "hypot", _hypot, math.hypot, "`sqrt(lhs**2 + rhs**2)`",
            amp="float32", other_names=_SIDES),
    _test("equal", functools.partial(apply, "eq"), python.eq, "`lhs == rhs`"),
    _test("not_equal", functools.partial(apply, "ne"), python.ne, "`lhs != rhs`"),
    _test("greater", python.gt, python.gt, "`lhs > rhs`"),
    _test("greater_equal", python.ge, python.ge, "`lhs >= rhs`"),
    _test("lesser", python.lt, python.lt, "`lhs < rhs`"),
    _test("lesser_equal", python.le, python.le, "`lhs <= rhs`"),
    _test("logical_and", logic("and"), lambda a, b: a and b, "neither `lhs` nor `rhs` is zero"),
    _test("logical_or", logic("or"), lambda a, b: a or b, "`lhs` or `rhs` is not zero"),
    _test("logical_xor", logic("xor"), lambda a, b: bool(a) != bool(b),
          "just one of `lhs` and `rhs` is zero"),
]  # fmt: skip


def _stem(row: _Binary, numbers: list[bool]) -> str:
    """Return `_minus`, `_minusscalar` or `_rminusscalar`, by which operands are numbers."""
    if not any(numbers):
        return f"_{row.stem}"
    if row.mask == "makes":
        return f"_{row.stem}_scalar"
    return f"_r{row.stem}scalar" if numbers[0] and row.reflects else f"_{row.stem}scalar"


def _with_a_number(row: _Binary, lhs: Value, rhs: Value) -> Value:
    array, number = (rhs, lhs) if isinstance(lhs, scalars.Scalar) else (lhs, rhs)
    if row.mask == "makes":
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
    define = functools.partial(operator, elementwise=True, mask=row.mask, amp=row.amp)
    define(
        *row.names.split(),
        on_numbers=row.on_numbers,
        wraps=row.wraps,
        other_names=row.other_names,
        stem=functools.partial(_stem, row),
    )(with_numbers)
    define(*(f"broadcast_{suffix}" for suffix in row.suffixes.split()))(broadcasting)
    if row.elemwise:
        define(f"elemwise_{first}")(same_shape)


for _row in _TABLE:
    _define(_row)


@operator("add_n", "ElementWiseSum", elementwise=True, mask="combines")
def add_n(*args: Value, num_args: int | None = None) -> Value:
    """Add up arrays of one shape and dtype."""
    dtype = ir.common_dtype(*checks.counted(args, num_args))
    terms = [ir.widen(checks.shaped(x, args[0].shape, f"args[{i}]")) for i, x in enumerate(args)]
    checks.numeric(args[0], "args[0]")
    return ir.cast(functools.reduce(Value.__add__, terms), dtype)


# `&`, `|`, `^` and `~`. A comparison gives 0 and 1 in the dtype of its operands, so these take
# every dtype.


def _define_bits(primitive: str) -> None:
    def combined(lhs: Value | float, rhs: Value | float) -> Value:
        """Combine the bits of integers, and the truths of anything else."""
        assert isinstance(lhs, Value) and isinstance(rhs, Value)  # Numbers arrive as values.
        array = rhs if isinstance(lhs, scalars.Scalar) else lhs
        if lhs.dtype not in INTEGERS or rhs.dtype not in INTEGERS:
            return ir.cast(logic(primitive)(lhs, rhs), array.dtype)
        return apply(primitive, *scalars.comparable(lhs, rhs))

    operator(f"_{primitive}", elementwise=True, mask="bits", amp="unchanged")(combined)


for _primitive in ("and", "or", "xor"):
    _define_bits(_primitive)


@operator("_not", elementwise=True, mask="makes")
def _not(data: Value) -> Value:
    """Return 1 where `data` is 0, and 0 elsewhere."""
    result = ir.cast(~ir.cast(data, boolean), data.dtype)
    if data.dtype not in INTEGERS:
        return result
    complaint = "~ takes a mask of 0 and 1. To invert the bits of integers, use mx.np.invert."
    return ir.require(result, (data >= 0) & (data <= 1), complaint, MXNetValueError)
