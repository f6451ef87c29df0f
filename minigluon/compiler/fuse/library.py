"""What a planner must know of the library calls of its back end."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.compiler.fuse.plan import Operand
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.convolution import decomposed


class Library:
    """The library that `LibraryCall` promises at the least. A back end may have another."""

    def convolution(self, node: Value) -> Value:
        """Return `node` if there is a routine for it, and else what to compute in its place."""
        return decomposed(node)

    def suits(self, call: Value, access: Access, operand: Value) -> bool:
        """Tell whether `call` can work on `operand`, or on its result, where it lies."""
        describe = access.split if call.op == "matmul" else access.strides
        return access.through is None and describe(operand.shape) is not None

    def operand_layout(self, call: Value, operand: Value) -> Access:
        """Return the layout into which to copy an operand that does not suit."""
        return Access.dense(operand.size)

    def result_layout(self, call: Value, operands: Sequence[Operand]) -> Access:
        """Return the layout for a result that has no place yet."""
        return Access.dense(call.size)


PLAIN = Library()
