"""Writing a part of an array in place, so that the cost follows the part.

That takes an array that nothing reads any more. Here the old first row is still needed after the
write, so it is copied beforehand. The whole array is not:

>>> from minigluon.compiler import ir
>>> def example(x, row):
...     new = ir.overwrite(x, [slice(1)], row)
...     return new * ir.slices(x, [slice(1)])
>>> print(with_reads_before_writes(Graph.of(example, (100, 3), (1, 3))))
graph(x0: float32[100, 3], x1: float32[1, 3]):
    v0: float32[1, 3] = slice(x0, region=((0, 1), (0, 1)))
    v1: float32[1, 3] = copy(v0)
    v2: float32[100, 3] = broadcast(v1)
    v3: float32[100, 3] = overwrite(x0, x1, region=((0, 1), (0, 1)), box=(1, 3))
    v4: float32[100, 3] = mul(v3, v2)
    return v4

`segment` keeps that order. `WritePlanner` trusts neither, and copies an array that is still live.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from minigluon.compiler.fuse.builder import PlanBuilder
from minigluon.compiler.fuse.edges import Edge
from minigluon.compiler.fuse.kernel import KernelBuilder, read_by
from minigluon.compiler.fuse.outputs import copy_of
from minigluon.compiler.fuse.plan import Kernel, Location
from minigluon.compiler.fuse.segment import Group
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.graph import ancestors
from minigluon.compiler.ir.views import beneath_views
from minigluon.compiler.ir.writes import beneath_reshapes, other_reads, writes_into
from minigluon.support.cache import cached_property


def with_reads_before_writes(graph: Graph) -> Graph:
    """Return a graph that, where it can, has read an array by the time it overwrites a part."""
    if not any(node.op == "overwrite" for node in graph.nodes):
        return graph
    new = {value: value for value in graph.inputs}

    def make(nodes: Sequence[Value]) -> None:
        for node in nodes:  # Nodes are ordered by when they were made, so all are made anew.
            new[node] = node.on([new[value] for value in node.inputs])

    def read_now(value: Value, reader: Value | None) -> None:
        base, views = Edge.of(value)
        part = min(views, key=lambda view: view.size, default=base)
        if part.size < base.size:
            make(ancestors([part], new))
            if new[part].op != "copy":
                new[part] = copy_of(new[part])
            make(views[views.index(part) + 1 :])
        elif reader is not None:
            needed = ancestors([reader], new)
            if not any(each.op == "overwrite" for each in needed):
                make(needed)

    for node in graph.nodes:
        if node in new:
            continue
        if node.op == "overwrite":
            for value, reader in other_reads(graph, node):
                if reader not in new:
                    read_now(value, reader)
        make([node])
    return Graph(graph.inputs, tuple(new[output] for output in graph.outputs))


class WritePlanner:
    """`updates` has, for each new value of a state, the input that it replaces."""

    def __init__(
        self, plan: PlanBuilder, groups: Sequence[Group], updates: Mapping[Value, Value]
    ) -> None:
        self.plan, self.groups = plan, groups
        self.into_states = {x for new, state in updates.items() for x in writes_into(state, new)}

    @cached_property
    def last_reader(self) -> dict[Value, Group]:
        return {value: group for group in self.groups for value in read_by(group)}

    def add(self, group: Group) -> Kernel:
        """Add the kernel of an `overwrite`, after a copy of the array unless it is in place."""
        plan, (write,) = self.plan, group.nodes
        whole, piece = write.inputs[:2]
        if self._may_reuse(beneath_reshapes(whole), group):
            self._take_over(write, plan.as_it_lies(whole))
        else:
            plan.copy(whole, plan.destination(write))
        stored = copy_of(piece, write.origin)
        builder = KernelBuilder(Group([stored], piece.size), plan.locations, narrows=False)
        builder.store_into(stored, write)
        kernel = builder.finish()
        plan.steps.append(kernel)
        return kernel

    def _may_reuse(self, old: Value, group: Group) -> bool:
        plan, (write,) = self.plan, group.nodes
        if write in plan.locations or write in plan.claimed:  # A result has a buffer of its own.
            return False
        if old not in plan.locations or self.last_reader[old] is not group:
            return False
        if old in map(beneath_views, write.inputs[1:]):
            return False
        number = plan.locations[old].buffer - plan.first_temporary
        if number >= 0:
            return plan.temporaries[number][0] is old
        return write in self.into_states and plan.locations[old].buffer < len(plan.graph.inputs)

    def _take_over(self, write: Value, location: Location) -> None:
        self.plan.locations[write] = location
        number = location.buffer - self.plan.first_temporary
        if number >= 0:
            self.plan.temporaries[number] = write, location.access
