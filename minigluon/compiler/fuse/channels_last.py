"""Computing convolutions so that each pixel's channels are neighbours in memory.

A product's vectors then lie along the filters, so weights are the operand that is packed, which
prediction does once, and windows are read where they lie. The kernels between two convolutions keep
the order in which they read (`stores.py`), so the whole network follows.

>>> from minigluon.compiler.ir.convolution import Sliding, convolution
>>> how = Sliding(groups=1, stride=(1,), dilate=(1,), pad=(0,))
>>> graph = Graph.of(lambda x, w: convolution(x, w, how), (1, 3, 9), (16, 3, 3))
>>> [node.shape for node in with_channels_last(graph).nodes if node.op == "matmul"]
[(1, 7, 16)]

Training keeps channels first, which suits the sums of its norms.
"""

from __future__ import annotations

from minigluon.compiler.ir import Graph, Value
from minigluon.compiler.ir.convolution import decomposed_channels_last
from minigluon.compiler.ir.graph import rewritten

_FEWEST_FILTERS = 16  # They fill a vector.


def with_channels_last(graph: Graph) -> Graph:
    convolutions = [node for node in graph.nodes if node.op == "convolution"]
    regrouped = _regrouped(graph) if convolutions else set()
    chosen = {
        node
        for node in convolutions
        if node.attrs.groups == 1 and node.shape[1] >= _FEWEST_FILTERS and node not in regrouped
    }
    return rewritten(graph, chosen, decomposed_channels_last)


def _regrouped(graph: Graph) -> set[Value]:
    """Return the values whose elements go on to be reshaped into groups, as in GroupNorm.

    With channels last, each such group would lie in short runs.
    """
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        passes_on = node in found and node.kind in ("pointwise", "marker", "place")
        if passes_on or _splits_channels(node):
            found.update(node.inputs)
    return found


def _splits_channels(node: Value) -> bool:
    if node.op != "reshape" or min(node.ndim, node.inputs[0].ndim) < 3:
        return False
    return node.shape[1] != node.inputs[0].shape[1]
