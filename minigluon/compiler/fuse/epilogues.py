"""Pairing a product with its epilogue: the elementwise kernel that alone reads it.

Two products come before two kernels here. Each moves to just before its own:

>>> from minigluon.compiler import ir
>>> from minigluon.compiler.fuse.layout import Options, make_plan
>>> def example(x, bias):
...     return ir.matmul(x, x) + bias, ir.matmul(x, ir.swap_axes(x, 1, 2)) * bias
>>> graph = ir.Graph.of(example, (1, 8, 8), (8,))
>>> accesses = [Access.dense(64), Access.dense(8)]
>>> print(make_plan(graph, accesses, (), Options(epilogues=True)))
plan(b0, b1), with an arena of 256 bytes:
    b4 = matmul(b0, b0)
    b2 = epilogue(b4, b1) over (8, 8): load load add store
    b5 = matmul(b0, b0)
    b3 = epilogue(b5, b1) over (8, 8): load load mul store
    return b2, b3

The CPU's routine then hands each block of final sums to the kernel while they are in the cache, and
the product never reaches memory. A routine that cannot do so stores it, and the kernel runs next.
"""

from __future__ import annotations

import collections
from typing import TypeGuard

from minigluon.base import float32
from minigluon.compiler.fuse.plan import Kernel, LibraryCall, Pointer, Step
from minigluon.compiler.ir.access import Access
from minigluon.compiler.sizes import equal

_NOT_ELEMENTWISE = ("reduce", "accumulate", "random", "require", "lookup", "unravel")


def with_epilogues(steps: list[Step], inputs: int, first_temporary: int) -> list[Step]:
    """Return the steps in their new order. Each epilogue gets its `product`."""
    users = collections.defaultdict(list)  # For each buffer, the positions of its steps.
    for position, step in enumerate(steps):
        for buffer in {pointer.buffer for pointer in step.pointers}:
            users[buffer].append(position)

    products: dict[int, int] = {}  # By the position of their epilogues.
    for position, step in enumerate(steps):
        if not _is_a_float_product(step) or step.result.buffer < first_temporary:
            continue
        _, *readers = users[step.result.buffer]
        if len(readers) != 1 or readers[0] in products:
            continue
        kernel = steps[readers[0]]
        if not isinstance(kernel, Kernel) or any(buffer < inputs for buffer in kernel.written):
            continue
        between = {at for x in step.inputs for at in users[x.buffer] if position < at <= readers[0]}
        if any(_may_write(steps[at], step) for at in between):
            continue
        if (pointer := _reads_in_order(kernel, step)) is not None:
            kernel.product, products[readers[0]] = pointer, position

    ordered, moved = [], set(products.values())
    for position, step in enumerate(steps):
        if position in products:
            ordered.append(steps[products[position]])
        if position not in moved:
            ordered.append(step)
    return ordered


def buffers_in_use(steps: list[Step]) -> list[list[int]]:
    """Return each step's buffers. A product and its epilogue run together, and so count as one."""
    uses: list[list[int]] = []
    for step in steps:
        if not (isinstance(step, Kernel) and step.is_epilogue):
            uses.append([])
        uses[-1] += [pointer.buffer for pointer in step.pointers]
    return uses


def _is_a_float_product(step: Step) -> TypeGuard[LibraryCall]:
    return isinstance(step, LibraryCall) and step.node.op == "matmul" and step.node.dtype == float32


def _may_write(step: Step, product: LibraryCall) -> bool:
    """Tell whether `step` may change an operand of `product`, as an update in place does."""
    if isinstance(step, Kernel):
        return any(operand.buffer in step.written for operand in product.inputs)
    return not isinstance(step, LibraryCall)


def _reads_in_order(kernel: Kernel, product: LibraryCall) -> int | None:
    """Return the kernel's pointer to the product, if its vectors walk each row in turn, once."""
    result, sizes = product.result, kernel.sizes
    loads = [
        line
        for line in kernel.lines_of("load").values()
        if kernel.pointers[line.pointer].buffer == result.buffer
    ]
    if len(loads) != 1 or len(sizes) < 2 or kernel.lines_of(*_NOT_ELEMENTWISE):
        return None
    position = kernel.instructions[loads[0].operands[0]]
    order = [*(axis for axis in range(len(sizes)) if axis != kernel.fastest), kernel.fastest]
    read = Access.of((sizes[axis], position.strides[axis]) for axis in order)
    whole = Access.dense(product.node.size)
    found = read, result.access, position.offset, sizes[kernel.fastest]
    starts = equal(kernel.pointers[loads[0].pointer], Pointer(result.buffer, 0, float32))
    return loads[0].pointer if starts and equal(found, (whole, whole, 0, result.shape[2])) else None
