"""What a call does after its program has run: it builds the results, and repeats the writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.base import Untraceable
from minigluon.compiler.sizes import Example, current_example
from minigluon.core.methods import Array
from minigluon.core.ndarray import NDArray
from minigluon.core.tracing.state.ledger import Change, Ledger
from minigluon.core.tracing.state.places import CONTENTS, END, MISSING, Place
from minigluon.core.tracing.state.rebuilding import Call, Maker, Recipes, constant, may_hold_symbols
from minigluon.core.tracing.trace import Trace
from minigluon.core.tracing.tracer import Tracer, is_untyped


class Outcome:
    """`results` are the symbols that the traced code returned, and `kept` those it only stored."""

    def __init__(self, trace: Trace, ledger: Ledger, result: Any, changes: list[Change]) -> None:
        recipes = _Recipes(trace, ledger, ledger.needs_arguments(changes))
        self._make_result = recipes.describe(result)
        count, recipes.is_result = len(recipes.arrays), False
        self.writes: list[tuple[Place, Maker]] = []
        for place, value in changes:
            is_many = place.access is CONTENTS or place.access is END
            make = recipes.describe_each(value) if is_many else recipes.describe(value)
            self.writes.append((place, make))
        self.is_one_array = isinstance(result, Array) and count == 1 and not result._numpy
        if recipes.is_number(result):
            self.is_one_array = False
        trace.outputs = [trace.symbol_for(array)._output for array in recipes.arrays[:count]]
        trace.kept = [trace.symbol_for(array)._output for array in recipes.arrays[count:]]

    def finish(self, things: Sequence[Any], arrays: Sequence[Any], sizes: Example | None) -> Any:
        """Return a call's result, given what its guards found and what its program returned."""
        call = Call(things, arrays, {}, () if sizes is None else sizes.values)
        result = self._make_result(call)
        for (holder, access, key), make in self.writes:
            access.put(things[holder], key, make(call))
        return result


class _Recipes(Recipes):
    """What was there before the trace is not built again."""

    def __init__(self, trace: Trace, ledger: Ledger, has_arguments: bool) -> None:
        super().__init__()
        self.is_result = True  # The arrays in a result are always new ones.
        self._trace, self._ledger, self._has_arguments = trace, ledger, has_arguments

    def existing(self, value: Any) -> Maker | None:
        for traced, imperative in self._trace.namespaces:
            if value is traced:
                return constant(imperative)
        if value is MISSING:
            return constant(value)
        if isinstance(value, Array) and self.is_result:
            return None
        if self._trace.is_made_here(value):
            return self.earlier(value)
        position = self._ledger.position_of(value)
        if position is None:
            return self._unseen_array(value) if isinstance(value, Array) else None
        if position in self._ledger.given:
            return constant(value)
        if position in self._ledger.in_arguments and not self._has_arguments:
            return None
        return lambda call: call.things[position]

    def is_number(self, value: Any) -> bool:
        return isinstance(value, Tracer) and value._heads[0] in self._trace.numbers

    def describe(self, value: Any) -> Maker:
        make = super().describe(value)
        return (lambda call: make(call).asscalar()) if self.is_number(value) else make

    def _unseen_array(self, array: Array) -> Maker | None:
        if isinstance(array, NDArray) or is_untyped(array):
            return constant(array)
        values = self._trace.expansion.values
        if not isinstance(array, Tracer) or not all(head in values for head in array._heads):
            raise Untraceable("it keeps a value that exists only inside a part of the trace")
        return self.earlier(array)

    def opaque(self, value: Any) -> Maker:
        if may_hold_symbols(value):
            raise Untraceable(
                f"it returns or keeps a {type(value).__name__}, which a replay cannot make"
            )
        if hasattr(type(value), "_bookkeeping") and current_example() is not None:
            raise Untraceable("it keeps a block that it made, which may hold a free number")
        return constant(value)
