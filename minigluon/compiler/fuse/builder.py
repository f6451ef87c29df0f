"""A plan under construction: where each value lies so far, and the steps so far."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from minigluon.compiler import ir
from minigluon.compiler.fuse.edges import Edge
from minigluon.compiler.fuse.kernel import KernelBuilder
from minigluon.compiler.fuse.outputs import Claims, copy_of
from minigluon.compiler.fuse.plan import Location, Step
from minigluon.compiler.fuse.segment import Group
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.access import Access


class PlanBuilder:
    def __init__(
        self, graph: Graph, accesses: Sequence[Access], results: int, claims: Claims
    ) -> None:
        self.graph, self.claimed = graph, claims.buffers
        self.first_temporary = len(graph.inputs) + results
        self.locations = {x: Location(i, accesses[i]) for i, x in enumerate(graph.inputs)}
        self.locations |= claims.places
        self.temporaries: list[tuple[Value, Access]] = []
        self.steps: list[Step] = []

    def temporary(self, value: Value, access: Access | None = None) -> Location:
        """Return a new buffer with room for `value`, which is row-major by default."""
        access = access or Access.dense(value.size)
        self.temporaries.append((value, access))
        return Location(self.first_temporary + len(self.temporaries) - 1, access)

    def destination(self, value: Value, access: Access | None = None) -> Location:
        """Return where a value is to be written. If that is still open, it will lie as `access`."""
        if value not in self.locations:
            access = access or Access.dense(value.size)
            if value in self.claimed:
                self.locations[value] = Location(self.claimed[value], access)
            else:
                self.locations[value] = self.temporary(value, access)
        return self.locations[value]

    def copy(self, value: Value, target: Location) -> None:
        if value.size:
            node = copy_of(value)
            # No group has announced this read, so what `value` widens may not be in memory.
            kernel = KernelBuilder(Group([node], node.size), self.locations, narrows=False)
            kernel.store(node, target)
            self.steps.append(kernel.finish())

    def fill(self, whole: Value, number: Value) -> None:
        with ir.originating(whole.origin):
            self.copy(ir.broadcast_to(number, whole.shape), self.destination(whole))

    def as_it_lies(self, value: Value) -> Location:
        edge = Edge.of(value)
        if edge.base not in self.locations:  # A generator.
            self.copy(edge.base, self.destination(edge.base))
        buffer, access = self.locations[edge.base]
        return Location(buffer, edge.access(access) if value.size else Access.dense(0))

    def in_memory(self, value: Value, fits: Callable[[Access], bool]) -> Location:
        """Return where `value` lies, after copying it to a dense temporary unless that `fits`."""
        location = self.as_it_lies(value)
        if value.size and not fits(location.access):
            location = self.temporary(value)
            self.copy(value, location)
        return location
