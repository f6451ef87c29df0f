"""Python numbers beside arrays: the dtype in which one reaches an operator, and how it is used.

A number never decides a result's dtype in `nd`, but it keeps its value on the way there. Beside
float16, -1e9 arrives as a float32, so that `0 * -1e9` is 0. Beside int32, 0.5 arrives as a float64,
so that `0 < 0.5` is true.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigluon.base import (
    FLOATS,
    HALVES,
    INTEGERS,
    DType,
    MXNetValueError,
    boolean,
    float32,
    float64,
    int32,
    int64,
)
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.compiler.sizes import decided, is_free
from minigluon.ops.record import Record, Settings

_RANGES = {dtype: (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) for dtype in INTEGERS}
_RANGES[boolean] = (0, 1)
_LEAST_FLOAT32, _MOST_FLOAT32 = float(np.finfo(float32).tiny), float(np.finfo(float32).max)


class Scalar(Value):
    """A Python number among an operator's arrays. It has no axes."""

    __slots__ = ()


def constant(number: Any, dtype: DType) -> Scalar:
    return Scalar("constant", (), (), dtype, ir.constant(number, dtype).attrs)


def placeholder(dtype: DType) -> Scalar:
    return Scalar("input", (), (), dtype)


def in_range(number: float, dtype: DType) -> bool:
    """Tell whether `number` lies between the limits of an integer or bool dtype."""
    least, most = _RANGES[dtype]
    return bool(least <= number <= most)


def holds(dtype: DType, number: float) -> bool:
    """Tell whether an integer or bool dtype has `number` among its values."""
    return in_range(number, dtype) and number == int(number)


def number_dtype(op: Record, number: Any, dtypes: Sequence[DType], attributes: Settings) -> DType:
    """Return the dtype in which `number` reaches `op`, whose arrays have `dtypes`.

    A sampler has a `dtype` of its own, which its numbers follow.
    """
    if not dtypes or "dtype" in op.parameters:
        return float64 if attributes.get("dtype") is float64 else float32
    if op.wraps and dtypes[0] in INTEGERS and isinstance(number, int | np.integer):
        return dtypes[0]
    if op.mask == "chooses":  # The first array is the condition, whose dtype may be any.
        return dtype_beside(number, dtypes[-1])
    return dtype_beside(number, dtypes[0])


def operands(op: Record, arguments: Mapping[str, Any], attributes: Settings) -> dict[str, Value]:
    """Return a call's values and numbers as `op` takes them, with the numbers as constants."""
    dtypes = [x.dtype for x in arguments.values() if isinstance(x, Value)]
    return {
        name: x if isinstance(x, Value) else constant(x, number_dtype(op, x, dtypes, attributes))
        for name, x in arguments.items()
    }


def dtype_beside(number: Any, dtype: DType) -> DType:
    """Return the narrowest dtype, from `dtype` up, that keeps the value of `number`.

    A float stays a float, and beside floats it may be rounded as float32 rounds.

    >>> [dtype_beside(number, np.dtype("uint8")).name for number in (200, -1, 0.5, 0.1)]
    ['uint8', 'int64', 'float32', 'float64']
    """
    if dtype is float32 and type(number) is float and _LEAST_FLOAT32 < number < _MOST_FLOAT32:
        return float32  # The commonest case, which imperative calls ask about each time.
    if is_free(number):
        return decided(dtype_beside, number, dtype)
    if isinstance(number, np.generic):
        number = number.item()
    size = abs(number)
    suits_float32 = _LEAST_FLOAT32 <= size <= _MOST_FLOAT32 or not 0 < size < math.inf
    if dtype in FLOATS:
        return float32 if suits_float32 and dtype != float64 else float64
    if not isinstance(number, int):
        return float32 if suits_float32 and float(np.float32(number)) == number else float64
    if in_range(number, dtype) and (dtype != boolean or isinstance(number, bool)):
        return dtype
    return int64 if in_range(number, int64) else float64


def exact_dtype(*dtypes: DType) -> DType:
    """Return the dtype to compute in, so that no operand is rounded or wrapped before its use."""
    if FLOATS.isdisjoint(dtypes):
        common = np.result_type(*dtypes)
        return int32 if common == np.int16 else common
    return float32 if {float64, int32, int64}.isdisjoint(dtypes) else float64


def comparable(a: Value, b: Value) -> tuple[Value, Value]:
    """Return two operands in one dtype in which they compare truly."""
    dtype = exact_dtype(a.dtype, b.dtype)
    return ir.cast(_as_stored_in(a, b.dtype), dtype), ir.cast(_as_stored_in(b, a.dtype), dtype)


def _as_stored_in(x: Value, dtype: DType) -> Value:
    """Round a number as an array of `dtype` does, so that a float16 0.1 equals 0.1.

    One that would become 0 or infinite there keeps its value.
    """
    if not isinstance(x, Scalar) or x.dtype == dtype or dtype not in (*HALVES, float32):
        return x
    rounded = ir.cast(ir.cast(x, dtype), x.dtype)
    size = apply("abs", rounded)
    return ir.where((size > 0) & (size < math.inf), rounded, x)


def put(chosen: Value, number: Value, data: Value) -> Value:
    """Return the integers `data` with `number` where `chosen`. There, their dtype must hold it."""
    stored = ir.cast(number, data.dtype)
    complaint = (
        f"the result has a number that {data.dtype.name} cannot hold. "
        "Use a whole number in its range, or .astype('float32')."
    )
    fits = apply("eq", *comparable(stored, number))
    return ir.require(ir.where(chosen, stored, data), ~chosen | fits, complaint, MXNetValueError)


def fill(number: float, dtype: DType, name: str) -> float:
    """Return a number that is to be cast to `dtype`. It may lose its fraction, but not wrap."""
    if dtype in INTEGERS and not (abs(number) < math.inf and in_range(math.trunc(number), dtype)):
        raise MXNetValueError(f"{name} is {number}, outside the range of {dtype.name}")
    return number


def filler(number: float, data: Value, name: str) -> float:
    """Return a number that is to stand among the elements of `data`, whose dtype must hold it."""
    if data.dtype in INTEGERS and not holds(data.dtype, number):
        raise MXNetValueError(
            f"{name} is {number}, which {data.dtype.name} cannot hold. Use .astype() on the data."
        )
    return number
