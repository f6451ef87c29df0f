"""The length of a slice whose bounds are symbols, as in `x[position : position + 4]`."""

from __future__ import annotations

import numbers
from collections.abc import Hashable
from typing import Any

from minigluon.compiler.sizes import is_free
from minigluon.core.tracing.graph import Output


def distance(start: Output, stop: Output) -> int | None:
    """Return `stop - start` if the calls that made them show it, whatever the inputs hold."""
    (first, before), (second, after) = _as_sum(start), _as_sum(stop)
    return after - before if first == second else None


def _as_sum(output: Output) -> tuple[Hashable, int]:
    """Take apart an array plus an integer. Equal products, made twice, count as one array."""
    total = 0
    while output.node.op is not None and len(output.node.arguments) == 2:
        name = output.node.op.name.removeprefix("np.")
        left, right = output.node.arguments.values()
        if name == "add" and isinstance(right, Output):
            left, right = right, left
        if name == "multiply":
            return frozenset([left, right]), total
        if name not in ("add", "subtract"):
            break
        if not isinstance(left, Output) or not isinstance(right, numbers.Integral):
            break
        number: Any = right if is_free(right) else int(right)
        total += number if name == "add" else -number
        output = left
    return output, total
