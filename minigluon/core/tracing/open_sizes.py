"""A size of 0 in a traced `F.zeros`, which MXNet's programs use for "whatever fits".

They write `begin_state(batch_size=0, func=F.zeros)`, since MXNet's symbols have no shape. Such an
array is empty until it meets an operator that needs a certain size there.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from minigluon.base import MXNetError, Shape
from minigluon.compiler.ir import Value
from minigluon.core.tracing.graph import Node, Output, copied, is_open_filler, ordered
from minigluon.core.tracing.inference.shapes import infer_shapes, settled


def learned_sizes(nodes: Sequence[Node], values: Mapping[Output, Value]) -> dict[Node, Shape]:
    """Return the shapes that `nodes` settle for the fillers among them, given all other inputs."""
    inside = set(nodes)
    outer = dict.fromkeys(x for node in nodes for x in node.inputs.values() if x.node not in inside)
    variables = {x: Output(Node(str(number)), 0) for number, x in enumerate(outer)}
    twins = copied(nodes, variables)
    try:
        shapes = infer_shapes(
            ordered(twins.values()),
            {variable.name: values[x].shape for x, variable in variables.items()},
            {variable.name: values[x].dtype for x, variable in variables.items()},
        )
    except MXNetError:  # Expanding the operator will tell what is wrong.
        return {}
    found = {node: shapes.get(twins[Output(node, 0)], ()) for node in filter(is_open_filler, nodes)}
    return {node: shape for node, shape in found.items() if settled(shape)}
