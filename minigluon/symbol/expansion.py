"""Turning an operator graph into primitives, for one set of input types."""

from __future__ import annotations

from minigluon import ir
from minigluon.ir import Type, Value
from minigluon.ndarray.dispatch import number_dtype
from minigluon.ops.scope import Scope
from minigluon.symbol.symbol import Node, Output


class Expansion:
    """The primitive value of each output so far. Nodes are added in the order they were called."""

    def __init__(self) -> None:
        self.scope = Scope(training=False)
        self.values: dict[Output, Value] = {}

    def add_input(self, node: Node, kind: Type) -> None:
        self.values[Output(node, 0)] = ir.placeholder(*kind)

    def add(self, node: Node) -> Output | list[Output]:
        assert node.op is not None
        given = {n: self.values[x] for n, x in node.arguments.items() if isinstance(x, Output)}
        dtype = number_dtype([value.dtype for value in given.values()], node.attributes)
        arguments = {
            name: given[name] if name in given else ir.constant(argument, dtype)
            for name, argument in node.arguments.items()
        }
        self.scope.training = node.training
        self.scope.policy = node.policy and node.policy.for_call(node.name)
        result = node.op.expand(arguments, node.attributes, self.scope, node.origin)
        results = [result] if isinstance(result, Value) else result
        outputs = [Output(node, position) for position in range(len(results))]
        for output, value in zip(outputs, results):
            self.values[output] = ir.stop_gradient(value) if node.paused else value
        return outputs[0] if isinstance(result, Value) else outputs
