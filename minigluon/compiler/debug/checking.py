"""`MINIGLUON_CHECK`: running the reference beside the kernels, and shrinking what goes wrong."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.backend import reference
from minigluon.compiler.backend.compiling import access_of, compile_plan, plan_for
from minigluon.compiler.backend.context import Context
from minigluon.compiler.backend.devices import HOST, Buffer
from minigluon.compiler.debug import comparing, fault_script
from minigluon.compiler.debug.comparing import Mismatch
from minigluon.compiler.debug.temporaries import Temporaries
from minigluon.compiler.debug.timing import Run
from minigluon.compiler.fuse.kernel import origins_of
from minigluon.compiler.fuse.plan import Plan
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.graph import ancestors, substitute
from minigluon.compiler.ir.simplify import simplify
from minigluon.support import config

_MOST_TRIES = 48  # Each may compile.


class KernelFault(MXNetError):
    """Compiled code gave a wrong result. `script` is the file that shows it."""

    script = ""


class Case(NamedTuple):
    """A graph with its inputs, which are on the host."""

    graph: Graph
    arrays: Sequence[np.ndarray]
    updates: Sequence[int]
    ctx: Context

    def mismatch(self) -> Mismatch | None:
        """Compile and run the graph, and compare."""
        on_gpu = not self.ctx.device.is_host
        arrays = [self.ctx.device.copy_of(x) if on_gpu else _snapshot(x) for x in self.arrays]
        plan = plan_for(simplify(self.graph), self.updates, list(map(access_of, arrays)), self.ctx)
        found = self.compare_temporaries(Temporaries(plan, self.graph.inputs, self.ctx), arrays)
        run: Run | None = compile_plan(plan, self.ctx)
        if found is None and run is not None:
            found = self.compare(run(arrays, ()), arrays)
        return found

    def compare_temporaries(
        self, temporaries: Temporaries, arrays: Sequence[Buffer]
    ) -> Mismatch | None:
        """Run on `arrays`, which equal this case's, and undo the updates."""
        written = temporaries(arrays)
        for position in self.updates:
            arrays[position][...] = self.arrays[position]
        return comparing.mismatch(temporaries.graph, self.arrays, written, self._has_tf32)

    def compare(self, results: Sequence[Buffer], after: Sequence[Buffer]) -> Mismatch | None:
        outputs = [HOST.copy_of(x) for x in (*results, *(after[i] for i in self.updates))]
        return comparing.mismatch(self.graph, self.arrays, outputs, self._has_tf32)

    @property
    def _has_tf32(self) -> bool:
        return config.settings.tf32 and not self.ctx.device.is_host


def checked(run: Run, plan: Plan, graph: Graph, updates: Sequence[int], ctx: Context) -> Run:
    """Return `run`, made to raise `KernelFault` when a step of its `plan` writes a wrong value.

    The steps run twice: once to show their temporaries, and once as they do unchecked.
    """
    temporaries = Temporaries(plan, graph.inputs, ctx)

    def compared(arrays: Sequence[Buffer], into: Sequence[Buffer] = ()) -> list[Buffer]:
        case = Case(graph, [_snapshot(x) for x in arrays], updates, ctx)
        if (found := case.compare_temporaries(temporaries, arrays)) is not None:
            raise _fault(*_shrink(case, found))
        results = run(arrays, into)
        if (found := case.compare(results, arrays)) is not None:
            raise _fault(*_shrink(case, found))
        return results

    return compared


def _snapshot(array: Buffer) -> np.ndarray:
    """Return a copy on the host. It keeps NumPy's strides, since the kernels depend on them."""
    if not isinstance(array, np.ndarray):
        return HOST.copy_of(array)
    return fault_script.laid_out(array, array.strides)


def _fault(case: Case, found: Mismatch) -> KernelFault:
    script = fault_script.write(*case)
    calls = "; ".join(map(str, origins_of(case.graph.nodes)[:8])) or "a copy"
    fault = KernelFault(
        f"{calls}: a kernel is wrong: {found.description}. This is a fault in minigluon. Please "
        f"report it with the folder of {script}, a script that shows it. "
        "MINIGLUON_BACKEND=reference avoids the CPU's kernels."
    )
    fault.script = script
    return fault


def _shrink(case: Case, found: Mismatch) -> tuple[Case, Mismatch]:
    """Return a smaller case that still fails. A fault may need its neighbours, so each is tried."""
    tries = 0

    def accept(outputs: Sequence[Value], known: Sequence[Value] = ()) -> bool:
        nonlocal case, found, tries
        if (tries := tries + 1) > _MOST_TRIES:
            return False
        smaller = _part(whole, outputs, known)
        if (still := smaller.mismatch()) is not None:
            case, found = smaller, still
        return still is not None

    # First the earliest value that is wrong, and then as little as possible of what leads to it.
    whole, output = case, found.value
    if not accept([output]):
        return case, found
    nodes = [x for x in ancestors([output]) if _is_computed(x)]
    wrong = {len(nodes) - 1: output}

    def is_wrong(position: int) -> bool:
        if accept([nodes[position]]):
            wrong[position] = nodes[position]
        return position in wrong

    bisect.bisect_left(range(len(nodes) - 1), True, key=is_wrong)
    output = wrong[min(wrong)]
    known: list[Value] = []
    for node in reversed(ancestors([output])[:-1]):
        needed = _is_computed(node) and node in ancestors([output], known)
        if needed and accept([output], [*known, node]):
            known.append(node)
    return case, found


def _is_computed(node: Value) -> bool:
    return node.kind not in ("input", "generator", "view", "call")


def _part(case: Case, outputs: Sequence[Value], known: Sequence[Value]) -> Case:
    """Return the case that computes `outputs`, with the reference's values for the `known`."""
    values = reference.Executable(Graph(case.graph.inputs, tuple(known)), ())(case.arrays)
    stand_ins = {value: ir.placeholder(*value.type) for value in known}
    outputs = substitute(outputs, stand_ins)
    data = dict(zip([*case.graph.inputs, *stand_ins.values()], [*case.arrays, *values]))
    inputs = tuple(value for value in ancestors(outputs) if value in data)
    return Case(Graph(inputs, tuple(outputs)), [data[x] for x in inputs], (), case.ctx)
