"""Running a graph that has sparse arrays: one operator at a time, since kernels are dense."""

from __future__ import annotations

from typing import Any

from minigluon.core.backward import entries_behind, walk
from minigluon.core.internals import place_of
from minigluon.core.ndarray import NDArray
from minigluon.core.tape import stop_guarding
from minigluon.core.tracing.active import untraced
from minigluon.core.tracing.graph import Output
from minigluon.core.tracing.replay import replay
from minigluon.ops import precision
from minigluon.symbol.executors.bound_arrays import in_modes, write
from minigluon.symbol.executors.executor import Executor


class SparseExecutor(Executor):
    _recorded: list[NDArray] | None = None  # The outputs of the last pass, if it was recorded.

    def _values(self, training: bool, recording: bool) -> dict[Output, Any]:
        self._recorded = None
        arrays = [array.as_in_context(self._ctx).detach() for array in self._arrays]
        if recording:
            for at, grad in self._targets.items():
                arrays[at]._mark(grad, self._requests[at], "bind")
        inputs = {Output(x, 0): arrays[at] for x, at in zip(self._variables, self._places)}
        with (
            untraced(),
            in_modes(training, recording),
            precision.following(self._policy),
            self._ctx,
        ):
            values = replay(self._nodes, inputs, self._sizes)
        self._recorded = [values[head] for head in self._symbol._heads] if recording else None
        return values

    def _first_outputs(self) -> list[NDArray]:
        values = self._values(False, False)
        with in_modes():
            return [values[head].copy() for head in self._symbol._heads]

    def _forward(self) -> list[NDArray]:
        values = self._values(self._training, self._training and bool(self._targets))
        for output, head in zip(self.outputs, self._symbol._heads):
            write(output, values[head])
        return [values[x] for _, x in self._watched]

    def _backward(self, heads: list[NDArray]) -> None:
        if self._recorded is None:
            self._values(self._training, True)
        pairs = [pair for pair in zip(self._recorded or (), heads) if place_of(pair[0]) is not None]
        outputs = [output for output, _ in pairs]
        for at, grad in self._targets.items():
            if self._requests[at] == "write":  # The walk may not reach it.
                write(grad, 0)
        # The graph stays for another backward pass, but an update must not copy a table for it.
        walk(outputs, [head for _, head in pairs], True, self._training)
        stop_guarding(entries_behind(outputs))
