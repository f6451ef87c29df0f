"""Choosing the back end for a graph, and handing it over."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import Any, Protocol

from minigluon.compiler.backend import reference
from minigluon.compiler.backend.context import Context, cpu
from minigluon.compiler.backend.cpu import compiler, executable
from minigluon.compiler.backend.cuda import executable as cuda
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.debug import timing
from minigluon.compiler.debug.timing import Role
from minigluon.compiler.fuse.layout import make_plan
from minigluon.compiler.fuse.plan import Kernel, LibraryCall, Plan
from minigluon.compiler.ir import Graph
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.host import calls_in
from minigluon.compiler.runtime import stages
from minigluon.support.config import settings

# An imperative operator on no more elements than this is done before a kernel would pay off.
_SMALL = 1 << 14

_CPU = cpu()
_said: set[str] = set()


class FallbackWarning(UserWarning):
    """A graph runs on NumPy because its kernels could not be compiled."""


class Executable(Protocol):
    """It takes and gives the kind of `Buffer` that its device has."""

    def __call__(self, arrays: Sequence[Any], into: Sequence[Any]) -> list[Any]: ...


def build(
    graph: Graph, updates: Sequence[int], accesses: Sequence[Access], role: Role, ctx: Context
) -> Executable:
    """Return what runs a simplified graph. The choice depends on its types, never on timing."""
    if calls_in(graph.nodes):
        return stages.Executable(
            graph,
            updates,
            accesses,
            ctx,
            lambda g, u, a: build(g, u, a, role._replace(saved=0), ctx),
            lambda g: _timed(stages.on_host(g, ctx), g, role, ctx),
        )
    run: timing.Run | None = None
    if not ctx.device.is_host:
        plan = plan_for(graph, updates, accesses, ctx, role.saved)
        run = compile_for_gpu(plan, ctx)
    elif settings.backend != "reference" and not is_small(graph, role.imperative, ctx):
        plan = plan_for(graph, updates, accesses, ctx)
        run = compile_plan(plan)
    if run is None:
        return _timed(reference.Executable(graph, updates), graph, role, ctx)
    if settings.profile:
        run = timing.by_step(plan, role, ctx)
    if settings.check:
        from minigluon.compiler.debug.checking import checked

        return checked(run, plan, graph, updates, ctx)
    return run


def _timed(run: timing.Run, graph: Graph, role: Role, ctx: Context) -> timing.Run:
    return timing.as_one(run, graph, role, ctx) if settings.profile else run


def is_small(graph: Graph, imperative: bool, ctx: Context) -> bool:
    """Tell whether a graph is one operator that is best left to NumPy."""
    may = imperative and ctx.device.is_host and settings.backend != "native"
    values = (*graph.inputs, *graph.nodes)
    return may and all(value.size <= _SMALL for value in values if value.kind != "call")


def access_of(data: Buffer) -> Access:
    return Access.strided(data.shape, [stride // data.itemsize for stride in data.strides])


def plan_for(
    graph: Graph,
    updates: Sequence[int],
    accesses: Sequence[Access],
    ctx: Context = _CPU,
    saved: int = 0,
) -> Plan:
    return make_plan(graph, accesses, updates, ctx.device.plan_options(settings.fuses, saved))


def compile_for_gpu(plan: Plan, ctx: Context) -> cuda.Executable:
    """Return what runs the plan. NumPy cannot stand in here, so any failure is an error."""
    compiled = cuda.Executable(plan, ctx.device_id)
    if settings.verbose:
        _show(compiled.sources)
    return compiled


def compile_plan(plan: Plan) -> executable.Executable | None:
    """Return the compiled plan. If it cannot be had, warn once, unless that is to be an error."""
    try:
        compiled = executable.Executable(plan)
    except compiler.CompileError as error:
        if settings.backend == "native":
            raise
        cause = "a kernel failed to compile" if compiler.available() else "there is no C compiler"
        if _is_news(cause):
            warnings.warn(
                f"minigluon is running on NumPy, which is much slower, because {cause}. "
                f"Install gcc or clang, or name a working one in CC.\n{error}",
                FallbackWarning,
                stacklevel=2,
            )
        return None
    _show(compiled.sources)
    return compiled


def _show(sources: Sequence[tuple[Kernel | LibraryCall, str]]) -> None:
    for step, source in sources if settings.verbose else ():
        if _is_news(source):
            operators = ", ".join(origin.operator for origin in step.origins)
            print(f"// minigluon kernel for {operators}\n{source}", file=sys.stderr)


def _is_news(text: str) -> bool:
    news = text not in _said
    _said.add(text)
    return news
