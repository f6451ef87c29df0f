"""From a graph to a plan: the passes in their order, and then a step for each group of nodes.

Buffers are numbered. Here the product goes to a temporary, and its epilogue is one kernel:

>>> from minigluon.compiler import ir
>>> graph = Graph.of(lambda x, bias: ir.apply("tanh", ir.matmul(x, x) + bias), (1, 4, 4), (4,))
>>> print(make_plan(graph, [Access.dense(16), Access.dense(4)], updates=()))
plan(b0, b1), with an arena of 256 bytes:
    b3 = matmul(b0, b0)
    b2 = kernel(b3, b1) over (4, 4): load load add tanh store
    return b2
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from minigluon.compiler.fuse import arena
from minigluon.compiler.fuse.builder import PlanBuilder
from minigluon.compiler.fuse.calls import CallPlanner
from minigluon.compiler.fuse.epilogues import buffers_in_use, with_epilogues
from minigluon.compiler.fuse.library import PLAIN, Library
from minigluon.compiler.fuse.operands import with_operands_copied
from minigluon.compiler.fuse.outputs import give_outputs_nodes
from minigluon.compiler.fuse.plan import Kernel, LibraryCall, Plan, Repeat
from minigluon.compiler.fuse.repeats import add_loops
from minigluon.compiler.fuse.segment import Group, segment
from minigluon.compiler.fuse.sink import sink_views
from minigluon.compiler.fuse.stores import KernelPlanner
from minigluon.compiler.fuse.writes import WritePlanner, with_reads_before_writes
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.named import decompose
from minigluon.compiler.ir.simplify import simplify


class Options(NamedTuple):
    """How to plan. Without `across_operators`, no kernel holds more than one operator call."""

    across_operators: bool = True
    library: Library = PLAIN
    saved: int = 0  # So many of the last results are for the backward pass, and may lie anyhow.
    passes: Sequence[Callable[[Graph], Graph]] = ()  # The device's own, which run first.
    epilogues: bool = False  # Whether the library's products can run them.


_DEFAULT = Options()


def make_plan(
    graph: Graph, accesses: Sequence[Access], updates: Sequence[int], options: Options = _DEFAULT
) -> Plan:
    """Plan a simplified graph whose inputs lie as `accesses` say. Results are dense and row-major.

    The last outputs are written to the inputs `updates`. An operand that does not suit its library
    call is copied.
    """
    count = len(graph.outputs) - len(updates)
    library, lowered = options.library, graph
    for rewrite in options.passes:
        lowered = rewrite(lowered)
    lowered = decompose(lowered, library.has_routine, library.decomposed)
    lowered = with_operands_copied(lowered, library)
    if lowered is not graph:
        graph = simplify(lowered)
    graph = sink_views(graph, options.across_operators)
    graph = with_reads_before_writes(graph)
    graph, claims = give_outputs_nodes(graph, count, options.saved, options.library, updates)
    groups = segment(graph, options.across_operators)

    plan, results = PlanBuilder(graph, accesses, count, claims), graph.outputs[:count]
    states = {value: graph.inputs[i] for value, i in zip(graph.outputs[count:], updates)}
    step_of = _add_steps(plan, groups, states, options)
    for value, state in states.items():
        if value.size and plan.locations[value] != plan.locations[state]:  # Not done in place.
            plan.copy(value, plan.locations[state])

    sizes = [value.size * value.dtype.itemsize for value, _ in plan.temporaries]
    if options.epilogues:
        plan.steps = with_epilogues(plan.steps, len(graph.inputs), plan.first_temporary)
    offsets, total = arena.pack(buffers_in_use(plan.steps), plan.first_temporary, sizes)
    saved = [
        plan.locations[value].access if value in plan.claimed else Access.dense(value.size)
        for value in results[count - options.saved :]
    ]
    inputs, types = len(graph.inputs), [value.type for value in results]
    return Plan(inputs, types, offsets, total, plan.steps, sizes, plan.temporaries, saved, step_of)


def _add_steps(
    plan: PlanBuilder, groups: list[Group], states: dict[Value, Value], options: Options
) -> dict[Group, Kernel | LibraryCall | Repeat]:
    def plan_body(body: Graph, accesses: Sequence[Access]) -> Plan:
        return make_plan(body, accesses, (), options._replace(saved=0))

    calls = CallPlanner(plan, options.library)
    kernels = KernelPlanner(plan, groups, states, options.library)
    writes = WritePlanner(plan, groups, states)
    step_of: dict[Group, Kernel | LibraryCall | Repeat] = {}
    for (_, are_loops), run in itertools.groupby(groups, _stage_and_kind):
        if are_loops:
            step_of.update(add_loops(plan, list(run), plan_body))
            continue
        for group in run:
            if group.nodes[0].op == "overwrite":
                step_of[group] = writes.add(group)
            elif group.nodes[0].kind == "library":
                step_of[group] = calls.add(group.nodes[0])
            elif group.size and (kernel := kernels.add(group)):
                step_of[group] = kernel
    return step_of


def _stage_and_kind(group: Group) -> tuple[int, bool]:
    return group.stage, group.nodes[0].op == "loop"
