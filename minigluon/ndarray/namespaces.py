"""Filling the `nd` and `sym` modules, and the arrays' methods, from the operator table."""

from __future__ import annotations

from typing import Any

from minigluon.ndarray.dispatch import function_for
from minigluon.ndarray.methods import Array
from minigluon.ops.registry import METHODS, OPERATORS


def add_functions(namespace: dict[str, Any], group: str = "") -> list[str]:
    """Add the operators named `<group>.x` that `namespace` lacks, and return their names."""
    added = []
    for spelling, op in OPERATORS.items():
        prefix, _, name = spelling.rpartition(".")
        if prefix == group and name not in namespace and not name.startswith("_"):
            namespace[name] = function_for(op, name)
            namespace[name].__module__ = namespace["__name__"]
            added.append(name)
    return added


def missing(module: str, name: str) -> AttributeError:
    return AttributeError(f"{module} has no operator or function {name!r}")


for _name, _op in METHODS.items():
    if _name not in vars(Array):
        setattr(Array, _name, function_for(_op, _name))
