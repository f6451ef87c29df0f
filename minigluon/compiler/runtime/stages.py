"""A graph with host calls, cut into stages that have none. Each stage is fused as usual.

>>> def around_a_call(x):
...     (y,) = ir.host_call(lambda a: [np.sort(a)], [-x], [x.type], "sort")
...     return y + x
>>> graph = Graph.of(around_a_call, (3,))
>>> print(graph)
graph(x0: float32[3]):
    v0: float32[3] = neg(x0)
    v1 = host(v0, sort)
    v2: float32[3] = result(v1, position=0)
    v3: float32[3] = add(v2, x0)
    return v3
>>> for stage in cut(graph, updates=()):
...     print(stage.graph)
graph(x0: float32[3]):
    v0: float32[3] = neg(x0)
    return v0
graph(x0: float32[3]):
    v0 = host(x0, sort)
    v1: float32[3] = result(v0, position=0)
    return v1
graph(x0: float32[3], x1: float32[3]):
    v0: float32[3] = add(x0, x1)
    return v0
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigluon.compiler import ir
from minigluon.compiler.backend import reference, storage, watching
from minigluon.compiler.backend.context import Context
from minigluon.compiler.backend.devices import HOST, Buffer
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.graph import ancestors, substitute
from minigluon.compiler.ir.host import calls_in, is_collective
from minigluon.compiler.runtime import effects


class Stage(NamedTuple):
    """What runs in one go. `reads` and `writes` are values of the whole graph."""

    graph: Graph
    reads: list[Value]
    writes: list[Value]
    updates: Sequence[int] = ()
    host: Value | None = None  # A host call, or a loop with one, if that is all the stage holds.

    def accesses(self, of_inputs: dict[Value, Access]) -> list[Access]:
        return [of_inputs[x] if x in of_inputs else Access.dense(x.size) for x in self.reads]


def cut(graph: Graph, updates: Sequence[int]) -> list[Stage]:
    """Return the stages in running order. Only the last one writes into the inputs."""
    # A value belongs to the first stage that needs it, but views and generators are made again.
    known = set(graph.inputs)
    parts: list[tuple[Value | None, list[Value]]] = []
    for nodes in _rounds(graph):
        operands = [value for node in nodes for value in node.inputs]
        made = {x for x in ancestors(operands, known) if x.kind not in ("view", "generator")}
        made.update([item for x in made if x.op == "loop" for item in graph.users[x]])
        made.update(value for value in operands if value not in known)
        parts.append((None, sorted(made, key=lambda value: value.serial)))
        parts += [(node, graph.users[node]) for node in nodes]
        known.update(made, *(graph.users[node] for node in nodes))

    # Results that are in memory already are returned as they are.
    results, ready = len(graph.outputs) - len(updates), known - set(graph.inputs)
    rest = [x for x in dict.fromkeys(graph.outputs[:results]) if x not in ready]
    last = _stage([*rest, *graph.outputs[results:]], known, graph.inputs if updates else ())

    # From the last stage to the first, each returns only what a later one needs.
    stages = [last._replace(writes=rest, updates=updates)]
    needed = {*graph.outputs, *last.reads}
    for host, values in reversed(parts):
        known.difference_update(values)
        stages.append(_stage([x for x in values if x in needed], known)._replace(host=host))
        needed.update(stages[-1].reads)
    return [stage for stage in reversed(stages) if stage.graph.outputs]


def _rounds(graph: Graph) -> list[list[Value]]:
    """Group the calls by the length of the longest chain of calls that ends with each.

    For this, a collective counts as reading the one before it.
    """
    turns = {
        node: max(call.turn for call in calls)
        for node in graph.nodes
        if node.kind == "call" and (calls := calls_in([node]))
    }
    collectives = sorted(filter(turns.get, turns), key=turns.__getitem__)
    depth, of_last_collective = dict.fromkeys(graph.inputs, 0), 0
    rounds: dict[int, list[Value]] = {}
    for goals in [*([node] for node in collectives), graph.outputs]:
        for node in ancestors(goals, depth):
            depth[node] = max((depth[value] for value in node.inputs), default=0)
            if node in turns:
                depth[node] += 1
                if turns[node]:
                    depth[node] = of_last_collective = max(depth[node], of_last_collective + 1)
                rounds.setdefault(depth[node], []).append(node)
    return [nodes for _, nodes in sorted(rounds.items())]


def _stage(outputs: list[Value], known: set[Value], first: Iterable[Value] = ()) -> Stage:
    used = [*outputs, *(value for node in ancestors(outputs, known) for value in node.inputs)]
    reads = list(dict.fromkeys([*first, *(value for value in used if value in known)]))
    inputs = tuple(ir.placeholder(*value.type) for value in reads)
    graph = Graph(inputs, tuple(substitute(outputs, dict(zip(reads, inputs)))))
    return Stage(graph, reads, outputs)


class Executable:
    """Runs the `stages` of a graph in turn, each by its entry in `runs`."""

    def __init__(
        self,
        graph: Graph,
        updates: Sequence[int],
        stages: Sequence[Stage],
        runs: Sequence[Callable[..., list[Any]]],
        ctx: Context,
    ) -> None:
        self._inputs, self._ctx = graph.inputs, ctx
        self._results = graph.outputs[: len(graph.outputs) - len(updates)]
        last_use = {value: i for i, stage in enumerate(stages) for value in stage.reads}
        self._steps = [
            (run, stage, {x for x in stage.reads if last_use[x] == i}.difference(self._results))
            for i, (run, stage) in enumerate(zip(runs, stages))
        ]

    def __call__(self, arrays: Sequence[Any], into: Sequence[Any] = ()) -> list[Any]:
        values = dict(zip(self._inputs, arrays))
        for run, stage, spent in self._steps:
            if stage.updates:
                _announce_again(arrays[at] for at in stage.updates)
            values.update(zip(stage.writes, run([values[x] for x in stage.reads], ())))
            for value in spent:
                del values[value]
        if into:
            _announce_again(target for target in into if target is not None)
        results, returned = [], set()
        for value, target in zip(self._results, into or [None] * len(self._results)):
            if target is not None:
                target[...] = values[value]
            else:
                target = values[value]
                target = self._ctx.device.copy_of(target) if value in returned else target
                returned.add(value)
            results.append(target)
        return results


def _announce_again(written: Iterable[Buffer]) -> None:
    """Since the caller announced these writes, a host call may have predicted with the arrays."""
    watching.note_write(storage.owners(written))


def on_host(graph: Graph, ctx: Context) -> Callable[..., list[Any]]:
    """Return what runs the graph of a stage that has a `host`."""
    if is_collective(graph.nodes[0]):
        return _collective(graph, ctx)
    run = reference.Executable(graph, ())

    def through_the_host(arrays: Sequence[Buffer], into: Sequence[None]) -> list[Buffer]:
        ctx.device.wait()
        results = run([HOST.copy_of(array) for array in arrays])
        return [ctx.device.copy_of(result) for result in results]

    stage: Callable[..., list[Any]] = run if ctx.device.is_host else through_the_host
    if not any(call.effect for call in calls_in(graph.nodes)):
        return stage
    operands = [value for node in graph.nodes if node.op == "host" for value in node.inputs]
    return effects.allowing(stage, ctx, list(map(graph.inputs.index, operands)))


def _collective(graph: Graph, ctx: Context) -> Callable[..., list[Any]]:
    """Its operands stay where they are, since GPUs may exchange them directly."""
    call = graph.nodes[0]
    operands = list(map(graph.inputs.index, call.inputs))
    used = [result.attrs.position for result in graph.outputs]

    def on_device(result: Buffer) -> Buffer:
        is_there = ctx.device.is_host or not isinstance(result, np.ndarray)
        return result if is_there else ctx.device.copy_of(result)

    def run(arrays: Sequence[Buffer], into: Sequence[None]) -> list[Buffer]:
        results = call.attrs.function(*(arrays[at] for at in operands))
        return [on_device(results[at]) for at in used]

    return run
