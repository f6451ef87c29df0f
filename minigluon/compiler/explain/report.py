"""The steps that a program runs as, in a form for people."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Literal

from minigluon.compiler.backend.compiling import compile_plan, plan_for
from minigluon.compiler.backend.context import Context
from minigluon.compiler.backend.cpu.executable import source_of
from minigluon.compiler.explain import drawing
from minigluon.compiler.explain.cuts import Cut, cuts_of
from minigluon.compiler.fuse.plan import Kernel
from minigluon.compiler.ir import Graph, Origin, Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.host import calls_in
from minigluon.compiler.runtime import stages
from minigluon.compiler.runtime.program import Program
from minigluon.support import atomic
from minigluon.support.arguments import refuse
from minigluon.support.config import settings


@dataclasses.dataclass(frozen=True)
class Step:
    """One kernel or library call. A "fallback" step is not compiled: its graph runs on NumPy.

    A "host" step calls Python, or is a loop that does, and runs on NumPy.
    """

    kind: Literal["fused", "library", "copy", "fallback", "host"]
    origins: list[Origin]  # For each operator call: its `operator`, `block`, `file` and `line`.
    source: str = dataclasses.field(repr=False)
    cuts: list[Cut] = dataclasses.field(default_factory=list)  # Why it is apart from earlier steps.

    @property
    def operators(self) -> list[str]:
        return [origin.operator for origin in self.origins]

    @property
    def blocks(self) -> list[str]:
        """The path of the block that called each operator."""
        return [origin.block for origin in self.origins]

    @property
    def lines(self) -> list[str]:
        """The user's "file:line" that led to each operator."""
        return [f"{origin.file}:{origin.line}" for origin in self.origins]

    @property
    def reasons(self) -> list[str]:
        """The cuts in words. Steps are numbered from 1, as in the printed report."""
        numbers: dict[str, list[str]] = {}
        for position, reason in self.cuts:
            numbers.setdefault(reason, []).append(str(position + 1))
        return [f"cut from {', '.join(steps)}: {reason}" for reason, steps in numbers.items()]

    def __str__(self) -> str:
        lines = [*map(str, self.origins), *(f"({reason})" for reason in self.reasons)]
        return f"{self.kind:9}" + ("\n" + " " * 9).join(lines)


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The steps of a block's forward and backward passes. Print it, or `save` its picture."""

    name: str
    operators: int  # How many operator calls the trace holds.
    forward: list[Step]
    backward: list[Step]
    retraces: list[str] = dataclasses.field(default_factory=list)  # Each with its reason.
    free: list[str] = dataclasses.field(default_factory=list)  # The free sizes, and their guards.
    once: list[Step] = dataclasses.field(default_factory=list)  # Those on parameters alone.

    def summary(self) -> str:
        """Say in one line how many operators became how many kernels."""
        return (
            f"{self.name}: {self.operators} operators became {_count(self.forward)} forward, "
            f"and their gradients {_count(self.backward)} backward"
        )

    def __repr__(self) -> str:
        lines = [self.summary()]
        parts = {"once": self.once, "forward": self.forward, "backward": self.backward}
        for title, steps in parts.items():
            lines += [f"{title}:"] if steps else []
            for number, step in enumerate(steps, 1):
                lines.append(f"{number:4} " + str(step).replace("\n", "\n     "))
        for title, notes in (("free", self.free), ("retraces", self.retraces)):
            if notes:
                lines += [f"{title}:", *(f"     {note}" for note in notes)]
        return "\n".join(lines)

    def _repr_svg_(self) -> str:
        return drawing.draw(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture that a notebook shows into an `.svg` file."""
        if not os.fspath(path).lower().endswith(".svg"):
            refuse("Report.save", "path", "the name of an .svg file", path)
        with atomic.replacing(path) as stream:
            stream.write(drawing.draw(self).encode())


def _count(steps: list[Step]) -> str:
    kinds = [step.kind for step in steps]
    parts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in sorted(set(kinds)))
    return f"{len(steps)} kernel{'s' * (len(steps) != 1)}" + (f" ({parts})" if steps else "")


def steps_of(program: Program, accesses: Sequence[Access]) -> list[Step]:
    """Plan and compile `program`. Inputs past the given `accesses` are dense.

    The steps of a loop's body are listed once.
    """
    graph = program.simplified
    dense = [Access.dense(value.size) for value in graph.inputs[len(accesses) :]]
    if not calls_in(graph.nodes):
        return _planned(graph, program.updates, [*accesses, *dense], program.ctx, program.saved)
    steps: list[Step] = []
    of_inputs = dict(zip(graph.inputs, accesses))
    written: dict[Value, int] = {}  # The last step of each value's stage.
    for stage in stages.cut(graph, program.updates):
        if stage.host is None:
            own = _planned(stage.graph, stage.updates, stage.accesses(of_inputs), program.ctx)
        else:
            names = ", ".join(call.name for call in calls_in([stage.host]))
            own = [Step("host", [stage.host.origin or Origin(names)], f"// Python: {names}")]
        for step in own:
            step.cuts[:] = [Cut(len(steps) + position, why) for position, why in step.cuts]
        if own:
            sources = sorted({written[value] for value in stage.reads if value in written})
            own[0].cuts.extend(Cut(i, "a host call runs in Python") for i in sources)
            steps += own
            written.update(dict.fromkeys(stage.writes, len(steps) - 1))
    return steps


def _planned(
    graph: Graph, updates: Sequence[int], accesses: Sequence[Access], ctx: Context, saved: int = 0
) -> list[Step]:
    plan = plan_for(graph, updates, accesses, ctx, saved)
    on_numpy = settings.backend == "reference" and ctx.device.is_host
    compiled = None if on_numpy else compile_plan(plan, ctx)
    sources = compiled.sources if compiled else [(x, source_of(x)[0]) for x in plan.leaves]
    cuts = cuts_of(plan)
    before = {id(step): own for step, own in zip(plan.leaves, cuts)}
    return [
        Step(
            "fallback" if not compiled
            else "library" if not isinstance(step, Kernel)
            else "copy" if step.only_copies
            else "fused",
            step.origins,
            source,
            before[id(step)],
        )
        for step, source in sources
    ]  # fmt: skip
