"""Choosing the back end for a graph, and handing it over."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.compiler.backend import reference
from minigluon.compiler.backend.compiling import compile_plan, plan_for
from minigluon.compiler.backend.context import Context
from minigluon.compiler.debug import timing
from minigluon.compiler.debug.timing import Role, Run
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.host import calls_in
from minigluon.compiler.runtime import stages
from minigluon.support.config import settings

# An imperative operator on no more elements than this is done before a kernel would pay off.
SMALL = 1 << 14
_MANY_PIECES = 8  # So many are likely ragged, and each call would plan anew.


def build(
    graph: Graph, updates: Sequence[int], accesses: Sequence[Access], role: Role, ctx: Context
) -> Run:
    """Return what runs a simplified graph. The choice depends on its types, never on timing."""
    if calls_in(graph.nodes):
        return _in_stages(graph, updates, accesses, role, ctx)
    run: Run | None = None
    on_numpy = settings.backend == "reference" or is_small(graph, role.imperative, ctx)
    if not (on_numpy and ctx.device.is_host):
        plan = plan_for(graph, updates, accesses, ctx, role.saved)
        run = compile_plan(plan, ctx, role.whole)
    if run is None:
        return _timed(reference.Executable(graph, updates), graph, role, ctx)
    if settings.profile:
        run = timing.by_step(plan, role, ctx)
    if settings.check:
        from minigluon.compiler.debug.checking import checked  # It is slow to import.

        return checked(run, plan, graph, updates, ctx)
    return run


def _in_stages(
    graph: Graph, updates: Sequence[int], accesses: Sequence[Access], role: Role, ctx: Context
) -> Run:
    parts, of_inputs = stages.cut(graph, updates), dict(zip(graph.inputs, accesses))
    runs = []
    for stage in parts:
        if stage.host is None:
            own = stage.accesses(of_inputs)
            runs.append(build(stage.graph, stage.updates, own, role._replace(saved=0), ctx))
        else:
            runs.append(_timed(stages.on_host(stage.graph, ctx), stage.graph, role, ctx))
    return stages.Executable(graph, updates, parts, runs, ctx)


def _timed(run: Run, graph: Graph, role: Role, ctx: Context) -> Run:
    return timing.as_one(run, graph, role, ctx) if settings.profile else run


def is_small(graph: Graph, imperative: bool, ctx: Context) -> bool:
    """Tell whether a graph is one operator that is best left to NumPy."""
    if not imperative or not ctx.device.is_host or settings.backend == "native":
        return False
    if len(graph.inputs) >= _MANY_PIECES and all(map(_moves_small_pieces, graph.nodes)):
        return True
    values = (*graph.inputs, *graph.nodes)
    return all(value.size <= SMALL for value in values if value.kind != "call")


def _moves_small_pieces(node: Value) -> bool:
    if node.op == "place":
        return all(piece.size <= SMALL for piece in node.inputs)
    return node.op in ("constant", "reshape", "slice") and node.size <= SMALL
