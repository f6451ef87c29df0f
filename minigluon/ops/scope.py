"""What an operator can reach beyond its arguments: the mode, random bits, and state to update."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from minigluon.base import Shape, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops import precision
from minigluon.ops.masks import Masks


class OpenMap(NamedTuple):
    """The batch of each stand-in for an example, and the scope's earlier fields: see `mapping`."""

    batches: dict[Value, Value]
    key: Value
    draws: int
    runs: dict[Hashable, Value]


class Scope:
    """Gathers the effects of the operators that make up one graph.

    An operator receives it by declaring a keyword-only parameter `scope: Scope`.
    """

    def __init__(self, training: bool, finite: str = "") -> None:
        self.training = training
        self.finite = finite  # What each result is checked for, if anything: see `ir.finite`.
        self.policy = precision.current.policy
        self.key = ir.placeholder((2,), int64)
        self.draws = 0
        self.masks = Masks()
        self.updates: dict[Value, Value] = {}
        # For each body that may be skipped, such as a branch, how often it ran: an int32[1].
        self.runs: dict[Hashable, Value] = {}
        self.open_maps: list[OpenMap] = []

    def random_bits(self, shape: Shape) -> Value:
        """Return fresh, uniform int32 bits. Fused and unfused runs get the same ones."""
        return ir.random_bits(self.key, self.next_draw(), shape)

    def next_draw(self) -> int:
        """Return the number of a draw that nothing else uses."""
        self.draws += 1
        return self.draws - 1

    def update(self, state: Value, contents: Value) -> None:
        """Write `contents` into the array that the argument `state` stands for."""
        assert state.type == contents.type
        array = next((x for x, latest in self.updates.items() if latest is state), state)
        self.updates[array] = ir.stop_gradient(contents)

    def latest(self, value: Value) -> Value:
        """Return what `value` holds after the updates so far."""
        return self.updates.get(value, value)

    def keys_for_steps(self, steps: int, draws: int) -> list[Value]:
        """Return the (steps, 2) keys of a body that makes `draws` draws in each step, if any.

        They give the numbers that the steps would draw if they were written out.
        """
        if not draws:
            return []
        seed, offset = (ir.slices(self.key, [slice(i, i + 1)]) for i in (0, 1))
        word = ir.iota(2 * steps)  # One axis, so that no layout can part a seed from its offset.
        keys = ir.where(word & 1, offset + self.draws + word / 2 * draws, seed)
        self.draws += steps * draws
        return [ir.reshape(keys, (steps, 2))]
