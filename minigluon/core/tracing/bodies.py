"""Tracing a function apart from the graph around it, as the body of a control-flow operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minigluon.compiler.ir import Type, Value
from minigluon.core.methods import Array
from minigluon.core.tracing.expansion import Expansion
from minigluon.core.tracing.graph import (
    Node,
    Output,
    Subgraph,
    copied,
    is_open_filler,
    linked,
    listed,
    ordered,
)
from minigluon.core.tracing.trace import Trace
from minigluon.core.tracing.tracer import Tracer
from minigluon.ops.scope import Scope


class Body(Subgraph):
    """A subgraph that its operator can call, on values of any types."""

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


def trace_bodies(
    trace: Trace,
    types: Sequence[Type | None],
    *functions: Callable[[list[Tracer]], Sequence[Array]],
    runs_once: bool = False,
) -> tuple[list[Body], list[Tracer]]:
    """Trace functions of parameters of `types`. Return them, and the outer symbols that they use.

    Each body takes the parameters and then all of those symbols. An untyped trace has None for
    each type.
    """
    trace.check_may_call()  # A body cannot start recording, so this does, if it is due.
    parameters = [Output(Node(f"parameter{i}"), 0) for i in range(len(types))]
    for parameter, kind in zip(parameters, types):
        if kind is not None:
            trace.expansion.add_input(parameter.node, kind)
    traced = []
    inside = {parameter.node for parameter in parameters}
    for function in functions:
        with trace.apart(trace.typed and bool(parameters), runs_once) as nodes:
            results = function([trace.symbol(parameter) for parameter in parameters])
            outputs = [head for result in results for head in trace.symbol_for(result)._heads]
        if not trace.typed:  # What a filler's size is can be inferred only outside.
            made = set(nodes)
            nodes = [x for x in ordered(outputs) if x in made and not is_open_filler(x)]
        traced.append((nodes, outputs))
        inside.update(nodes)

    used = [x for nodes, _ in traced for node in nodes for x in node.inputs.values()]
    used += [output for _, outputs in traced for output in outputs]
    outer = list(dict.fromkeys(x for x in used if x.node not in inside))
    known = trace.expansion.values
    values = {x: known.pop(x) for x in list(known) if x.node in inside}
    bodies = [Body([*parameters, *outer], nodes, outputs, values) for nodes, outputs in traced]
    if not trace.typed:
        bodies = [_closed(body) for body in bodies]
    return bodies, [trace.symbol(output) for output in outer]


def _closed(body: Body) -> Body:
    """Return a copy that has variables of its own for all its inputs, as one in a file does."""
    own = {x: Output(Node(f"input{i}"), 0) for i, x in enumerate(body.inputs)}
    new = copied(body.nodes, own)
    nodes = [new[Output(node, 0)].node for node in body.nodes]
    return Body(list(own.values()), nodes, [new[output] for output in body.outputs])
