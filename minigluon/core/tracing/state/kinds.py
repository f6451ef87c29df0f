"""What sort of thing a Python value is, and whose code a function is."""

from __future__ import annotations

import array
import collections
import datetime
import enum
import functools
import numbers
import os
import pathlib
import sys
import sysconfig
import threading
import types
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from minigluon.compiler.sizes import Formula
from minigluon.context import Context
from minigluon.core.methods import Array
from minigluon.core.ndarray import NDArray

T = TypeVar("T")


class Kind(enum.Enum):
    ATOM = enum.auto()  # It cannot change: a number, a string, a tuple of those.
    ARRAY = enum.auto()  # An NDArray. Another of its type may take its place, as an input.
    BUFFER = enum.auto()  # A NumPy array or the like, which is compared by its bytes.
    CONTAINER = enum.auto()  # Another with equal contents may take its place.
    OBJECT = enum.auto()  # Another of its class may, if the fields that were read are equal.
    UNIQUE = enum.auto()  # None can take its place: a block, a function, a file.


_ATOMS = (
    type(None), type(Ellipsis), numbers.Number, str, bytes, range, slice, frozenset, enum.Enum,
    np.generic, np.dtype, pathlib.PurePath, datetime.date, datetime.timedelta, Context, Formula,
)  # fmt: skip
CONTAINERS = (
    list, tuple, dict, set, collections.deque, collections.OrderedDict, collections.defaultdict,
)  # fmt: skip
# These are written in C, yet they hold only fields.
BARE_NAMESPACES = (types.SimpleNamespace, threading.local)

_IMMUTABLE_TYPE = 1 << 8  # Among a class's `__flags__`. Those written in C have it.
# The rest of the standard library makes loggers, locks and the like, which hold no model state.
_STANDARD_DATA_MODULES = (
    "abc", "argparse", "collections", "configparser", "optparse", "types", "weakref",
)  # fmt: skip
_LENT_MODULES = ("abc", "builtins", "types")
_OUR_MACHINERY = tuple(
    f"minigluon.{name}"
    for name in ("autograd", "compiler", "core", "ndarray", "ops", "symbol", "util")
)


def _cached(function: Callable[[Any], T]) -> Callable[[Any], T]:
    return functools.lru_cache(maxsize=1024)(function)


def kind_of(value: Any) -> Kind:
    kind = kind_of_class(type(value))
    is_tuple = kind is Kind.CONTAINER and isinstance(value, tuple)
    if is_tuple and all(kind_of(item) is Kind.ATOM for item in value):
        return Kind.ATOM
    return kind


@_cached
def kind_of_class(cls: type) -> Kind:
    if issubclass(cls, _ATOMS):
        return Kind.ATOM
    if issubclass(cls, NDArray):
        return Kind.ARRAY
    if issubclass(cls, np.ndarray | bytearray | array.array):
        return Kind.BUFFER
    if native_base(cls) in CONTAINERS:
        return Kind.CONTAINER
    if has_plain_fields(cls) and not hasattr(cls, "_bookkeeping"):
        return Kind.OBJECT
    return Kind.UNIQUE


def native_base(cls: type) -> type:
    """Return the nearest base that is written in C: `object`, for most."""
    for base in cls.__mro__:
        made_in_c = isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        if made_in_c or base.__flags__ & _IMMUTABLE_TYPE:
            return base
    return object


def has_plain_fields(cls: type) -> bool:
    """Tell whether the instances of `cls` hold their state in attributes that can be watched."""
    if cls in BARE_NAMESPACES:
        return True
    base = native_base(cls)
    if base is cls or base not in (object, *CONTAINERS, *BARE_NAMESPACES) or issubclass(cls, Array):
        return False
    module = module_of(cls)
    if source_of(module) is Source.STANDARD:
        return module in _STANDARD_DATA_MODULES
    return not module.startswith(_OUR_MACHINERY)


@_cached
def is_passed_as_it_is(cls: type) -> bool:
    """Tell whether traced code gets such an argument itself, with guards on what it reads there.

    Lists, tuples and dicts are made anew, with symbols in them.
    """
    if cls in (set, collections.deque):
        return True
    return kind_of_class(cls) is not Kind.UNIQUE and has_plain_fields(cls) and not _is_fixed(cls)


def _is_fixed(cls: type) -> bool:
    return issubclass(cls, (tuple, *_ATOMS))


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def same_constant(a: Any, b: Any) -> bool:
    """Tell whether code would do with `b` what it did with `a`. So 1 is not 1.0, nor 0.0 -0.0."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same_constant, a, b))
    if isinstance(a, bytes):  # They may be many, so they are not hashed.
        return bool(a == b)
    if isinstance(a, np.generic):
        return a.tobytes() == b.tobytes()
    if isinstance(a, float | complex | slice):
        return repr(a) == repr(b)
    try:
        return hash(a) == hash(b) and bool(a == b)
    except TypeError:
        return False


class Source(enum.Enum):
    OURS = enum.auto()
    STANDARD = enum.auto()
    INSTALLED = enum.auto()
    PROGRAM = enum.auto()


_STANDARD_FOLDER = sysconfig.get_path("stdlib") + os.sep


@_cached
def source_of(module: str) -> Source:
    """Return where the module of this name comes from."""
    package = module.partition(".")[0]
    if package == "minigluon":
        return Source.OURS
    if module == "__main__":  # A profiler or a debugger may have lent it its name.
        return Source.PROGRAM
    loaded = sys.modules.get(module)
    file = (vars(loaded).get("__file__") if isinstance(loaded, types.ModuleType) else "") or ""
    if "site-packages" in file or "dist-packages" in file:
        return Source.INSTALLED
    if package in sys.stdlib_module_names and (not file or file.startswith(_STANDARD_FOLDER)):
        return Source.STANDARD
    return Source.PROGRAM


@_cached
def module_of(cls: type) -> str:
    """Return the name of the module whose code defined `cls`.

    A class made by `exec` or `make_dataclass` claims a standard module that knows nothing of it.
    """
    module, outermost = str(cls.__module__), cls.__qualname__.partition(".")[0]
    if cls.__flags__ & _IMMUTABLE_TYPE:
        return module
    if module in _LENT_MODULES and not hasattr(sys.modules[module], outermost):
        return "__main__"
    return module
