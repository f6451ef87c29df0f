"""Following the results of comparisons, so that `x[x > 0]` is never read as positions 0 and 1.

In `nd` a comparison gives numbers, which look like any index array. So it is marked as a mask, and
stays one while it is only moved about or combined with other masks:

    keep = (x > 0) * (x < 9)  # A mask. `x[keep]` is refused.
    x[keep.astype("bool")]    # The chosen elements.
    x[keep.astype("int32")]   # Rows 0 and 1.

Each operator says as `mask` what it does to one. With no rule, its result is no mask.

    makes      It compares or tests.
    moves      It gives elements of its first array, or "any" or "all" of them.
    converts   It moves, but a cast to int32 or int64 is the way to ask for positions.
    indexes    It moves, and refuses a mask among its other arrays.
    assigns    It indexes, but its second array is the value to write.
    combines   It is "and" or "or" on masks, or joins them.
    subtracts  It combines, and `1 - mask` is "not".
    bits       It is `&`, `|` or `^`. It makes one, but integers with a number stay what they were.
    chooses    It combines its arrays after the first.

A graph serves inputs that are masks and inputs that are not. So each of its values has a
condition: the inputs that must all be masks for it to be one. The body of a loop or a branch is
such a graph too, and the graph around it applies its conditions to what goes in.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from minigluon.base import INTEGERS, MXNetIndexError, boolean, int32, int64
from minigluon.compiler.ir import Value, apply
from minigluon.compiler.ir.value import holds_number
from minigluon.ops.record import MaskRule
from minigluon.ops.scalars import Scalar

Condition = frozenset[Value] | None  # None for a value that is never a mask.


def refusal() -> MXNetIndexError:
    return MXNetIndexError(
        "indexing: the index comes from a comparison, whose 0s and 1s would be read as positions. "
        "Write x[m.astype('bool')] for a mask, or x[m.astype('int32')] for positions."
    )


class Flow(NamedTuple):
    """The conditions in a finished graph, each as the positions of some inputs."""

    results: tuple[frozenset[int] | None, ...]  # None for one that is never a mask.
    indices: tuple[frozenset[int], ...]  # Those of the arrays that stand inside `[]`.

    def of_results(self, masks: Set[int]) -> list[bool]:
        """Tell which results are masks, given the positions of the inputs that are."""
        for condition in self.indices:
            if condition <= masks:
                raise refusal()
        return [condition is not None and condition <= masks for condition in self.results]


class Masks:
    """The conditions of the values in a graph that is being built."""

    def __init__(self) -> None:
        self._conditions: dict[Value, frozenset[Value]] = {}
        self._indices: list[frozenset[Value]] = []

    def _condition(self, value: Value) -> Condition:
        while value.op == "stop_gradient":
            value = value.inputs[0]
        if value.dtype == boolean or isinstance(value, Scalar):
            return None  # Bools need no mark.
        return frozenset([value]) if value.op == "input" else self._conditions.get(value)

    def note(self, rule: MaskRule, arrays: Mapping[str, Value], result: Value) -> Value:
        """Follow one result of an operator, and return it."""
        operands = list(arrays.values())
        if rule in ("indexes", "assigns"):
            for index in operands[1 if rule == "indexes" else 2 :]:
                self._note_index(self._condition(index))
        if rule == "converts" and result.dtype in (int32, int64):
            return apply("copy", result) if result is operands[0] else result
        if rule == "makes":
            sources = []
        elif rule == "bits":
            sources = [x for x in operands if not isinstance(x, Scalar)]
            if len(sources) > 1 or result.dtype not in INTEGERS:
                sources = []
        elif rule in ("moves", "converts", "indexes", "assigns"):
            sources = operands[:1]
        elif rule == "chooses" or (rule == "subtracts" and _is_one(operands[0])):
            sources = operands[1:]
        else:
            sources = operands
        return self.joined(result, sources)

    def joined(self, result: Value, sources: Sequence[Value]) -> Value:
        """Return `result`, which is a mask if all of `sources` are."""
        self._mark([result], [_all_of(map(self._condition, sources))])
        return result

    def _mark(self, values: Sequence[Value], conditions: Sequence[Condition]) -> None:
        for value, condition in zip(values, conditions):
            if condition is not None:
                self._conditions[value] = condition

    def _note_index(self, condition: Condition) -> None:
        if condition == frozenset():
            raise refusal()
        if condition is not None:
            self._indices.append(condition)

    def _through(self, body: Flow, given: Sequence[Condition]) -> list[Condition]:
        """Return the conditions of a body's results, from those of its inputs."""
        for index in body.indices:
            self._note_index(_all_of(given[at] for at in index))
        return [None if x is None else _all_of(given[at] for at in x) for x in body.results]

    def note_call(self, body: Flow, inputs: Sequence[Value], results: Sequence[Value]) -> None:
        """Follow a body that runs once."""
        self._mark(results, self._through(body, list(map(self._condition, inputs))))

    def note_loop(
        self,
        body: Flow,
        inputs: Sequence[Value],
        results: Sequence[Value],
        states: slice,
        length: int,
    ) -> None:
        """Follow a body whose last results are the next step's `inputs[states]`.

        A state may become a mask in a later step, so this goes on until a step brings nothing new.
        """
        given = list(map(self._condition, inputs))
        steps: list[list[Condition]] = []
        outputs = len(results) - len(given[states])
        while not steps or len(steps) < length:
            step = self._through(body, given)
            if step in steps:
                break
            steps.append(step)
            given[states] = step[outputs:]
        stacked = [_all_of(column) for column in zip(*steps)]
        self._mark(results, stacked[:outputs] + step[outputs:])

    def flow(self, inputs: Sequence[Value], results: Sequence[Value]) -> Flow:
        places = {value: at for at, value in enumerate(inputs)}

        def positions(condition: Condition) -> frozenset[int] | None:
            if condition is None or not condition <= places.keys():
                return None
            return frozenset(places[value] for value in condition)

        indices = tuple(x for x in map(positions, self._indices) if x is not None)
        return Flow(tuple(positions(self._condition(x)) for x in results), indices)


def _all_of(conditions: Iterable[Condition]) -> Condition:
    inputs: frozenset[Value] = frozenset()
    for condition in conditions:
        if condition is None:
            return None
        inputs |= condition
    return inputs


def _is_one(value: Value) -> bool:
    return isinstance(value, Scalar) and value.op == "constant" and holds_number(value, 1)
