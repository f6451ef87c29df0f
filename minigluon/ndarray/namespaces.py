"""Filling the `nd` and `sym` modules, and the arrays' methods, from the operator table."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from minigluon.core.dispatch import function_for
from minigluon.core.methods import Array
from minigluon.ops.registry import METHODS, OPERATORS, Operator
from minigluon.support import left_out


def offer(
    namespace: dict[str, Any],
    title: str,
    group: str = "",
    make: Callable[[Operator, str], Callable[..., Any]] = function_for,
) -> None:
    """Give the module with the globals `namespace` the operators named `<group>.x` that it lacks.

    Those of `ops.extended` arrive when the module is asked for a name that it does not have, or
    for all that it has. `title` is what users call the module.
    """
    public = namespace.pop("__all__", [])

    def add() -> None:
        for spelling, op in list(OPERATORS.items()):
            prefix, _, name = spelling.rpartition(".")
            if prefix == group and name not in namespace and not name.startswith("_"):
                namespace[name] = make(op, name)
                namespace[name].__module__ = namespace["__name__"]
                public.append(name)

    def find(name: str) -> Any:
        if name == "sparse" and not group:  # `nd.sparse` and `sym.sparse` load on first use.
            return importlib.import_module(f"{namespace['__name__']}.sparse")
        if name == "__all__" or not name.startswith("_"):
            OPERATORS.complete()
            add()
        if name in namespace or name == "__all__":
            return namespace.get(name, public)
        raise missing(title, name)

    add()
    namespace["__getattr__"] = find
    namespace["__dir__"] = lambda: sorted({*find("__all__"), *namespace})


def missing(module: str, name: str) -> AttributeError:
    note = left_out.note(f"{module}.{name}")
    return AttributeError(f"{module} has no operator or function {name!r}{note}")


for _name, _op in METHODS.items():
    if _name not in vars(Array):
        setattr(Array, _name, function_for(_op, _name))
