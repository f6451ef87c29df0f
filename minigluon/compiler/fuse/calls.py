"""The steps of library calls, and the copies that lay their operands out for them."""

from __future__ import annotations

from minigluon.compiler.fuse.builder import PlanBuilder
from minigluon.compiler.fuse.kernel import origins_of
from minigluon.compiler.fuse.library import Library
from minigluon.compiler.fuse.operands import untransposed
from minigluon.compiler.fuse.plan import LibraryCall, Location, Operand
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.views import beneath_views

MANY_USES = 8  # From here on, it pays to lay a weight out for its products, once.


class CallPlanner:
    def __init__(self, plan: PlanBuilder, library: Library) -> None:
        self.plan, self.library = plan, library
        self.copies: dict[Value, Location] = {}  # Each is made only once.

    def add(self, node: Value) -> LibraryCall:
        operands = [Operand(*self._operand(node, value), *value.type) for value in node.inputs]
        location = self.plan.destination(node, self.library.result_layout(node, operands))
        call = LibraryCall(node, operands, Operand(*location, *node.type), origins_of([node]))
        self.plan.steps.append(call)
        return call

    def _operand(self, call: Value, value: Value) -> Location:
        """Return where `call` can read `value`."""
        if value not in self.copies and self._is_reused_weight(value):
            dense = Access.dense(value.size)
            self.copies[value] = self.plan.in_memory(value, lambda x: x._replace(offset=0) == dense)
        for location in (self.copies.get(value), self.plan.as_it_lies(value)):
            if location and self.library.suits(call, location.access, value):
                return location
        if call.op == "matmul" and untransposed(value) is not value:
            # A product reads a matrix either way round, so one copy serves both.
            buffer, access = self._operand(call, untransposed(value))
            if self.library.suits(call, access.viewed(value), value):
                return Location(buffer, access.viewed(value))
        copy = self.plan.temporary(value, self.library.operand_layout(call, value))
        self.plan.copy(value, copy)
        if value.size <= beneath_views(value).size:  # Windows are too large to keep.
            self.copies[value] = copy
        return copy

    def _is_reused_weight(self, value: Value) -> bool:
        users = self.plan.graph.users[value]
        if len(users) < MANY_USES or value.size > beneath_views(value).size:
            return False
        return sum(x.op == "matmul" and x.inputs[1] is value for x in users) >= MANY_USES
