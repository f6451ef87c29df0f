"""A size of 0 in a traced `F.zeros`, which MXNet's programs use for "whatever fits".

They write `begin_state(batch_size=0, func=F.zeros)`, since MXNet's symbols have no shape. Such an
array is empty until it meets an operator that needs a certain size there.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from minigluon.base import DType, MXNetError, Shape
from minigluon.compiler.ir import Value
from minigluon.compiler.sizes import in_example, is_free, mapped
from minigluon.core.tracing.graph import Node, Output, copied, is_open_filler, make_plain, ordered
from minigluon.core.tracing.inference.shapes import infer_shapes, settled


def learned_sizes(nodes: Sequence[Node], values: Mapping[Output, Value]) -> dict[Node, Shape]:
    """Return the shapes that `nodes` settle for the fillers among them, given all other inputs."""
    inside = set(nodes)
    outer = dict.fromkeys(x for node in nodes for x in node.inputs.values() if x.node not in inside)
    variables = {x: Output(Node(str(number)), 0) for number, x in enumerate(outer)}
    twins = copied(nodes, variables)
    make_plain(ordered(twins.values()))
    try:
        shapes = shapes_in_a_trace(
            ordered(twins.values()),
            {variable.name: values[x].shape for x, variable in variables.items()},
            {variable.name: values[x].dtype for x, variable in variables.items()},
        )
    except MXNetError:  # Expanding the operator will tell what is wrong.
        return {}
    found = {node: shapes.get(twins[Output(node, 0)], ()) for node in filter(is_open_filler, nodes)}
    return {
        node: tuple(n if n > 0 else m for n, m in zip(node.attributes["shape"], shape))
        for node, shape in found.items()
        if settled(shape)
    }


def shapes_in_a_trace(
    nodes: Sequence[Node], given: Mapping[str, Shape], dtypes: Mapping[str, DType]
) -> dict[Output, Shape]:
    """Do as `infer_shapes`, and leave the `given` sizes free.

    A filler's open size that equals a free one in the example becomes that one. The guards of the
    operators that it meets then check the choice. Other shapes are those of the example.
    """
    shapes = infer_shapes(nodes, mapped(in_example, dict(given)), dtypes)
    free = {in_example(size): size for shape in given.values() for size in shape if is_free(size)}
    for node in filter(is_open_filler, nodes):
        if shape := shapes.get(Output(node, 0)):
            pairs = zip(node.attributes["shape"], shape)
            shapes[Output(node, 0)] = tuple(m if n > 0 else free.get(m, m) for n, m in pairs)
    return shapes
