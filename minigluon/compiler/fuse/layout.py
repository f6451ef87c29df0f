"""Deciding where each stored value lies, and so turning groups of nodes into a plan's steps."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from minigluon.base import boolean, uint8
from minigluon.compiler import ir
from minigluon.compiler.fuse import arena
from minigluon.compiler.fuse.edges import Edge, is_row_reduction
from minigluon.compiler.fuse.kernel import KernelBuilder, Location, origins_of, read_by
from minigluon.compiler.fuse.library import PLAIN, Library
from minigluon.compiler.fuse.loops import Loops, dense_along
from minigluon.compiler.fuse.operands import with_operands_copied
from minigluon.compiler.fuse.outputs import Claims, copy_of, give_outputs_nodes, operand_layouts
from minigluon.compiler.fuse.plan import (
    Binding,
    LibraryCall,
    Operand,
    Plan,
    Pointer,
    Repeat,
    Repeats,
    Step,
)
from minigluon.compiler.fuse.segment import Group, segment
from minigluon.compiler.fuse.sink import sink_views
from minigluon.compiler.fuse.streams import Carry, fixed, has_steps, stepping
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.convolution import decompose
from minigluon.compiler.ir.simplify import simplify
from minigluon.compiler.ir.views import beneath_views

_LARGE_PIECE = 1 << 12  # Elements, from which on the order in memory matters.
_MANY_USES = 8  # From here on, it pays to lay a weight out for its products, once.


class Options(NamedTuple):
    """How to plan. Without `across_operators`, no kernel holds more than one operator call."""

    across_operators: bool = True
    library: Library = PLAIN
    saved: int = 0  # So many of the last results are for the backward pass, and may lie anyhow.


_DEFAULT = Options()


def make_plan(
    graph: Graph, accesses: Sequence[Access], updates: Sequence[int], options: Options = _DEFAULT
) -> Plan:
    """Plan a simplified graph whose inputs lie as `accesses` say. Results are dense and row-major.

    The last outputs are written to the inputs `updates`. An operand that does not suit its library
    call is copied.
    """
    graph, claims, groups = grouped(graph, len(graph.outputs) - len(updates), options)
    return _Planner(graph, accesses, updates, claims, options).plan(groups)


def grouped(graph: Graph, results: int, options: Options) -> tuple[Graph, Claims, list[Group]]:
    """Run the passes that come before layout. Return the graph, where its first `results` outputs
    are written, and the nodes of each step."""
    lowered = with_operands_copied(decompose(graph, options.library.convolution), options.library)
    if lowered is not graph:
        graph = simplify(lowered)
    graph = sink_views(graph, options.across_operators)
    graph, claims = give_outputs_nodes(graph, results, options.saved, options.library)
    return graph, claims, segment(graph, options.across_operators)


def _stage_of_loops(numbered: tuple[int, Group]) -> int | None:
    _, group = numbered
    return group.stage if group.nodes[0].op == "loop" else None


class _Planner:
    def __init__(
        self,
        graph: Graph,
        accesses: Sequence[Access],
        updates: Sequence[int],
        claims: Claims,
        options: Options,
    ) -> None:
        self.options, self.library, self.claimed = options, options.library, claims.buffers
        self.graph, self.results = graph, len(graph.outputs) - len(updates)
        self.locations = {x: Location(i, accesses[i]) for i, x in enumerate(graph.inputs)}
        self.locations |= claims.places
        self.updates = {x: graph.inputs[i] for x, i in zip(graph.outputs[self.results :], updates)}
        self.temporaries: list[tuple[Value, Access]] = []
        self.steps: list[Step] = []
        self.pieces = {
            piece: (node, region)
            for node in graph.nodes
            if node.op == "place"
            for piece, region in zip(node.inputs[1:], node.attrs.regions)
        }
        self.started: set[Value] = set()
        self.laid_out: dict[Value, Location] = {}  # The copies that library calls have read.
        self.last_reader: dict[Value, int] = collections.defaultdict(lambda: -1)

    def plan(self, groups: list[Group]) -> Plan:
        for index, group in enumerate(groups):
            self.last_reader.update(dict.fromkeys(read_by(group), index))
        for stage, run in itertools.groupby(enumerate(groups), _stage_of_loops):
            if stage is not None:
                self._add_loops([group.nodes[0] for _, group in run])
                continue
            for index, group in run:
                if group.nodes[0].kind == "library":
                    self._add_call(group.nodes[0])
                elif group.size:
                    self._add_kernel(group, index)
        for value, state in self.updates.items():
            if value.size and self.locations[value] != self.locations[state]:
                self._add_copy(value, self.locations[state])
        inputs = len(self.graph.inputs)
        sizes = [value.size * value.dtype.itemsize for value, _ in self.temporaries]
        offsets, total = arena.pack(self.steps, inputs + self.results, sizes)
        results = self.graph.outputs[: self.results]
        saved = [
            self.locations[value].access if value in self.claimed else Access.dense(value.size)
            for value in results[self.results - self.options.saved :]
        ]
        types = [value.type for value in results]
        return Plan(inputs, types, offsets, total, self.steps, self.temporaries, saved)

    def _temporary(self, value: Value, access: Access | None = None) -> Location:
        buffer = len(self.graph.inputs) + self.results + len(self.temporaries)
        access = access or Access.dense(value.size)
        self.temporaries.append((value, access))
        return Location(buffer, access)

    def _location(self, value: Value, access: Access | None = None) -> Location:
        """Return where a value is to be written. If that is still open, it will lie as `access`."""
        if value in self.locations:
            return self.locations[value]
        if value in self.claimed:
            self.locations[value] = Location(
                self.claimed[value], access or Access.dense(value.size)
            )
        else:
            self.locations[value] = self._temporary(value, access)
        return self.locations[value]

    def _add_copy(self, value: Value, target: Location) -> None:
        if value.size:
            node = copy_of(value)
            # No group has announced this read, so what `value` widens may not be in memory.
            builder = KernelBuilder(Group([node], node.size), self.locations, narrows=False)
            builder.store(node, target)
            self.steps.append(builder.finish())

    def _add_fill(self, whole: Value, number: Value) -> None:
        with ir.originating(whole.origin):
            self._add_copy(ir.broadcast_to(number, whole.shape), self._location(whole))

    def _as_it_lies(self, value: Value) -> Location:
        edge = Edge.of(value)
        if edge.base not in self.locations:  # A generator.
            self._add_copy(edge.base, self._location(edge.base))
        buffer, access = self.locations[edge.base]
        return Location(buffer, edge.access(access) if value.size else Access.dense(0))

    def _in_memory(self, value: Value, fits: Callable[[Access], bool]) -> Location:
        """Return where `value` lies, after copying it to a dense temporary unless that `fits`."""
        location = self._as_it_lies(value)
        if value.size and not fits(location.access):
            self._add_copy(value, location := self._temporary(value))
        return location

    def _add_call(self, node: Value) -> None:
        operands = [Operand(*self._operand(node, value), *value.type) for value in node.inputs]
        location = self._location(node, self.library.result_layout(node, operands))
        result = Operand(*location, *node.type)
        self.steps.append(LibraryCall(node, operands, result, origins_of([node])))

    def _operand(self, call: Value, value: Value) -> Location:
        """Return where `call` can read `value`. A copy is made only once."""
        if value not in self.laid_out and self._is_reused_weight(value):
            dense = Access.dense(value.size).factors
            self.laid_out[value] = self._in_memory(value, lambda x: x[1:] == (dense, None))
        for location in (self.laid_out.get(value), self._as_it_lies(value)):
            if location and self.library.suits(call, location.access, value):
                return location
        if call.op == "matmul" and value.op == "transpose" and value.attrs.order == (0, 2, 1):
            # A product reads a matrix either way round, so one copy serves both.
            buffer, access = self._operand(call, value.inputs[0])
            if self.library.suits(call, access.viewed(value), value):
                return Location(buffer, access.viewed(value))
        copy = self._temporary(value, self.library.operand_layout(call, value))
        self._add_copy(value, copy)
        if value.size <= beneath_views(value).size:  # Windows are too large to keep.
            self.laid_out[value] = copy
        return copy

    def _is_reused_weight(self, value: Value) -> bool:
        users = self.graph.users[value]
        if len(users) < _MANY_USES or value.size > beneath_views(value).size:
            return False
        return sum(x.op == "matmul" and x.inputs[1] is value for x in users) >= _MANY_USES

    def _add_loops(self, nodes: list[Value]) -> None:
        """Add loops that do not depend on each other. Those of equal work form one step."""
        alike: dict[int, list[Repeat]] = collections.defaultdict(list)
        finals: list[tuple[Value, Location]] = []
        for node in nodes:
            repeat = self._prepare_loop(node, finals)
            alike[repeat.times * repeat.body.work].append(repeat)
        self.steps += map(Repeats, alike.values())
        for item, location in finals:
            stand_in = ir.placeholder(*item.type)
            self.locations[stand_in] = location
            with ir.originating(item.origin):
                self._add_copy(stand_in, self._location(item))

    def _prepare_loop(self, node: Value, finals: list[tuple[Value, Location]]) -> Repeat:
        """Add the steps that come before a loop, and note in `finals` where its carries end."""
        loop, items = node.attrs, self.graph.users[node]
        graph, kept = loop.body_for(items)
        outer = dict(zip(loop.inputs, node.inputs))
        stacks = [item for item in items if item.attrs.kind == "stacked"]

        carries = {}
        for value in (loop.carries[position] for position in kept):
            halves = self._temporary(ir.placeholder((2, value.size), value.dtype))
            carries[value] = Carry(value, halves.buffer)
            self._add_copy(outer[value], carries[value].after(0))
        finals += [(x, carries[x.attrs.value].after(loop.length)) for x in items if x not in stacks]
        reads = [carry.read for carry in carries.values()]
        for value in loop.slices:
            fits = functools.partial(has_steps, outer[value])
            reads.append(stepping(outer[value], self._in_memory(outer[value], fits), loop.reverse))
        graph = simplify(graph)
        layouts = operand_layouts(graph) if loop.length >= _MANY_USES else {}
        for value in loop.constants:
            location = self._in_memory(outer[value], lambda access: access.through is None)
            if value in layouts and layouts[value] != location.access._replace(offset=0):
                location = self._temporary(outer[value], layouts[value])
                self._add_copy(outer[value], location)
            reads.append(fixed(value, location))

        body = make_plan(graph, [x.access for x in reads], (), self.options._replace(saved=0))
        scratch = self._temporary(ir.placeholder((body.arena_bytes,), uint8)).buffer
        bindings = [
            *(stream.binding for stream in reads),
            *(carry.written for carry in carries.values()),
            *(stepping(item, self._location(item), loop.reverse).binding for item in stacks),
            Binding(Pointer(scratch, 0, uint8)),
        ]
        guard = None
        if loop.guarded:
            for item in stacks:
                self._add_fill(item, ir.constant(0, item.dtype))
            buffer, access = self._in_memory(node.inputs[-1], lambda x: x.through is None)
            guard = Pointer(buffer, access.offset, boolean)
        return Repeat(body, loop.length, bindings, guard)

    def _add_kernel(self, group: Group, index: int) -> None:
        builder = KernelBuilder(group, self.locations, narrows=True)
        undecided = []
        for node in group.nodes:
            if node in self.pieces:
                builder.store(node, self._part_of_place(node, builder.loops))
            elif node in self.updates:
                if self._may_overwrite(self.updates[node], builder, group, index):
                    self.locations[node] = self.locations[self.updates[node]]
                builder.store(node, self._location(node))
            elif node in self.locations:
                builder.store(node, self.locations[node])
            elif self.last_reader[node] > index or node in self.claimed:
                undecided.append(node)

        # A temporary takes the order in which its kernel walks memory, so that order crosses a cut.
        walks = {size: builder.loops.walk(size) for size in {node.size for node in undecided}}
        for node in undecided:
            walked = walks[node.size]
            is_column = node.op == "reduce" and not is_row_reduction(node)
            follows = not is_column and self._readable(node, walked)
            builder.store(node, self._location(node, walked if follows else None))
        kernel = builder.finish()
        if kernel.written:
            self.steps.append(kernel)

    def _readable(self, value: Value, access: Access) -> bool:
        """Tell whether, laid out as `access`, `value` and its views all have plain strides."""
        pending = [(value, access)] if access != Access.dense(value.size) else []
        while pending:
            value, access = pending.pop()
            if access.through or access.strides(value.shape) is None:
                return False
            pending += [(x, access.viewed(x)) for x in self.graph.users[value] if x.kind == "view"]
        return True

    def _part_of_place(self, piece: Value, loops: Loops) -> Location:
        whole, region = self.pieces[piece]
        layout = None
        if whole not in self.locations and piece.size >= _LARGE_PIECE:
            layout = self._like_its_piece(whole, piece, loops)
        buffer, access = self._location(whole, layout)
        if whole not in self.started:
            self.started.add(whole)
            if sum(part.size for part in whole.inputs[1:]) < whole.size:
                self._add_fill(whole, whole.inputs[0])
        return Location(buffer, access.sliced(whole.shape, region, piece.shape))

    def _like_its_piece(self, whole: Value, piece: Value, loops: Loops) -> Access | None:
        """Return the layout of `whole` that has innermost the axis along which `piece` is made."""
        strides = loops.walk(piece.size).strides(piece.shape)
        if strides is None or 1 not in strides:
            return None
        layout = dense_along(whole.shape, strides.index(1))
        return layout if self._readable(whole, layout) else None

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
