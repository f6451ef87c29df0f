"""Following the text of traced code to the globals, closures, modules and classes that it uses.

    def forward(self, x):
        return helper(x) * settings.gain

This reads the globals `helper` and `settings`. The first is a function, which is followed in turn.
If the second is a module or a class, each of its attributes is read whose name any followed
function mentions. That reads too much, which costs at most a needless trace.

Only the program's own code is followed, and that of installed packages which define a traced block.
"""

from __future__ import annotations

import contextvars
import functools
import gc
import os
import sys
import threading
import types
import weakref
from typing import Any

from minigluon.core.tracing.state import bytecode
from minigluon.core.tracing.state.bytecode import Use
from minigluon.core.tracing.state.kinds import Source, is_special, module_of, source_of
from minigluon.core.tracing.state.ledger import Ledger
from minigluon.core.tracing.state.places import (
    ATTRIBUTE,
    CLASS_ITEM,
    CONTEXT_VALUE,
    ENVIRONMENT,
    IS_SET,
    ITEM,
    MISSING,
    Access,
    Place,
)

_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
_DRAWING_MODULES = ("random", "numpy.random", "minigluon.image", "minigluon.gluon.data")
_MEMOIZER = type(functools.cache(len))
_WRAPPERS = (
    types.MethodType, types.BuiltinMethodType, functools.partial, functools.partialmethod,
    _MEMOIZER, property, classmethod, staticmethod,
    functools.cached_property,  # noqa: TID251 (users' classes have it)
)  # fmt: skip
_VIEWS_OF_DICTS = (types.MappingProxyType, *map(type, ({}.keys(), {}.values(), {}.items())))
_READ_THE_ENVIRONMENT = ("environ", "environb", "getenv", "getenvb")  # In `os`.
_WRAPPED = ("__func__", "__self__", "__wrapped__", "func", "args", "keywords", "fget", "fset")


class Follower:
    def __init__(self, ledger: Ledger) -> None:
        self.may_draw = False  # Whether the code has a way to Python's or NumPy's generator.
        self.makes_unseeded_generator = False
        self.type_test = ""  # Where and how the code could tell a free number from a plain one.
        self.memoized: set[types.CodeType] = set()  # The code of functions under `lru_cache`.
        self._ledger = ledger
        self._packages: set[str] = set()
        self._namespaces: dict[int, Access] = {}
        self._instantiated: set[type] = set()
        self._mentioned = {"forward": Use.WHOLE, "hybrid_forward": Use.WHOLE}  # Of attributes.
        self._optional: set[str] = set()  # Those that may be asked for, whether they exist or not.

    def _follows(self, module: Any) -> bool:
        source, package = source_of(str(module)), str(module).partition(".")[0]
        if source is Source.PROGRAM or package in self._packages:
            return True
        is_foreign = source is Source.INSTALLED and package != "numpy"
        self.may_draw |= is_foreign or str(module).startswith(_DRAWING_MODULES)
        return False

    def note_block(self, cls: type) -> None:
        for base in cls.__mro__:
            if source_of(base.__module__) is Source.INSTALLED:
                self._packages.add(base.__module__.partition(".")[0])

    def note_instance(self, cls: type) -> None:
        """Follow the class of an object that exists already, and so needs no constructor."""
        if cls not in self._instantiated:
            self._instantiated.update(cls.__mro__)
            self._follow_class(cls)

    def follow(self, position: int) -> None:
        thing, label = self._ledger.things[position], self._ledger.labels[position]
        if type(thing) is weakref.ref:
            self._ledger.hold(thing(), label)
        elif type(thing) in weakref.ProxyTypes:
            self._ledger.hold(thing.__repr__.__self__, label)
        elif type(thing) in _VIEWS_OF_DICTS:
            self._ledger.hold(gc.get_referents(thing)[0], label)
        elif type(thing) is contextvars.ContextVar:
            self._ledger.read(Place(position, CONTEXT_VALUE))
        elif type(thing) is threading.Event:
            self._ledger.read(Place(position, IS_SET))
        elif any(thing is getattr(os, name) for name in _READ_THE_ENVIRONMENT):
            self._read_environment()
        elif isinstance(thing, types.FunctionType):
            self._follow_function(thing, position)
        elif isinstance(thing, type):
            self._follow_class(thing)
        elif isinstance(thing, types.ModuleType):
            if self._follows(thing.__name__):
                self._add_namespace(self._ledger.give(vars(thing), thing.__name__), ITEM)
        elif isinstance(thing, _WRAPPERS):
            if type(thing) is _MEMOIZER and isinstance(thing.__wrapped__, types.FunctionType):
                self.memoized.add(thing.__wrapped__.__code__)
            for name in _WRAPPED:
                self._ledger.hold(getattr(thing, name, None), label)
        else:
            self._follows(type(thing).__module__)

    def _read_environment(self) -> None:
        self._ledger.read(Place(self._ledger.give(os.environ, "os.environ"), ENVIRONMENT))

    def _follow_class(self, cls: type) -> None:
        for base in (*cls.__mro__, *type(cls).__mro__):  # A class has its metaclass's attributes.
            if not self._follows(module_of(base)):
                continue
            self._add_namespace(self._ledger.give(base, base.__name__), CLASS_ITEM)
            for name, method in list(vars(base).items()):  # Python calls these without naming them.
                unneeded = name in _CONSTRUCTORS and cls in self._instantiated
                if is_special(name) and isinstance(method, types.FunctionType) and not unneeded:
                    self._ledger.hold(method, name)

    def _follow_function(self, function: types.FunctionType, position: int) -> None:
        ledger, code = self._ledger, function.__code__
        cells = {
            name: cell
            for name, cell in zip(code.co_freevars, function.__closure__ or ())
            if _is_filled(cell)
        }
        if not self._follows(function.__globals__.get("__name__")):
            for cell in cells.values():  # It may be a decorator's wrapper.
                if isinstance(cell.cell_contents, types.FunctionType):
                    ledger.hold(cell.cell_contents, function.__name__)
            return
        names = bytecode.names_in(code)
        self.makes_unseeded_generator |= names.makes_unseeded_generator
        if names.type_test:
            self.type_test = f"{function.__qualname__} {names.type_test}"
        self.may_draw |= any("random" in x.lower() for x in (*names.attributes, *names.imported))
        if not names.attributes.keys().isdisjoint(_READ_THE_ENVIRONMENT):
            self._read_environment()
        ledger.stored_names |= names.written | (names.globals & {"setattr"})
        module = ledger.give(function.__globals__, function.__module__)
        for name in sorted(names.globals):
            self._read_variable(Place(module, ITEM, name), names.variables.get(name, Use.SIZE))
        for name, cell in cells.items():
            place = Place(ledger.give(cell, name), ATTRIBUTE, "cell_contents")
            self._read_variable(place, names.variables.get(name, Use.SIZE))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                ledger.read(Place(position, ATTRIBUTE, name))
        for name in sorted(names.imported):
            ledger.hold(sys.modules.get(name), name)
        if vars(function):
            self._add_namespace(ledger.give(vars(function), function.__name__), ITEM)
        self._mention_attributes(names)

    def _mention_attributes(self, names: bytecode.Names) -> None:
        optional = names.strings if names.globals & {"getattr", "hasattr"} else set()
        self._optional |= optional
        for name, use in names.attributes.items():
            is_news = use > self._mentioned.get(name, -1) or name in names.written | optional
            if is_news and not is_special(name):
                self._mentioned[name] = max(use, self._mentioned.get(name, use))
                for namespace in self._namespaces:
                    self._read_member(namespace, name)

    def _add_namespace(self, position: int, access: Access) -> None:
        if position not in self._namespaces:
            self._namespaces[position] = access
            for name in self._mentioned:
                self._read_member(position, name)

    def _read_member(self, position: int, name: str) -> None:
        ledger, access = self._ledger, self._namespaces[position]
        place, use = Place(position, access, name), self._mentioned[name]
        exists = access.get(ledger.things[position], name) is not MISSING
        if name in self._optional:
            ledger.touch_variable(place)
            ledger.read(place, use)
        elif name in ledger.stored_names or exists:
            self._read_variable(place, use)

    def _read_variable(self, place: Place, use: Use) -> None:
        """One that is missing, such as the name of a built-in, is guarded only if it appears."""
        if self._ledger.touch_variable(place) is not MISSING:
            self._ledger.read(place, use)


def _is_filled(cell: types.CellType) -> bool:
    try:
        return cell.cell_contents is not MISSING
    except ValueError:
        return False
