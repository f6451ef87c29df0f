"""Dividing a graph's nodes into kernels.

A *cut* is an edge that must go through memory. A node's *stage* is the largest among its inputs,
plus one across a cut. Connected nodes of one stage form one kernel for each kind of row that they
reduce. So kernels cannot form a cycle, no group is ever refused, and the outputs' order plays no
part. Here a product's epilogue fuses with a sum over rows, but not with what reads it transposed:

>>> from minigluon.compiler import ir
>>> def example(x):
...     powers = ir.apply("exp", ir.matmul(x, x))
...     return ir.swap_axes(powers / ir.reduce("sum", powers, [2]), 1, 2) + x
>>> for group in segment(Graph.of(example, (1, 8, 8)), across_operators=True):
...     print(group.stage, [node.op for node in group.nodes], *group.cuts.values())
0 ['matmul']
1 ['exp', 'reduce', 'div'] a matrix product is a library call, which writes to memory
2 ['add'] the value is read in another order than it is made (transpose)
"""

from __future__ import annotations

import collections
import dataclasses
import sys
from collections.abc import Hashable, Iterator, MutableMapping, Sequence
from typing import NamedTuple

from minigluon.compiler.fuse.edges import (
    ALIASES,
    Edge,
    has_own_steps,
    is_row_reduction,
    reads_memory,
    reason_to_cut,
    rows_of,
)
from minigluon.compiler.fuse.rematerialize import broadcasts_of_inputs
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.views import beneath_views
from minigluon.compiler.ir.writes import other_reads
from minigluon.compiler.sizes import distinct, equal, size_dict

# Larger kernels compile slowly, and run out of registers and of streams to prefetch.
_MOST_COST = 256
_MOST_OPERANDS = 32


@dataclasses.dataclass(eq=False)
class Group:
    """The nodes of one step. A kernel visits `size` elements, which `rows` divides into rows.

    Each of a kernel's nodes has one value for each element, or one for each row.
    """

    nodes: list[Value]
    size: int
    rows: Access | None = None
    stage: int = 0  # A loop needs nothing from the other loops of its stage.
    # What it reads from other groups, and why that goes through memory.
    cuts: dict[Value, str] = dataclasses.field(default_factory=dict)


class _Place(NamedTuple):
    """A stage and, for a value that follows from a reduction in that stage, the rows."""

    stage: int
    rows: Access | None = None
    per_row: bool = False  # Whether there is one value for each row.


@dataclasses.dataclass
class _Facts:
    """What is known of a node that computes. Views and generators only steer a kernel's loads."""

    edges: list[Edge]
    cuts: dict[Value, str]  # The operands that it must read from memory, and why.
    earliest: _Place
    stage: int = sys.maxsize  # In which it does run.
    follows: Sequence[Value] = ()  # For a write, the earlier nodes that read what it replaces.


_Table = dict[Value, _Facts]  # In the graph's order.


def segment(graph: Graph, across_operators: bool) -> list[Group]:
    """Return the groups in an order that they can run in. Views and generators are in none."""
    table = _schedule_early(graph, across_operators)
    outputs = set(map(beneath_views, graph.outputs))
    stored = outputs | {base for facts in table.values() for base in facts.cuts}
    repeated = broadcasts_of_inputs(graph, stored)  # These join no two kernels.
    for node in repeated:
        del table[node]
    _schedule_late(table, outputs, stored)

    components = _connected(table, repeated, across_operators)
    components.sort(key=lambda nodes: (table[nodes[0]].stage, nodes[0].op == "loop"))
    if across_operators:
        components = _with_copies_attached(components, graph)
    groups = [
        part
        for component in components
        for group in _by_rows(component, table)
        for part in _within_limits(group, table, stored)
    ]
    _record_cuts(groups, table)
    if repeated:
        for group in groups:
            _rematerialize(group, repeated)
    return groups


def _schedule_early(graph: Graph, across_operators: bool) -> _Table:
    """Find the cuts, and from them the earliest place of each node."""
    table: _Table = {}
    for node in graph.nodes:
        if node.kind in ("view", "generator"):
            continue
        edges = list(map(Edge.of, node.inputs))
        cuts: dict[Value, str] = {}
        ready = [_Place(0)]  # Where each operand is at hand.
        for position, edge in enumerate(edges):
            if edge.base not in table:
                continue
            place = table[edge.base].earliest
            rows = place.rows if place.per_row else None
            if reason := reason_to_cut(node, position, edge, rows, across_operators):
                cuts[edge.base] = reason
                place = _Place(place.stage + _stages_across_a_cut(node))
            elif not edge.keeps_order():  # Each row's value is spread over that row.
                place = _Place(place.stage, place.rows)
            ready.append(place)
        follows = _earlier_readers(graph, node, table) if node.op == "overwrite" else ()
        for reader in follows:
            ready.append(_Place(table[reader].earliest.stage + 1))
        table[node] = _Facts(edges, cuts, _earliest_place(node, ready), follows=follows)
    return table


def _earlier_readers(graph: Graph, write: Value, table: _Table) -> list[Value]:
    return [reader for _, reader in other_reads(graph, write) if reader in table]


def _stages_across_a_cut(reader: Value) -> int:
    return 0 if reader.op in ALIASES else 1


def _earliest_place(node: Value, operands: list[_Place]) -> _Place:
    """A kernel has one kind of row, so a node that meets a second waits for the next stage."""
    stage = max(place.stage for place in operands)
    in_rows = distinct(x for x in operands if x.stage == stage and x.rows is not None)
    place = in_rows.pop() if in_rows else _Place(stage)
    if in_rows:  # There was a second.
        place = _Place(stage + 1)
    if is_row_reduction(node):
        rows = rows_of(node)
        fits = not place.per_row and (place.rows is None or equal(place.rows, rows))
        return _Place(place.stage if fits else place.stage + 1, rows, per_row=True)
    if node.op == "reduce" and place.per_row:
        return _Place(place.stage + 1)
    return place


def _schedule_late(table: _Table, outputs: set[Value], stored: set[Value]) -> None:
    """Give each node its stage: the earliest, or if it may wait, that of its first user.

    What is stored anyway runs early, beside whatever else reads its inputs. But if those are only
    the graph's inputs it waits, so a value that backward computes again takes no memory until due.
    """
    for node, facts in reversed(table.items()):
        stage, rows, _ = facts.earliest
        may_wait = rows is None and node.kind in ("pointwise", "gather", "place")
        if not may_wait or node in outputs or (node in stored and stage > 0):
            facts.stage = stage
        for base, _ in facts.edges:
            if base in table:
                gap = _stages_across_a_cut(node) if base in facts.cuts else 0
                table[base].stage = min(table[base].stage, facts.stage - gap)
        for reader in facts.follows:
            if reader in table:
                table[reader].stage = min(table[reader].stage, facts.stage - 1)


def _extent(node: Value) -> int:
    """Return how many elements a kernel visits to compute `node`."""
    if node.op == "loop":  # Its body has kernels of its own.
        return 0
    return node.inputs[0].size if node.op == "reduce" else node.size


def _connected(table: _Table, repeated: set[Value], across_operators: bool) -> list[list[Value]]:
    """Join, by union-find, the nodes of a stage that use one another or read one array in full."""
    parent: dict[Hashable, Hashable] = {}

    def find(member: Hashable) -> Hashable:
        while (above := parent.setdefault(member, member)) != member:
            parent[member] = parent[above]
            member = parent[above]
        return member

    nodes = [node for node in table if node.op not in ALIASES]
    for node in nodes:
        if has_own_steps(node):
            continue
        stage = table[node].stage
        for position, (base, _) in enumerate(table[node].edges):
            if base in repeated:
                continue
            if base in table and base.op not in ALIASES and table[base].stage == stage:
                parent[find(base)] = find(node)
            elif base.size == _extent(node) > 1 and not reads_memory(node, position):
                readers = base, stage, None if across_operators else node.origin
                parent[find(readers)] = find(node)
    components: dict[Hashable, list[Value]] = collections.defaultdict(list)
    for node in nodes:
        components[find(node)].append(node)
    return list(components.values())


def _with_copies_attached(components: list[list[Value]], graph: Graph) -> list[list[Value]]:
    """Fuse each result that only copies an input into the last kernel of its size.

    A loop's body has one for each state that is saved, and would pay a step for it each time.
    """

    def copies_an_input(node: Value) -> bool:
        if node.op != "copy" or graph.users[node]:
            return False
        edge = Edge.of(node.inputs[0])
        return edge.base.op == "input" and edge.keeps_order()

    if not any(all(map(copies_an_input, nodes)) for nodes in components):
        return components
    last_of_size: MutableMapping[int, list[Value]] = size_dict()
    for nodes in components:
        is_kernel = not has_own_steps(nodes[0]) and not all(map(copies_an_input, nodes))
        if is_kernel and all(node.size == nodes[0].size for node in nodes):
            last_of_size[nodes[0].size] = nodes
    rest = []
    for nodes in components:
        if all(map(copies_an_input, nodes)) and nodes[0].size in last_of_size:
            last_of_size[nodes[0].size].extend(nodes)
        else:
            rest.append(nodes)
    return rest


def _by_rows(component: list[Value], table: _Table) -> list[Group]:
    """Make a kernel for each kind of row. What several of them need goes to the first."""
    stage = table[component[0]].stage
    groups: list[Group] = []
    by_rows: MutableMapping[Access | None, int] = size_dict()
    by_size: MutableMapping[int, int] = size_dict()
    for node in component:
        rows = table[node].earliest.rows
        if rows is not None and rows not in by_rows:
            by_rows[rows] = len(groups)
            by_size.setdefault(_extent(node), len(groups))
            groups.append(Group([], _extent(node), rows, stage))
    first_user: dict[Value, int] = {}
    for node in reversed(component):
        index = by_rows.get(table[node].earliest.rows, first_user.get(node))
        if index is None:  # Any kernel of its size will do.
            index = by_size.setdefault(_extent(node), len(groups))
            if index == len(groups):
                groups.append(Group([], _extent(node), None, stage))
        groups[index].nodes.append(node)
        for base, _ in table[node].edges:
            first_user[base] = min(first_user.get(base, index), index)
    for group in groups:
        group.nodes.reverse()
    return groups


def _within_limits(group: Group, table: _Table, stored: set[Value]) -> Iterator[Group]:
    nodes: dict[Value, None] = {}
    operands: set[Edge | Value] = set()  # The loads and the stores.
    cost = 0
    for node in group.nodes:
        if cost >= _MOST_COST or len(operands) >= _MOST_OPERANDS:
            yield Group(list(nodes), group.size, group.rows, group.stage)
            nodes, operands, cost = {}, set(), 0
        nodes[node] = None
        cost += node.cost
        for edge in table[node].edges:
            if edge.base not in nodes and edge.base.op != "constant":
                operands.add(edge)
        if node in stored or node.op == "reduce":
            operands.add(node)
    yield Group(list(nodes), group.size, group.rows, group.stage)


def _record_cuts(groups: list[Group], table: _Table) -> None:
    """Note the edges that had to be cut, and those that grouping has cut besides."""
    home = {node: group for group in groups for node in group.nodes}
    for group in groups:
        for node in group.nodes:
            facts = table[node]
            for base, _ in facts.edges:
                if base in facts.cuts:
                    group.cuts[base] = facts.cuts[base]
                elif base in home and home[base] is not group:
                    group.cuts.setdefault(base, _reason_apart(home[base], group, node))


def _reason_apart(earlier: Group, group: Group, reader: Value) -> str:
    if earlier.rows not in (None, group.rows) and (group.rows or reader.op == "reduce"):
        return "the two kernels reduce different rows"
    if earlier.stage == group.stage:
        return "one kernel would pass the limit on operands or on work"
    return "its reader has to wait for other steps too"


def _rematerialize(group: Group, repeated: set[Value]) -> None:
    """Put the `repeated` nodes that a group needs before its own."""
    needed: set[Value] = set()
    pending = list(group.nodes)
    while pending:
        found = repeated.intersection(map(beneath_views, pending.pop().inputs)) - needed
        needed |= found
        pending += found
    group.nodes[:0] = sorted(needed, key=lambda node: node.serial)
