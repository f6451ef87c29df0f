"""Making a value that traced code built anew in each call, with arrays in the place of symbols."""

from __future__ import annotations

import collections
import copy
import functools
import gc
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minigluon.compiler.sizes import (
    Formula,
    Values,
    current_example,
    evaluator,
    live,
    mapped,
)
from minigluon.core.methods import Array
from minigluon.core.tracing.state.kinds import Kind, kind_of, native_base
from minigluon.core.tracing.state.places import (
    CONTENTS,
    MISSING,
    contents_of,
    field_places,
    settings_of,
)


class Call(NamedTuple):
    """What values are made from: what the guards found, and what the program returned."""

    things: Sequence[Any]
    arrays: Sequence[Any]
    made: dict[int, Any]  # The containers and objects so far, for those that are held twice.
    sizes: Values = ()  # Of the trace's symbols, if it has any.


Maker = Callable[[Call], Any]


class Recipes:
    """Describes values. The makers must run in the order in which they were described.

    >>> from minigluon import nd
    >>> recipes = Recipes()
    >>> make = recipes.describe({"logits": nd.ones(2), "heads": [3]})
    >>> make(Call([], ["another array"], {}))
    {'logits': 'another array', 'heads': [3]}
    """

    def __init__(self) -> None:
        self.arrays: list[Array] = []  # Those that the makers expect, in order.
        self._seen: dict[int, tuple[Any, Maker]] = {}

    def existing(self, value: Any) -> Maker | None:
        """Return a maker if `value` is not to be built. Subclasses know of such values."""
        return None

    def describe(self, value: Any) -> Maker:
        kind = kind_of(value)
        if kind is Kind.ATOM:
            return _computed(value) if current_example() else constant(value)
        if (maker := self.existing(value)) is not None:
            return maker
        if isinstance(value, Array):
            return self._array(value)
        if (maker := self.earlier(value)) is not None:
            return maker
        if isinstance(value, tuple) and kind is Kind.CONTAINER:
            cls, items = type(value), self.describe_each(contents_of(value))
            return lambda call: tuple.__new__(cls, items(call))
        if kind is Kind.CONTAINER or kind is Kind.OBJECT:
            return self._mutable(value, kind)
        if kind is Kind.BUFFER and not getattr(getattr(value, "dtype", None), "hasobject", False):
            return lambda call: copy.copy(value)
        if isinstance(value, types.MethodType):
            function, owner = value.__func__, self.describe(value.__self__)
            return lambda call: types.MethodType(function, owner(call))
        return self.opaque(value)

    def opaque(self, value: Any) -> Maker:
        """Return the maker of a value whose insides are out of reach."""
        return constant(value)

    def describe_each(self, values: Sequence[Any]) -> Callable[[Call], list[Any]]:
        makers = [self.describe(value) for value in values]
        return lambda call: [make(call) for make in makers]

    def _array(self, array: Array) -> Maker:
        if len(getattr(array, "_heads", ())) > 1:  # A group of symbols comes out as a list.
            return self.describe(list(array))
        position = len(self.arrays)
        self.arrays.append(array)
        make = functools.partial(_numpy_array if array._numpy else _classic_array, position)
        self._seen[id(array)] = array, make
        return make

    def earlier(self, value: Any) -> Maker | None:
        """Return what gives the same object as an earlier maker, if one was for `value`."""
        return self._seen[id(value)][1] if id(value) in self._seen else None

    def _mutable(self, value: Any, kind: Kind) -> Maker:
        key, cls, settings = id(value), type(value), settings_of(value)
        self._seen[key] = value, lambda call: call.made[key]
        base: Any = native_base(cls)
        is_own_dict = getattr(value, "__dict__", None) is value
        contents = self.describe_each(contents_of(value)) if kind is Kind.CONTAINER else None
        fields = [
            (access, name, self.describe(field))
            for access, name in field_places(value)
            if not is_own_dict and (field := access.get(value, name)) is not MISSING
        ]
        if cls is list and contents is not None:
            return lambda call: _filled(call, key, contents)

        def make(call: Call) -> Any:
            new = call.made[key] = base.__new__(cls)
            if base is collections.deque:
                base.__init__(new, (), settings)
            elif base is collections.defaultdict:
                base.__init__(new, settings)
            if is_own_dict:
                object.__setattr__(new, "__dict__", new)
            if contents is not None:
                CONTENTS.put(new, None, contents(call))
            for access, name, field in fields:
                access.put(new, name, field(call))
            return new

        return make


def constant(value: Any) -> Maker:
    return lambda call: value


def _computed(atom: Any) -> Maker:
    """Return the maker of an atom that may hold free numbers."""
    atom = mapped(live, atom)
    found: list[Formula] = []
    mapped(found.append, atom)
    if not found:
        return constant(atom)
    evaluate = evaluator(found)

    def make(call: Call) -> Any:
        numbers = iter(evaluate(call.sizes))
        return mapped(lambda _: next(numbers), atom)

    return make


def _filled(call: Call, key: int, contents: Callable[[Call], list[Any]]) -> list[Any]:
    new = call.made[key] = []
    new += contents(call)
    return new


def _classic_array(position: int, call: Call) -> Any:
    return call.arrays[position]


def _numpy_array(position: int, call: Call) -> Any:
    if position not in call.made:
        call.made[position] = call.arrays[position].as_np_ndarray()
    return call.made[position]


def first_array_in(value: object) -> Array | None:
    """Return the array that lies least deep in containers and objects, or None."""
    waiting, seen = [value], set[int]()
    for item in waiting:  # It grows as it is read.
        if isinstance(item, Array):
            return item
        kind = kind_of(item)
        if kind in (Kind.CONTAINER, Kind.OBJECT) and id(item) not in seen:
            seen.add(id(item))
            if kind is Kind.CONTAINER:
                waiting += contents_of(item)
            waiting += [access.get(item, name) for access, name in field_places(item)]
    return None


def may_hold_symbols(value: Any) -> bool:
    """Tell whether an opaque value that traced code made is a closure, an iterator or the like."""
    if isinstance(value, types.FunctionType):
        return bool(value.__closure__ or value.__defaults__ or value.__kwdefaults__)
    if isinstance(value, type | types.ModuleType | types.BuiltinFunctionType):
        return False
    if hasattr(type(value), "_bookkeeping"):  # A block or a parameter.
        return hasattr(first_array_in(vars(value)), "_heads")
    return kind_of(value) is Kind.BUFFER or gc.is_tracked(value)
