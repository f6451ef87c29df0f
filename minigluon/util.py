"""`mx.util`: the switches that make Gluon use the arrays of `mx.np`, and a few system queries."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from minigluon.base import MXNetValueError
from minigluon.context import gpu_memory_info, num_gpus
from minigluon.core.dialects import Switches, switches

__all__ = [
    "get_gpu_count",
    "get_gpu_memory",
    "getenv",
    "is_np_array",
    "is_np_shape",
    "makedirs",
    "np_array",
    "np_shape",
    "reset_np",
    "set_module",
    "set_np",
    "set_np_shape",
    "setenv",
    "use_np",
    "use_np_array",
    "use_np_shape",
]


def is_np_array() -> bool:
    """Tell whether parameters, batches and new states are `mx.np` arrays."""
    return switches.array


def is_np_shape() -> bool:
    """Tell whether an unknown size reads as -1, and a parameter may have no axes."""
    return switches.shape


def _set(name: str, active: bool) -> bool:
    before: bool = getattr(switches, name)
    if name in vars(switches):  # Inside a scope, which restores it.
        setattr(switches, name, bool(active))
    else:
        setattr(Switches, name, bool(active))
    return before


def set_np_shape(active: bool) -> bool:
    """Set what `is_np_shape` tells, and return what it told before."""
    if switches.array and not active:
        raise MXNetValueError("set_np_shape: mx.np arrays need NumPy's shapes. Call reset_np().")
    return _set("shape", active)


def set_np(shape: bool = True, array: bool = True) -> None:
    """Make Gluon use the arrays of `mx.np`, in all threads. `array` needs `shape`."""
    if array and not shape:
        raise MXNetValueError("set_np: array=True needs shape=True")
    _set("array", array)
    _set("shape", shape)


def reset_np() -> None:
    """Go back to classic arrays and shapes."""
    set_np(False, False)


class _Scope:
    """Sets one switch for this thread, inside a `with`."""

    def __init__(self, name: str, active: bool) -> None:
        self._name, self._active = name, bool(active)
        self._before: list[bool | None] = []

    def __enter__(self) -> _Scope:
        self._before.append(vars(switches).get(self._name))
        setattr(switches, self._name, self._active)
        return self

    def __exit__(self, *exception: object) -> None:
        if (before := self._before.pop()) is None:
            delattr(switches, self._name)
        else:
            setattr(switches, self._name, before)


def np_shape(active: bool = True) -> _Scope:
    """Return a context manager in which `is_np_shape()` is `active`."""
    return _Scope("shape", active)


def np_array(active: bool = True) -> _Scope:
    """Return a context manager in which `is_np_array()` is `active`."""
    return _Scope("array", active)


def _using(name: str, target: Any) -> Any:
    if inspect.isclass(target):
        for key in dir(target):
            member = inspect.getattr_static(target, key)
            if inspect.isfunction(member) and (key[:2] != "__" or key in ("__init__", "__call__")):
                # Gluon tells what a block defines by comparing its methods with the base's.
                ours = member.__module__.startswith("minigluon.") and key not in vars(target)
                if not ours or key not in ("forward", "hybrid_forward", "infer_shape"):
                    setattr(target, key, _using(name, member))
        return target
    if not callable(target):
        raise TypeError(f"use_np_{name}: needs a function or a class, got {target!r:.100}")

    @functools.wraps(target)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with _Scope(name, True):
            return target(*args, **kwargs)

    return wrapper


def use_np_shape(func: Any) -> Any:
    """Make a function, or each method of a class, run under `np_shape()`."""
    return _using("shape", func)


def use_np_array(func: Any) -> Any:
    """Make a function, or each method of a class, run under `np_array()`."""
    return _using("array", func)


def use_np(func: Any) -> Any:
    """Make a function, or each method of a class, run as if after `set_np()`."""
    return use_np_shape(use_np_array(func))


def get_gpu_count() -> int:
    """Return the number of GPUs."""
    return num_gpus()


def get_gpu_memory(gpu_dev_id: int) -> tuple[int, int]:
    """Return the free and the total bytes of a GPU."""
    return gpu_memory_info(gpu_dev_id)


def getenv(name: str) -> str | None:
    """Return an environment variable, or None."""
    return os.environ.get(name)


def setenv(name: str, value: str | None) -> None:
    """Set an environment variable or, with None, remove it."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def makedirs(d: str) -> None:
    """Create a folder and its parents, unless they exist."""
    os.makedirs(d, exist_ok=True)


def set_module(module: str | None) -> Callable[[Any], Any]:
    """Return a decorator that sets `__module__`, unless `module` is None."""

    def decorate(target: Any) -> Any:
        if module is not None:
            target.__module__ = module
        return target

    return decorate
