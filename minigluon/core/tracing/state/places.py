"""Where Python keeps state. Getting and setting it here runs none of the holder's own code."""

from __future__ import annotations

import collections
import itertools
import os
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from minigluon.core.tracing.state.kinds import native_base

MISSING: Any = object()  # The value of a place that holds nothing.


class Access(NamedTuple):
    get: Callable[[Any, Any], Any]  # Takes the holder and a key.
    put: Callable[[Any, Any, Any], None]  # Takes a value too.


class Place(NamedTuple):
    holder: int  # Its position among the things that a trace has met.
    access: Access
    key: Any = None


def _put_item(holder: dict[str, Any], key: str, value: Any) -> None:
    if value is MISSING:
        dict.pop(holder, key, None)
    else:
        dict.__setitem__(holder, key, value)


def _put_attribute(holder: Any, key: str, value: Any) -> None:
    base: Any = type if isinstance(holder, type) else object
    if value is not MISSING:
        base.__setattr__(holder, key, value)
    elif hasattr(holder, key):
        base.__delattr__(holder, key)


def contents_of(container: Any, key: None = None) -> tuple[Any, ...]:
    """Return the items in order or, of a dict, each key and then its value."""
    base: Any = type(container)
    if base is not list and base is not dict:
        base = native_base(base)
    if issubclass(base, dict):
        return tuple(itertools.chain.from_iterable(base.items(container)))
    return tuple(base.__iter__(container))


def _put_contents(container: Any, key: None, contents: tuple[Any, ...]) -> None:
    base: Any = native_base(type(container))
    base.clear(container)
    if issubclass(base, dict):
        for name, value in zip(contents[::2], contents[1::2]):
            base.__setitem__(container, name, value)
    elif base is set:
        base.update(container, contents)
    else:
        base.extend(container, contents)


def _size(holder: Any, key: None) -> Any:
    return (holder.shape, holder.dtype) if isinstance(holder, np.ndarray) else len(holder)


def _bytes(buffer: Any, key: None) -> bytes:
    return np.ndarray.tobytes(buffer) if isinstance(buffer, np.ndarray) else bytes(buffer)


def _put_bytes(buffer: Any, key: None, old: bytes) -> None:
    if isinstance(buffer, np.ndarray):
        np.asarray(buffer)[...] = np.frombuffer(old, buffer.dtype).reshape(buffer.shape)
    else:
        memoryview(buffer).cast("B")[:] = old


def _environment(holder: Any, key: None) -> bytes:
    """Return all of `os.environ`. Its public methods decode each entry, which is slow."""
    encoded = getattr(os.environ, "_data", None)
    if encoded is None:  # A test has put a dict in its place.
        return repr(os.environ).encode()
    return b"\0".join(itertools.chain.from_iterable(encoded.items()))


def _extend(container: Any, key: None, items: tuple[Any, ...]) -> None:
    container.extend(items)


def _never(*arguments: Any) -> None:
    raise AssertionError("this place is only read, or only written")


# A global, in the dict of its module.
ITEM = Access(lambda holder, key: dict.get(holder, key, MISSING), _put_item)
# An attribute in an object's own `__dict__`.
FIELD = Access(
    lambda holder, key: dict.get(vars(holder), key, MISSING),
    lambda holder, key, value: _put_item(vars(holder), key, value),
)
# An attribute in a class's own `__dict__`.
CLASS_ITEM = Access(lambda holder, key: vars(holder).get(key, MISSING), _put_attribute)
# A slot, or an attribute of a function or of the cell of a closure.
ATTRIBUTE = Access(lambda holder, key: getattr(holder, key, MISSING), _put_attribute)
CONTENTS = Access(contents_of, _put_contents)
FIELD_NAMES = Access(lambda holder, key: tuple(vars(holder)), _never)
SIZE = Access(_size, _never)
BYTES = Access(_bytes, _put_bytes)  # Of a NumPy array or the like.
# What the standard library's holders of one value hold.
CONTEXT_VALUE = Access(lambda variable, key: variable.get(MISSING), _never)
IS_SET = Access(lambda event, key: event.is_set(), _never)
ENVIRONMENT = Access(_environment, _never)
END = Access(_never, _extend)  # Of a list, where `append` writes.


def is_only_read(place: Place) -> bool:
    """Tell whether a trace can guard `place`, but neither undo nor repeat a write to it."""
    return place.access.put is _never


def field_places(thing: Any) -> Iterator[tuple[Access, str]]:
    """Yield how to reach each field of an object, whether in its `__dict__` or in a slot."""
    if type(thing).__dictoffset__ or hasattr(thing, "__dict__"):
        yield from ((FIELD, name) for name in list(vars(thing)))
    native = native_base(type(thing)).__mro__
    for cls in type(thing).__mro__:
        for name, member in vars(cls).items():
            if cls not in native and isinstance(member, types.MemberDescriptorType):
                yield ATTRIBUTE, name


def settings_of(container: Any) -> Any:
    """Return what decides how a container behaves, beside its class and its contents."""
    if isinstance(container, collections.deque):
        return container.maxlen
    if isinstance(container, collections.defaultdict):
        return container.default_factory
    return None
