"""Running a graph that has sparse arrays: one operator at a time, since kernels are dense."""

from __future__ import annotations

from typing import Any

from minigluon.core.ndarray import NDArray
from minigluon.core.tracing.active import untraced
from minigluon.core.tracing.graph import Output
from minigluon.core.tracing.replay import replay
from minigluon.ops import precision
from minigluon.symbol.executors.bound_arrays import in_modes, write
from minigluon.symbol.executors.executor import Executor


class SparseExecutor(Executor):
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
        if recording:
            self._recorded = [values[head] for head in self._symbol._heads]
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
        for at, grad in self._targets.items():
            if self._requests[at] == "write":  # The walk may not reach it.
                write(grad, 0)
        self._walk(heads)
        self._keep(self._recorded or [])
