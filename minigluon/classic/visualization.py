"""`mx.viz`: a symbol's graph as a table or a picture."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from minigluon.base import MXNetTypeError, MXNetValueError, Shape, as_dtype
from minigluon.core.tracing.graph import Node, Output, auxiliary_names, ordered
from minigluon.core.tracing.inference.dtypes import infer_dtypes
from minigluon.core.tracing.inference.shapes import infer_shapes, settled
from minigluon.core.tracing.tracer import heads_of
from minigluon.support import extras
from minigluon.symbol import Symbol

__all__ = ["plot_network", "print_summary"]

_WEIGHTS = ("weight", "bias", "gamma", "beta", "parameters", "_mean", "_var")
_COLORS = {
    "Activation": "khaki",
    "BatchNorm": "thistle",
    "Convolution": "salmon",
    "FullyConnected": "salmon",
    "LeakyReLU": "khaki",
    "Pooling": "lightblue",
}


def _inspect(who: str, symbol: Any, shape: Any) -> tuple[list[Node], dict[Output, Shape]]:
    if not isinstance(symbol, Symbol):
        raise MXNetTypeError(f"{who}: symbol must be a Symbol, got {type(symbol).__name__}")
    nodes = ordered(heads_of(symbol))
    given = symbol._by_name(who, (), dict(shape or {}))
    shapes = infer_shapes(nodes, {name: tuple(x) for name, x in given.items()}) if shape else {}
    unknown = [x.name for x in nodes if not settled(shapes.get(Output(x, 0)))]
    if shape and unknown:
        raise MXNetValueError(
            f"{who}: shape does not settle that of {unknown[0]}. Give more inputs."
        )
    return nodes, shapes


def _is_weight(node: Node) -> bool:
    return node.op is None and node.name.endswith(_WEIGHTS)


def _per_sample(shape: Shape) -> str:
    return "x".join(map(str, shape[1:]))


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Shape] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Print each layer with the ones before it and, given the inputs' `shape`, sizes and counts.

    `positions` says where the four columns end, in characters or as parts of `line_length`.
    A shared weight counts once.
    """
    nodes, shapes = _inspect("print_summary", symbol, shape)
    ends = [int(end * line_length if positions[-1] <= 1 else end) for end in positions]

    def row(*fields: Any) -> str:
        line = ""
        for field, end in zip(fields, ends):
            line = f"{line}{field}"[:end].ljust(end)
        return line

    states, rows, total = auxiliary_names(nodes), [], 0
    uncounted = {x.name for x in nodes if _is_weight(x) and x.name not in {*states, *(shape or ())}}
    inputs = {x for x in nodes if x.op is None and (x is nodes[0] or x.name in (shape or ()))}
    for node in (x for x in nodes if x.op is not None or x in inputs):
        own = {x.name: shapes[x] for x in node.inputs.values() if x.name in uncounted and shapes}
        uncounted -= own.keys()
        count = sum(map(math.prod, own.values()))
        total += count
        before = [x.node.name for x in node.inputs.values() if x.node.op or x.node in inputs]
        first, *others = before or [""]
        title = f"{node.name}({node.op.name if node.op else 'null'})"
        lines = [row(title, _per_sample(shapes.get(Output(node, 0), ())), count, first)]
        rows.append("\n".join(lines + [row("", "", "", name) for name in others]))
    thin, thick = "_" * line_length, "=" * line_length
    header = row("Layer (type)", "Output Shape", "Param #", "Previous Layer")
    print(thin, header, thick, f"\n{thin}\n".join(rows), thick, sep="\n")
    print(f"Total params: {total}", thin, sep="\n")


def _label(node: Node) -> str:
    if node.op is None:
        return node.name
    settings = node.op.settings(node.attributes)
    details = [settings.get("act_type"), settings.get("pool_type")]
    if kernel := settings.get("kernel"):
        sizes = kernel, settings.get("stride") or (1,)
        details.append("/".join("x".join(map(str, each)) for each in sizes))
    details += [settings.get("num_filter"), settings.get("num_hidden")]
    shown = ", ".join(str(detail) for detail in details if detail)
    return f"{node.op.name}\n{shown}" if shown else node.name


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Shape] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> Any:
    """Return the graph as a `graphviz.Digraph`. Edges show what `shape` and `dtype` imply.

    It needs the extra `viz`. Rendering it needs Graphviz's `dot` too.
    """
    nodes, shapes = _inspect("plot_network", symbol, shape)
    graphviz = extras.require("graphviz", "viz", "plot_network")
    dtypes = infer_dtypes(nodes, {n: as_dtype(x) for n, x in dtype.items()}) if dtype else {}
    names = Counter(node.name for node in nodes)
    if twice := [name for name in names if names[name] > 1]:
        warnings.warn(f"plot_network: several nodes are named {', '.join(twice)}", stacklevel=2)
    picture = graphviz.Digraph(name=graphviz.escape(title), format=save_format)
    numbers = {x: f"n{at}" for at, x in enumerate(nodes) if not (hide_weights and _is_weight(x))}
    for node, number in numbers.items():
        color = _COLORS.get(node.op.name, "wheat") if node.op else "palegreen"
        style = {"shape": "box" if node.op else "oval", "style": "filled", "fillcolor": color}
        picture.node(number, graphviz.escape(_label(node)), **{**style, **(node_attrs or {})})
        for x in (x for x in node.inputs.values() if x.node in numbers):
            label = _per_sample(shapes.get(x, ())) + (f"({dtypes[x].name})" if x in dtypes else "")
            picture.edge(number, numbers[x.node], label, dir="back")
    return picture
