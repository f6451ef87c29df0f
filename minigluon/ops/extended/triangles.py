"""Linear algebra that is products and indexing: diagonals, triangles and their products.

The last two axes hold a matrix, and those before them are a batch.
"""

from __future__ import annotations

import math

from minigluon.base import MXNetError, float64, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks
from minigluon.ops.products import gemm2
from minigluon.ops.registry import OPERATORS, operator
from minigluon.ops.slicing import diag, on_diagonal

OPERATORS["linalg.gemm2"] = OPERATORS["linalg_gemm2"]


def square(x: Value, name: str = "A") -> Value:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise MXNetError(f"{name} must hold square matrices in its last two axes, got {x}")
    return checks.floating(x, name)


def transposed(x: Value) -> Value:
    return ir.swap_axes(x, x.ndim - 2, x.ndim - 1)


def above_diagonal(x: Value) -> Value:
    """Return each element's column less its row, ready to broadcast."""
    return ir.positions(x, x.ndim - 1) - ir.positions(x, x.ndim - 2)


def triangle(x: Value, lower: bool) -> Value:
    return ir.where(above_diagonal(x) <= 0 if lower else above_diagonal(x) >= 0, x, 0)


@operator("linalg_gemm", "linalg.gemm")
def gemm(
    A: Value,
    B: Value,
    C: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    axis: int = -2,
) -> Value:
    """Return `alpha * A @ B + beta * C`, for matrices whose rows lie along `axis`."""
    ir.common_dtype(A, B, C)
    product = gemm2(ir.widen(A), ir.widen(B), transpose_a, transpose_b, alpha, axis)
    return ir.cast(product + beta * ir.widen(checks.shaped(C, product.shape, "C")), A.dtype)


@operator("linalg_syrk", "linalg.syrk", amp="float32")
def syrk(A: Value, transpose: bool = False, alpha: float = 1.0) -> Value:
    """Return `alpha * A @ A.T`, or with `transpose`, `alpha * A.T @ A`."""
    return gemm2(A, A, transpose, not transpose, alpha)


@operator("linalg_trmm", "linalg.trmm")
def trmm(
    A: Value,
    B: Value,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Value:
    """Return `alpha * T @ B`, or with `rightside` `alpha * B @ T`, where T is a triangle of `A`."""
    factor = triangle(square(A), lower)
    factor = transposed(factor) if transpose else factor
    return gemm2(B, factor, alpha=alpha) if rightside else gemm2(factor, B, alpha=alpha)


def _check_offset(A: Value, offset: int) -> int:
    if offset and abs(offset) >= square(A).shape[-1]:
        raise MXNetError(f"offset must be smaller than the size of {A}, got {offset}")
    return square(A).shape[-1]


@operator("linalg_extractdiag", "linalg.extractdiag")
def extractdiag(A: Value, offset: int = 0) -> Value:
    """Return the diagonal that lies `offset` above the main one."""
    _check_offset(A, offset)
    return diag(A, offset, -2, -1)


@operator("linalg_makediag", "linalg.makediag")
def makediag(A: Value, offset: int = 0) -> Value:
    """Return square matrices of zeros, with `A` on the diagonal `offset` above the main one."""
    return on_diagonal(checks.with_an_axis(checks.floating(A, "A"), "A"), offset)


@operator("linalg_sumlogdiag", "linalg.sumlogdiag", amp="float32")
def sumlogdiag(A: Value) -> Value:
    """Return the sum of the logarithms of each matrix's diagonal."""
    total = ir.reduce("sum", apply("log", ir.widen(extractdiag(A))), [A.ndim - 2])
    return ir.cast(ir.reshape(total, A.shape[:-2]), A.dtype)


def _packed_places(side: int, size: int, offset: int, lower: bool) -> Value:
    """Return where, in a matrix of `size`, the elements of a triangle of `side` rows lie."""
    number = ir.iota(side * (side + 1) // 2)
    row = ir.cast((apply("sqrt", 8 * ir.cast(number, float64) + 1) - 1) / 2, int64)
    row, column = row + abs(offset), number - row * (row + 1) / 2
    return row * size + column if offset < 0 or (offset == 0 and lower) else column * size + row


@operator("linalg_extracttrian", "linalg.extracttrian")
def extracttrian(A: Value, offset: int = 0, lower: bool = True) -> Value:
    """Return a lower triangle's elements row by row, or an upper one's column by column.

    It starts `offset` above the diagonal, and lies on that side; `lower` decides at offset 0.
    """
    size, batch = _check_offset(A, offset), A.shape[:-2]
    places = _packed_places(size - abs(offset), size, offset, lower)
    flat = ir.reshape(A, (*batch, size * size))
    return ir.gather(flat, ir.along(places, len(batch), flat.ndim), len(batch))


@operator("linalg_maketrian", "linalg.maketrian")
def maketrian(A: Value, offset: int = 0, lower: bool = True) -> Value:
    """Undo `extracttrian`, with zeros outside the triangle."""
    *batch, count = checks.with_an_axis(checks.floating(A, "A"), "A").shape
    side = math.isqrt(2 * count)
    if side * (side + 1) != 2 * count:
        raise MXNetError(f"the last axis must have n * (n + 1) / 2 elements, got {A}")
    size = side + abs(offset)
    places = ir.along(_packed_places(side, size, offset, lower), len(batch), A.ndim)
    return ir.reshape(ir.scatter_add(A, places, len(batch), size * size), (*batch, size, size))


@operator("khatri_rao")
def khatri_rao(*args: Value, num_args: int | None = None) -> Value:
    """Return the Kronecker product of the matrices' first columns, their second ones, and so on."""
    result, *others = (checks.with_axes(x, 2, "each input") for x in checks.counted(args, num_args))
    rows, columns = checks.numeric(result).shape
    for other in others:
        if other.shape[1] != columns:
            raise MXNetError(f"the matrices must all have {columns} columns, got {other}")
        product = ir.reshape(result, (rows, 1, columns)) * other
        rows *= other.shape[0]
        result = ir.reshape(product, (rows, columns))
    return result
