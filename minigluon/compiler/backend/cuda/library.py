"""What does each step of a plan on a GPU, and in which layouts its library calls want operands."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from minigluon.compiler.backend.cuda import cublas, cudnn, driver, faults, queues
from minigluon.compiler.codegen.cuda import kernels, library
from minigluon.compiler.codegen.cuda.operands import axes_of, strides_of
from minigluon.compiler.codegen.cuda.source import Work
from minigluon.compiler.fuse.library import Library
from minigluon.compiler.fuse.loops import dense_along
from minigluon.compiler.fuse.plan import Kernel, LibraryCall, Operand
from minigluon.compiler.ir import Value
from minigluon.compiler.ir.access import Access
from minigluon.compiler.ir.convolution import CONVOLUTIONS, decomposed_in_chunks
from minigluon.compiler.ir.pointwise import complaint_of
from minigluon.support.config import settings

AnyWork = Work | cublas.Product | cudnn.Convolution


@functools.lru_cache(maxsize=4096)
def _routine(problem: cudnn.Problem, device: int) -> cudnn.Routine:
    with driver.using(device):
        return cudnn.Routine(problem, queues.current(device).dnn())


class GpuLibrary(Library):
    def __init__(self, device: int) -> None:
        self._device = device

    def has_routine(self, node: Value) -> bool:
        if node.op not in CONVOLUTIONS:
            return False
        problem = cudnn.Problem.of(node)
        may_use = settings.cudnn and problem.fits and not cudnn.absence()
        return may_use and _routine(problem, self._device).algorithm >= 0

    def decomposed(self, node: Value) -> Value:
        return decomposed_in_chunks(node) if node.op in CONVOLUTIONS else super().decomposed(node)

    def suits(self, call: Value, access: Access, operand: Value) -> bool:
        if call.op in CONVOLUTIONS:
            return access._replace(offset=0) == self.operand_layout(call, operand)
        strides = access.strides(axes_of(call, operand.shape))
        if access.through is not None or strides is None:
            return False
        return not cublas.takes(call) or cublas.matrix_of(operand.shape, strides) is not None

    def operand_layout(self, call: Value, operand: Value) -> Access:
        if call.op in CONVOLUTIONS and cudnn.Problem.of(call).channels_last:
            return dense_along(operand.shape, 1)
        return Access.dense(operand.size)

    def result_layout(self, call: Value, operands: Sequence[Operand]) -> Access:
        if call.op == "fold":  # It keeps channels last, if its windows have them so.
            lead = strides_of(operands[0], operands[0].shape)[: call.ndim - len(call.attrs.stride)]
            if 1 in lead:
                return dense_along(call.shape, lead.index(1))
        return self.operand_layout(call, call)


def work_of(step: Kernel | LibraryCall, aligned: Sequence[bool], device: int) -> AnyWork:
    """Return what a GPU does for `step`, given which of its pointers are aligned for vectors.

    Only a convolution needs a GPU for this.
    """
    if isinstance(step, Kernel):
        checks = [faults.number_of(complaint_of(node)) for node in step.checks]
        return kernels.generate(step, aligned, checks)
    if step.node.op in CONVOLUTIONS:
        return cudnn.Convolution(_routine(cudnn.Problem.of(step.node), device), step.node, aligned)
    if cublas.takes(step.node):
        return cublas.Product.of(step)
    return library.generate(step, aligned)
