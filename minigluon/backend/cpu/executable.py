"""A plan as compiled C, run in one native call."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from minigluon.backend.cpu import compiler, library, memory, native
from minigluon.codegen import cpu
from minigluon.fuse.plan import Kernel, Plan, Step
from minigluon.ir.primitives import complaint_of


def source_of(step: Step) -> tuple[str, list[int]]:
    """Return a step's C source and arguments."""
    return cpu.generate(step) if isinstance(step, Kernel) else library.prepare(step)


class Executable:
    """Raises `compiler.CompileError` if any step does not compile."""

    def __init__(self, plan: Plan) -> None:
        prepared = [source_of(step) for step in plan.steps]
        self.sources = [source for source, _ in prepared]
        compiler.load_libraries([native.SOURCE, *self.sources])  # All side by side.
        steps = []
        for step, function, (_, args) in zip(plan.steps, compiler.load(self.sources), prepared):
            if isinstance(function, compiler.CompileError):
                raise function
            operands = [(p.buffer, p.offset * p.dtype.itemsize) for p in step.pointers]
            steps.append(native.Step(function, operands, args))
        external = plan.inputs + len(plan.results)
        self._table = native.Table(steps, external, plan.temporaries, plan.arena_bytes)
        self._results = plan.results
        self._complaints = [
            [complaint_of(node) for node in step.checks] if isinstance(step, Kernel) else []
            for step in plan.steps
        ]

    def __call__(
        self, arrays: Sequence[np.ndarray], into: Sequence[np.ndarray | None] = ()
    ) -> list[np.ndarray]:
        empty = memory.empty
        if into:
            results = [empty(*kind) if x is None else x for kind, x in zip(self._results, into)]
        else:
            results = [empty(shape, dtype) for shape, dtype in self._results]
        if fault := self._table.run((*arrays, *results)):
            complaint = self._complaints[fault[0]][fault[1] - 1]
            raise type(complaint)(*complaint.args)
        return results
