"""Fourier transforms along the last axis. Real and imaginary parts alternate along it."""

from __future__ import annotations

import numpy as np

from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value
from minigluon.ops import checks
from minigluon.ops.registry import operator


@operator("contrib.fft")
def fft(data: Value, compute_size: int = 128) -> Value:
    """Return the spectrum of real `data`: (..., n) becomes (..., 2 * n)."""
    *batch, length = checks.with_an_axis(checks.floating(data)).shape
    kind = Type((*batch, 2 * length), data.dtype)

    def transform(x: np.ndarray) -> list[np.ndarray]:
        return [np.ascontiguousarray(np.fft.fft(x.astype(float))).view(float)]

    (result,) = ir.host_call(transform, [ir.widen(data)], [kind], "contrib.fft")
    return ir.custom_gradient(result, [data], lambda grad, y, x: [ifft(grad)])


@operator("contrib.ifft")
def ifft(data: Value, compute_size: int = 128) -> Value:
    """Return the real part of the inverse transform, unscaled: `ifft(fft(x))` is `n * x`."""
    if checks.with_an_axis(checks.floating(data)).shape[-1] % 2:
        raise MXNetError(f"the last axis must hold pairs, got {data}")
    kind = Type((*data.shape[:-1], data.shape[-1] // 2), data.dtype)

    def transform(x: np.ndarray) -> list[np.ndarray]:
        return [np.fft.ifft(np.ascontiguousarray(x, float).view(complex), norm="forward").real]

    (result,) = ir.host_call(transform, [ir.widen(data)], [kind], "contrib.ifft")
    return ir.custom_gradient(result, [data], lambda grad, y, x: [fft(grad)])
