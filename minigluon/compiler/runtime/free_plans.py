"""The plans of a graph of free sizes: one for each class of sizes and each layout of inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from minigluon.compiler.backend.compiling import plan_for
from minigluon.compiler.backend.context import Context
from minigluon.compiler.backend.cpu.compiler import CompileError
from minigluon.compiler.backend.cpu.templates import Template
from minigluon.compiler.backend.cuda import executable as cuda
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.debug.timing import Run
from minigluon.compiler.fuse.plan import Plan
from minigluon.compiler.fuse.resizing import resizer
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.host import calls_in, is_collective
from minigluon.compiler.runtime import collector, stages
from minigluon.compiler.runtime.lowering import is_small
from minigluon.compiler.sizes import Cases, Guards, Space, Values, symbol
from minigluon.support.cache import LeastRecentlyUsed
from minigluon.support.config import settings

_Resizer = Callable[[Values], Run | None]


class _Axis(NamedTuple):
    """Where an axis of an input that is not row-major lies. They are listed innermost first."""

    axis: int
    stride: int | None = None  # With neither this nor a symbol, it follows the one before densely.
    symbol: int | None = None


def _layout_of(array: Buffer, values: list[float]) -> tuple[_Axis, ...]:
    """Describe strides in a way that other sizes share. What is left is appended to `values`."""
    strides = [stride // array.itemsize for stride in array.strides]
    layout, dense = [], 1
    for axis in sorted(range(array.ndim), key=lambda axis: abs(strides[axis])):
        if array.shape[axis] == 1:
            continue
        if strides[axis] == dense:
            layout.append(_Axis(axis))
        elif abs(strides[axis]) <= 1:
            layout.append(_Axis(axis, stride=strides[axis]))
        else:
            layout.append(_Axis(axis, symbol=len(values)))
            values.append(strides[axis])
        dense = strides[axis] * array.shape[axis] or dense
    return tuple(layout)


def _access_of(value: Value, layout: tuple[_Axis, ...] | None) -> Access:
    if layout is None:
        return Access.dense(value.size)
    strides, dense = [0] * value.ndim, 1
    for axis, stride, position in layout:
        if position is not None:
            strides[axis] = symbol(position)
        else:
            strides[axis] = dense if stride is None else stride
        dense = strides[axis] * value.shape[axis] or dense
    return Access.strided(value.shape, strides)


class FreePlans:
    """`simplified` gives the graph, in the current example."""

    def __init__(
        self,
        simplified: Callable[[], Graph],
        space: Space,
        ctx: Context,
        updates: Sequence[int],
        saved: int,
        imperative: bool,
    ) -> None:
        self._simplified, self._space, self._imperative = simplified, space, imperative
        self._ctx, self._updates, self._saved = ctx, updates, saved
        self._cases: LeastRecentlyUsed[Cases[_Resizer]] = LeastRecentlyUsed(16)

    def executable_for(self, arrays: Sequence[Buffer], sizes: Values, whole: bool) -> Run | None:
        """Return what runs the graph on `arrays`, or None if these sizes need a plan to themselves.

        That is so for graphs that run on NumPy or have host calls other than collectives, and under
        the debugging switches.
        """
        on_numpy = settings.backend == "reference" and self._ctx.device.is_host
        if on_numpy or settings.profile or settings.check or settings.verbose:
            return None
        _, resize, values = self._case_for(arrays, sizes, whole)
        with contextlib.suppress(CompileError):  # The other way has the warning or the error.
            return resize(values)
        return None

    def guards_for(self, arrays: Sequence[Buffer], sizes: Values, whole: bool) -> Guards:
        return self._case_for(arrays, sizes, whole)[0]

    def _case_for(
        self, arrays: Sequence[Buffer], sizes: Values, whole: bool
    ) -> tuple[Guards, _Resizer, Values]:
        values = list(sizes)
        layouts = {
            position: _layout_of(array, values)
            for position, array in enumerate(arrays)
            if not array.flags.c_contiguous and array.size
        }
        key = settings.variant, whole, *layouts.items()
        cases = self._cases.get(key) or self._cases.put(key, Cases(self._space))
        return *cases.get(tuple(values), lambda: self._plan(layouts, whole)), tuple(values)

    def _plan(self, layouts: dict[int, tuple[_Axis, ...]], whole: bool) -> _Resizer:
        with collector.paused():
            graph = self._simplified()
            calls, collectives = len(calls_in(graph.nodes)), sum(map(is_collective, graph.nodes))
            if calls > collectives or is_small(graph, self._imperative, self._ctx):
                return _unplanned
            accesses = [_access_of(x, layouts.get(i)) for i, x in enumerate(graph.inputs)]
            if collectives:
                return self._in_stages(graph, accesses, whole)
            plan = plan_for(graph, self._updates, accesses, self._ctx, self._saved)
            return self._compiled(plan, whole)

    def _compiled(self, plan: Plan, whole: bool) -> _Resizer:
        if not self._ctx.device.is_host:
            resize, device = resizer(plan), self._ctx.device_id
            return lambda values: cuda.Executable(resize(values), device)
        try:
            return Template(plan, self._space, whole).at
        except CompileError:
            return _unplanned

    def _in_stages(self, graph: Graph, accesses: Sequence[Access], whole: bool) -> _Resizer:
        ctx, updates, of_inputs = self._ctx, self._updates, dict(zip(graph.inputs, accesses))
        parts = stages.cut(graph, updates)

        def resizer_of(stage: stages.Stage) -> _Resizer:
            if stage.host is not None:
                run = stages.on_host(stage.graph, ctx)
                return lambda values: run
            plan = plan_for(stage.graph, stage.updates, stage.accesses(of_inputs), ctx)
            return self._compiled(plan, whole)

        resizers = list(map(resizer_of, parts))

        def at(values: Values) -> Run | None:
            runs = [run for resize in resizers if (run := resize(values)) is not None]
            if len(runs) < len(parts):
                return None
            return stages.Executable(graph, updates, parts, runs, ctx)

        return at


def _unplanned(values: Values) -> None:
    return None
