"""What the fusion passes need to know of an edge: its views, and whether it must be cut."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from minigluon.base import HALVES, Shape, float32
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.convolution import CONVOLUTIONS
from minigluon.compiler.sizes import current_example, decided, equal

ALIASES = frozenset({"place", "item"})  # Their inputs write them, so they need no step.

_SMALL = 1 << 15  # Elements that one thread gets through before a second would be of use.
_CALLED = {
    "matmul": "a matrix product",
    "scatter_add": "a scatter",
    "scatter_max": "a scatter",
    "fold": "a sum of overlapping windows",
    "cumsum": "a running sum",
    "argsort": "a sort",
    "top": "a selection",
    "attention": "attention",
    "attention_gradient": "the gradient of attention",
    **dict.fromkeys(CONVOLUTIONS, "a convolution"),
}


class Edge(NamedTuple):
    """An operand, as the value that is computed or stored, and the views on top of it."""

    base: Value
    views: tuple[Value, ...]

    @staticmethod
    def of(value: Value) -> Edge:
        if value.kind != "view":
            return Edge(value, ())
        views = []
        while value.kind == "view":
            views.append(value)
            value = value.inputs[0]
        return Edge(value, tuple(reversed(views)))

    def access(self, of_base: Access | None = None) -> Access:
        """Return where the operand lies, given where its base does (by default, row-major)."""
        access = Access.dense(self.base.size) if of_base is None else of_base
        for view in self.views:
            access = access.viewed(view)
        return access

    def on(self, base: Value) -> Value:
        """Return the same views of another base, which may have another dtype."""
        for view in self.views:
            base = Value(view.op, (base,), view.shape, base.dtype, view.attrs, view.origin)
        return base

    def narrowed(self) -> Edge:
        """Return the 16-bit float that this operand only widens, or else the operand itself.

        A kernel reads that, and widens it again, rather than have twice the bytes stored for it.
        """
        base = self.base
        if base.op != "cast" or base.dtype != float32 or base.inputs[0].dtype not in HALVES:
            return self
        below = Edge.of(base.inputs[0])
        return Edge(below.base, below.views + self.views)

    def keeps_order(self) -> bool:
        return all(view.op == "reshape" for view in self.views)


def rows_of(reduction: Value) -> Access:
    """Return the map from each element of a reduction's input to the result that it goes into.

    Reductions with equal maps work on the same rows, whatever their shapes.
    """
    between = _rows_between if current_example() else _cached_rows_between  # A hash fixes sizes.
    return between(reduction.inputs[0].shape, reduction.shape)


def _rows_between(shape: Shape, reduced: Shape) -> Access:
    return Access.dense(math.prod(reduced)).broadcast(reduced, shape)


_cached_rows_between = functools.lru_cache(maxsize=256)(_rows_between)


def _gathers_partials(reduction: Value) -> bool:
    """Tell whether a reduction is better done in chunks that are added up at the end.

    That suits column sums and a few long rows. It fits into a kernel with any rows, but the result
    is ready only afterwards. Other reductions go row by row, and their results can be used at once.
    """
    factors, total = rows_of(reduction).factors, reduction.inputs[0].size
    if factors[0][1] == 0 and factors[-1][1] != 0:
        return decided(_suits_columns, total, reduction.size)
    return reduction.size < 4 and total > _SMALL


def _suits_columns(total: int, columns: int) -> bool:
    return total <= _SMALL or total // columns >= 64


def is_row_reduction(node: Value) -> bool:
    return node.op == "reduce" and not _gathers_partials(node)


def is_column_reduction(node: Value) -> bool:
    return node.op == "reduce" and _gathers_partials(node)


def has_own_steps(node: Value) -> bool:
    """Tell whether `node` is a library call or a loop, which no kernel holds."""
    return node.kind in ("library", "call")


def reads_memory(node: Value, position: int) -> bool:
    """Tell whether `node` needs its operand at `position` whole, rather than element by element."""
    return has_own_steps(node) or (node.op in ("gather", "random") and position == 0)


def reason_to_cut(
    node: Value, position: int, edge: Edge, rows: Access | None, across_operators: bool
) -> str | None:
    """Say why `node` cannot share a kernel with its operand at `position`, if it cannot.

    `rows` are given where the operand's base has one value for each row of a reduction.
    """
    base = edge.base
    if "overwrite" in (node.op, base.op):
        return "a write to a part of an array is a step of its own"
    if base.kind == "library":
        return f"{_CALLED.get(base.op, base.op)} is a library call, which writes to memory"
    if node.kind == "library":
        return f"{_CALLED.get(node.op, node.op)} is a library call, which reads from memory"
    if node.op in ("loop", "item") or base.op == "item":
        return "a loop or branch has steps of its own"
    if not across_operators and base.origin != node.origin:
        return "fusion across operators is switched off"
    if "place" in (node.op, base.op):
        return "joining or padding gathers its pieces in memory"
    if reads_memory(node, position):
        return "a lookup needs its whole table"
    if is_column_reduction(base):
        return "a reduction over columns or long rows is ready only when its kernel ends"
    if edge.keeps_order() or (rows is not None and equal(edge.access(), rows)):
        return None
    views = dict.fromkeys(view.op for view in edge.views if view.op != "reshape")
    return f"the value is read in another order than it is made ({', '.join(views)})"
