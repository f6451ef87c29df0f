"""Where classic arrays and those of `mx.np` meet: the switches, and conversion between the two.

Both kinds share memory, operators and the tape, and differ in their methods. The library's own
code is written for the classic kind, and converts at its boundaries.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

PACKAGES = ("minigluon.numpy", "minigluon.numpy_extension")


class Switches(threading.local):
    """The class holds the process's settings, and a scope those of its thread."""

    array = False  # Parameters, batches and new states are `mx.np` arrays.
    shape = False  # An unknown size is -1, and a parameter may have no axes.


switches = Switches()


def _converted(nest: Any, numpy: bool) -> Any:
    if isinstance(nest, list | tuple):
        items = [_converted(item, numpy) for item in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    if type(nest) is dict:
        return {key: _converted(item, numpy) for key, item in nest.items()}
    if getattr(type(nest), "_numpy", numpy) == numpy:
        return nest
    return nest.as_np_ndarray() if numpy else nest.as_nd_ndarray()


def to_numpy(nest: Any) -> Any:
    """Return nested lists, tuples and dicts with `mx.np` arrays in the place of classic ones."""
    return _converted(nest, True)


def to_classic(nest: Any) -> Any:
    return _converted(nest, False)


def to_current(nest: Any) -> Any:
    """Return classic arrays as the kind that the user has switched on."""
    return to_numpy(nest) if switches.array else nest


def holds_numpy(nest: Any) -> bool:
    if isinstance(nest, list | tuple):
        return any(map(holds_numpy, nest))
    return getattr(type(nest), "_numpy", False)


def for_either_kind(function: Function) -> Function:
    """Let a function that is written for classic arrays take and give those of `mx.np` too."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not holds_numpy((args, *kwargs.values())):
            return function(*args, **kwargs)
        return to_numpy(function(*to_classic(args), **to_classic(kwargs)))

    return cast(Function, wrapper)


class Namespace:
    """`F.np` or `F.npx`: a package of ours that loads on first use. `adapt` wraps its functions."""

    def __init__(
        self, package: str, adapt: Callable[[Any], Any] = lambda function: function
    ) -> None:
        self._package, self._adapt = package, adapt

    def __dir__(self) -> list[str]:
        return dir(importlib.import_module(self._package))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(importlib.import_module(self._package), name)
        if inspect.ismodule(found):
            found = Namespace(found.__name__, self._adapt)
        return vars(self).setdefault(
            name, self._adapt(found) if inspect.isfunction(found) else found
        )
