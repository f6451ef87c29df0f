"""The compiler's program, with what running it on arrays and recording it need to know."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from minigluon.compiler import ir
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.graph import substitute
from minigluon.compiler.ir.resizing import resized
from minigluon.compiler.ir.writes import writes_into
from minigluon.compiler.runtime.prediction import Prediction
from minigluon.compiler.runtime.program import Program
from minigluon.compiler.sizes import Example
from minigluon.context import Context
from minigluon.core.heads import Dependencies
from minigluon.core.tracing.graph import Output
from minigluon.ops.masks import Flow
from minigluon.ops.registry import Operator
from minigluon.ops.scope import Scope
from minigluon.support.cache import LeastRecentlyUsed, cached_property

if TYPE_CHECKING:
    from typing_extensions import Self

_BYTES_OF_A_PROGRAM, _BYTES_OF_A_VALUE = 8 << 10, 2 << 10  # As measured, for a recorded call.


class OperatorCall(NamedTuple):
    op: Operator
    operands: dict[str, Any]  # The `Type` of each that is an input, or else its number.
    attributes: dict[str, Any]


class TracedCall(NamedTuple):
    inputs: list[Output]
    results: list[Output]


class ArrayProgram(Program):
    made_from: OperatorCall | TracedCall | None = None  # For `autograd.get_symbol`.
    dependencies: Dependencies | None = None  # If it runs a trace: what lies behind each result.
    as_traced: Graph | None = None  # If some result feeds another: the graph before any pass.
    masks: Flow | None = None  # How the results of comparisons pass through it.
    makes_masks = False  # Whether some result is one, whatever the inputs are.
    bytes = 0  # About how much memory it comes to hold, with its derivatives and plans.
    is_pure = False  # Whether it is an operator that gives one array, and makes no mask or effect.
    prediction: Prediction | None = None  # What runs in its place, unless the call is recorded.

    def at(self, sizes: Example) -> Self:
        twin = super().at(sizes)
        if self.prediction is not None:
            twin.prediction = self.prediction.at(sizes)
        return twin

    @cached_property
    def in_place(self) -> ArrayProgram | None:
        """If it gives its first input with a part replaced, the program that writes just that."""
        graph = self.graph
        if not self.is_pure or not graph.inputs or not writes_into(graph.inputs[0], *graph.outputs):
            return None
        program = ArrayProgram(graph, self.ctx, updates=[0], imperative=True)
        program.masks = self.masks and self.masks._replace(results=())
        return program

    def cut_at(self, index: int) -> ArrayProgram:
        """Return this program with one more input, which gets the gradient of result `index`."""
        cuts = vars(self).setdefault("_cuts", LeastRecentlyUsed(16))
        if (known := cuts.get(index)) is not None:
            return known
        assert self.as_traced is not None
        graph = self.as_traced if self.sizes is None else resized(self.as_traced, self.sizes)
        result = graph.outputs[index]
        taker = ir.placeholder(*result.type)
        cut = ir.custom_gradient(result, [taker], lambda grad, *_: [grad])
        outputs = substitute(graph.outputs[: self.results], {result: cut})
        return cuts.put(
            index, ArrayProgram(Graph((*graph.inputs, taker), tuple(outputs)), self.ctx)
        )

    @property
    def mebibytes(self) -> int:
        """What it counts as among a block's 256. Even of the largest programs, 16 fit."""
        return 1 if self.sizes else min(max(self.bytes >> 20, 1), 16)


def program_of(
    inputs: list[Value],
    outputs: list[Value],
    scope: Scope,
    ctx: Context,
    imperative: bool,
    dependencies: Dependencies | None = None,
    parameters: Sequence[int] = (),
) -> ArrayProgram:
    """Return the program that computes `outputs`, with the effects that `scope` gathered.

    One that is never recorded may name its `parameters`: the inputs that seldom change.
    """
    updates = {i: scope.updates[value] for i, value in enumerate(inputs) if value in scope.updates}
    key = [scope.key] if scope.draws else []
    graph = Graph((*inputs, *key), (*outputs, *updates.values()))
    parameters = [at for at in parameters if at not in updates]
    if parameters:
        graph = ctx.device.for_prediction(graph)
    program = ArrayProgram(graph, ctx, list(updates), scope.draws, imperative)
    if parameters:
        program.prediction = Prediction.of(program, parameters)
    program.bytes = _BYTES_OF_A_PROGRAM + _BYTES_OF_A_VALUE * (len(inputs) + len(graph.nodes))
    program.dependencies = dependencies
    if dependencies is not None and any(dependencies.feeds):
        program.as_traced = graph
    program.masks = scope.masks.flow(inputs, outputs)
    program.makes_masks = frozenset() in program.masks.results
    return program
