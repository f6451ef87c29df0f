"""The maximum of each segment of a matrix's rows, as a named node.

Its decomposition sorts each column by value and then, stably, by segment. A segment's maximum is
then its last element:

    values    5 1 7 3          sorted    3 7 | 1 5
    segments  1 1 0 0          maxima      7     5
"""

from __future__ import annotations

from minigluon.base import int64
from minigluon.compiler.ir.primitives import argsort, cumsum, gather, scatter_add
from minigluon.compiler.ir.rules import PRIMITIVES, Primitive
from minigluon.compiler.ir.value import Value, constant, where
from minigluon.compiler.ir.views import reshape


def scatter_max(rows: Value, ids: Value, length: int) -> Value:
    """Return `length` rows: each the maximum of the `rows` with its number in `ids`, or else 0.

    NaN spreads. The caller checks that `ids` is in range. There is no gradient.
    """
    return Value("scatter_max", (rows, ids), (length, rows.shape[1]), rows.dtype)


def _last_when_sorted(y: Value) -> Value:
    rows, ids = y.inputs
    if not rows.size:
        return constant(0, y.dtype, y.shape)
    ids = reshape(ids, (ids.size, 1))
    by_value = argsort(rows, 0)
    by_segment = argsort(gather(ids, by_value, 0), 0)
    sizes = scatter_add(constant(1, int64, ids.shape), ids, 0, y.shape[0])
    last = gather(by_segment, cumsum(sizes, 0) - 1, 0)
    return where(sizes > 0, gather(rows, gather(by_value, last, 0), 0), 0)


PRIMITIVES["scatter_max"] = Primitive(
    "library",
    rebuild=lambda y, rows, ids: scatter_max(rows, ids, y.shape[0]),
    decomposition=_last_when_sorted,
)
