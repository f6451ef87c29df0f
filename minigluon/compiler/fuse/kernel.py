"""Describing a group of nodes as one kernel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, MutableMapping

from minigluon.base import DType, int64
from minigluon.compiler.fuse.edges import Edge, is_column_reduction, reads_memory, rows_of
from minigluon.compiler.fuse.loops import Loops
from minigluon.compiler.fuse.plan import Instruction, Kernel, Location, Pointer
from minigluon.compiler.fuse.segment import Group
from minigluon.compiler.ir import Origin, Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.writes import largest_shift
from minigluon.compiler.sizes import size_dict


def origins_of(nodes: Iterable[Value]) -> list[Origin]:
    """Return the operator calls that `nodes`, and the views that they read, belong to."""
    values = list(nodes)
    for edge in [Edge.of(value) for node in values for value in node.inputs]:
        if edge.base.kind != "generator":  # Equal constants are merged, so theirs are any call's.
            values += edge.views
    found = dict.fromkeys(value.origin for value in values if value.origin is not None)
    return sorted(found, key=lambda origin: origin.call)


def read_by(group: Group) -> set[Value]:
    """Return the values that the step of a group reads from memory."""
    own, found = set(group.nodes), set()
    for node in group.nodes:
        for position, edge in enumerate(map(Edge.of, node.inputs)):
            if edge.base not in own:
                found.add(edge.base if reads_memory(node, position) else edge.narrowed().base)
    return found


class KernelBuilder:
    """Computes a group's nodes from `locations`. Then `store` some of them, and `finish`.

    If it `narrows`, it reads a widened 16-bit float from before the cast, as `read_by` announces.
    """

    def __init__(self, group: Group, locations: Mapping[Value, Location], narrows: bool) -> None:
        self.loops = Loops(group.size, group.rows)
        self.reads: list[tuple[Location, int]] = []  # Each with the number of elements read.
        self._group, self._locations, self._narrows = group, locations, narrows
        self._lines: MutableMapping[Instruction, int] = size_dict()
        self._pointers: MutableMapping[Pointer, int] = size_dict()
        self._checks: list[Value] = []
        self._computed: dict[Value, int] = {}
        for node in group.nodes:
            self._computed[node] = self._compute(node)

    def _add(self, line: Instruction) -> int:
        """Return the number of a line. Equal lines are common subexpressions, and share one."""
        return self._lines.setdefault(line, len(self._lines))

    def _pointer(self, buffer: int, offset: int, dtype: DType) -> int:
        return self._pointers.setdefault(Pointer(buffer, offset, dtype), len(self._pointers))

    def _compute(self, node: Value) -> int:
        if node.op == "gather":
            return self._gather(node)
        operands = tuple(map(self._operand, node.inputs))
        if node.op == "copy" or is_column_reduction(node):
            return operands[0]  # The latter is gathered where it is stored.
        if node.op == "require":
            self._checks.append(node)
            return self._add(Instruction("require", node.dtype, operands, fault=len(self._checks)))
        if node.op == "reduce":
            return self._add(Instruction("reduce", node.dtype, operands, how=node.attrs.how))
        return self._add(Instruction(node.op, node.dtype, operands))

    def _operand(self, value: Value) -> int:
        edge = Edge.of(value)
        if edge.base in self._computed:
            return self._computed[edge.base]
        if edge.base.op == "constant":
            return self._add(Instruction("scalar", value.dtype, bits=edge.base.attrs.bits))
        if self._narrows:
            edge = edge.narrowed()
        access = self._access(edge, value.size)
        offset = 0 if access.through or edge.base.op in ("iota", "random") else access.offset
        position = self._position(access._replace(offset=access.offset - offset), value.size)
        fetched = self._fetch(edge.base, position, offset)
        if edge.base.dtype == value.dtype:
            return fetched
        return self._add(Instruction("cast", value.dtype, (fetched,)))

    def _gather(self, node: Value) -> int:
        (data, index), axis = node.inputs, node.attrs.axis
        edge = Edge.of(data)
        if edge.base.op == "constant":
            return self._operand(data)
        access, stride = self._access(edge, -1).pinned(data.shape, axis, node.shape[axis])
        operands = self._position(access._replace(through=None), node.size), self._operand(index)
        factors = ((data.shape[axis], stride),)
        position = self._add(Instruction("lookup", int64, operands, factors=factors))
        return self._fetch(edge.base, self._unravel(position, access.through), 0)

    def _access(self, edge: Edge, size: int) -> Access:
        if edge.base.op in ("iota", "random"):
            return edge.access()
        buffer, of_base = self._locations[edge.base]
        self.reads.append((Location(buffer, edge.access(of_base)), size))
        return self.reads[-1][0].access

    def _position(self, access: Access, size: int) -> int:
        """Until the axes are final, a position has factors in place of strides."""
        offset, factors, through = self.loops.admit(access, size)
        position = self._add(Instruction("position", int64, offset=offset, factors=factors))
        return self._unravel(position, through)

    def _unravel(self, position: int, through: Access | None) -> int:
        while through is not None:
            offset, factors, through = through
            line = Instruction("unravel", int64, (position,), offset=offset, factors=factors)
            position = self._add(line)
        return position

    def _fetch(self, base: Value, position: int, offset: int) -> int:
        if base.op == "iota":
            return self._add(Instruction("cast", base.dtype, (position,)))
        if base.op == "random":
            key = self._pointer(self._locations[base.inputs[0]].buffer, 0, int64)
            return self._add(
                Instruction("random", base.dtype, (position,), key, draw=base.attrs.draw)
            )
        pointer = self._pointer(self._locations[base].buffer, offset, base.dtype)
        return self._add(Instruction("load", base.dtype, (position,), pointer))

    def store(self, node: Value, location: Location) -> None:
        access, value = location.access, self._computed[node]
        offset = 0 if access.through else access.offset
        pointer = self._pointer(location.buffer, offset, node.dtype)
        if is_column_reduction(node):
            position = self._position(rows_of(node), self._group.size)
            line = Instruction("accumulate", node.dtype, (position, value), pointer)
            self._add(line._replace(how=node.attrs.how, results=node.size))
        else:
            position = self._position(access._replace(offset=access.offset - offset), node.size)
            self._add(Instruction("store", node.dtype, (position, value), pointer))

    def store_into(self, node: Value, write: Value) -> None:
        """Store `node` in the part of the array that the `overwrite` node `write` replaces."""
        (buffer, whole), (region, box) = self._locations[write], write.attrs
        if len(write.inputs) == 2:  # It has no shift.
            self.store(node, Location(buffer, whole.sliced(write.shape, region, box)))
            return
        dense = Access.dense(write.size)
        unshifted = dense.sliced(write.shape, region, box).broadcast(box, node.shape)
        operands = self._position(unshifted, node.size), self._operand(write.inputs[2])
        factors = ((largest_shift(write) + 1, 1),)
        position = self._add(Instruction("lookup", int64, operands, factors=factors))
        if whole != dense:
            position = self._unravel(position, whole)
        pointer = self._pointer(buffer, 0, node.dtype)
        stored = position, self._computed[node], *map(self._operand, write.inputs[3:])
        self._add(Instruction("store", node.dtype, stored, pointer))

    def finish(self) -> Kernel:
        loops = self.loops
        instructions = [
            line._replace(strides=loops.strides(Access(line.offset, line.factors)), factors=())
            if line.op == "position"
            else line
            for line in self._lines
        ]
        return Kernel(
            loops.sizes,
            loops.reduced,
            loops.fastest(),
            instructions,
            list(self._pointers),
            self._checks,
            origins_of(self._group.nodes),
        )
