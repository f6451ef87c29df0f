"""How MXNet's files hold loops and branches: as nodes with `subgraphs`, one for each body.

A subgraph is closed. Its variables are numbered in the order in which a depth-first walk from its
heads meets them, and the node's `*_locs` attributes pair those numbers with the node's inputs.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from minigluon.base import MXNetError
from minigluon.core.tracing.bodies import Body
from minigluon.core.tracing.graph import Node, Output, Subgraph, is_open_filler, ordered
from minigluon.symbol.files.rewriting import Link

SUBGRAPHS = {"_foreach": 1, "_while_loop": 2, "_cond": 3}  # How many each node has.


class StoredGraph(NamedTuple):
    variables: list[Node]
    heads: list[Output]


# Reading


def read_call(
    op: str, inputs: list[Output], texts: Mapping[str, str], graphs: list[StoredGraph]
) -> tuple[list[Output], dict[str, Any]]:
    """Return the arrays and the attributes of our operator for one of these nodes."""
    count = len(inputs)
    if op == "_foreach":
        keys = ("in_data_locs", "in_state_locs", "remain_locs")
        data, states, others = (_places(texts, key, count) for key in keys)
        order = [*data, *states, *others]
        if not data or sorted(order) != list(range(count)) or len(graphs[0].heads) < len(states):
            raise MXNetError(f"{', '.join(keys)} do not fit the inputs and the subgraph")
        body = _body(graphs[0], [order.index(place) for place in range(count)], count)
        return inputs, {"body": body, "data": len(data), "states": len(states)}

    tested = _places(texts, "cond_input_locs", count)
    if len(graphs[0].heads) != 1:
        raise MXNetError("the condition's subgraph must have one output")
    if op == "_cond":
        then, otherwise = (
            _body(graph, _places(texts, key, count), count)
            for graph, key in zip(graphs[1:], ("then_input_locs", "else_input_locs"))
        )
        if len(then.outputs) != len(otherwise.outputs):
            raise MXNetError("the branches must have as many outputs as each other")
        pred = _inlined(_body(graphs[0], tested, count), inputs)
        return [pred, *inputs], {"then_func": then, "else_func": otherwise}

    used = _places(texts, "func_input_locs", count)
    states = [used[place] for place in _places(texts, "func_var_locs", len(used))]
    if not 1 <= len(states) <= len(graphs[1].heads):
        raise MXNetError("func_var_locs does not fit the subgraph")
    order = [*states, *(place for place in range(count) if place not in states)]
    cond, func = (
        _body(graph, [order.index(place) for place in places], count)
        for graph, places in zip(graphs, (tested, used))
    )
    options = {"states": len(states), "max_iterations": texts.get("max_iterations")}
    return [inputs[place] for place in order], {"cond": cond, "func": func, **options}


def _places(texts: Mapping[str, str], key: str, count: int) -> list[int]:
    try:
        places = json.loads(texts.get(key, ""))
    except (ValueError, RecursionError):
        places = None
    fits = isinstance(places, list) and all(type(n) is int and 0 <= n < count for n in places)
    if not fits or len(set(places)) < len(places):
        raise MXNetError(f"{key} must list distinct numbers below {count}")
    return list(places)


def _body(graph: StoredGraph, places: Sequence[int], count: int) -> Body:
    """Return `graph` as a function of `count` arrays, with its variables at `places`."""
    inputs = [Output(Node(f"unused{place}"), 0) for place in range(count)]
    for place, variable in zip(places, graph.variables):
        inputs[place] = Output(variable, 0)
    nodes = ordered(graph.heads, inputs)
    if len(places) != len(graph.variables) or not all(node.op for node in nodes):
        raise MXNetError("the node's inputs do not match the variables of its subgraph")
    if any(map(is_open_filler, nodes)):
        raise MXNetError("inside a subgraph, the shape of zeros, ones or full must have no 0")
    return Body(inputs, nodes, graph.heads)


def _inlined(body: Body, inputs: list[Output]) -> Output:
    outer = dict(zip(body.inputs, inputs))
    for node in body.nodes:
        node.arguments |= {key: outer[x] for key, x in node.inputs.items() if x in outer}
    return outer.get(body.outputs[0], body.outputs[0])


# Writing

# Takes a body and its heads. Gives a subgraph, and each variable's place among the body's inputs.
Write = Callable[[Subgraph, list[Output]], tuple[dict[str, Any], list[int]]]


class Written(NamedTuple):
    inputs: list[Link]
    attributes: dict[str, Any]
    subgraphs: list[dict[str, Any]]
    spare: int  # This many outputs come before the operator's own.


def write_call(node: Node, links: list[Link], write: Write) -> Written:
    """Return the parts of the file's node for a loop or a branch, whose arrays are `links`."""
    assert node.op is not None
    settings, spare = node.attributes, []
    if node.op.name == "_cond":
        pred = Output(Node("pred"), 0)
        parts = [write(Subgraph([pred], [], [pred]), [pred])]
        for body in node.bodies:
            graph, places = write(body, body.outputs)
            parts.append((graph, [1 + place for place in places]))
    else:
        *tests, step = node.bodies
        own = settings.get("data", 0) + settings["states"]
        # MXNet needs a step to use all its data and states. Returning one counts as a use.
        nodes = ordered(step.outputs, step.inputs)
        read = {*step.outputs, *(x for each in nodes for x in each.inputs.values())}
        spare = [x for x in step.inputs[:own] if x not in read]
        parts = [*(write(x, x.outputs) for x in tests), write(step, [*spare, *step.outputs])]

    kept = sorted({place for _, places in parts for place in places})
    locs = [[kept.index(place) for place in places] for _, places in parts]
    outputs = len(spare) + node.count
    attributes: dict[str, Any] = {"num_args": len(kept) + len(parts), "num_outputs": outputs}
    if node.op.name == "_cond":
        attributes |= dict(zip(("cond_input_locs", "then_input_locs", "else_input_locs"), locs))
    else:
        variables = [locs[-1].index(place) for place in sorted(locs[-1])]
        attributes["num_out_data"] = outputs - settings["states"]
        if node.op.name == "_foreach":
            attributes["in_data_locs"] = variables[: settings["data"]]
            attributes["in_state_locs"] = variables[settings["data"] : own]
            attributes["remain_locs"] = variables[own:]
        else:
            attributes["cond_input_locs"], attributes["func_input_locs"] = locs
            attributes["func_var_locs"] = variables[:own]
            attributes["max_iterations"] = settings["max_iterations"]
    return Written([links[place] for place in kept], attributes, [x for x, _ in parts], len(spare))
