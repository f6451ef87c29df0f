"""A graph of free sizes, at given sizes. It serves what has no free form, such as the reference."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar

from minigluon.compiler.ir.graph import Graph, ancestors
from minigluon.compiler.ir.host import HostCall
from minigluon.compiler.ir.loop import Item, Loop
from minigluon.compiler.ir.value import Results, Value, originating
from minigluon.compiler.sizes import Example, in_example, mapped

T = TypeVar("T")


def resized(graph: Graph, example: Example) -> Graph:
    """Return `graph` with the example's value for each formula, in the bodies of its loops too.

    It is for running. Rules of custom gradients may hold formulas, so differentiate the original.
    """
    new: dict[Value, Value] = {}
    with example:
        for value in _with_bodies(graph):
            inputs, attrs = [new[x] for x in value.inputs], _attributes(value.attrs, new)
            with originating(value.origin):
                if isinstance(value, Results):
                    new[value] = Results(value.op, inputs, _plain(value.types), attrs)
                else:
                    new[value] = Value(value.op, inputs, _plain(value.shape), value.dtype, attrs)
    return Graph(tuple(new[x] for x in graph.inputs), tuple(new[x] for x in graph.outputs))


def _with_bodies(graph: Graph) -> list[Value]:
    """Return all values, oldest first. Passes go by that order, so the copies must keep it."""
    found: set[Value] = set()
    pending = [*graph.inputs, *graph.outputs]
    while pending:
        values = ancestors(pending, found)
        found.update(values)
        pending = [value.attrs.value for value in values if value.op == "item"]
        for loop in (value.attrs for value in values if value.op == "loop"):
            pending += *loop.inputs, *loop.nexts, *loop.outputs
    return sorted(found, key=lambda value: value.serial)


def _attributes(attrs: Any, new: dict[Value, Value]) -> Any:
    if isinstance(attrs, Loop):
        names = "carries", "slices", "constants", "nexts", "outputs"
        body: dict[str, Any] = {x: tuple(new[value] for value in getattr(attrs, x)) for x in names}
        return dataclasses.replace(attrs, length=in_example(attrs.length), **body)
    if isinstance(attrs, Item):
        return Item(attrs.kind, new[attrs.value])
    if isinstance(attrs, HostCall):
        return dataclasses.replace(attrs, results=_plain(attrs.results))
    return _plain(attrs)


def _plain(nest: T) -> T:
    return mapped(in_example, nest)
