"""What a backward pass reaches, with a gradient or without one.

A loss operator such as `SoftmaxOutput` sends a gradient of its own, whatever arrives. So it acts
whenever the heads were computed from it, even where nothing arrives, as behind `BlockGrad` or
`argmax`. Only `stop_gradient`, which `detach` and `autograd.pause` leave, hides it.

>>> from minigluon.compiler import ir
>>> from minigluon.base import float32
>>> x = ir.placeholder((2,), float32)
>>> loss = ir.loss(-x)
>>> loss in reached([ir.zero_gradient(loss)]), loss in reached([ir.stop_gradient(loss)])
(True, False)
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from minigluon.base import FLOATS
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.graph import with_bodies
from minigluon.compiler.ir.loop import Loop
from minigluon.compiler.ir.markers import gradient_inputs


def reached(heads: Iterable[Value]) -> set[Value]:
    """Return the values that a backward pass from `heads` visits."""
    found: set[Value] = set()
    pending = list(heads)
    while pending:
        value = pending.pop()
        if value not in found:
            found.add(value)
            pending.extend(_next_behind(value))
    return found


def _next_behind(value: Value) -> Sequence[Value]:
    if value.op == "stop_gradient":
        return ()
    if value.op in ("custom_gradient", "joint_gradient"):
        return gradient_inputs(value)
    if value.op == "item":
        (node,) = value.inputs
        inside = _reached_in_body(value)
        return [outer for own, outer in zip(node.attrs.inputs, node.inputs) if own in inside]
    return value.inputs


def _reached_in_body(item: Value) -> set[Value]:
    """Return the values of a loop's body that are reached from one of its results, in any step."""
    loop: Loop = item.inputs[0].attrs
    found = reached([item.attrs.value])
    while earlier := {new for old, new in zip(loop.carries, loop.nexts) if old in found} - found:
        found |= reached(earlier)
    return found


def holds_loss(nodes: Iterable[Value]) -> bool:
    """Tell whether one of `nodes` is the result of a loss operator, or a loop with one inside."""
    return any(node.op == "loss" for node in with_bodies(nodes))


def losses_behind(heads: Iterable[Value]) -> set[Value]:
    """Return the reached results of loss operators. A loop's results stand for those inside it."""
    return set(filter(_stands_for_a_loss, reached(heads)))


def _stands_for_a_loss(value: Value) -> bool:
    if value.op == "item":
        return value.dtype in FLOATS and any(map(_stands_for_a_loss, _reached_in_body(value)))
    return value.op == "loss"
