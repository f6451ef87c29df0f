"""Following the results of comparisons, so that `x[x > 0]` is never read as positions 0 and 1.

In `nd` a comparison gives numbers, which look like any index array. So it is marked as a mask, and
stays one while it is only moved about or combined with other masks:

    keep = (x > 0) * (x < 9)  # A mask. `x[keep]` is refused.
    x[keep.astype("bool")]    # The chosen elements.
    x[keep.astype("int32")]   # Rows 0 and 1.

A graph serves inputs that are masks and inputs that are not. So each of its values has a
condition: the inputs that must all be masks for it to be one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from minigluon.base import MXNetIndexError, boolean, int32, int64
from minigluon.ir import Value, apply
from minigluon.ir.value import number_of
from minigluon.ops.scalars import Scalar


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BINARY_TESTS = _names(
    "equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or logical_xor"
)
_TESTS = _BINARY_TESTS | {f"broadcast_{name}" for name in _BINARY_TESTS}
_TESTS |= _names("logical_not contrib.isnan contrib.isinf contrib.isfinite")
# These give elements of their first array, or "any" and "all" of them.
_MOVING = _names(
    """_detach _subscript BlockGrad Cast Flatten Reshape SliceChannel SwapAxis broadcast_axis
    broadcast_like broadcast_to expand_dims identity max min moveaxis prod repeat reshape_like
    reverse slice slice_axis slice_like split_v2 squeeze take tile transpose"""
)
# These are "and", "or" and "not" on masks, or join them.
_COMBINING = _names(
    """add subtract multiply maximum minimum broadcast_add broadcast_sub broadcast_mul
    broadcast_maximum broadcast_minimum elemwise_add elemwise_sub elemwise_mul Concat stack"""
)


def refusal() -> MXNetIndexError:
    return MXNetIndexError(
        "indexing: the index comes from a comparison, whose 0s and 1s would be read as positions. "
        "Write x[m.astype('bool')] for a mask, or x[m.astype('int32')] for positions."
    )


class Flow(NamedTuple):
    """The conditions in a finished graph, each as the positions of some inputs."""

    results: tuple[tuple[int, ...] | None, ...]  # None for one that is never a mask.
    indices: tuple[tuple[int, ...], ...]  # Those of the arrays that stand inside `[]`.

    def of_results(self, given: Sequence[bool]) -> list[bool]:
        """Tell which results are masks, if the `given` inputs are. An index must be none."""
        is_mask = given.__getitem__
        for condition in self.indices:
            if all(map(is_mask, condition)):
                raise refusal()
        return [x is not None and all(map(is_mask, x)) for x in self.results]


class Masks:
    """The conditions of the values in a graph that is being built."""

    def __init__(self) -> None:
        self._conditions: dict[Value, frozenset[Value]] = {}
        self._indices: list[frozenset[Value]] = []

    def _condition(self, value: Value) -> frozenset[Value] | None:
        while value.op == "stop_gradient":
            value = value.inputs[0]
        if value.dtype == boolean or isinstance(value, Scalar):
            return None  # Bools need no mark.
        return frozenset([value]) if value.op == "input" else self._conditions.get(value)

    def note(self, name: str, arrays: Mapping[str, Value], result: Value) -> Value:
        """Follow one result of the operator `name`, and return it."""
        operands = list(arrays.values())
        if name in ("_subscript", "np._subscript"):
            self._note_indices(operands[1:])
        if name == "Cast" and result.dtype in (int32, int64):  # The way to ask for positions.
            return apply("copy", result) if result is operands[0] else result
        if name in _TESTS:
            sources = []
        elif name in _MOVING:
            sources = operands[:1]
        elif name in _COMBINING:
            sources = operands[1:] if name == "subtract" and _is_one(operands[0]) else operands
        else:
            return result
        conditions = [x for x in map(self._condition, sources) if x is not None]
        if len(conditions) == len(sources):
            self._conditions[result] = frozenset().union(*conditions)
        return result

    def _note_indices(self, indices: Sequence[Value]) -> None:
        for condition in map(self._condition, indices):
            if condition == frozenset():
                raise refusal()
            if condition is not None:
                self._indices.append(condition)

    def flow(self, inputs: Sequence[Value], results: Sequence[Value]) -> Flow:
        places = {value: at for at, value in enumerate(inputs)}

        def positions(condition: frozenset[Value] | None) -> tuple[int, ...] | None:
            if condition is None or not condition <= places.keys():
                return None
            return tuple(places[value] for value in condition)

        indices = tuple(x for x in map(positions, self._indices) if x is not None)
        return Flow(tuple(positions(self._condition(x)) for x in results), indices)


def _is_one(value: Value) -> bool:
    return isinstance(value, Scalar) and value.op == "constant" and bool(number_of(value) == 1)
