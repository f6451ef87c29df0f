"""Taking arrays out of nested lists, tuples and dicts, and putting others in their place."""

from __future__ import annotations

import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from minigluon.base import MXNetError
from minigluon.ndarray.methods import Array

Structure = tuple[Any, ...] | None  # None marks a classic array.
_NUMPY = ("mx.np", None)


def is_array(structure: Structure) -> bool:
    return structure is None or structure == _NUMPY


def flatten(nest: Any, arrays: list[Any]) -> Structure:
    """Append the arrays in `nest` to `arrays`, and return all the rest of it."""
    if isinstance(nest, Array):
        arrays.append(nest)
        return _NUMPY if nest._numpy else None
    if isinstance(nest, (list, tuple)):
        return type(nest), tuple(map(flatten, nest, itertools.repeat(arrays)))
    if isinstance(nest, dict):
        items = tuple([flatten(item, arrays) for item in nest.values()])
        factory = (nest.default_factory,) if isinstance(nest, defaultdict) else ()
        return type(nest), items, tuple(nest), *factory
    # The type and the text keep 1 apart from True, and 0.0 from -0.0.
    return None, nest, type(nest), repr(nest) if isinstance(nest, float) else None


def unflatten(structure: Structure, arrays: Iterator[Any]) -> Any:
    """Rebuild a nest around the next of `arrays`."""
    if structure is None:
        return next(arrays)
    if structure == _NUMPY:
        return next(arrays).as_np_ndarray()
    kind, contents, *keys = structure
    if kind is None:
        return contents
    items = [unflatten(item, arrays) for item in contents]
    if keys:
        return kind(*keys[1:], zip(keys[0], items))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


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
