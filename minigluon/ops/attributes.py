"""Reading an operator's arguments as users and symbol files spell them.

An operator states each attribute's kind in its annotation. Each kind has one reader here, which
returns a plain, hashable value or raises `ValueError`.
"""

from __future__ import annotations

import ast
import numbers
import types
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import numpy as np

from minigluon.base import DType, MXNetError, MXNetValueError, as_dtype
from minigluon.compiler.ir import Type, Value
from minigluon.compiler.sizes import is_free, live


class Reader(typing.NamedTuple):
    read: Callable[[Any], Any]
    expected: str


def _literal(given: Any) -> Any:
    """Symbol files hold every attribute as text."""
    if not isinstance(given, str):
        return given
    words = {"true": True, "false": False}
    return words[given] if given in words else ast.literal_eval(given[:10_000])


def _integer(given: Any) -> int:
    if is_free(given) and isinstance(given, int) and -(2**63) <= given < 2**63:
        return live(given)
    given = _literal(given)
    if not isinstance(given, numbers.Real | np.bool_) or given != int(given):  # type: ignore[arg-type]
        raise ValueError
    return int(np.int64(int(given)))  # type: ignore[arg-type]


def _number(given: Any) -> float:
    if is_free(given) and -(2**63) <= given < 2**63:
        return live(given)
    if isinstance(given, numbers.Integral) and -(2**63) <= int(given) < 2**63:
        return int(given)  # A float would lose the low bits of an int64.
    if not isinstance(given, str | numbers.Real | np.generic):
        raise ValueError
    return float(given)


def _flag(given: object) -> bool:
    if _integer(given) not in (0, 1):
        raise ValueError
    return bool(_integer(given))


def _text(given: object) -> str:
    if not isinstance(given, str):
        raise ValueError
    return given


def _optional(reader: Reader) -> Reader:
    def read(given: Any) -> Any:
        absent = given is None or (isinstance(given, str) and given == "None")
        return None if absent else reader.read(given)

    return Reader(read, f"{reader.expected}, or None")


def _tuple(item: Reader) -> Reader:
    def read(given: Any) -> tuple[Any, ...]:
        given = _literal(given)
        if isinstance(given, np.ndarray):
            given = given.tolist()
        return tuple(map(item.read, given if isinstance(given, Sequence) else [given]))

    return Reader(read, f"{item.expected} or a tuple of such")


def _choice(choices: tuple[str, ...]) -> Reader:
    return Reader(lambda given: choices[choices.index(_text(given))], f"one of {choices}")


def _dtype(given: object) -> DType:
    try:
        return as_dtype(given)
    except MXNetError:
        raise ValueError from None


_READERS: dict[Any, Reader] = {
    int: Reader(_integer, "an integer"),
    float: Reader(_number, "a number"),
    bool: Reader(_flag, "True or False"),
    str: Reader(_text, "a string"),
    DType: Reader(_dtype, "float16, bfloat16, float32, float64, int8, uint8, int32, int64 or bool"),
}


def reader_for(annotation: Any) -> Reader:
    """Return the reader of `int`, `float`, `bool`, `str`, `DType`, a `Literal` of strings,
    `tuple[X, ...]` (which also takes a lone X), `X | None`, or `Annotated[X, Reader(...)]`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return arguments[1]
    if origin is Literal:
        return _choice(arguments)
    if origin is tuple:
        return _tuple(reader_for(arguments[0]))
    if origin in (typing.Union, types.UnionType):
        return _optional(reader_for(arguments[0]))
    return _READERS[annotation]


def axis_of(x: Value | Type, axis: int, name: str = "axis", extra: int = 0) -> int:
    """Return `axis` of `x` counted from the front. `extra` allows for axes yet to be added."""
    ndim = len(x.shape) + extra
    if not -ndim <= axis < ndim:
        raise MXNetValueError(f"{name} must be from {-ndim} to {ndim - 1} for {x}, got {axis}")
    return axis % ndim


def axes_of(x: Value, axes: Sequence[int], name: str = "axis") -> tuple[int, ...]:
    """Return distinct `axes` of `x`, counted from the front."""
    found = tuple(axis_of(x, axis, name) for axis in axes)
    if len(set(found)) < len(found):
        raise MXNetValueError(f"{name} must not name an axis twice, got {tuple(axes)}")
    return found


def at_least(least: int, name: str, given: int | None) -> int:
    """Return a count that must be given, and be `least` or more."""
    if given is None or given < least:
        raise MXNetError(f"{name} must be an integer of at least {least}, got {given}")
    return given
