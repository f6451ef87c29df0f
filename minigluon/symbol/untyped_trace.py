"""The trace that is open while a graph is built with no shapes at all, from `sym.var` on."""

from __future__ import annotations

from typing import Any

from minigluon.base import MXNetError
from minigluon.compiler.ir import Origin
from minigluon.compiler.runtime.location import user_line
from minigluon.context import Context, current_context
from minigluon.core import dispatch
from minigluon.core.methods import Array
from minigluon.core.tracing import annotations as notes
from minigluon.core.tracing.graph import MOST_OUTPUTS, Node, Operands, Output
from minigluon.core.tracing.trace import Trace
from minigluon.core.tracing.tracer import Tracer, ungrouped
from minigluon.ops.registry import Operator
from minigluon.symbol.attribute import AttrScope
from minigluon.symbol.name import NameManager

LEFT_OUT = object()  # An array argument for which a variable is to be made.


class UntypedTrace(Trace):
    """Records operator calls without expanding them. Its symbols outlive it, and can be mixed."""

    typed = False

    def __init__(self, symbol_type: type[Tracer]) -> None:
        super().__init__([], current_context(), symbol_type)

    def symbol_for(self, array: Array, name: str | None = None) -> Tracer:
        if not isinstance(array, Tracer) or array._trace is not None:
            raise MXNetError(
                f"a graph that is built from sym.var takes only such symbols, got {array._peek()}. "
                "Make it a sym.var or, in a block, a parameter (see params.get_constant)."
            )
        return array

    def _name_for(
        self, op: Operator, operands: Operands, name: str | None, spelling: str | None = None
    ) -> str:
        if (self.blocks and self.blocks[-1].prefix) or not isinstance(name, str | None):
            return super()._name_for(op, operands, name, spelling)
        return NameManager.current.get(name, op.name_stem(operands, spelling))

    def apply(
        self,
        op: Operator,
        arguments: dict[str, Any],
        attributes: dict[str, Any],
        ctx: Context | None,
        out: Any,
        name: str | None,
        spelling: str | None = None,
        annotations: dict[str, str] | None = None,
    ) -> Any:
        """Record one call. Each array that it needs and lacks becomes a new variable."""
        if ctx is not None:
            dispatch.common_context(op.name, {}, ctx)  # The device is chosen when the graph runs.
        count = op.output_count(attributes, len(arguments))
        if not 1 <= count <= MOST_OUTPUTS:
            raise MXNetError(f"{op.name}: must have from 1 to 2**20 outputs, got {count}")
        given = {k: self._operand(op, k, x) for k, x in arguments.items() if x is not LEFT_OUT}
        node = Node(self._name_for(op, given, name, spelling), op, given, attributes)
        node.origin = Origin(op.name, self._path(), *user_line())
        node.annotations = scope_notes() | (annotations or {})
        self.nodes.append(node)
        if keys := op.needed_inputs(attributes):
            for key in keys:
                given.setdefault(key, Output(variable_for(node, key), 0))
            order = keys if op.variadic else op.arrays
            node.arguments = {key: given[key] for key in order if key in given}
        elif attributes.get("sample_type") == "bilinear" and len(given) == 1:
            node.arguments = given | {"data[1]": Output(variable_for(node, "weight"), 0)}
        results = self.symbol([Output(node, position) for position in range(count)])
        if out is not None:
            return self._into(op, results, out)
        if count > 1 and self.blocks:  # A block's code expects a list, as it gets on arrays.
            return ungrouped(results)
        return results

    def _operand(self, op: Operator, key: str, argument: Array | float) -> Output | float:
        if isinstance(argument, Array):
            try:
                return self.symbol_for(argument)._output
            except MXNetError as error:
                raise MXNetError(f"{op.name}: {key}: {error}") from None
        if float not in op.arrays.get(key, ()):
            raise MXNetError(f"{op.name}: {key} must be a Symbol, got {type(argument).__name__}")
        return super()._operand(op, key, argument)

    def _into(self, op: Operator, result: Tracer, out: object) -> Tracer:
        if len(result._heads) > 1 or not isinstance(out, Tracer):
            raise MXNetError(f"{op.name}: out must be one Symbol, for an operator with one output")
        if self.symbol_for(out)._output.node.op is None:
            return result  # After `x += 1`, the variable is still needed to name the input.
        out._output = result._output
        return out


def scope_notes() -> dict[str, str]:
    return notes.checked("AttrScope", AttrScope.current.get(None))


def variable_for(node: Node, key: str) -> Node:
    """Return a new variable for the argument `key` of `node`, named after both."""
    variable = Node(f"{node.name}_{key}", annotations=dict(node.annotations))
    if initializer := node.role(key).initializer:
        variable.annotations["__init__"] = initializer
    return variable
