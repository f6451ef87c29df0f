"""Classes by name: how "xavier", "acc" or "adam" becomes an object."""

from __future__ import annotations

import inspect
import json
import warnings
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from minigluon.base import MXNetValueError

__all__ = ["get_alias_func", "get_create_func", "get_register_func", "get_registry"]

Member = TypeVar("Member")
Class = TypeVar("Class", bound=type)

_classes: dict[type, dict[str, Any]] = {}  # By base class, and then by name.


class Registry(Generic[Member]):
    """The subclasses of `base` under names in any case. Messages call one of them a `noun`."""

    def __init__(self, base: type[Member], noun: str) -> None:
        self.base, self.noun = base, noun
        self.classes: dict[str, type[Member]] = _classes.setdefault(base, {})

    def register(self, klass: Class, name: str | None = None) -> Class:
        """Let `create` find `klass` by `name`, or else by its own name. Serves as a decorator."""
        if self.base not in getattr(klass, "__mro__", ()):
            raise MXNetValueError(
                f"register: expected a subclass of {self.base.__name__}, got {klass!r}"
            )
        name = (name or klass.__name__).lower()
        old = self.classes.get(name, klass)
        if old is not klass:
            warnings.warn(
                f"the {self.noun} {name!r} was {old.__module__}.{old.__name__} "
                f"and is now {klass.__module__}.{klass.__name__}",
                stacklevel=2,
            )
        self.classes[name] = klass
        return klass

    def alias(self, *names: str) -> Callable[[Class], Class]:
        """Return a decorator that registers a class under each of `names`."""

        def decorate(klass: Class) -> Class:
            for name in names:
                self.register(klass, name)
            return klass

        return decorate

    def create(self, spec: Any = None, /, *args: Any, **kwargs: Any) -> Member:
        """Return the object that `spec` stands for; further arguments go to its constructor.

        `spec` is an instance, a name, a dict such as `{noun: name, **arguments}`, or the JSON
        text of such a dict or of `[name, arguments]`.
        """
        if spec is None:
            spec = kwargs.pop(self.noun, None)
        if isinstance(spec, self.base):
            if args or kwargs:
                raise MXNetValueError(
                    f"the {self.noun} is already a {type(spec).__name__}, so it cannot take the "
                    f"arguments {[*args, *kwargs]}. Give them to its constructor."
                )
            return spec
        name, stored = self._parse(spec)
        if not isinstance(name, str) or name.lower() not in self.classes:
            raise MXNetValueError(
                f"the {self.noun} must be an instance of {self.base.__name__} or one of "
                f"{', '.join(sorted(self.classes))}, got {spec!r:.200}"
            )
        klass, kwargs = self.classes[name.lower()], {**stored, **kwargs}
        try:
            inspect.signature(klass).bind(*args, **kwargs)
        except TypeError as error:
            raise MXNetValueError(f"{klass.__name__}: {error}") from None
        return klass(*args, **kwargs)

    def _parse(self, spec: Any) -> tuple[Any, dict[str, Any]]:
        if isinstance(spec, str) and spec.startswith(("[", "{")):
            try:
                spec = json.loads(spec)
            except (ValueError, RecursionError):
                return None, {}
        if isinstance(spec, list) and len(spec) == 2 and isinstance(spec[1], dict):
            return spec[0], spec[1]
        if isinstance(spec, dict):
            arguments = dict(spec)
            return arguments.pop(self.noun, None), arguments
        return spec, {}


def get_registry(base_class: type) -> dict[str, type]:
    """Return a copy of the table of the registered subclasses of `base_class`."""
    return dict(_classes.get(base_class, {}))


def get_register_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """Return `register(klass, name=None)`. Messages call such a class a `nickname`."""
    return Registry(base_class, nickname).register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """Return `alias(*names)`, a decorator that registers a subclass under those names."""
    return Registry(base_class, nickname).alias


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """Return `create(name, *args, **kwargs)`, which builds a registered subclass."""
    return Registry(base_class, nickname).create
