"""Writing an operator graph as the JSON that MXNet 1.9 reads."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigluon.base import MXNetError
from minigluon.ir import Value
from minigluon.symbol.graph import Node, Output, is_open_filler, ordered
from minigluon.symbol.rewriting import Call, Link, rewrite

_VERSION = 10901


def to_json(
    heads: Sequence[Output],
    values: Mapping[Output, Value] | None = None,
    remove_amp_cast: bool = True,
) -> str:
    """Return the graph behind `heads`. Some operators need the `values` of a typed trace."""
    entries: list[dict[str, Any]] = []
    links: dict[Output, Link] = {}
    for node in ordered(heads):
        if node.op is None:
            entries.append(_entry("null", node.name, [], node.annotations))
            results = [Link(len(entries) - 1)]
        elif remove_amp_cast and node.op.name in ("amp_cast", "amp_multicast"):
            results = [links[output] for output in node.inputs.values()]
        else:
            last = _add(node, links, values or {}, entries, with_casts=not remove_amp_cast)
            results = [Link(last, position) for position in range(node.count)]
        links.update(zip(node.outputs, results))
    nodes = ",\n".join(f"    {json.dumps(entry)}" for entry in entries)
    rest = {
        "arg_nodes": [number for number, entry in enumerate(entries) if entry["op"] == "null"],
        "heads": [links[head] for head in heads],
        "attrs": {"mxnet_version": ["int", _VERSION]},
    }
    lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in rest.items())
    return f'{{\n  "nodes": [\n{nodes}\n  ],\n{lines}\n}}\n'


def _add(
    node: Node,
    links: Mapping[Output, Link],
    values: Mapping[Output, Value],
    entries: list[dict[str, Any]],
    with_casts: bool,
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
    if with_casts and values and node.policy is not None:
        given = {key: values[x] for key, x in node.inputs.items()}
        for key, cast in (
            node.policy.for_call(node.name).cast(node.op, given, node.attributes).items()
        ):
            if cast is not given[key]:
                arguments[key] = emit("amp_cast", links[node.inputs[key]], dtype=cast.dtype)
    if types and node.policy is not None:
        given = {key: values[x] for key, x in node.inputs.items()}
        for key, x in node.policy.for_call(node.name).cast(node.op, given, node.attributes).items():
            if x.dtype != given[key].dtype:
                arguments[key] = emit("amp_cast", links[node.inputs[key]], dtype=x.dtype)
    try:
        if values and is_open_filler(node):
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
