"""Operators that make an array from attributes, or from the shape of another."""

from __future__ import annotations

import math
from typing import Literal

from minigluon.base import MAX_ELEMENTS, DType, MXNetError, float32, float64, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import scalars
from minigluon.ops.attributes import at_least, axis_of
from minigluon.ops.registry import operator


@operator("zeros", numpy=True, stem="_zeros")
def zeros(
    shape: tuple[int, ...],
    dtype: DType = float32,
    stype: Literal["default", "row_sparse", "csr"] = "default",
) -> Value:
    """Return an array of zeros."""
    return ir.constant(0, dtype, shape)


@operator("ones", numpy=True, stem="_ones")
def ones(shape: tuple[int, ...], dtype: DType = float32) -> Value:
    """Return an array of ones."""
    return ir.constant(1, dtype, shape)


@operator("full", numpy=True, stem="_full")
def full(shape: tuple[int, ...], val: float, dtype: DType = float32) -> Value:
    """Return an array that holds `val` everywhere."""
    return ir.constant(scalars.fill(val, dtype, "val"), dtype, shape)


def _dtype_of(data: Value, stated: DType | None) -> DType:
    if stated is not None and stated != data.dtype:
        raise MXNetError(f"dtype can only repeat that of {data}. Use .astype('{stated.name}').")
    return data.dtype


@operator("zeros_like", method=True)
def zeros_like(data: Value, *, dtype: DType | None = None) -> Value:
    """Return zeros in the shape and dtype of `data`."""
    return zeros(data.shape, _dtype_of(data, dtype))


@operator("ones_like", method=True)
def ones_like(data: Value, *, dtype: DType | None = None) -> Value:
    """Return ones in the shape and dtype of `data`."""
    return ones(data.shape, _dtype_of(data, dtype))


def _progression(length: int, start: float, step: float, repeat: int, dtype: DType) -> Value:
    exact = int64 if isinstance(start, int) and isinstance(step, int) else float64
    if length:
        scalars.fill(start, dtype, "start")
        scalars.fill(start + (length - 1) // repeat * step, dtype, "the last number")
    steps = ir.iota(length) / repeat if repeat > 1 else ir.iota(length)
    return ir.cast(ir.cast(steps, exact) * step + start, dtype)


@operator("arange", stem="_arange")
def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: DType = float32,
) -> Value:
    """Count from `start` by `step` until before `stop`, giving each number `repeat` times.

    With one argument, count from 0 until before it.
    """
    if infer_range and stop is None:
        raise MXNetError("infer_range is not supported. Give stop, or use contrib.arange_like.")
    if stop is None:
        start, stop = 0, start
    if not step or not abs(steps := (stop - start) / step) <= MAX_ELEMENTS:
        raise MXNetError(f"cannot count from {start} to {stop} in steps of {step}")
    if all(isinstance(number, int) for number in (start, stop, step)):
        steps = -((start - stop) // step)  # Exactly, so that a free size stays one.
    length = max(math.ceil(steps), 0) * at_least(1, "repeat", repeat)
    return _progression(length, start, step, repeat, dtype)


@operator("contrib.arange_like", amp="float32")
def arange_like(
    data: Value, start: float = 0, step: float = 1, repeat: int = 1, axis: int | None = None
) -> Value:
    """Count as `arange` does, in the dtype of `data`, to fill its shape or the size of `axis`."""
    shape = data.shape if axis is None else (data.shape[axis_of(data, axis)],)
    at_least(1, "repeat", repeat)
    return ir.reshape(_progression(math.prod(shape), start, step, repeat, data.dtype), shape)


@operator("linspace", stem="_linspace")
def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, dtype: DType = float32
) -> Value:
    """Return `num` evenly spaced numbers from `start` to `stop`, or until before it."""
    intervals = max(at_least(0, "num", num) - endpoint, 1)
    scalars.fill(start, dtype, "start")
    scalars.fill(stop if endpoint else stop - (stop - start) / intervals, dtype, "the last number")
    numbers = _progression(num, start, (stop - start) / intervals, 1, float64)
    return ir.cast(ir.where(ir.iota(num) < intervals, numbers, stop), dtype)


@operator("eye", stem="_eye")
def eye(N: int, M: int = 0, k: int = 0, dtype: DType = float32) -> Value:
    """Return `N` rows and `M` columns (`N` if 0) with ones on diagonal `k` and zeros elsewhere."""
    rows = ir.along(ir.iota(at_least(0, "N", N)), 0, 2)
    columns = ir.along(ir.iota(at_least(0, "M", M) or N), 1, 2)
    return ir.cast(apply("eq", columns - rows, k), dtype)
