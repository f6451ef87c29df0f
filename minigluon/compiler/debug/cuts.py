"""Why values go through memory between a plan's steps. It is worked out only for `explain`."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator
from typing import NamedTuple

from minigluon.compiler.fuse.edges import ALIASES, Edge, is_row_reduction, reads_memory
from minigluon.compiler.fuse.kernel import origins_of
from minigluon.compiler.fuse.layout import Options, grouped
from minigluon.compiler.fuse.plan import Kernel, LibraryCall, Plan
from minigluon.compiler.fuse.segment import Group
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.simplify import simplify
from minigluon.support.config import settings

# The planner adds copies and fills of its own, which must not be taken for a group that computes.
_MOVES = {"position", "unravel", "scalar", "load", "store"}
_CALLED = {
    "matmul": "a matrix product",
    "scatter_add": "a scatter",
    "convolution": "a convolution",
    "convolution_data": "a convolution",
    "convolution_weight": "a convolution",
    "fold": "a sum of overlapping windows",
    "cumsum": "a running sum",
    "argsort": "a sort",
}


class Cut(NamedTuple):
    """A step reads from memory what the earlier step at `position` wrote, for this `reason`."""

    position: int
    reason: str


def cuts_of(graph: Graph, updates: int, plan: Plan, options: Options) -> list[list[Cut]]:
    """Return the cuts before each of the leaves of `plan`, which was made from `graph`."""
    waiting: dict[tuple[object, ...], list[int]] = collections.defaultdict(list)
    for position, step in enumerate(plan.leaves):
        size = step.node.size if isinstance(step, LibraryCall) else math.prod(step.sizes)
        copies = isinstance(step, Kernel) and all(x.op in _MOVES for x in step.instructions)
        waiting[(isinstance(step, LibraryCall), copies, size, *step.origins)].append(position)
    found: list[dict[Cut, None]] = [{} for _ in plan.leaves]

    def visit(graph: Graph, results: int, options: Options) -> list[int]:
        """Segment as the planner did, and return the positions of the groups' steps."""
        graph, _, groups = grouped(graph, results, options)
        home: dict[Value, tuple[Group, int]] = {}
        positions: list[int] = []
        for group in groups:
            first = group.nodes[0]
            if first.op == "loop":
                body = simplify(first.attrs.body_for(graph.users[first])[0])
                own = visit(body, len(body.outputs), options._replace(saved=0))
            else:
                call = first.kind == "library"
                rest = first.size if call else group.size, *origins_of(group.nodes)
                moves = all(node.op == "copy" for node in group.nodes)
                alike = (moves and waiting[(call, True, *rest)]) or waiting[(call, False, *rest)]
                own = [alike.pop(0)] if alike else []
            if not own:
                continue
            for node, operand, edge, source in _reads(group):
                if source in home:
                    earlier, position = home[source]
                    reason = _reason(node, operand, edge, earlier, group)
                    found[own[0]][Cut(position, reason)] = None
            home.update(dict.fromkeys(group.nodes, (group, own[-1])))
            positions += own
        return positions

    visit(graph, len(graph.outputs) - updates, options)
    return [sorted(cuts) for cuts in found]


def _reads(group: Group) -> Iterator[tuple[Value, int, Edge, Value]]:
    """Yield each node, an operand's position and edge, and a node elsewhere that computes it."""
    own = set(group.nodes)
    for node in group.nodes:
        for position, edge in enumerate(map(Edge.of, node.inputs)):
            pending = [edge.base]
            for source in pending:
                if source.op in ALIASES:
                    pending += (Edge.of(value).base for value in source.inputs)
                elif source not in own:
                    yield node, position, edge, source


def _reason(node: Value, position: int, edge: Edge, earlier: Group, group: Group) -> str:
    base = edge.base
    if base.kind == "library":
        return f"{_CALLED.get(base.op, base.op)} is a library call, which writes to memory"
    if node.kind == "library":
        return f"{_CALLED.get(node.op, node.op)} is a library call, which reads from memory"
    if node.op == "loop" or base.op == "item":
        return "a loop or branch has steps of its own"
    if not settings.fuses and base.origin != node.origin:
        return "fusion across operators is switched off"
    if base.op == "place":
        return "joining or padding gathers its pieces in memory"
    if reads_memory(node, position):
        return "a lookup needs its whole table"
    if base.op == "reduce" and not is_row_reduction(base):
        return "a reduction over columns or long rows is ready only when its kernel ends"
    if not edge.keeps_order() and edge.access() != earlier.rows:
        views = dict.fromkeys(view.op for view in edge.views if view.op != "reshape")
        return f"the value is read in another order than it is made ({', '.join(views)})"
    if earlier.rows != group.rows and earlier.rows and (group.rows or node.op == "reduce"):
        return "the two kernels reduce different rows"
    if earlier.stage == group.stage:
        return "one kernel would pass the limit on operands or on work"
    return "its reader has to wait for other steps too"
