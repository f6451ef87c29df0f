"""Turning an operator graph into primitives, for one set of input types."""

from __future__ import annotations

from typing import Any

from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value
from minigluon.core.tracing.graph import Node, Output, is_open_filler
from minigluon.ops import scalars
from minigluon.ops.scope import Scope
from minigluon.support.config import settings


class Expansion:
    """The primitive value of each output so far. Nodes are added in the order they were called."""

    def __init__(self) -> None:
        self.scope = Scope(training=False, finite=bool(settings.finite))
        self.values: dict[Output, Value] = {}
        self._open: dict[Node, None] = {}  # Those that are empty for now: see `open_sizes`.

    def add_input(self, node: Node, kind: Type) -> None:
        self.values[Output(node, 0)] = ir.placeholder(*kind)

    def add(self, node: Node) -> Output | list[Output]:
        if self._open and any(x.node in self._open for x in node.inputs.values()):
            self._settle_for(node)
        return self._expand(node, node.attributes)

    def _settle_for(self, consumer: Node) -> None:
        """Expand the open nodes again, if `consumer` tells their sizes."""
        from minigluon.core.tracing.open_sizes import learned_sizes

        nodes = [node for node in self._open if Output(node, 0) in self.values]
        if shapes := learned_sizes([*nodes, consumer], self.values):
            self._open = {}
            for node in nodes:
                self._expand(
                    node, node.attributes | ({"shape": shapes[node]} if node in shapes else {})
                )

    def _expand(self, node: Node, attributes: dict[str, Any]) -> Output | list[Output]:
        assert node.op is not None
        given = {
            n: self.values[x] if isinstance(x, Output) else x for n, x in node.arguments.items()
        }
        arguments = scalars.operands(node.op, given, attributes)
        self.scope.training = node.training
        self.scope.policy = node.policy and node.policy.for_call(node.name)
        result = node.op.expand(arguments, attributes, self.scope, node.origin)
        results = [result] if isinstance(result, Value) else result
        outputs = [Output(node, position) for position in range(len(results))]
        for output, value in zip(outputs, results):
            self.values[output] = ir.stop_gradient(value) if node.paused else value
        if any(0 in value.shape for value in results) and (
            is_open_filler(node) or any(x.node in self._open for x in node.inputs.values())
        ):
            self._open[node] = None
        return outputs[0] if isinstance(result, Value) else outputs
