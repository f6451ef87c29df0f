"""Dividing a graph's nodes into kernels.

Each node gets a stage: the largest among its inputs, plus one across an edge that must go through
memory. Connected nodes of one stage form one kernel for each kind of row that they reduce. So
kernels cannot form a cycle, no group is ever refused, and the outputs' order plays no part.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from minigluon.compiler.fuse.edges import (
    ALIASES,
    Edge,
    has_own_steps,
    is_row_reduction,
    reads_memory,
    rows_of,
)
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.views import beneath_views

# Larger kernels compile slowly, and run out of registers and of streams to prefetch.
MOST_COST = 256
MOST_OPERANDS = 32
# The additions that each kernel may spend on a value that only broadcasts inputs. That spares
# it a large read, so more is allowed than `sink` allows for any value.
_MOST_REPEATED = 16


@dataclasses.dataclass
class Group:
    """The nodes of one step. A kernel visits `size` elements, which `rows` divides into rows.

    Each of a kernel's nodes has one value for each element, or one for each row.
    """

    nodes: list[Value]
    size: int
    rows: Access | None = None
    stage: int = 0  # A loop needs nothing from the other loops of its stage.


class _Place(NamedTuple):
    """The earliest stage of a node and, if it follows from a reduction there, those rows."""

    stage: int
    rows: Access | None = None
    per_row: bool = False


def segment(graph: Graph, across_operators: bool) -> list[Group]:
    """Return the groups in an order that they can run in. Views and generators are in none."""
    nodes = [n for n in graph.nodes if n.kind not in ("view", "generator")]
    edges = {node: [Edge.of(value) for value in node.inputs] for node in nodes}
    places: dict[Value, _Place] = {}
    cuts: set[tuple[Value, Value]] = set()  # Each node, and what it has to read from memory.
    for node in nodes:
        places[node] = _earliest(node, edges[node], places, cuts, across_operators)
    outputs = set(map(beneath_views, graph.outputs))
    held = outputs | {base for _, base in cuts}
    repeated = _repeatable([node for node in nodes if node not in held], edges)
    nodes = [node for node in nodes if node not in repeated]

    # What is stored anyway runs as early as it can, beside whatever else reads its inputs. Other
    # elementwise nodes wait for their first user, and so does what needs only the graph's inputs:
    # a value that backward computes again takes no memory until it is due.
    stages: dict[Value, int] = {}
    for node in reversed(nodes):
        stage, rows, _ = places[node]
        may_wait = rows is None and (_is_elementwise(node) or node.op == "place")
        if not may_wait or node in outputs or (node in held and stage > 0):
            stages[node] = stage
        for base, _ in edges[node]:
            latest = stages[node] - ((node, base) in cuts and node.op not in ALIASES)
            stages[base] = min(stages.get(base, latest), latest)

    nodes = [node for node in nodes if node.op not in ALIASES]
    components = _connected(nodes, edges, stages, repeated, across_operators)
    components.sort(key=lambda component: (stages[component[0]], component[0].op == "loop"))
    if across_operators:
        components = _with_copies_along(components, graph)
    return [
        _with_its_own(repeated, part, stages[component[0]])
        for component in components
        for group in _by_rows(component, edges, places)
        for part in _within_limits(group, edges, held)
    ]


def _repeatable(nodes: list[Value], edges: dict[Value, list[Edge]]) -> set[Value]:
    """Return the cheap values that only broadcast the graph's inputs, such as a mask. They are
    larger than what they read, so each kernel computes them anew, and they join no two kernels."""
    cost: dict[Value, int] = {}
    for node in nodes:
        if node.kind != "pointwise":
            continue
        small = {
            x
            for x, _ in edges[node]
            if x.op in ("input", "constant", "iota") and x.size < node.size
        }
        others = {edge.base for edge in edges[node]} - small
        if others <= cost.keys():
            total = node.cost + sum(cost[other] for other in others)
            cost.update({node: total} if total <= _MOST_REPEATED else {})
    return set(cost)


def _with_its_own(repeated: set[Value], group: Group, stage: int) -> Group:
    own: set[Value] = set()
    pending = list(group.nodes)
    for node in pending:
        found = repeated.intersection(map(beneath_views, node.inputs)) - own
        own |= found
        pending += found
    nodes = [*sorted(own, key=lambda x: x.serial), *group.nodes]
    return Group(nodes, group.size, group.rows, stage)


def _is_elementwise(node: Value) -> bool:
    return not has_own_steps(node) and node.op not in ALIASES and node.op != "reduce"


def _extent(node: Value) -> int:
    if node.op == "loop":  # Its body has kernels of its own.
        return 0
    return node.inputs[0].size if node.op == "reduce" else node.size


def _earliest(
    node: Value,
    edges: list[Edge],
    places: dict[Value, _Place],
    cuts: set[tuple[Value, Value]],
    across: bool,
) -> _Place:
    """Return the place of `node`, and add to `cuts` what it will read from memory."""
    offers = [_Place(0)]
    for position, edge in enumerate(edges):
        if edge.base in places:
            fusable = not reads_memory(node, position) and node.op not in ALIASES
            fusable = fusable and (across or edge.base.origin == node.origin)
            offer = _inline(edge, places[edge.base]) if fusable else None
            if offer is None:
                cuts.add((node, edge.base))
            offers.append(offer or _Place(places[edge.base].stage + (node.op not in ALIASES)))
    stage = max(offer.stage for offer in offers)
    domains = {offer for offer in offers if offer.stage == stage and offer.rows is not None}
    place = _Place(stage + 1) if len(domains) > 1 else domains.pop() if domains else _Place(stage)
    if node.op != "reduce":
        return place
    if not is_row_reduction(node):
        return _Place(place.stage + 1) if place.per_row else place
    fits = not place.per_row and place.rows in (None, rows_of(node))
    return _Place(place.stage + (not fits), rows_of(node), True)


def _inline(edge: Edge, place: _Place) -> _Place | None:
    """Return the place at which an operand is at hand inside its own kernel, if it is."""
    if not (_is_elementwise(edge.base) or is_row_reduction(edge.base)):
        return None
    if edge.keeps_order():
        return place
    if place.per_row and edge.access() == place.rows:  # Each row's value, spread over that row.
        return place._replace(per_row=False)
    return None


def _connected(
    nodes: list[Value],
    edges: dict[Value, list[Edge]],
    stages: dict[Value, int],
    repeated: set[Value],
    across: bool,
) -> list[list[Value]]:
    """Join the nodes of a stage that use one another, or read the same array in full."""
    leader: dict[Hashable, Hashable] = {}

    def find(member: Hashable) -> Hashable:
        while (above := leader.setdefault(member, member)) != member:
            leader[member] = member = leader[above]
        return member

    for node in nodes:
        for position, edge in enumerate(() if has_own_steps(node) else edges[node]):
            base = edge.base
            if base in repeated:
                continue
            if base in edges and base.op not in ALIASES and stages[base] == stages[node]:
                leader[find(base)] = find(node)
            elif base.size == _extent(node) > 1 and not reads_memory(node, position):
                leader[find((base, stages[node], None if across else node.origin))] = find(node)
    components: dict[Hashable, list[Value]] = collections.defaultdict(list)
    for node in nodes:
        components[find(node)].append(node)
    return list(components.values())


def _with_copies_along(components: list[list[Value]], graph: Graph) -> list[list[Value]]:
    """Let a result that only copies an input ride in the last kernel of its size.

    A loop's body has one for each state that is saved, and would pay a step for it each time.
    """

    def only_copies(component: list[Value]) -> bool:
        reads = (Edge.of(x.inputs[0]) for x in component if x.op == "copy" and not graph.users[x])
        return sum(x.base.op == "input" and x.keeps_order() for x in reads) == len(component)

    kernels = (x for x in components if not has_own_steps(x[0]) and not only_copies(x))
    hosts = {x[0].size: x for x in kernels if all(node.size == x[0].size for node in x)}
    rest = []
    for component in components:
        if only_copies(component) and component[0].size in hosts:
            hosts[component[0].size].extend(component)
        else:
            rest.append(component)
    return rest


def _by_rows(
    component: list[Value], edges: dict[Value, list[Edge]], places: dict[Value, _Place]
) -> list[Group]:
    """Make a kernel for each kind of row. What several of them need goes to the first."""
    groups: list[Group] = []
    by_rows: dict[Access | None, int] = {}
    by_size: dict[int, int] = {}
    for node in component:
        rows = places[node].rows
        if rows is not None and rows not in by_rows:
            by_rows[rows] = len(groups)
            by_size.setdefault(_extent(node), len(groups))
            groups.append(Group([], _extent(node), rows))
    first_user: dict[Value, int] = {}
    for node in reversed(component):
        index = by_rows.get(places[node].rows, first_user.get(node))
        if index is None:
            index = by_size.setdefault(_extent(node), len(groups))
            if index == len(groups):
                groups.append(Group([], _extent(node)))
        groups[index].nodes.append(node)
        for edge in edges[node]:
            first_user[edge.base] = min(first_user.get(edge.base, index), index)
    return [dataclasses.replace(group, nodes=group.nodes[::-1]) for group in groups]


def _within_limits(
    group: Group, edges: dict[Value, list[Edge]], held: set[Value]
) -> Iterator[Group]:
    nodes: dict[Value, None] = {}
    operands: set[Hashable] = set()
    cost = 0
    for node in group.nodes:
        if cost >= MOST_COST or len(operands) >= MOST_OPERANDS:
            yield dataclasses.replace(group, nodes=list(nodes))
            nodes, operands, cost = {}, set(), 0
        nodes[node] = None
        cost += node.cost
        operands.update(e for e in edges[node] if e.base not in nodes and e.base.op != "constant")
        if node in held or node.op == "reduce":
            operands.add(node)
    yield dataclasses.replace(group, nodes=list(nodes))
