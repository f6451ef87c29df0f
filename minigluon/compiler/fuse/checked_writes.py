"""Keeping a write with a bad index from changing its array, where a failed check stops nothing.

On the CPU a plan ends at the check, before the write. A GPU runs on, so the write gets the check's
outcome as its condition:

>>> def write_row(x, row, i):
...     shift = ir.require(i * 3, i < 4, "no such row")
...     return ir.overwrite(x, [slice(1)], row, shift)
>>> print(with_writes_checked(Graph.of(write_row, (4, 3), (1, 3), (), dtype=int32)))
graph(x0: int32[4, 3], x1: int32[1, 3], x2: int32[]):
    v0: int32[] = mul(x2, 3)
    v1: bool[] = lt(x2, 4)
    v2: int32[] = require(v0, v1, complaint='no such row', error=MXNetIndexError)
    v3: int64[] = cast(v2)
    v4: int64[1, 3] = broadcast(v3)
    v5: bool[1, 3] = broadcast(v1)
    v6: int32[4, 3] = overwrite(x0, x1, v4, v5, region=((0, 1), (0, 1)), box=(1, 3))
    return v6
"""

from __future__ import annotations

import functools
import operator

from minigluon.base import boolean, int32
from minigluon.compiler import ir
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.graph import rewritten


def with_writes_checked(graph: Graph) -> Graph:
    """Return a graph in which a write does nothing at all if any of its indices is out of range."""
    shifted = {node for node in graph.nodes if node.op == "overwrite" and len(node.inputs) == 3}
    return rewritten(graph, shifted, _checked)


def _checked(write: Value) -> Value:
    whole, piece, shift = write.inputs
    outcomes = [_holds_everywhere(check.inputs[1]) for check in _nearest_checks(shift)]
    if not outcomes:
        return write
    condition = functools.reduce(operator.and_, outcomes)
    return write.on([whole, piece, shift, ir.broadcast_to(condition, piece.shape)])


def _nearest_checks(shift: Value) -> list[Value]:
    """Return the checks of the indices that `shift` is made of, and none of what lies behind."""
    found, pending = {shift}, [shift]
    while pending:
        value = pending.pop()
        if value.op != "require":
            pending += set(value.inputs) - found
            found.update(value.inputs)
    return sorted((x for x in found if x.op == "require"), key=lambda x: x.serial)


def _holds_everywhere(condition: Value) -> Value:
    if condition.size > 1:
        least = ir.reduce("min", ir.cast(condition, int32), range(condition.ndim))
        condition = ir.cast(least, boolean)
    return ir.reshape(condition, ())
