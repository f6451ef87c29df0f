"""Matrix products, through a cuBLAS handle of our own."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import NamedTuple

from minigluon.base import FLOATS, DType, Shape, bfloat16, float16, float32, float64
from minigluon.compiler.backend.cuda import loading
from minigluon.compiler.fuse.plan import LibraryCall
from minigluon.compiler.ir import Value
from minigluon.support.config import settings

_LIMIT = 2**31  # cuBLAS takes sizes and leading dimensions as C ints.
_DATA_TYPES = {float32: 0, float64: 1, float16: 2, bfloat16: 14}
_IN_FLOAT32, _IN_FLOAT64, _IN_TF32 = 68, 70, 77  # 16-bit floats use tensor cores with the first.
_DEFAULT_ALGORITHM = -1
_FULL_PRECISION_PARTIAL_SUMS = 16
WORKSPACE_BYTES = 32 << 20  # What its manual advises from Hopper on.


@functools.cache
def _library() -> loading.SharedLibrary:
    return loading.SharedLibrary("cuBLAS", "cublas", "cublasGetStatusName")


class Handle:
    """cuBLAS on the current device. With a workspace of ours, its calls can be captured."""

    def __init__(self) -> None:
        self.pointer, self._place = _library().create("cublasCreate_v2"), (-1, -1)
        _library().call("cublasSetMathMode", self.pointer, _FULL_PRECISION_PARTIAL_SUMS)

    def move_to(self, stream: int, workspace: int) -> None:
        if (stream, workspace) != self._place:
            call, size = _library().call, ctypes.c_size_t(WORKSPACE_BYTES)
            call("cublasSetStream_v2", self.pointer, ctypes.c_void_p(stream))
            call("cublasSetWorkspace_v2", self.pointer, ctypes.c_void_p(workspace), size)
            self._place = stream, workspace


def takes(call: Value) -> bool:
    """Tell whether a library call is a product for cuBLAS, which has none for integers."""
    return (
        call.op == "matmul"
        and call.dtype in FLOATS
        and max(*call.shape, call.inputs[0].shape[2]) < _LIMIT
    )


class Matrix(NamedTuple):
    """How a batch of row-major matrices lies, in elements."""

    transposed: bool
    leading: int
    batch_stride: int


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


class Product:
    """C = A B for `sizes` (batch, m, n, k). C must not be transposed.

    `swapped` says that A is the step's second operand, and B its first.
    """

    scratch: Sequence[int] = ()

    def __init__(
        self, dtype: DType, sizes: Shape, layouts: Sequence[Matrix], swapped: bool = False
    ) -> None:
        self.dtype, self.sizes, self.layouts, self._swapped = dtype, sizes, layouts, swapped
        self._arithmetic = _IN_FLOAT64 if dtype == float64 else _IN_FLOAT32
        if dtype == float32 and settings.tf32:
            self._arithmetic = _IN_TF32
        self._one, self._zero = loading.factors(dtype == float64)
        self._a, self._b, self._c = (
            (_DATA_TYPES[dtype], layout.leading, ctypes.c_longlong(layout.batch_stride))
            for layout in layouts
        )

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
            return Product(dtype, (batch, m, n, k), layouts)
        a, b, c = (layout._replace(transposed=not layout.transposed) for layout in layouts)
        return Product(dtype, (batch, n, m, k), [b, a, c], swapped=True)  # C' = B' A'

    def run(self, handle: Handle, addresses: Sequence[int]) -> None:
        a, b, c = map(ctypes.c_void_p, addresses)
        if self._swapped:
            a, b = b, a
        (batch, m, n, k), layouts = self.sizes, self.layouts
        # cuBLAS is column-major, so it is asked for the transposed product.
        _library().call(
            "cublasGemmStridedBatchedEx", handle.pointer,
            layouts[1].transposed, layouts[0].transposed, n, m, k,
            self._one, b, *self._b, a, *self._a, self._zero, c, *self._c,
            batch, self._arithmetic, _DEFAULT_ALGORITHM,
        )  # fmt: skip

    @property
    def source(self) -> str:
        (batch, m, n, k), (a, b, _) = self.sizes, self.layouts
        precision = "TF32" if self._arithmetic == _IN_TF32 else self.dtype.name
        return (
            f"// cuBLAS, {precision}: batch {batch}, m {m}, n {n}, k {k}; "
            f"transposed: A {a.transposed}, B {b.transposed}\n"
        )
