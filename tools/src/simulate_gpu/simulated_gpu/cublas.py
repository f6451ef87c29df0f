"""The double of cuBLAS: a column-major product in NumPy, from raw pointers."""

from __future__ import annotations

import ctypes
import dataclasses

import ml_dtypes
import numpy as np

from simulated_gpu import Fault, machine, memory, streams
from simulated_gpu.libraries import Library, Refusal

library = Library("cublas", "cublasGetStatusName")
_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
_IN_FLOAT64, _IN_TF32 = 70, 77
_SUPPORTED = {(0, 68), (0, _IN_TF32), (1, _IN_FLOAT64), (2, 68), (14, 68)}  # Data and arithmetic.
_INVALID = 7, "CUBLAS_STATUS_INVALID_VALUE"


@dataclasses.dataclass
class _Handle:
    device: int
    stream: int = 0
    workspace: int = 0
    math_mode: int = 0


_handles: dict[int, _Handle] = {}


def _create(address: int) -> None:
    streams.refuse_in_capture("a new cuBLAS handle")
    handle = ctypes.c_size_t.from_address(address).value = streams.new_handle()
    _handles[handle] = _Handle(machine.current())


def _set_stream(handle: int, stream: int) -> None:
    _handles[handle].stream, _handles[handle].workspace = stream, 0


def _set_workspace(handle: int, address: int, size: int) -> None:
    _handles[handle].workspace = address


def _set_math_mode(handle: int, mode: int) -> None:
    _handles[handle].math_mode = mode


def _matrices(
    name: str, address: int, kind: int, shape: tuple[int, int, int], leading: int, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a view of a batch of column-major matrices, and one of their bytes' stamps."""
    dtype, what = np.dtype(_DTYPES[kind]), f"operand {name} of a product"
    if leading < max(1, shape[1]):
        raise Refusal(*_INVALID)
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


def _gemm(
    handle: int, transa: int, transb: int, m: int, n: int, k: int, alpha: int,
    A: int, Atype: int, lda: int, strideA: int, B: int, Btype: int, ldb: int, strideB: int,
    beta: int, C: int, Ctype: int, ldc: int, strideC: int,
    batch: int, arithmetic: int, algorithm: int,
) -> None:  # fmt: skip
    state = _handles[handle]
    if streams.skips(state.stream, "products"):
        return
    if state.device != machine.current():
        raise Fault("the cuBLAS handle is not the current device's")
    if min(m, n, k, batch) < 0 or not {transa, transb} <= {0, 1}:
        raise Refusal(*_INVALID)
    if not Atype == Btype == Ctype or (Atype, arithmetic) not in _SUPPORTED or algorithm != -1:
        raise Refusal(15, "CUBLAS_STATUS_NOT_SUPPORTED")
    scalar = ctypes.c_double if arithmetic == _IN_FLOAT64 else ctypes.c_float
    factors = scalar.from_address(alpha).value, scalar.from_address(beta).value
    if not m * n * k * batch or factors != (1, 0) or state.math_mode != 16:
        raise Fault("a product needs sizes above 0, factors of 1 and 0, and unrounded partial sums")
    workspace = state.workspace

    def work() -> None:
        memory.span(workspace, 1, state.device, "the workspace of a product")
        a_shape = (batch, k, m) if transa else (batch, m, k)
        b_shape = (batch, n, k) if transb else (batch, k, n)
        a, a_stamps = _matrices("A", A, Atype, a_shape, lda, strideA)
        b, b_stamps = _matrices("B", B, Btype, b_shape, ldb, strideB)
        c, c_stamps = _matrices("C", C, Ctype, (batch, m, n), ldc, strideC)
        _check_stamps(a_stamps, b_stamps, c_stamps)
        a, b = a.astype(scalar), b.astype(scalar)
        if arithmetic == _IN_TF32:
            a, b = ((x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32) for x in (a, b))
        with np.errstate(all="ignore"):
            c[...] = (a.swapaxes(1, 2) if transa else a) @ (b.swapaxes(1, 2) if transb else b)

    streams.submit(state.stream, "products", work)


def _check_stamps(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    if (a == memory.UNSET).any() or (b == memory.UNSET).any():
        raise Fault("a product reads unset memory")
    c[...] = memory.UNSET  # Which shows through wherever C shares memory.
    shared = (a == memory.UNSET).any() or (b == memory.UNSET).any()
    for matrix in c:
        shared |= (matrix != memory.UNSET).any()
        matrix[...] = memory.SET
    if shared:
        raise Fault("the result of a product overlaps an operand, or itself")


library.export("cublasCreate_v2", "p", _create)
library.export("cublasSetStream_v2", "pp", _set_stream)
library.export("cublasSetWorkspace_v2", "ppp", _set_workspace)
library.export("cublasSetMathMode", "pi", _set_math_mode)
library.export("cublasGemmStridedBatchedEx", "piiiiip" + "piil" * 2 + "ppiil" + "iii", _gemm)
