"""What operators ask of their arrays. Each check names the argument, and returns it."""

from __future__ import annotations

from typing import TypeVar

from minigluon.base import FLOATS, DType, MXNetError, Shape, boolean
from minigluon.compiler.ir import Type, Value

Typed = TypeVar("Typed", Value, Type)


def floating(x: Value, name: str = "data") -> Value:
    if x.dtype not in FLOATS:
        raise MXNetError(f"{name} must have a floating dtype, got {x}. Use .astype('float32').")
    return x


def floating_dtype(dtype: DType) -> DType:
    if dtype not in FLOATS:
        raise MXNetError(f"dtype must be a floating one, got {dtype.name}")
    return dtype


def numeric(x: Value, name: str = "data") -> Value:
    if x.dtype == boolean:
        raise MXNetError(f"{name} must hold numbers, got {x}. Use .astype('float32').")
    return x


def shaped(x: Value, shape: Shape, name: str) -> Value:
    if x.shape not in (shape, shape or (1,)):  # A classic array has at least one axis.
        raise MXNetError(f"{name} must have shape {shape or (1,)}, got {x}")
    return x


def with_axes(x: Typed, count: int, name: str = "data", or_more: bool = False) -> Typed:
    if len(x.shape) < count or (len(x.shape) > count and not or_more):
        raise MXNetError(f"{name} must have {count}{' or more' * or_more} axes, got {x}")
    return x


def with_an_axis(x: Typed, name: str = "data") -> Typed:
    """Refuse an array with no axes, which only `np_shape` and `mx.np` make."""
    return with_axes(x, 1, name, or_more=True)


def switched(x: Value | None, name: str, wanted: bool, switch: str) -> Value | None:
    """Check an optional array against the attribute `switch`, which says if it is `wanted`."""
    if wanted and x is None:
        raise MXNetError(f"{name} is required with {switch}")
    if not wanted and x is not None:
        raise MXNetError(f"{name} must be left out with {switch}")
    return x


def counted(
    arrays: tuple[Value, ...], count: int | None, name: str = "num_args"
) -> tuple[Value, ...]:
    """Check the count that symbol files give beside a list of arrays."""
    if count not in (None, len(arrays)):
        raise MXNetError(f"{name} is {count}, but {len(arrays)} arrays were given")
    return arrays
