"""Taking arrays out of nested lists, tuples and dicts, and putting others in their place."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

from minigluon.base import MXNetError
from minigluon.core.methods import Array
from minigluon.core.ndarray import NDArray
from minigluon.core.tracing.state.kinds import is_passed_as_it_is

Structure = tuple[Any, ...] | None  # None marks a classic array.
CallStructure = tuple[Structure, Structure]  # Of `args` and, if there are any, of `kwargs`.
_NUMPY = ("mx.np", None)
_OBJECT = "object"
_NO_OBJECTS: Iterator[Any] = iter(())


def is_array(structure: Structure) -> bool:
    return structure is None or structure == _NUMPY


def is_object(structure: Structure) -> bool:
    return structure is not None and structure[0] is _OBJECT


def flatten(nest: Any, arrays: list[Any], objects: list[Any] | None = None) -> Structure:
    """Append the arrays in `nest` to `arrays`, and return all the rest of it.

    Given `objects`, it puts dataclasses and the like there, and returns only their classes.
    """
    kind = type(nest)
    if kind is not tuple and kind is not list:
        if isinstance(nest, Array):
            arrays.append(nest)
            return _NUMPY if nest._numpy else None
        if objects is not None and is_passed_as_it_is(kind):
            objects.append(nest)
            return _OBJECT, kind
    if isinstance(nest, (list, tuple)):
        parts: list[Structure] = []
        for item in nest:
            if type(item) is NDArray:  # The commonest case needs no call.
                arrays.append(item)
                parts.append(None)
            else:
                parts.append(flatten(item, arrays, objects))
        return kind, tuple(parts)
    if isinstance(nest, dict):
        items = tuple(map(flatten, nest.values(), repeat(arrays), repeat(objects)))
        factory = (nest.default_factory,) if isinstance(nest, defaultdict) else ()
        return type(nest), items, tuple(nest), *factory
    # The type and the text keep 1 apart from True, and 0.0 from -0.0.
    return None, nest, type(nest), repr(nest) if isinstance(nest, float) else None


def flatten_call(
    args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[CallStructure, list[Any], list[Any]]:
    """Return the structures of `args` and `kwargs` as a pair, their arrays and their objects."""
    if not kwargs:
        for argument in args:
            if type(argument) is not NDArray:
                break
        else:  # The commonest call needs no walk.
            return ((type(args), (None,) * len(args)), None), [*args], []
    arrays: list[Any] = []
    objects: list[Any] = []
    call = flatten(args, arrays, objects), flatten(kwargs, arrays, objects) if kwargs else None
    return call, arrays, objects


def holds_sparse(arguments: Iterable[Any]) -> bool:
    """Tell whether there is a sparse array among `arguments`, or nested in one of them."""
    for x in arguments:
        if type(x) is NDArray:
            continue
        if isinstance(x, NDArray):
            if x.stype != "default":
                return True
        elif isinstance(x, (list, tuple, dict)) and holds_sparse(
            x.values() if isinstance(x, dict) else x
        ):
            return True
    return False


def with_numbers(call: CallStructure, replace: Callable[[Any], Any]) -> CallStructure:
    """Return `call` with `replace(number)` for each `int` and `float` in it, in order."""
    return _with_numbers(call[0], replace), _with_numbers(call[1], replace)


def _with_numbers(structure: Structure, replace: Callable[[Any], Any]) -> Structure:
    if structure is None or is_array(structure) or is_object(structure):
        return structure
    kind, contents, *rest = structure
    if kind is not None:
        return kind, tuple([_with_numbers(item, replace) for item in contents]), *rest
    return (None, replace(contents)) if type(contents) in (int, float) else structure


def unflatten(
    structure: Structure, arrays: Iterator[Any], objects: Iterator[Any] = _NO_OBJECTS
) -> Any:
    """Rebuild a nest around the next of `arrays` and `objects`. Classes stand for missing ones."""
    if structure is None:
        return next(arrays)
    if structure == _NUMPY:
        return next(arrays).as_np_ndarray()
    kind, contents, *keys = structure
    if kind is None:
        return contents
    if kind is _OBJECT:
        return next(objects, contents)
    items = [unflatten(item, arrays, objects) for item in contents]
    if keys:
        return kind(*keys[1:], zip(keys[0], items))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def unflatten_call(
    call: CallStructure, arrays: Iterator[Any], objects: Iterator[Any] = _NO_OBJECTS
) -> tuple[Any, dict[str, Any]]:
    """Undo `flatten_call`, with other arrays."""
    args = unflatten(call[0], arrays, objects)
    return args, unflatten(call[1], arrays, objects) if call[1] else {}


def in_order_of(structure: Structure, nest: Any, what: str) -> Any:
    """Return the contents of `nest` so that each array flattens to its place in `structure`.

    Dicts are matched by key or, with a warning, by order. Lists may nest otherwise: `[x]` serves
    for `x`.
    """
    if structure is None or is_array(structure):
        if nest is None:
            raise MXNetError(f"{what}, got None in place of an array")
        return nest
    kind, contents, *keys = structure
    if kind is None:
        if isinstance(nest, Array):
            raise MXNetError(f"{what}, got an array in place of None")
        return nest
    if keys and isinstance(nest, dict):
        due = list(keys[0])
        if nest.keys() != set(due):
            warnings.warn(f"{what}, got the keys {list(nest)} in place of {due}", stacklevel=2)
            return nest
        nest = [nest[key] for key in due]
    if isinstance(nest, list | tuple) and len(nest) == len(contents):
        return [in_order_of(part, item, what) for part, item in zip(contents, nest)]
    return nest
