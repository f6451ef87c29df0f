"""Making sure that one node writes each result, straight into its buffer where it can.

The first result is written through its transpose. The second is the same array, so it is a copy:

>>> before = Graph.of(lambda x: [ir.swap_axes(-x, 0, 1)] * 2, (2, 3))
>>> _, claims = give_outputs_nodes(before, results=2, saved=0, library=Library())
>>> for node, (buffer, access) in claims.places.items():
...     print(node.op, "writes buffer", buffer, "with strides", access.strides(node.shape))
neg writes buffer 1 with strides [1, 2]
copy writes buffer 2 with strides [2, 1]
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from minigluon.compiler import ir
from minigluon.compiler.fuse.edges import Edge, is_column_reduction
from minigluon.compiler.fuse.library import Library
from minigluon.compiler.fuse.plan import Location
from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.convolution import CONVOLUTIONS
from minigluon.compiler.ir.views import beneath_views
from minigluon.compiler.ir.writes import writes_into

_MOST_VIEWS = 12  # Each may add a round of divisions to an address, so a longer chain is cut.


class Claims(NamedTuple):
    """The nodes that write results: at a given place, or into a buffer in whatever layout suits."""

    places: dict[Value, Location]
    buffers: dict[Value, int]


def copy_of(value: Value, origin: ir.Origin | None = None) -> Value:
    return Value("copy", (value,), value.shape, value.dtype, (), origin or value.origin)


def give_outputs_nodes(
    graph: Graph, results: int, saved: int, library: Library, updates: Sequence[int] = ()
) -> tuple[Graph, Claims]:
    """Return a graph in which one node writes each output and each piece of a `place`.

    The last `saved` results may lie in any order. A copy costs nothing inside its input's kernel.
    The outputs after the `results` are the new contents of the inputs at `updates`.
    """
    new = {value: value for value in graph.inputs}
    depth: dict[Value, int] = {}
    for node in graph.nodes:
        inputs = [new[value] for value in node.inputs]
        if node.op == "place":
            inputs[1:] = [copy_of(piece, node.origin) for piece in inputs[1:]]
        new[node] = node if tuple(inputs) == node.inputs else node.on(inputs)
        if node.kind == "view":
            depth[node] = depth.get(node.inputs[0], 0)
            if node.op != "reshape":
                depth[node] += 1
            if depth[node] >= _MOST_VIEWS and node.size <= beneath_views(new[node]).size:
                new[node], depth[node] = copy_of(new[node]), 0

    outputs = [new[output] for output in graph.outputs]
    claims = Claims({}, {})
    in_place: dict[int, Value] = {}  # The last write into a part of a state, by its output.
    for index, position in enumerate(updates, results):
        if writes := writes_into(graph.inputs[position], outputs[index]):
            in_place[index] = writes[-1]
    in_states = set(in_place.values())
    for index in sorted(range(len(outputs)), key=lambda index: outputs[index].serial):
        edge, buffer = Edge.of(outputs[index]), len(graph.inputs) + index
        taken = edge.base in claims.places or edge.base in claims.buffers or edge.base in in_states
        is_free = edge.base.kind not in ("input", "generator") and not taken
        if index in in_place:
            outputs[index] = in_place[index]
        elif index >= results:
            outputs[index] = copy_of(outputs[index])
        elif is_free and index >= results - saved and not edge.views:
            claims.buffers[edge.base] = buffer
        elif is_free and (access := _writing_through(edge, library)):
            claims.places[edge.base] = Location(buffer, access)
        else:
            outputs[index] = copy_of(outputs[index])
            claims.places[outputs[index]] = Location(buffer, Access.dense(outputs[index].size))
    return Graph(graph.inputs, tuple(outputs)), claims


def _leaving_dense(edge: Edge) -> Access | None:
    """Return the layout of the base that leaves the view dense, if the view only rearranges it."""
    if any(view.op not in ("transpose", "reshape") for view in edge.views):
        return None
    access = Access.dense(edge.base.size)
    for view in reversed(edge.views):
        if view.op == "transpose":
            access = access.transposed(view.shape, view.attrs.inverse)
    return access


def _writing_through(edge: Edge, library: Library) -> Access | None:
    """Return the layout that leaves the view dense, if the base can be written so."""
    base, access, dense = edge.base, _leaving_dense(edge), Access.dense(edge.base.size)
    if access is None:
        return None
    if base.op == "matmul" or base.op in CONVOLUTIONS:
        return access if library.suits(base, access, base) else None
    needs_dense = base.kind == "library" or base.op == "item" or is_column_reduction(base)
    return None if access.through or (needs_dense and access != dense) else access


def operand_layouts(graph: Graph) -> dict[Value, Access]:
    """For each input that a product takes second, return the layout that makes it dense there."""
    edges = [Edge.of(node.inputs[1]) for node in graph.nodes if node.op == "matmul"]
    layouts = {edge.base: _leaving_dense(edge) for edge in edges if edge.base.op == "input"}
    return {base: access for base, access in layouts.items() if access and not access.through}
