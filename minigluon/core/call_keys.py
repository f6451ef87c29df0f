"""What the key of an imperative call holds: all that decides its program, and no more.

`x * 0.5` and `x * 0.7` have one key, since such a number is an input of the program. `x * 2` has
another, and so has `x.sum(axis=0)` beside `x.sum(axis=1)`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigluon.base import DTYPES, DType, float32, float64
from minigluon.compiler.ir.numerics import convert
from minigluon.context import Context
from minigluon.core.stored import StoredArray
from minigluon.ops.registry import Operator

# Other numbers are inputs, so that a new one builds nothing. These simplify: x**2 is x * x.
LITERALS = (-1, 1, 2, 3)
_EXACT_INTEGERS = 2**53  # Up to here, a float64 holds each of them.
_FLOATS = {float, np.float32, np.float64}
_PLAIN = {int, float, bool, str, type, type(None), Context, *map(type, DTYPES.values())}


def is_dense(argument: Any) -> bool:
    return isinstance(argument, StoredArray) and argument.stype == "default"


def is_input(op: Operator, number: Any) -> bool:
    """Tell whether an argument, where numbers may be inputs, is one whose value needs no check."""
    if type(number) in _FLOATS or (type(number) is int and abs(number) <= _EXACT_INTEGERS):
        return number not in LITERALS or bool(op.rates)
    return number is False


def as_input(number: Any, dtype: DType) -> np.ndarray:
    """Do as `convert`, which takes long to find that nothing can overflow."""
    if dtype is float64 or (dtype is float32 and -1e38 < number < 1e38):
        return np.array(number, dtype)
    return convert(number, dtype)


def places_of_numbers(
    op: Operator, args: Sequence[Any], kwargs: dict[str, Any], inputs: Mapping[str, StoredArray]
) -> list[tuple[int, int, DType]] | None:
    """Return, for each number that is an input, its place among those, its place among the call's
    numbers, and its dtype. Return None if the key does not account for just these `inputs`.
    """
    given = [*zip(op.parameters, args), *op.respelled(kwargs).items()]
    gathered = [name for name, x in given if name in op.takes_numbers and is_input(op, x)]
    arrays = sum(map(is_dense, args))
    if len(inputs) != arrays + len(gathered) or (op.is_binary and not arrays):
        return None
    return [
        (position, gathered.index(name), array._data.dtype)
        for position, (name, array) in enumerate(inputs.items())
        if name in gathered
    ]


def spelling_of_keywords(
    op: Operator, kwargs: dict[str, Any], numbers: list[Any]
) -> tuple[Any, ...] | None:
    spelled: tuple[Any, ...] = ()
    for name, argument in kwargs.items():
        if name == "out" and is_dense(argument):
            spelled += name, argument._data.shape, argument._data.dtype, argument._ctx
        elif name in op.takes_numbers and is_input(op, argument):
            numbers.append(argument)
            spelled += name, type(argument)
        elif (plain := spelling(argument)) is not None:
            spelled += name, plain
        else:
            return None
    return spelled


def spelling(argument: Any) -> tuple[Any, ...] | None:
    """Return a key that only equal arguments share, or None for any but the simplest kinds."""
    kind = type(argument)
    if kind is tuple:
        items = tuple(map(spelling, argument))
        return None if None in items else items
    return (kind, repr(argument) if kind is float else argument) if kind in _PLAIN else None
