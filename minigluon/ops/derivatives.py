"""The operator that a backward pass becomes inside a trace. See `core.tracing.traced_tape`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Annotated

from minigluon.compiler import ir
from minigluon.compiler.grad.backward import gradients
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.graph import ancestors
from minigluon.compiler.ir.host import calls_in
from minigluon.ops.attributes import Reader
from minigluon.ops.registry import operator
from minigluon.ops.scope import Scope

Pass = Annotated[Callable[[Graph], Graph], Reader(lambda function: function, "a pass")]


@operator("np._gradients", amp="never", outputs=itemgetter("variables"))
def gradients_of(
    *arrays: Value, variables: int, weighted: tuple[bool, ...], prepare: Pass | None, scope: Scope
) -> list[Value]:
    """Return the gradient of each variable, by differentiating the primitives behind the heads.

    The arrays are the heads, the variables, and a gradient for each head that is `weighted`.
    `prepare` has the passes that the device runs before it differentiates. They copy nodes, so a
    gradient that is to be differentiated again, for variables yet unknown, must do without.
    """
    count = len(weighted)
    wanted, weights = arrays[count : count + variables], iter(arrays[count + variables :])
    head_grads = []
    for head, has_weight in zip(arrays, weighted):
        head_grads.append(next(weights) if has_weight else ir.constant(1, head.dtype, head.shape))
    graph = _graph_behind(arrays[:count], wanted, prepare)
    zeros = [ir.constant(0, x.dtype, x.shape) for x in wanted]
    found = gradients(graph, head_grads, wanted, finite=scope.finite)
    return [zero if grad is None else _row_major(grad, zero) for zero, grad in zip(zeros, found)]


def _row_major(grad: Value, older: Value, depth: int = 8) -> Value:
    """Turn the transpose of a product, as a weight's gradient is, into a product of transposes.

    It then lies as the weight does, so the update reads both in order. What was there before the
    value `older` is no part of this backward pass, and stays as it is.
    """
    if grad.serial < older.serial:
        return grad
    with ir.originating(grad.origin):
        if grad.op in ("add", "cast", "reshape") and depth:
            return grad.on([_row_major(part, older, depth - 1) for part in grad.inputs])
        if grad.op != "transpose" or grad.attrs.order not in ((1, 0), (0, 2, 1)):
            return grad
        (source,) = grad.inputs
        product = source.inputs[0] if source.op == "reshape" else source
        if product.op != "matmul" or product.shape[1:] != source.shape[-2:]:
            return grad
        a, b = (ir.swap_axes(operand, 1, 2) for operand in product.inputs)
        return ir.reshape(product.on([b, a], (*b.shape[:2], a.shape[2])), grad.shape)


def _graph_behind(heads: Sequence[Value], wanted: Sequence[Value], prepare: Pass | None) -> Graph:
    """Return the graph to differentiate. Simplifying will merge the copies that `prepare` makes."""
    variables, everything = dict.fromkeys(wanted), ancestors(heads)
    placeholders = dict.fromkeys(value for value in everything if value.op == "input")
    behind_variables = ancestors(x for variable in variables for x in variable.inputs)
    is_nested = not variables.keys().isdisjoint(behind_variables)
    has_effects = any(call.effect or call.turn for call in calls_in(everything))
    if prepare is None or is_nested or has_effects:
        return Graph(tuple(placeholders), tuple(heads))
    return prepare(Graph(tuple(variables | placeholders), tuple(heads)))
