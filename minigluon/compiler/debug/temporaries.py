"""Seeing what a plan's kernels write on the way to its results."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from minigluon.base import uint8
from minigluon.compiler.backend.compiling import compile_plan
from minigluon.compiler.backend.context import Context
from minigluon.compiler.backend.devices import HOST, Buffer
from minigluon.compiler.debug.timing import Run
from minigluon.compiler.fuse.plan import Kernel, Plan
from minigluon.compiler.ir import Graph, Type, Value
from minigluon.compiler.ir.access import Access


def with_temporaries_as_results(plan: Plan) -> Plan:
    """Return a plan that gives each temporary's bytes too. They are numbered straight after the
    results, so no step has to change."""
    results = [*plan.results, *(Type((max(1, size),), uint8) for size in plan.sizes)]
    return Plan(plan.inputs, results, [], 0, plan.steps)


class Temporaries:
    """Runs the steps of `plan`, with each temporary in memory of its own, and reads them back.

    `graph` computes the same values from the plan's `inputs`, in the order in which they are
    written. What a loop keeps between its own steps is not among them, nor is a product that has
    an epilogue, since that may never reach memory.
    """

    def __init__(self, plan: Plan, inputs: Sequence[Value], ctx: Context) -> None:
        epilogues = [step for step in plan.steps if isinstance(step, Kernel) and step.is_epilogue]
        unstored = {step.pointers[step.product].buffer for step in epilogues}
        self._seen = {
            len(plan.results) + number: (value, access)
            for number, (value, access) in enumerate(plan.contents)
            if value.size and (value.op != "input" or value in inputs)
            if plan.inputs + len(plan.results) + number not in unstored
        }
        self._run: Run | None = compile_plan(with_temporaries_as_results(plan), ctx)
        values = [value for value, _ in self._seen.values()] if self._run else []
        self.graph = Graph(tuple(inputs), tuple(values))

    def __call__(self, arrays: Sequence[Buffer]) -> list[np.ndarray]:
        """Return the outputs of `graph`, on the host. The plan's updates are written as usual."""
        if self._run is None or not self._seen:
            return []
        buffers = self._run(arrays, ())
        return [_read(buffers[i], value, access) for i, (value, access) in self._seen.items()]


def _read(buffer: Buffer, value: Value, access: Access) -> np.ndarray:
    sizes = [size for size, _ in access.factors]
    strides = [stride * value.dtype.itemsize for _, stride in access.factors]
    memory = HOST.copy_of(buffer)
    return np.ndarray(sizes, value.dtype, memory.data, 0, strides).reshape(value.shape)
