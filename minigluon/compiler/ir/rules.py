"""The record that holds all the rules of one primitive. Each stands beside its builder."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from minigluon.compiler.ir.value import Value

Kind = Literal[
    "input",
    "generator",  # Each element follows from its position alone.
    "view",  # Index arithmetic on its input.
    "pointwise",  # Each element follows from the same element of each input.
    "reduction",
    "gather",
    "place",
    "library",  # A back end runs it as a step of its own.
    "marker",  # It returns its first input, and only steers differentiation.
    "call",  # It has several results. See `Results`.
    "result",  # One of those.
]
Rule = Callable[..., "Value"]


class Primitive(NamedTuple):
    """By custom, the rules call the node `y`, and the gradient that it receives `g`."""

    kind: Kind
    # The type rule: `rebuild(y, *inputs)` calls the builder, which refuses what does not fit.
    rebuild: Rule
    # The meaning: `numpy(y, *arrays)`. None if it holds a graph, is named, or is simplified away.
    numpy: Callable[..., object] | None = None
    # For each input `rule(g, y, *inputs)`, or None for zero; or what picks one for (y, position).
    grads: tuple[Rule | None, ...] | Callable[[Value, int], Rule | None] = ()
    cost: int = 0  # For each element, in additions. It decides what is worth computing twice.
    # What a named node `y` stands for, in plainer primitives. See named.py.
    decomposition: Callable[[Value], Value] | None = None


PRIMITIVES: dict[str, Primitive] = {}


def through_decomposition(*arguments: Value) -> Value:
    """Stands for a gradient rule, where a named node's decomposition is to be differentiated."""
    raise AssertionError("the backward pass looks for this rule, and does not call it")


def rule_for(node: Value, position: int) -> Rule | None:
    """Return the gradient rule for one input of `node`, or None if no gradient flows to it."""
    grads = PRIMITIVES[node.op].grads
    if callable(grads):
        return grads(node, position)
    return grads[position] if position < len(grads) else None
