"""The steps of kernels: which of their values they store, where, and in which order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from minigluon.compiler.fuse.builder import PlanBuilder
from minigluon.compiler.fuse.edges import is_column_reduction
from minigluon.compiler.fuse.kernel import KernelBuilder, read_by
from minigluon.compiler.fuse.library import Library
from minigluon.compiler.fuse.loops import Loops, dense_along
from minigluon.compiler.fuse.plan import Kernel, Location
from minigluon.compiler.fuse.segment import Group
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.sizes import distinct, size_dict

_LARGE_PIECE = 1 << 12  # Elements, from which on the order in memory matters.


class KernelPlanner:
    """`updates` has, for each new value of a state, the input that it replaces."""

    def __init__(
        self,
        plan: PlanBuilder,
        groups: Sequence[Group],
        updates: Mapping[Value, Value],
        library: Library,
    ) -> None:
        self.plan, self.updates, self.library = plan, updates, library
        self.numbers = {group: number for number, group in enumerate(groups)}
        self.last_reader = {x: i for i, group in enumerate(groups) for x in read_by(group)}
        self.pieces = {
            piece: (node, region)
            for node in plan.graph.nodes
            if node.op == "place"
            for piece, region in zip(node.inputs[1:], node.attrs.regions)
        }
        self.started: set[Value] = set()  # The `place` nodes that have a piece in memory.

    def add(self, group: Group) -> Kernel | None:
        """Add the kernel of a group, unless it has nothing to store."""
        plan, kernel = self.plan, KernelBuilder(group, self.plan.locations, narrows=True)
        undecided = []
        for node in group.nodes:
            if node in self.pieces:
                kernel.store(node, self._part_of_place(node, kernel.loops))
            elif node in self.updates:
                if self._may_overwrite(self.updates[node], kernel, group):
                    plan.locations[node] = plan.locations[self.updates[node]]
                kernel.store(node, plan.destination(node))
            elif node in plan.locations:
                kernel.store(node, plan.locations[node])
            elif self._is_live_after(node, group) or node in plan.claimed:
                undecided.append(node)

        # A temporary takes the order in which its kernel walks memory, so that order crosses a cut.
        walks = size_dict()
        for size in distinct(node.size for node in undecided):
            walks[size] = kernel.loops.walk(size)
        for node in undecided:
            follows = not is_column_reduction(node) and self._readable(node, walks[node.size])
            kernel.store(node, plan.destination(node, walks[node.size] if follows else None))
        step = kernel.finish()
        if not step.written:
            return None
        plan.steps.append(step)
        return step

    def _is_live_after(self, value: Value, group: Group) -> bool:
        return self.last_reader.get(value, -1) > self.numbers[group]

    def _readable(self, value: Value, access: Access) -> bool:
        """Tell whether, laid out as `access`, `value` and its views all have plain strides.

        A view that only products read has to suit those, which may ask for less.
        """
        pending = [(value, access)] if access != Access.dense(value.size) else []
        while pending:
            value, access = pending.pop()
            users = self.plan.graph.users[value]
            if value.kind == "view" and self._serves_products(value):
                products = (user for user in users if user.op == "matmul")
                if not all(self.library.suits(user, access, value) for user in products):
                    return False
            elif access.through or access.strides(value.shape) is None:
                return False
            pending += [(user, access.viewed(user)) for user in users if user.kind == "view"]
        return True

    def _serves_products(self, view: Value) -> bool:
        users = self.plan.graph.users[view]
        return bool(users) and all(
            user.op == "matmul" or (user.op == "transpose" and self._serves_products(user))
            for user in users
        )

    def _part_of_place(self, piece: Value, loops: Loops) -> Location:
        """A piece is stored straight into the whole. The first one lays that out, and pads it."""
        whole, region = self.pieces[piece]
        layout = None
        if whole not in self.plan.locations and piece.size >= _LARGE_PIECE:
            layout = self._like_its_piece(whole, piece, loops)
        buffer, access = self.plan.destination(whole, layout)
        if whole not in self.started:
            self.started.add(whole)
            if sum(part.size for part in whole.inputs[1:]) < whole.size:
                self.plan.fill(whole, whole.inputs[0])
        return Location(buffer, access.sliced(whole.shape, region, piece.shape))

    def _like_its_piece(self, whole: Value, piece: Value, loops: Loops) -> Access | None:
        """Return the layout of `whole` that has innermost the axis along which `piece` is made."""
        strides = loops.walk(piece.size).strides(piece.shape)
        if strides is None or 1 not in strides:
            return None
        layout = dense_along(whole.shape, strides.index(1))
        return layout if self._readable(whole, layout) else None

    def _may_overwrite(self, state: Value, kernel: KernelBuilder, group: Group) -> bool:
        """Tell whether a kernel can update `state` in place: each element is read, if at all,
        by the iteration that writes it, and never again."""
        location = self.plan.locations[state]
        reads = [(read, size) for read, size in kernel.reads if read.buffer == location.buffer]
        in_one_pass = group.rows is None or state.size < group.size
        same_element = all(read == (location, state.size) for read in reads)
        return same_element and (in_one_pass or not reads) and not self._is_live_after(state, group)
