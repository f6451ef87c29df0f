"""Tracing a function apart from the graph around it, as the body of a control-flow operator."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from minigluon.compiler.ir import Type, Value
from minigluon.core.tracing.expansion import Expansion
from minigluon.core.tracing.graph import (
    Node,
    Output,
    copied,
    is_open_filler,
    linked,
    listed,
    ordered,
)
from minigluon.core.tracing.trace import Trace
from minigluon.ops.scope import Scope
from minigluon.symbol.symbol import Symbol


@dataclasses.dataclass(eq=False, repr=False)
class Body:
    """Some nodes as a function of `inputs`: their own parameters, then outer values."""

    inputs: list[Output]
    nodes: list[Node]
    outputs: list[Output]
    traced: dict[Output, Value] = dataclasses.field(default_factory=dict)  # For their types.

    def __call__(self, values: Sequence[Value], scope: Scope) -> list[Value]:
        expansion, training = Expansion(), scope.training
        expansion.scope = scope
        expansion.values.update(zip(self.inputs, values, strict=True))
        for node in self.nodes:
            expansion.add(node)
        scope.training = training
        return [scope.latest(expansion.values[output]) for output in self.outputs]

    def __repr__(self) -> str:
        return f"<{len(self.nodes)} operators>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_lists, (len(self.inputs), *listed([*self.inputs, *self.outputs]))


def _from_lists(count: int, *lists: Any) -> Body:
    ends = linked(*lists)
    return Body(ends[:count], ordered(ends[count:], ends[:count]), ends[count:])


def untyped_bodies(
    trace: Trace, count: int, *functions: Callable[[list[Symbol]], Sequence[Any]]
) -> tuple[list[Body], list[Symbol]]:
    """Do as `trace_bodies`, for `count` parameters that have no types.

    The bodies have variables of their own for all their inputs, as those in a file do.
    """
    parameters = [Output(Node(f"parameter{i}"), 0) for i in range(count)]
    traced = []
    for function in functions:
        with trace.apart() as calls:
            results = function([Symbol(parameter) for parameter in parameters])
            outputs = [head for result in results for head in trace.symbol_for(result)._heads]
        made = set(calls)
        # What a filler's size is can be inferred only outside.
        nodes = [x for x in ordered(outputs) if x in made and not is_open_filler(x)]
        traced.append((nodes, outputs))
    inside = {*(x.node for x in parameters), *(node for nodes, _ in traced for node in nodes)}
    used = [x for nodes, _ in traced for node in nodes for x in node.inputs.values()]
    used += [output for _, outputs in traced for output in outputs]
    outer = list(dict.fromkeys(x for x in used if x.node not in inside))
    bodies = []
    for nodes, outputs in traced:
        own = {x: Output(Node(f"input{i}"), 0) for i, x in enumerate([*parameters, *outer])}
        new = copied(nodes, own)
        twins = [new[Output(node, 0)].node for node in nodes]
        bodies.append(Body(list(own.values()), twins, [new[output] for output in outputs]))
    return bodies, [Symbol(output) for output in outer]


def trace_bodies(
    trace: Trace,
    types: Sequence[Type],
    *functions: Callable[[list[Symbol]], Sequence[Any]],
    runs_once: bool = False,
) -> tuple[list[Body], list[Symbol]]:
    """Trace functions of parameters of `types`. Return them, and the outer symbols that they use.

    Each body takes the parameters and then all of those symbols.
    """
    expansion = trace.expansion
    parameters = [Output(Node(f"parameter{i}"), 0) for i in range(len(types))]
    for parameter, kind in zip(parameters, types):
        expansion.add_input(parameter.node, kind)
    traced = []
    inside = {parameter.node for parameter in parameters}
    for function in functions:
        with trace.apart(bool(parameters), runs_once) as nodes:
            results = function([Symbol(parameter, trace) for parameter in parameters])
            outputs = [trace.symbol_for(result)._output for result in results]
        traced.append((nodes, outputs))
        inside.update(nodes)

    used = [x for nodes, _ in traced for node in nodes for x in node.arguments.values()]
    used += [output for _, outputs in traced for output in outputs]
    outer = list(dict.fromkeys(x for x in used if isinstance(x, Output) and x.node not in inside))
    values = {x: expansion.values.pop(x) for x in list(expansion.values) if x.node in inside}
    bodies = [Body([*parameters, *outer], nodes, outputs, values) for nodes, outputs in traced]
    return bodies, [Symbol(output, trace) for output in outer]
