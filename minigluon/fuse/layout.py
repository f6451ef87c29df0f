"""Deciding where each stored value lies, and so turning groups of nodes into a plan's steps."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from minigluon import ir
from minigluon.fuse import arena
from minigluon.fuse.edges import Edge, is_row_reduction
from minigluon.fuse.kernel import KernelBuilder, Location, origins_of
from minigluon.fuse.loops import dense_along
from minigluon.fuse.plan import LibraryCall, Operand, Plan, Step
from minigluon.fuse.segment import Group, segment
from minigluon.fuse.sink import sink_views
from minigluon.ir import Graph, Value
from minigluon.ir.access import Access
from minigluon.ir.primitives import GENERATORS, LIBRARY, VIEWS


def make_plan(
    graph: Graph, accesses: Sequence[Access], updates: Sequence[int], across_operators: bool = True
) -> Plan:
    """Plan a simplified graph whose inputs lie as `accesses` say. Results are dense and row-major.

    The last outputs are written to the inputs `updates`. Without `across_operators`, no kernel
    holds more than one operator call.
    """
    graph = sink_views(graph, across_operators)
    graph, claims = _give_outputs_nodes(graph, len(graph.outputs) - len(updates))
    return _Planner(graph, accesses, updates, claims).plan(segment(graph, across_operators))


def _copy(value: Value, origin: ir.Origin | None = None) -> Value:
    return Value("copy", (value,), value.shape, value.dtype, (), origin or value.origin)


def _give_outputs_nodes(graph: Graph, results: int) -> tuple[Graph, dict[Value, Location]]:
    """Return a graph in which one node writes each output and each piece of a `place`, and the
    locations of the nodes that write results. A copy costs nothing inside its input's kernel."""
    new = {value: value for value in graph.inputs}
    for node in graph.nodes:
        inputs = [new[value] for value in node.inputs]
        if node.op == "place":
            inputs[1:] = [_copy(piece, node.origin) for piece in inputs[1:]]
        new[node] = node if tuple(inputs) == node.inputs else node.on(inputs)

    outputs = [new[output] for output in graph.outputs]
    claims: dict[Value, Location] = {}
    for index in sorted(range(len(outputs)), key=lambda index: outputs[index].serial):
        edge, buffer = Edge.of(outputs[index]), len(graph.inputs) + index
        access = _writing_through(edge) if index < results and edge.base not in claims else None
        if access is not None:
            claims[edge.base] = Location(buffer, access)
        else:
            outputs[index] = _copy(outputs[index])
            if index < results:
                claims[outputs[index]] = Location(buffer, Access.dense(outputs[index].size))
    return Graph(graph.inputs, tuple(outputs)), claims


def _writing_through(edge: Edge) -> Access | None:
    """Return the layout of the base that leaves the view dense, if the base can be written so."""
    base = edge.base
    dense = access = Access.dense(base.size)
    if base.op == "input" or base.op in GENERATORS:
        return None
    for view in reversed(edge.views):
        if view.op == "transpose":
            access = access.transposed(view.shape, [view.attrs.index(i) for i in range(view.ndim)])
        elif view.op != "reshape":
            return None
    if base.op == "matmul":
        return access if _suits_library(base, access, base) else None
    needs_dense = base.op in LIBRARY or (base.op == "reduce" and not is_row_reduction(base))
    return None if access.through or (needs_dense and access != dense) else access


def _suits_library(call: Value, access: Access, operand: Value) -> bool:
    describe = access.split if call.op == "matmul" else access.strides
    return access.through is None and describe(operand.shape) is not None


class _Planner:
    def __init__(
        self,
        graph: Graph,
        accesses: Sequence[Access],
        updates: Sequence[int],
        claims: dict[Value, Location],
    ) -> None:
        self.graph, self.results = graph, len(graph.outputs) - len(updates)
        self.locations = {x: Location(i, accesses[i]) for i, x in enumerate(graph.inputs)} | claims
        self.updates = {x: graph.inputs[i] for x, i in zip(graph.outputs[self.results :], updates)}
        self.temporaries: list[int] = []
        self.steps: list[Step] = []
        self.pieces = {
            piece: (node, region)
            for node in graph.nodes
            if node.op == "place"
            for piece, region in zip(node.inputs[1:], node.attrs)
        }
        self.started: set[Value] = set()
        self.last_reader: dict[Value, int] = collections.defaultdict(lambda: -1)

    def plan(self, groups: list[Group]) -> Plan:
        for index, group in enumerate(groups):
            for node in group.nodes:
                self.last_reader.update((Edge.of(value).base, index) for value in node.inputs)
        for index, group in enumerate(groups):
            if group.nodes[0].op in LIBRARY:
                self._add_call(group.nodes[0])
            elif group.size:
                self._add_kernel(group, index)
        for value, state in self.updates.items():
            if value.size and self.locations[value] != self.locations[state]:
                self._add_copy(value, self.locations[state])
        inputs = len(self.graph.inputs)
        offsets, total = arena.pack(self.steps, inputs + self.results, self.temporaries)
        results = [output.type for output in self.graph.outputs[: self.results]]
        return Plan(inputs, results, offsets, total, self.steps)

    def _temporary(self, value: Value, access: Access | None = None) -> Location:
        self.temporaries.append(value.size * value.dtype.itemsize)
        buffer = len(self.graph.inputs) + self.results + len(self.temporaries) - 1
        return Location(buffer, access or Access.dense(value.size))

    def _location(self, value: Value) -> Location:
        """Return where a value is to be written, which by default is a dense temporary."""
        if value not in self.locations:
            self.locations[value] = self._temporary(value)
        return self.locations[value]

    def _add_copy(self, value: Value, target: Location) -> None:
        node = _copy(value)
        builder = KernelBuilder(Group([node], node.size), self.locations)
        builder.store(node, target)
        self.steps.append(builder.finish())

    def _add_call(self, node: Value) -> None:
        operands = []
        for value in node.inputs:
            edge = Edge.of(value)
            if edge.base not in self.locations:  # A generator.
                self._add_copy(edge.base, self._location(edge.base))
            buffer, access = self.locations[edge.base]
            location = Location(buffer, edge.access(access))
            if not _suits_library(node, location.access, value):
                self._add_copy(value, location := self._temporary(value))
            operands.append(Operand(*location, *value.type))
        result = Operand(*self._location(node), *node.type)
        self.steps.append(LibraryCall(node, operands, result, origins_of([node])))

    def _add_kernel(self, group: Group, index: int) -> None:
        builder = KernelBuilder(group, self.locations)
        undecided = []
        for node in group.nodes:
            if node in self.pieces:
                builder.store(node, self._part_of_place(node))
            elif node in self.updates:
                if self._may_overwrite(self.updates[node], builder, group, index):
                    self.locations[node] = self.locations[self.updates[node]]
                builder.store(node, self._location(node))
            elif node in self.locations:
                builder.store(node, self.locations[node])
            elif self.last_reader[node] > index:
                undecided.append(node)

        # A temporary takes the order in which its kernel walks memory, so that order crosses a cut.
        walked = dense_along(builder.loops.sizes, builder.loops.fastest())
        for node in undecided:
            follows = node.size == group.size and self._readable(node, walked)
            self.locations[node] = self._temporary(node, walked if follows else None)
            builder.store(node, self.locations[node])
        self.steps.append(builder.finish())

    def _readable(self, value: Value, access: Access) -> bool:
        """Tell whether, laid out as `access`, `value` and its views all have plain strides."""
        pending = [(value, access)] if access != Access.dense(value.size) else []
        while pending:
            value, access = pending.pop()
            if access.through or access.strides(value.shape) is None:
                return False
            pending += [(x, access.viewed(x)) for x in self.graph.users[value] if x.op in VIEWS]
        return True

    def _part_of_place(self, piece: Value) -> Location:
        whole, region = self.pieces[piece]
        buffer, access = self._location(whole)
        if whole not in self.started:
            self.started.add(whole)
            if sum(part.size for part in whole.inputs[1:]) < whole.size:
                with ir.originating(whole.origin):
                    fill = ir.broadcast_to(whole.inputs[0], whole.shape)
                self._add_copy(fill, Location(buffer, access))
        return Location(buffer, access.sliced(whole.shape, region, piece.shape))

    def _may_overwrite(
        self, state: Value, builder: KernelBuilder, group: Group, index: int
    ) -> bool:
        """Tell whether a kernel can update `state` in place: each element is read, if at all,
        by the iteration that writes it, and never again."""
        location = self.locations[state]
        reads = {read for read in builder.reads if read[0].buffer == location.buffer}
        in_one_pass = group.rows is None or state.size < group.size
        same_element = reads <= {(location, state.size)}
        return self.last_reader[state] <= index and same_element and (in_one_pass or not reads)
