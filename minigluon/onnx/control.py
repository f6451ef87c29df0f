"""Forms for loops and branches. A subgraph reads outer values by their names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.base import boolean
from minigluon.onnx.builder import Builder, Subgraph, Tensor
from minigluon.onnx.forms import Call, Tensors, form


def _subgraph(
    g: Builder, c: Call, body: Any, own: list[Tensor], outer: Sequence[Tensor]
) -> Subgraph:
    steps, g.steps = g.steps, []
    try:
        results = [g.Identity(x) for x in c.inlined(body, [*own, *outer])]
        return Subgraph(g.steps, own, results)
    finally:
        g.steps = steps


@form("_foreach")
def _foreach(g: Builder, c: Call) -> Tensors:
    data, count = c.given[: c.data], c.states
    states, outer = c.given[c.data : c.data + count], c.given[c.data + count :]
    # Our slice of a vector keeps an axis.
    data = [x if x.ndim > 1 else g.Unsqueeze(x, [1]) for x in data]
    slices = [g.parameter(x.dtype, x.traced[1:] or (1,)) for x in c.given[: c.data]]
    carried = [g.parameter(x.dtype, x.traced) for x in states]
    body = _subgraph(g, c, c.body, [*slices, *carried], outer)
    stacked = len(body.outputs) - count  # ONNX has the states first, going in and coming out.
    body = Subgraph(body.steps, carried + slices, body.outputs[stacked:] + body.outputs[:stacked])
    results = g.several("Scan", len(c.results), *states, *data, body=body, num_scan_inputs=c.data)
    results = [Tensor(x.name, inner.dtype) for x, inner in zip(results, body.outputs)]
    return results[count:] + results[:count]


@form("_cond")
def _cond(g: Builder, c: Call) -> Tensors:
    chosen, *outer = c.given
    then, otherwise = (_subgraph(g, c, body, [], outer) for body in (c.then_func, c.else_func))
    branches = {"then_branch": then, "else_branch": otherwise}
    results = g.several("If", len(c.results), g.cast(chosen, boolean), **branches)
    return [Tensor(x.name, inner.dtype) for x, inner in zip(results, then.outputs)]


form("_recomputed")(lambda g, c: c.inlined(c.body, c.given))
