"""What a planner must know of the library calls of its back end."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.base import FLOATS, float32, float64
from minigluon.compiler.fuse.loops import dense_along
from minigluon.compiler.fuse.plan import Operand
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.attention import ATTENTIONS
from minigluon.compiler.ir.convolution import CONVOLUTIONS, shapes_of
from minigluon.compiler.ir.named import decomposed

_FEWEST_KEYS, _FEWEST_ROWS, _KEYS_FOR_EACH_FEATURE = 128, 64, 2  # For attention in tiles.
_FEWEST_CHANNELS = 8  # For a depthwise convolution, whose vectors lie across channels.
_SMALL_GROUPS = (1, 2, 4)  # They share such a vector. Larger ones are better done as products.


class Library:
    """The library that `LibraryCall` promises at the least. A back end may have another."""

    def has_routine(self, node: Value) -> bool:
        """Tell whether a named node is to be a call as it is."""
        if node.op in ATTENTIONS:
            return node.dtype != float64 and _pays_to_tile(node)
        if node.op in CONVOLUTIONS:
            return _has_small_groups(node)
        if node.op == "scatter_max":
            return node.dtype in FLOATS
        return node.op == "top"

    def decomposed(self, node: Value) -> Value:
        """Return what to compute in the place of a named node that has no routine."""
        return decomposed(node)

    def suits(self, call: Value, access: Access, operand: Value) -> bool:
        """Tell whether `call` can work on `operand`, or on its result, where it lies."""
        if access.through is not None:
            return False
        if call.op == "matmul":
            return access.split(operand.shape) is not None
        if call.op in ATTENTIONS and operand.ndim == 3:
            axes = access.split(operand.shape)
            return axes is not None and len(axes[2]) <= 1
        return access.strides(operand.shape) is not None

    def operand_layout(self, call: Value, operand: Value) -> Access:
        """Return the layout into which to copy an operand that does not suit."""
        return Access.dense(operand.size)

    def result_layout(self, call: Value, operands: Sequence[Operand]) -> Access:
        """Return the layout for a result that has no place yet."""
        if call.op == "convolution":  # It keeps its channels last, if they are.
            strides = operands[0].access.strides(operands[0].shape)
            if strides is not None and strides[1] == 1:
                return dense_along(call.shape, 1)
        return Access.dense(call.size)


def _has_small_groups(convolution: Value) -> bool:
    """Tell whether many float32 planes have as many filters, in small groups."""
    if convolution.ndim != 4 or convolution.dtype != float32:
        return False
    _, (filters, depth, _, _), _ = shapes_of(convolution)
    groups = convolution.attrs.groups
    if groups == 1 or filters < _FEWEST_CHANNELS or filters != groups * depth:
        return False
    return depth in _SMALL_GROUPS and all(x.size for x in (convolution, *convolution.inputs))


def _pays_to_tile(attention: Value) -> bool:
    """Small scores stay in the processor's cache, and saving them beats computing them again."""
    if "offset" in attention.attrs.given:  # The routine skips the empty part of a cache of keys.
        return True
    (_, rows, _), (_, keys, width) = attention.inputs[0].shape, attention.inputs[1].shape
    return keys >= _FEWEST_KEYS and rows >= _FEWEST_ROWS and keys >= _KEYS_FOR_EACH_FEATURE * width


PLAIN = Library()
