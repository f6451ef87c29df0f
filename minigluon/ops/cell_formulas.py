"""One step of an LSTM and of a GRU, for the `RNN` operator and for the cells.

The operands are values, arrays or symbols. Graphs name their nodes as they are made, so the order
of the operations here shows in exported files.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Operations(NamedTuple):
    """How a caller computes the parts of a step. Each function also gets the part's name."""

    sigmoid: Callable[[Any, str], Any]
    tanh: Callable[[Any, str], Any]
    add: Callable[[Any, Any, str], Any] = lambda a, b, part: a + b
    multiply: Callable[[Any, Any, str], Any] = lambda a, b, part: a * b


def lstm(gates: Iterable[Any], cell: Any, do: Operations) -> list[Any]:
    """Return the next h and c, given the four parts of W x + b + U h + d."""
    enter, forget, new, leave = gates
    kept = do.sigmoid(forget, "f") * cell
    cell = do.add(kept, do.sigmoid(enter, "i") * do.tanh(new, "c"), "state")
    return [do.multiply(do.sigmoid(leave, "o"), do.tanh(cell, ""), "out"), cell]


def gru(update: Any, reset: Any, new_x: Any, new_h: Any, hidden: Any, do: Operations) -> Any:
    """Return the next h, given the two gates and the last parts of W x + b and of U h + d."""
    new = do.tanh(new_x + reset * new_h, "_h_act")
    return do.add((1 - update) * new, update * hidden, "out")
