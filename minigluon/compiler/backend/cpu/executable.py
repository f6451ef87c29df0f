"""A plan as compiled C, run in one native call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from minigluon.base import MXNetError
from minigluon.compiler.backend.cpu import compiler, library, memory, native
from minigluon.compiler.codegen.cpu import kernels
from minigluon.compiler.fuse.plan import Kernel, LibraryCall, Plan, Repeats, Step
from minigluon.compiler.ir.pointwise import complaint_of

_LONG_WORK = 1 << 27  # A few milliseconds at the least. Watching for Ctrl-C costs microseconds.


def source_of(step: Kernel | LibraryCall) -> tuple[str, list[int]]:
    """Return a step's C source and arguments."""
    return kernels.generate(step) if isinstance(step, Kernel) else library.prepare(step)


def _writes_an_input(step: Step, plan: Plan) -> bool:
    return isinstance(step, Kernel) and any(buffer < plan.inputs for buffer in step.written)


class _Compiled:
    """A plan's table, and those of its loops. `calls` has each other step's function and args."""

    def __init__(self, plan: Plan, calls: Mapping[int, tuple[int, list[int]]]) -> None:
        self._bodies: dict[int, list[_Compiled]] = {}
        self._complaints: dict[int, list[MXNetError]] = {}
        steps = []
        for index, step in enumerate(plan.steps):
            operands = [(p.buffer, p.offset * p.dtype.itemsize) for p in step.pointers]
            if isinstance(step, Repeats):
                bodies = self._bodies[index] = [_Compiled(x.body, calls) for x in step.loops]
                function, args = native.loops(step.loops, [body.table for body in bodies])
            else:
                function, args = calls[id(step)]
            if isinstance(step, Kernel) and step.checks:
                self._complaints[index] = [complaint_of(node) for node in step.checks]
            steps.append(native.Step(function, operands, args, _writes_an_input(step, plan)))
        external = plan.inputs + len(plan.results)
        self.table: native.Table = native.Table(steps, external, plan.temporaries, plan.arena_bytes)

    def complaint(self, step: int, code: int) -> MXNetError:
        if step in self._bodies:
            outcome, which = divmod(code, len(self._bodies[step]))
            body = self._bodies[step][which]
            return body.complaint(*body.table.fault_in(outcome))
        complaint = self._complaints[step][code - 1]
        return type(complaint)(*complaint.args)


class Executable:
    """Raises `compiler.CompileError` if any step does not compile."""

    def __init__(self, plan: Plan, whole: bool = False) -> None:
        leaves = plan.leaves
        prepared = [source_of(step) for step in leaves]
        sources = [source for source, _ in prepared]
        self.sources = list(zip(leaves, sources))
        distinct = list(dict.fromkeys(sources))
        # All side by side. What fails here, as when Ctrl-C ends the compiler, gets a second try.
        held = compiler.load_libraries([native.SOURCE, *distinct])
        functions = dict(zip(distinct, compiler.load(distinct)))
        del held
        calls = {}
        for step, (source, args) in zip(leaves, prepared):
            if isinstance(function := functions[source], compiler.CompileError):
                raise function
            calls[id(step)] = function, args
        self._compiled = _Compiled(plan, calls)
        table = self._compiled.table
        # A plan with no results only updates state, as an optimizer's does, and is all or nothing.
        stoppable = plan.results and plan.work >= _LONG_WORK and not whole
        self._run = table.run_until_interrupted if stoppable else table.run
        self._allocators = [memory.allocator(*kind) for kind in plan.results]

    def __call__(
        self, arrays: Sequence[np.ndarray], into: Sequence[np.ndarray | None] = ()
    ) -> list[np.ndarray]:
        results = []
        for place, new in enumerate(self._allocators):
            given = into[place] if into else None
            results.append(new() if given is None else given)
        if fault := self._run((*arrays, *results)):
            raise self._compiled.complaint(*fault)
        return results
