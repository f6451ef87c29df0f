"""The double of `cupy.cuda.cublas`: a column-major product in NumPy, from raw pointers."""

from __future__ import annotations

import ctypes

import ml_dtypes
import numpy as np
from simulated_gpu import Fault, machine, memory

from cupy.cuda.device import get_cublas_handle

_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
# The types of A and B, of C, and of the arithmetic.
_SUPPORTED = {(0, 0, 68), (1, 1, 70), (2, 2, 68), (2, 0, 68), (14, 14, 68), (14, 0, 68)}
_STATUSES = {7: "CUBLAS_STATUS_INVALID_VALUE", 15: "CUBLAS_STATUS_NOT_SUPPORTED"}


class CUBLASError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(_STATUSES[status])
        self.status = status


def setMathMode(handle: int, mode: int) -> None:
    _check_handle(handle)
    if mode not in (0, 16):
        raise Fault(f"math mode {mode} is not simulated")


def _check_handle(handle: int) -> None:
    if handle != get_cublas_handle():
        raise Fault("the cuBLAS handle is not the current device's")


def _matrices(
    name: str, address: int, kind: int, shape: tuple[int, int, int], leading: int, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a view of a batch of column-major matrices, and one of their bytes' stamps."""
    dtype, what = np.dtype(_DTYPES[kind]), f"operand {name} of a product"
    if leading < max(1, shape[1]):
        raise CUBLASError(7)
    if address % dtype.itemsize:
        raise Fault(f"{what} is at a misaligned address")
    if shape[0] > 1 and stride <= 0:
        raise Fault(f"{what} has a batch stride of {stride}, which cuBLAS does not promise to take")
    strides = [step * dtype.itemsize for step in (stride, 1, leading)]
    size = sum((n - 1) * step for n, step in zip(shape, strides)) + dtype.itemsize
    span = memory.span(address, size, machine.current(), what)
    stamp_strides = [4 * step for step in (*strides, 1)]
    return (
        np.ndarray(shape, dtype, memory.data[span], 0, strides),
        np.ndarray((*shape, dtype.itemsize), np.uint32, memory.stamps[span], 0, stamp_strides),
    )


def gemmStridedBatchedEx(
    handle: int, transa: int, transb: int, m: int, n: int, k: int, alpha: int,
    A: int, Atype: int, lda: int, strideA: int, B: int, Btype: int, ldb: int, strideB: int,
    beta: int, C: int, Ctype: int, ldc: int, strideC: int,
    batchCount: int, computeType: int, algo: int,
) -> None:  # fmt: skip
    if max(m, n, k, lda, ldb, ldc, batchCount) >= 2**31:
        raise OverflowError("value too large to convert to int")
    _check_handle(handle)
    if min(m, n, k, batchCount) < 0 or not {transa, transb} <= {0, 1}:
        raise CUBLASError(7)
    if Atype != Btype or (Atype, Ctype, computeType) not in _SUPPORTED or algo != -1:
        raise CUBLASError(15)
    if not m * n * k * batchCount or type(alpha) is not int or type(beta) is not int:
        raise Fault("a product needs sizes above 0, and the addresses of alpha and beta")
    scalar = ctypes.c_double if computeType == 70 else ctypes.c_float
    scale, kept = scalar.from_address(alpha).value, scalar.from_address(beta).value
    a_shape = (batchCount, k, m) if transa else (batchCount, m, k)
    b_shape = (batchCount, n, k) if transb else (batchCount, k, n)
    a, a_stamps = _matrices("A", A, Atype, a_shape, lda, strideA)
    b, b_stamps = _matrices("B", B, Btype, b_shape, ldb, strideB)
    c, c_stamps = _matrices("C", C, Ctype, (batchCount, m, n), ldc, strideC)
    if any((x == memory.UNSET).any() for x in (a_stamps, b_stamps, *[c_stamps] * bool(kept))):
        raise Fault("a product reads unset memory")
    c_stamps[...] = memory.UNSET  # Which shows through wherever C shares memory.
    shared = (a_stamps == memory.UNSET).any() or (b_stamps == memory.UNSET).any()
    for matrix in c_stamps:
        shared |= (matrix != memory.UNSET).any()
        matrix[...] = memory.SET
    if shared:
        raise Fault("the result of a product overlaps an operand, or itself")
    machine.counts["products"] += 1
    a, b = a.astype(scalar), b.astype(scalar)
    with np.errstate(all="ignore"):
        product = scale * (
            (a.swapaxes(1, 2) if transa else a) @ (b.swapaxes(1, 2) if transb else b)
        )
        c[...] = product + kept * c.astype(scalar) if kept else product
