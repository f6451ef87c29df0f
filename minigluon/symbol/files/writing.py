"""Writing an operator graph as the JSON that MXNet 1.9 reads."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigluon.base import MXNetError
from minigluon.compiler.ir import Value
from minigluon.core import dialects
from minigluon.core.tracing.graph import Node, Output, Subgraph, copied, is_open_filler, ordered
from minigluon.ops.registry import OPERATORS
from minigluon.symbol.files.rewriting import Call, Link, rewrite
from minigluon.symbol.files.subgraphs import SUBGRAPHS, write_call

_VERSION = 10901
_SAME_SHAPE = {
    "add": "elemwise_add",
    "subtract": "elemwise_sub",
    "multiply": "elemwise_mul",
    "divide": "elemwise_div",
}


def to_json(
    heads: Sequence[Output],
    values: Mapping[Output, Value] | None = None,
    remove_amp_cast: bool = True,
) -> str:
    """Return the graph behind `heads`. Some operators need the `values` of a typed trace."""
    entries: list[dict[str, Any]] = []
    links: dict[Output, Link] = {}
    _add_all(ordered(heads), links, values or {}, entries, remove_amp_cast)
    nodes = ",\n".join(f"    {json.dumps(entry)}" for entry in entries)
    numpy = dialects.switches.shape or any(entry["op"].startswith("_np") for entry in entries)
    numpy = numpy or any(node.op and node.op.is_numpy for node in ordered(heads))
    rest = {
        "arg_nodes": [number for number, entry in enumerate(entries) if entry["op"] == "null"],
        "heads": [links[head] for head in heads],
        "attrs": {"mxnet_version": ["int", _VERSION]}
        | ({"is_np_shape": ["int", 1]} if numpy else {}),
    }
    lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in rest.items())
    return f'{{\n  "nodes": [\n{nodes}\n  ],\n{lines}\n}}\n'


def with_inferable_fillers(heads: Sequence[Output]) -> list[Output]:
    """Return the graph with arithmetic that does not broadcast wherever an open size meets it.

    MXNet learns a filler's size only through those operators.
    """
    nodes = ordered(heads)
    if not any(map(is_open_filler, nodes)):
        return list(heads)
    new, unsettled = copied(nodes, {}), set[Node]()
    for node in nodes:
        name = node.op.name if node.op and len(node.inputs) == 2 else ""
        # Elsewhere a variable is a weight, which does not settle a batch size.
        inputs = [x.node for x in node.inputs.values() if x.node.op or name in _SAME_SHAPE]
        if is_open_filler(node) or (inputs and unsettled.issuperset(inputs)):
            unsettled.add(node)
        if name in _SAME_SHAPE and unsettled.intersection(inputs):
            new[Output(node, 0)].node.op = OPERATORS[_SAME_SHAPE[name]]
    return [new[head] for head in heads]


def _add_all(
    nodes: Sequence[Node],
    links: dict[Output, Link],
    values: Mapping[Output, Value],
    entries: list[dict[str, Any]],
    remove_amp_cast: bool,
) -> None:
    for node in nodes:
        if node.op is None:
            entries.append(_entry("null", node.name, [], node.annotations))
            results = [Link(len(entries) - 1)]
        elif remove_amp_cast and node.op.name in ("amp_cast", "amp_multicast"):
            results = [links[output] for output in node.inputs.values()]
        elif node.op.name in SUBGRAPHS:
            write = functools.partial(_subgraph, node, values, remove_amp_cast)
            parts = write_call(node, [links[x] for x in node.inputs.values()], write)
            texts = {key: str(value) for key, value in parts.attributes.items()}
            entry = _entry(node.op.name, node.name, parts.inputs, texts)
            entries.append(entry | {"subgraphs": parts.subgraphs})
            results = [Link(len(entries) - 1, parts.spare + at) for at in range(node.count)]
        else:
            last = _add(node, links, values, entries)
            results = [Link(last, position) for position in range(node.count)]
        links.update(zip(node.outputs, results))


def _subgraph(
    owner: Node,
    values: Mapping[Output, Value],
    remove_amp_cast: bool,
    body: Subgraph,
    heads: list[Output],
) -> tuple[dict[str, Any], list[int]]:
    """Return the subgraph behind `heads`, and its variables' places among the body's inputs."""
    values, count = {**values, **body.traced}, len(body.inputs)
    entries = [_entry("null", f"{owner.name}_input{place}", [], {}) for place in range(count)]
    links = {output: Link(place) for place, output in enumerate(body.inputs)}
    _add_all(ordered(heads, body.inputs), links, values, entries, remove_amp_cast)
    ends = []
    for at, head in enumerate(heads):  # MXNet wants each output to be a node of its own.
        op, texts = "_copy", {}
        if owner.op and owner.op.name == "_cond" and head in values:
            dtype = values[Output(owner, at)].dtype  # Under AMP, that of the wider branch.
            if dtype != values[head].dtype:
                op, texts = "Cast", {"dtype": dtype.name}
        entries.append(_entry(op, f"{owner.name}_result{at}", [links[head]], texts))
        ends.append(len(entries) - 1)

    # MXNet numbers the variables by its walk, so list the entries in that order.
    walked: list[Node] = []
    for number, entry in enumerate(entries):
        inputs = {str(i): Output(walked[x.node], 0) for i, x in enumerate(entry["inputs"])}
        walked.append(Node(str(number), arguments={**inputs}))
    order = [int(node.name) for node in ordered(Output(walked[end], 0) for end in ends)]
    new = {old: number for number, old in enumerate(order)}
    graph = {
        "nodes": [
            entries[old]
            | {"inputs": [x._replace(node=new[x.node]) for x in entries[old]["inputs"]]}
            for old in order
        ],
        "arg_nodes": [new[old] for old in order if old < count],
        "heads": [Link(new[end]) for end in ends],
    }
    return graph, [old for old in order if old < count]


def _add(
    node: Node,
    links: Mapping[Output, Link],
    values: Mapping[Output, Value],
    entries: list[dict[str, Any]],
) -> int:
    """Append the nodes that stand for `node`, and return the last, which takes its name."""
    assert node.op is not None
    first = len(entries)

    def emit(op: str, /, *inputs: Link, **attributes: Any) -> Link:
        texts = {key: _text(key, x) for key, x in attributes.items()}
        entries.append(_entry(op, f"{node.name}_part{len(entries) - first}", inputs, texts))
        return Link(len(entries) - 1)

    arguments = {key: links[x] if isinstance(x, Output) else x for key, x in node.arguments.items()}
    types = {key: values[x].type for key, x in node.inputs.items() if x in values}
    if types and node.policy is not None:
        given = {key: values[x] for key, x in node.inputs.items()}
        for key, x in node.policy.for_call(node.name).cast(node.op, given, node.attributes).items():
            if x.dtype != given[key].dtype:
                arguments[key] = emit("amp_cast", links[node.inputs[key]], dtype=x.dtype)
    try:
        if values and is_open_filler(node) and not _was_settled(node, values):
            raise MXNetError("there, a size of 0 stands for an unknown one")
        rewrite(Call(node.op, arguments, dict(node.attributes), types, node.training, emit))
    except MXNetError as error:
        where = f"\n  at {node.origin.file}:{node.origin.line}" if node.origin.file else ""
        raise MXNetError(
            f"{node.op.name} (the node {node.name!r}) has no form in MXNet's files: {error}{where}"
        ) from None
    last = entries[-1]
    texts = last.get("attrs", {}) | node.annotations
    entries[-1] = _entry(last["op"], node.name, last["inputs"], texts)
    return len(entries) - 1


def _was_settled(filler: Node, values: Mapping[Output, Value]) -> bool:
    """Tell whether the 0 in a filler's shape took another size, which a reader infers again."""
    return 0 in filler.attributes["shape"] and 0 not in values[Output(filler, 0)].shape


def _entry(op: str, name: str, inputs: Sequence[Link], texts: Mapping[str, str]) -> dict[str, Any]:
    attributes = {"attrs": dict(sorted(texts.items()))} if texts else {}
    return {"op": op, "name": name, **attributes, "inputs": inputs}


def _text(key: str, value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    items = value if isinstance(value, tuple) else (value,)
    if not all(item is None or isinstance(item, int | float | str | np.dtype) for item in items):
        raise MXNetError(f"its attribute {key} is a {type(value).__name__}")
    return str(value)
