"""A graph of primitives, and the walks over it. They are loops: graphs outgrow Python's stack."""

from __future__ import annotations

import collections
import dataclasses
import operator
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence

from minigluon.base import DType, Shape, float32
from minigluon.compiler.ir.value import Value, originating, placeholder, uniform_number
from minigluon.support.cache import cached_property


def ancestors(values: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """Return `values` and all that they need, oldest first, short of the `known` values."""
    found: set[Value] = set()
    stack = list(values)
    while stack:
        value = stack.pop()
        if value not in found and value not in known:
            found.add(value)
            stack.extend(value.inputs)
    return sorted(found, key=operator.attrgetter("serial"))


def substitute(values: Sequence[Value], replacements: Mapping[Value, Value]) -> list[Value]:
    """Return a copy of `values` that is computed from the replacements."""
    new = dict(replacements)
    for value in ancestors(values, new):
        new[value] = value.on([new[x] for x in value.inputs]) if value.inputs else value
    return [new[value] for value in values]


@dataclasses.dataclass(frozen=True)
class Graph:
    """What `outputs` need, from `inputs`. A value that no output needs is not part of it."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @staticmethod
    def of(
        function: Callable[..., Value | Sequence[Value]], *shapes: Shape, dtype: DType = float32
    ) -> Graph:
        """Return the graph of `function` on inputs of these shapes, for an example or a test."""
        inputs = tuple(placeholder(shape, dtype) for shape in shapes)
        outputs = function(*inputs)
        return Graph(inputs, (outputs,) if isinstance(outputs, Value) else tuple(outputs))

    @cached_property
    def nodes(self) -> list[Value]:
        """The computed values, each after its inputs. The outputs' order plays no part."""
        return ancestors(self.outputs, set(self.inputs))

    @cached_property
    def users(self) -> Mapping[Value, list[Value]]:
        """The nodes that read each value, once for each time that they do."""
        users = collections.defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                users[value].append(node)
        return users

    def body_of(self, loop: Value) -> Graph:
        """Return one step of a loop: it gives the next carries, then what this graph stacks."""
        stacked = [item.attrs.value for item in self.users[loop] if item.attrs.kind == "stacked"]
        return Graph(loop.attrs.inputs, (*loop.attrs.nexts, *stacked))

    def __str__(self) -> str:
        return "\n".join(_text_of(self))


def _text_of(graph: Graph, prefix: str = "", outer: dict[Value, str] | None = None) -> list[str]:
    """Return the lines of `graph`. Inputs are x0, x1..., nodes v0, v1..., and constants numbers.

    A loop's name is the `prefix` of the names in its body.
    """
    names = {value: f"{prefix}x{i}" for i, value in enumerate(graph.inputs)}

    def spell(thing: object) -> str:
        if isinstance(thing, Value):
            return names.get(thing) or str(uniform_number(thing))
        return getattr(thing, "__name__", None) or repr(thing)

    parameters = ", ".join(f"{names[value]}: {value}" for value in graph.inputs)
    lines = [f"{'body' if prefix else 'graph'}({parameters}):"]
    nodes = [node for node in graph.nodes if uniform_number(node) is None]
    for number, node in enumerate(nodes):
        names[node] = f"{prefix}v{number}"
        arguments = list(map(spell, node.inputs))
        if hasattr(node.attrs, "_asdict"):
            arguments += [f"{name}={spell(x)}" for name, x in node.attrs._asdict().items()]
        elif node.attrs:
            arguments.append(str(node.attrs))
        kind = "" if node.kind == "call" else f": {node}"
        lines.append(f"    {names[node]}{kind} = {node.op}({', '.join(arguments)})")
        if node.op == "loop":
            lines += [" " * 8 + x for x in _text_of(graph.body_of(node), f"{names[node]}.", names)]
    if outer is not None:
        outer.update(names)  # The loop's items name values of its body.
    return [*lines, f"    return {', '.join(map(spell, graph.outputs))}"]


def with_bodies(nodes: Iterable[Value]) -> Iterator[Value]:
    """Yield `nodes`, and after each loop the nodes of its body."""
    for node in nodes:
        yield node
        if node.op == "loop":
            yield from with_bodies(node.attrs.body.nodes)


def rewritten(graph: Graph, chosen: Collection[Value], replace: Callable[[Value], Value]) -> Graph:
    """Return `graph` with `replace(node)` for each `chosen` node, once that has its new inputs."""
    if not chosen:
        return graph
    new = {value: value for value in graph.inputs}
    for node in graph.nodes:
        # Nodes are ordered by when they were made, so all are made anew.
        new[node] = node.on([new[value] for value in node.inputs])
        if node in chosen:
            with originating(node.origin):
                new[node] = replace(new[node])
    return Graph(graph.inputs, tuple(new[output] for output in graph.outputs))
