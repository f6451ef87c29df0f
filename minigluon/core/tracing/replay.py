"""Calling the operators of a finished graph again: on arrays, or into the trace that is open."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from minigluon.base import Shape
from minigluon.core import dispatch
from minigluon.core.tracing import control_flow
from minigluon.core.tracing.graph import Node, Output, Subgraph
from minigluon.core.tracing.tracer import ungrouped


def replay(
    nodes: Sequence[Node], inputs: Mapping[Output, Any], sizes: Mapping[Node, Shape]
) -> dict[Output, Any]:
    """Return `inputs`, and the results of `nodes`. Open fillers take their shapes from `sizes`."""
    values = dict(inputs)
    for node in nodes:
        if node.op is not None:
            values.update(zip(node.outputs, ungrouped(_call(node, values, sizes))))
    return values


def _call(node: Node, values: dict[Output, Any], sizes: Mapping[Node, Shape]) -> Any:
    assert node.op is not None
    arguments = {
        key: values[x] if isinstance(x, Output) else x for key, x in node.arguments.items()
    }
    if node.bodies:
        return _control_flow(node, list(arguments.values()))
    options = {**node.attributes, "name": node.name}
    if node in sizes:
        options["shape"] = sizes[node]
    if node.op.variadic:
        return dispatch.call(node.op, list(arguments.values()), options)
    return dispatch.call(node.op, (), arguments | options)


def _control_flow(node: Node, arrays: list[Any]) -> list[Any]:
    """Run a loop or a branch as a block's own code would, so that its body follows the mode."""
    assert node.op is not None
    first, last = node.bodies[0], node.bodies[-1]
    if node.op.name == "_cond":
        pred, *inputs = arrays
        branches = (lambda: _run(first, inputs)), (lambda: _run(last, inputs))
        return list(control_flow.cond(pred, *branches, name=node.name))
    start, count = node.attributes.get("data", 0), node.attributes["states"]
    data, states, others = arrays[:start], arrays[start : start + count], arrays[start + count :]

    def step(slices: Sequence[Any], states: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        results = _run(last, [*slices, *states, *others])
        return results[: len(results) - count], results[len(results) - count :]

    if node.op.name == "_foreach":
        outputs, states = control_flow.foreach(step, data, states, node.name)
    else:
        outputs, states = control_flow.while_loop(
            lambda *states: _run(first, [*states, *others])[0],
            lambda *states: step([], states),
            states,
            node.attributes["max_iterations"],
            node.name,
        )
    return [*outputs, *states]


def _run(body: Subgraph, arrays: list[Any]) -> list[Any]:
    values = replay(body.nodes, dict(zip(body.inputs, arrays)), {})
    return [values[output] for output in body.outputs]
