"""Running a program whose parameters seldom change, with the work on them done once.

That work is of two kinds. Values that depend on parameters alone, such as a norm's scale, come from
a program of their own (`fuse.hoisting`). And the CPU's routines keep their packed weights
(`backend/cpu/memos.h`). A `Watch` holds both until a parameter is written. Results have the same
bits whether that work was kept or has just been done.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.backend.watching import Watch
from minigluon.compiler.fuse.hoisting import hoist
from minigluon.compiler.ir import Graph
from minigluon.compiler.ir.views import beneath_views
from minigluon.compiler.runtime.program import Program
from minigluon.compiler.sizes import Example

_LEAST_WEIGHT = 8192  # Elements, below which packing costs less than looking for a memo.
_CALLS_THAT_REPAY = 16  # Making a memo costs as much as packing several times.


class Setup:
    """The work on parameters. All sizes of a program share it."""

    def __init__(
        self, program: Program | None, sources: list[int], weights: list[int], inputs: int
    ) -> None:
        self.program, self._sources, self._weights = program, sources, weights
        self._watched = sorted({*sources, *(at for at in weights if at < inputs)})
        self._watch: Watch | None = None
        self._calls, self._patience = 0, 1  # Under that watch; and after how many to make memos.

    def results_for(self, arrays: Sequence[Buffer]) -> list[Buffer]:
        watch, watched = self._watch, [arrays[at] for at in self._watched]
        results = watch.kept if watch else None
        if watch is None or results is None or not all(map(operator.is_, watched, watch.arrays)):
            return self._start_again(arrays, watched)
        self._calls += 1
        if self._calls >= self._patience and self._weights and not watch.is_pinned:
            weights = map([*arrays, *results].__getitem__, self._weights)
            watch.pin([x for x in weights if type(x) is np.ndarray and x.flags.c_contiguous])
        return results

    def _start_again(self, arrays: Sequence[Buffer], watched: list[Buffer]) -> list[Buffer]:
        if self._patience <= self._calls < self._patience + _CALLS_THAT_REPAY:
            self._patience *= 2
        watch = Watch(watched, self._watch)
        results = self.program.run([arrays[at] for at in self._sources]) if self.program else []
        watch.keep(results)
        self._watch, self._calls = watch, 0
        return results


class Prediction:
    """It runs as the program that it is made `of` would. `rest` is what runs in every call."""

    def __init__(self, setup: Setup, rest: Program) -> None:
        self.setup, self.rest = setup, rest

    @staticmethod
    def of(program: Program, parameters: Sequence[int]) -> Prediction | None:
        """Return None if no work on the inputs at `parameters` is worth keeping."""
        graph, inputs = program.graph, len(program.graph.inputs)
        setup, sources = None, []
        if hoisted := hoist(graph, parameters):
            setup, sources = Program(hoisted.setup, program.ctx), hoisted.sources
            graph = hoisted.rest
        weights = []
        if program.ctx.device.is_host:
            weights = _weights_among(graph, [*parameters, *range(inputs, len(graph.inputs))])
        if setup is None and not weights:
            return None
        rest = Program(graph, program.ctx, program.updates)
        return Prediction(Setup(setup, sources, weights, inputs), rest)

    def at(self, sizes: Example) -> Prediction:
        return Prediction(self.setup, self.rest.at(sizes))

    def run(self, arrays: Sequence[Buffer], into: Sequence[Buffer | None] = ()) -> list[Buffer]:
        return self.rest.run([*arrays, *self.setup.results_for(arrays)], into)


def _weights_among(graph: Graph, positions: list[int]) -> list[int]:
    """Return the `positions` of the large inputs that a product reads."""
    products = [node for node in graph.nodes if node.op == "matmul"]
    operands = {beneath_views(value) for node in products for value in node.inputs}
    inputs = graph.inputs
    return [at for at in positions if inputs[at] in operands and inputs[at].size >= _LEAST_WEIGHT]
