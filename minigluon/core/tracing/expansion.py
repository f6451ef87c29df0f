"""Turning an operator graph into primitives, for one set of input types.

An operator is a Python function over primitives, so to expand a node is to call that function on
the values of the node's arguments. The compiler sees only what comes out. Here one node, `square`,
becomes a product:

>>> from minigluon.base import float32
>>> from minigluon.ops.registry import OPERATORS
>>> x = Node("x")
>>> y = Node("y", OPERATORS["square"], {"data": Output(x, 0)})
>>> expansion = Expansion()
>>> expansion.add_input(x, Type((2, 3), float32))
>>> result = expansion.values[expansion.add(y)]
>>> result.op, str(result.type)
('mul', 'float32[2, 3]')

A trace expands each node as it is recorded, which is how its symbols know their types, and why a
bad call fails at the user's line.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value
from minigluon.core.tracing.graph import Node, Output, is_open_filler
from minigluon.ops import scalars
from minigluon.ops.scope import Scope
from minigluon.support.config import settings


class Expansion:
    """The primitive value of each output so far. Nodes are added in the order they were called.

    The `copied` outputs get values of their own, even from an operator that changes nothing.
    """

    def __init__(self, copied: Container[Output] = ()) -> None:
        self._copied = copied
        self.scope = Scope(training=False, finite=settings.finite)
        self.values: dict[Output, Value] = {}
        self._open: dict[Node, None] = {}  # Those that are empty for now: see `open_sizes`.

    def add_input(self, node: Node, kind: Type) -> None:
        self.values[Output(node, 0)] = ir.placeholder(*kind)

    def add(self, node: Node) -> Output | list[Output]:
        if self._open and self._reads_open(node):
            self._settle_for(node)
        return self._expand(node, node.attributes)

    def is_alias(self, output: Output) -> bool:
        """Tell whether an operator that changes nothing, such as a reshape, has given `output`."""
        others = [*output.node.inputs.values(), *output.node.outputs]
        return any(x != output and self.values.get(x) is self.values[output] for x in others)

    def _reads_open(self, node: Node) -> bool:
        return any(x.node in self._open for x in node.inputs.values())

    def _settle_for(self, consumer: Node) -> None:
        """Expand the open nodes again, if `consumer` tells their sizes."""
        from minigluon.core.tracing.open_sizes import learned_sizes

        nodes = [node for node in self._open if Output(node, 0) in self.values]
        if shapes := learned_sizes([*nodes, consumer], self.values):
            self._open = {}
            for node in nodes:
                learned = {"shape": shapes[node]} if node in shapes else {}
                self._expand(node, node.attributes | learned)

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
            if output in self._copied:
                with ir.originating(node.origin):
                    value = ir.apply("copy", value)
            self.values[output] = ir.stop_gradient(value) if node.paused else value
        with ir.originating(node.origin):  # Of a free size, it is the operator that asks this.
            is_empty = any(0 in value.shape for value in results)
        if is_empty and (is_open_filler(node) or self._reads_open(node)):
            self._open[node] = None
        return outputs[0] if isinstance(result, Value) else outputs
