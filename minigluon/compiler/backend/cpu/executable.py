"""A plan as compiled C, run in one native call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minigluon.base import MXNetError
from minigluon.compiler.backend.cpu import compiler, library, memory, native
from minigluon.compiler.codegen.cpu import kernels
from minigluon.compiler.fuse.plan import Kernel, LibraryCall, Plan, Repeats, Step
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.pointwise import complaint_of

_LONG_WORK = 1 << 27  # A few milliseconds at the least. Watching for Ctrl-C costs microseconds.

Calls = Mapping[int, tuple[int, list[int]]]  # The function and the args of each leaf, by its `id`.


def source_of(step: Kernel | LibraryCall) -> tuple[str, list[int]]:
    """Return a step's C source and arguments."""
    return kernels.generate(step) if isinstance(step, Kernel) else library.prepare(step)


def _writes_an_input(step: Step, plan: Plan) -> bool:
    return isinstance(step, Kernel) and any(buffer < plan.inputs for buffer in step.written)


def functions_of(sources: Sequence[str]) -> dict[str, int]:
    """Return the address of each source's step, or raise `compiler.CompileError`."""
    distinct = list(dict.fromkeys(sources))
    # All side by side. What fails here, as when Ctrl-C ends the compiler, gets a second try.
    held = compiler.load_libraries([native.SOURCE, *distinct])
    loaded = compiler.load(distinct)
    del held
    functions = {}
    for source, function in zip(distinct, loaded):
        if isinstance(function, compiler.CompileError):
            raise function
        functions[source] = function
    return functions


def steps_of(plan: Plan, calls: Calls, address_of: Callable[[Plan], int]) -> list[native.Step]:
    """Return the steps of a plan's table. `address_of` makes that of a loop's body."""
    steps: list[native.Step] = []
    for step in plan.steps:
        operands = [(p.buffer, p.offset * p.dtype.itemsize) for p in step.pointers]
        if isinstance(step, Repeats):
            function, args = native.loops(step.loops, [address_of(x.body) for x in step.loops])
        else:
            function, args = calls[id(step)]
        if steps and isinstance(step, Kernel) and step.is_epilogue:
            steps[-1] = steps[-1]._replace(has_epilogue=True)
        steps.append(native.Step(function, operands, args, _writes_an_input(step, plan)))
    return steps


def _table_of(plan: Plan, calls: Calls) -> native.Table:
    bodies: list[native.Table] = []

    def address_of(body: Plan) -> int:
        bodies.append(_table_of(body, calls))
        return bodies[-1].address

    steps, external = steps_of(plan, calls, address_of), plan.inputs + len(plan.results)
    return native.Table.of(steps, external, plan.temporaries, plan.arena_bytes, bodies)


class Complaints:
    """The error for each fault that the steps of a plan, or of its loops, may report."""

    def __init__(self, plan: Plan) -> None:
        self._steps = len(plan.steps)
        self._of_bodies: dict[int, list[Complaints]] = {}
        self._of_kernels: dict[int, list[Value]] = {}
        for index, step in enumerate(plan.steps):
            if isinstance(step, Repeats):
                self._of_bodies[index] = [Complaints(loop.body) for loop in step.loops]
            elif isinstance(step, Kernel) and step.checks:
                # Without their inputs, so that they keep no graph alive.
                self._of_kernels[index] = [node.on((), ()) for node in step.checks]

    def error(self, step: int, code: int) -> MXNetError:
        if step in self._of_bodies:
            outcome, which = divmod(code, len(self._of_bodies[step]))
            body = self._of_bodies[step][which]
            code, step = divmod(outcome, body._steps)
            return body.error(step, code)
        return complaint_of(self._of_kernels[step][code - 1])


class Runner:
    """Runs a table, on results that its `allocators` make. `work` is that of its plan.

    Ctrl-C waits for the end of one that is to run `whole`.
    """

    def __init__(
        self,
        table: native.Table,
        error_for: Callable[[int, int], MXNetError],
        allocators: list[Callable[[], np.ndarray]],
        work: int,
        whole: bool,
    ) -> None:
        self._table, self._error_for = table, error_for
        # A plan with no results only updates state, as an optimizer's does, and is all or nothing.
        stoppable = allocators and work >= _LONG_WORK and not whole
        self._run = table.run_until_interrupted if stoppable else table.run
        self._allocators = allocators

    def __call__(
        self, arrays: Sequence[np.ndarray], into: Sequence[np.ndarray | None] = ()
    ) -> list[np.ndarray]:
        if into:
            results = [new() if x is None else x for new, x in zip(self._allocators, into)]
        else:
            results = [new() for new in self._allocators]
        if fault := self._run((*arrays, *results)):
            raise self._error_for(*fault)
        return results

    def in_parts(
        self, arrays: Sequence[Any], into: Sequence[Any], done: Callable[[int], None]
    ) -> list[Any]:
        """Do as a call. `done` gets the position of each array of `into`, once that is complete."""
        results = [new() if x is None else x for new, x in zip(self._allocators, into)]
        first = len(arrays)
        watched = [first + at for at, given in enumerate(into) if given is not None]
        if fault := self._table.run_in_parts(
            [*arrays, *results], watched, lambda x: done(x - first)
        ):
            raise self._error_for(*fault)
        return results


class Executable(Runner):
    """Raises `compiler.CompileError` if any step does not compile."""

    def __init__(self, plan: Plan, whole: bool = False) -> None:
        leaves = plan.leaves
        prepared = [source_of(step) for step in leaves]
        self.sources = [(step, source) for step, (source, _) in zip(leaves, prepared)]
        functions = functions_of([source for source, _ in prepared])
        calls = {id(step): (functions[x], args) for step, (x, args) in zip(leaves, prepared)}
        allocators = [memory.allocator(*kind) for kind in plan.results]
        table = _table_of(plan, calls)
        super().__init__(table, Complaints(plan).error, allocators, plan.work, whole)
