"""Which layouts the GPU's library calls take, and how a product is put to cuBLAS."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from minigluon.backend.cuda import driver
from minigluon.backend.cuda.driver import Matrix
from minigluon.base import FLOATS, DType, Shape
from minigluon.codegen.cuda_library import axes_of
from minigluon.fuse.plan import LibraryCall
from minigluon.ir import Value
from minigluon.ir.access import Access

_LIMIT = 2**31  # cuBLAS takes sizes and leading dimensions as C ints.


def uses_cublas(call: Value) -> bool:
    """Tell whether a library call is a product for cuBLAS, which has none for integers."""
    return (
        call.op == "matmul"
        and call.dtype in FLOATS
        and max(*call.shape, call.inputs[0].shape[2]) < _LIMIT
    )


def suits(call: Value, access: Access, operand: Value) -> bool:
    """Tell whether `call` can work on `operand`, or on its result, where it lies."""
    strides = access.strides(axes_of(call.op, call.attrs, operand.shape))
    if access.through is not None or strides is None:
        return False
    return not uses_cublas(call) or matrix_of(operand.shape, strides) is not None


def matrix_of(shape: Shape, strides: Sequence[int]) -> Matrix | None:
    """Return a batch of matrices in cuBLAS's terms, if it has any for them.

    >>> matrix_of((1, 3, 4), (0, 1, 5))
    Matrix(transposed=True, leading=5, batch_stride=12)
    >>> matrix_of((2, 3, 4), (0, 4, 1)) is None  # Its manual rules out a batch stride of 0.
    True
    """
    batch_stride = strides[0] if shape[0] > 1 else shape[1] * shape[2]
    for outer, inner in ((1, 2), (2, 1)):
        leading = strides[outer] if shape[outer] > 1 else shape[inner]
        dense = shape[inner] == 1 or strides[inner] == 1
        if dense and shape[inner] <= leading < _LIMIT and batch_stride > 0:
            return Matrix(outer == 2, leading, batch_stride)
    return None


class Product(NamedTuple):
    """One call of cuBLAS. `pointers` says which of the step's are A, B and C."""

    dtype: DType
    sizes: tuple[int, int, int, int]
    layouts: list[Matrix]
    pointers: tuple[int, int, int]

    @staticmethod
    def of(call: LibraryCall) -> Product:
        layouts = []
        for operand in (*call.inputs, call.result):
            strides = operand.access.strides(operand.shape)
            layout = None if strides is None else matrix_of(operand.shape, strides)
            assert layout is not None
            layouts.append(layout)
        (batch, m, k), n, dtype = call.inputs[0].shape, call.result.shape[2], call.result.dtype
        if not layouts[2].transposed:
            return Product(dtype, (batch, m, n, k), layouts, (0, 1, 2))
        a, b, c = (layout._replace(transposed=not layout.transposed) for layout in layouts)
        return Product(dtype, (batch, n, m, k), [b, a, c], (1, 0, 2))  # C' = B' A'

    def run(self, memory: Sequence[driver.Memory]) -> None:
        driver.gemm(self.dtype, self.sizes, self.layouts, [memory[i] for i in self.pointers])

    @property
    def source(self) -> str:
        (batch, m, n, k), (a, b, _) = self.sizes, self.layouts
        return (
            f"// cuBLAS, {self.dtype.name}: batch {batch}, m {m}, n {n}, k {k}; "
            f"transposed: A {a.transposed}, B {b.transposed}\n"
        )
