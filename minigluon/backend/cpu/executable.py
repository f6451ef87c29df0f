"""A plan as compiled C, run in one native call."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from minigluon.backend.cpu import compiler, library, memory, native
from minigluon.codegen import cpu
from minigluon.fuse.plan import Guard, Kernel, LibraryCall, Plan, prototype_of
from minigluon.ir.primitives import complaint_of


def source_of(step: Kernel | LibraryCall) -> tuple[str, list[int]]:
    """Return a step's C source and arguments."""
    return cpu.generate(step) if isinstance(step, Kernel) else library.prepare(step)


class Executable:
    """Raises `compiler.CompileError` if any step does not compile."""

    def __init__(self, plan: Plan) -> None:
        distinct = plan.distinct_steps
        prepared = {key: source_of(step) for key, step in distinct.items()}
        sources = [source for source, _ in prepared.values()]
        self.sources = list(zip(distinct.values(), sources))
        compiler.load_libraries([native.SOURCE, *sources])  # All side by side.
        functions = dict(zip(prepared, compiler.load(sources)))
        steps = []
        for step in plan.steps:
            operands = [(p.buffer, p.offset * p.dtype.itemsize) for p in step.pointers]
            if isinstance(step, Guard):
                steps.append(native.Step(0, operands, [step.skip]))
                continue
            function = functions[prototype_of(step)]
            if isinstance(function, compiler.CompileError):
                raise function
            steps.append(native.Step(function, operands, prepared[prototype_of(step)][1]))
        external = plan.inputs + len(plan.results)
        self._table = native.Table(steps, external, plan.temporaries, plan.arena_bytes)
        self._allocators = [memory.allocator(*kind) for kind in plan.results]
        self._complaints = {
            index: [complaint_of(node) for node in step.checks]
            for index, step in enumerate(plan.steps)
            if isinstance(step, Kernel) and step.checks
        }

    def __call__(
        self, arrays: Sequence[np.ndarray], into: Sequence[np.ndarray | None] = ()
    ) -> list[np.ndarray]:
        if into:
            results = [new() if x is None else x for new, x in zip(self._allocators, into)]
        else:
            results = [new() for new in self._allocators]
        if fault := self._table.run((*arrays, *results)):
            complaint = self._complaints[fault[0]][fault[1] - 1]
            raise type(complaint)(*complaint.args)
        return results
