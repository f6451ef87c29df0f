"""What an operator can reach beyond its arguments: the mode, random bits, and state to update."""

from __future__ import annotations

from minigluon import ir
from minigluon.base import Shape, int64
from minigluon.ir import Value


class Scope:
    """Gathers the effects of the operators that make up one graph.

    An operator receives it by declaring a keyword-only parameter `scope: Scope`.
    """

    def __init__(self, training: bool) -> None:
        self.training = training
        self.key = ir.placeholder((2,), int64)
        self.draws = 0
        self.updates: dict[Value, Value] = {}

    def random_bits(self, shape: Shape) -> Value:
        """Return fresh, uniform int32 bits. Fused and unfused runs get the same ones."""
        self.draws += 1
        return ir.random_bits(self.key, self.draws - 1, shape)

    def update(self, state: Value, contents: Value) -> None:
        """Write `contents` into the array that the argument `state` stands for."""
        assert state.type == contents.type
        array = next((x for x, latest in self.updates.items() if latest is state), state)
        self.updates[array] = ir.stop_gradient(contents)

    def latest(self, value: Value) -> Value:
        """Return what `value` holds after the updates so far."""
        return self.updates.get(value, value)
