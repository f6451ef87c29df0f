"""`mx.np.linalg`: functions of the matrices in the last two axes, over those of `nd.linalg`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigluon.base import DType, MXNetError, MXNetValueError
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.numpy import creation, on_host, shaping
from minigluon.numpy.arrays import (
    as_real,
    asarray,
    call,
    is_untyped,
    refuse_unless,
    sizes,
    together,
)
from minigluon.numpy.operators import Axes, as_float, matmul, promote, reduced_axes
from minigluon.ops import checks, reductions
from minigluon.ops.extended import factorizations, triangles
from minigluon.ops.extended.factorizations import inverse_gaps, involved, is_absent
from minigluon.ops.extended.triangles import transposed
from minigluon.ops.reductions import finished
from minigluon.ops.registry import operator

_NAMES = """
cholesky cond det eig eigh eigvals eigvalsh inv lstsq matrix_power matrix_rank multi_dot norm pinv
qr slogdet solve svd tensorinv tensorsolve
"""
__all__ = _NAMES.split()


@operator("np.linalg.solve")
def _solve(a: Value, b: Value) -> Value:
    def rule(grad: Value, x: Value, a: Value, b: Value) -> list[Value]:
        of_b = _solve(transposed(a), grad)
        return [-matmul(of_b, transposed(x)), of_b]

    a, b = promote(triangles.square(a, "a"), b)
    vectors = b.ndim == 1 or b.shape == a.shape[:-1]
    rhs = ir.reshape(b, (*b.shape, 1)) if vectors else checks.with_axes(b, 2, "b", or_more=True)
    if rhs.shape[-2] != a.shape[-1]:
        raise MXNetValueError("b must have as many rows as a")
    lead = ir.broadcast_shapes(a.shape[:-2], rhs.shape[:-2])
    both = [ir.broadcast_to(ir.widen(x), (*lead, *x.shape[-2:])) for x in (a, rhs)]
    (x,) = factorizations.lapack(
        "solve", lambda *given: [np.linalg.solve(*given)], both, [both[1].shape], "a is singular"
    )
    x = ir.cast(ir.custom_gradient(x, both, rule), a.dtype)
    return ir.reshape(x, x.shape[:-1]) if vectors else x


def _signed_svd(a: np.ndarray) -> list[np.ndarray]:
    u, values, v = np.linalg.svd(a, full_matrices=False)
    signs = np.sign(np.take_along_axis(v, np.abs(v).argmax(-1)[..., None], -1))
    return [u * signs.swapaxes(-1, -2), values, v * signs]


def _svd_rule(dtype: DType, grads: list[Value], results: list[Value], matrix: Value) -> list[Value]:
    (of_u, of_values, of_v), (u, values, v) = grads, results
    middle = triangles.makediag(of_values)
    if is_absent(of_u) and is_absent(of_v):
        return [matmul(matmul(u, middle), v)]
    column = ir.reshape(values, (*values.shape, 1))
    row, used = transposed(column), involved(of_values, transposed(of_u), of_v)
    left, right = matmul(transposed(u), of_u), matmul(v, transposed(of_v))
    turns = (left - transposed(left)) * row + column * (right - transposed(right))
    sums = column + row
    middle = middle - turns / ir.where(sums, sums, 1) * inverse_gaps(values, used, dtype)
    inside = matmul(matmul(u, middle), v)
    # What lies outside the span of the longer vectors. There, a value of 0 is a repeated one.
    vanished = factorizations.is_lost_in_rounding(column, factorizations.largest_of(column), dtype)
    inverse = factorizations.inverse_or_nan(column, vanished, used)
    if matrix.shape[-2] > matrix.shape[-1]:
        return [inside + matmul((of_u - matmul(u, left)) * transposed(inverse), v)]
    if matrix.shape[-2] < matrix.shape[-1]:
        return [inside + matmul(u, inverse * (of_v - matmul(transposed(right), v)))]
    return [inside]


@operator("np.linalg.svd", outputs=3)
def _svd(a: Value) -> list[Value]:
    *lead, rows, columns = checks.with_axes(checks.floating(a, "a"), 2, "a", or_more=True).shape
    rank = min(rows, columns)
    shapes = [(*lead, rows, rank), (*lead, rank), (*lead, rank, columns)]
    return factorizations.factors(
        "svd", _signed_svd, a, shapes, functools.partial(_svd_rule, a.dtype)
    )


def _pinv_rule(
    grad: Value, result: Value, matrix: Value, u: Value, column: Value, v: Value, inverse: Value
) -> list[Value | None]:
    """Unlike the SVD's own rule, this divides by no gap between two values that are both kept."""
    of_result, row, inverse_row = transposed(grad), transposed(column), transposed(inverse)
    within = matmul(transposed(u), matmul(of_result, transposed(v)))
    one_kept = apply("xor", ~inverse, ~inverse_row)
    slope = (inverse - inverse_row) / ir.where(one_kept, column - row, 1)
    symmetric = ir.where(one_kept, slope, -inverse * inverse_row)
    skew = (inverse + inverse_row) / ir.where(column + row, column + row, 1)
    middle = (symmetric * (within + transposed(within)) + skew * (within - transposed(within))) / 2
    total = matmul(matmul(u, middle), v)
    if matrix.shape[-2] > matrix.shape[-1]:
        beside = matmul(of_result, transposed(v)) - matmul(u, within)
        total = total + matmul(beside * inverse_row * inverse_row, v)
    elif matrix.shape[-2] < matrix.shape[-1]:
        beside = matmul(transposed(u), of_result) - matmul(within, v)
        total = total + matmul(u, beside * inverse * inverse)
    return [total, None, None, None, None]


@operator("np.linalg.pinv")
def _pinv(a: Value, rcond: Value | float, hermitian: bool = False) -> Value:
    assert isinstance(rcond, Value)  # Numbers arrive as values.
    matrix = ir.widen(checks.floating(a, "a"))
    u, values, v = _svd(matrix)
    column = ir.reshape(values, (*values.shape, 1))
    share = ir.reshape(ir.cast(rcond, matrix.dtype), (*rcond.shape, 1, 1))
    kept = column > ir.broadcast_to(share * factorizations.largest_of(column), column.shape)
    inverse = ir.where(kept, 1 / ir.where(kept, column, 1), 0)
    result = matmul(transposed(v * inverse), transposed(u))
    return ir.cast(ir.custom_gradient(result, [matrix, u, column, v, inverse], _pinv_rule), a.dtype)


def _real_eig(a: np.ndarray) -> Sequence[np.ndarray]:
    values, vectors = np.linalg.eig(a)
    if np.iscomplexobj(values) and values.imag.any():
        raise MXNetError("eig: some eigenvalues are complex, and no array here can hold them")
    return values.real, vectors.real


@operator("np.linalg.eig", outputs=2)
def _eig(a: Value) -> list[Value]:
    def rule(grads: list[Value], results: list[Value], matrix: Value) -> list[Value]:
        (of_values, of_vectors), (values, vectors) = grads, results
        turn = matmul(transposed(vectors), of_vectors)
        along = ir.reduce("sum", vectors * of_vectors, [a.ndim - 2])
        turn = turn - matmul(transposed(vectors), vectors) * along  # They keep a length of 1.
        # Repeated values spoil even their own gradient, since the matrix may lack vectors there.
        inverses = inverse_gaps(values, involved(of_values, transposed(of_vectors)), a.dtype)
        middle = triangles.makediag(of_values) - turn * inverses
        return [_solve(transposed(vectors), matmul(middle, transposed(vectors)))]

    shapes = [a.shape[:-1], a.shape]
    return factorizations.factors("eig", _real_eig, triangles.square(a, "a"), shapes, rule)


@operator("np.linalg.root")
def _root(x: Value, degree: float) -> Value:
    """Take a root whose gradient at 0 is 0, as that of a norm is."""
    if not degree:
        raise MXNetValueError("degree must not be 0")
    safe = ir.where(x, x, 1)
    return ir.where(x, apply("sqrt", safe) if degree == 2 else apply("pow", safe, 1 / degree), 0)


@operator("np.linalg.vector_norm", namesake="norm")
def _vector_norm(x: Value, order: float = 2, axis: Axes = None, keepdims: bool = False) -> Value:
    if not 0 < abs(order) < math.inf:
        raise MXNetValueError(f"order must be finite and not 0, got {order}")
    axes = reduced_axes(x, axis)
    return finished(
        ir.cast(reductions.vector_norm(x, order, axes), as_float(x).dtype), axes, keepdims
    )


def _flipped(a: Any) -> Any:
    return a.swapaxes(-1, -2)


def cholesky(a: Any) -> Any:
    """Return the lower triangular L for which `L @ L.T` is the positive definite `a`."""
    return call("linalg_potrf", as_real(a))


def inv(a: Any) -> Any:
    """Return the inverse. A singular matrix is an error."""
    return call("linalg_inverse", as_real(a))


def det(a: Any) -> Any:
    """Return the determinant."""
    return call("np.linalg.det", as_real(a))


def slogdet(a: Any) -> Any:
    """Return the sign of the determinant, and the logarithm of its size."""
    return call("np.linalg.slogdet", as_real(a))


def solve(a: Any, b: Any) -> Any:
    """Return the x for which `a @ x` is `b`, which holds vectors or matrices."""
    return call("np.linalg.solve", *map(as_real, together(a, b)))


def svd(a: Any) -> tuple[Any, ...]:
    """Return U, the falling singular values S, and V, where `a = U @ diag(S) @ V`.

    Unlike NumPy's default, U and V have only as many columns and rows as there are values.
    A gradient that involves U or V and a repeated value is NaN.
    """
    return tuple(call("np.linalg.svd", as_real(a)))


def qr(a: Any, mode: str = "reduced") -> tuple[Any, Any]:
    """Return Q with orthonormal columns, and an upper triangular R, where `a = Q @ R`."""
    refuse_unless("qr", "mode", mode, "reduced")
    a = as_real(a)
    q = call("linalg_gelqf", _flipped(a[..., : a.shape[-2]]))[0]
    return _flipped(q), shaping.triu(q @ a)


def eigh(a: Any, UPLO: str = "L") -> tuple[Any, Any]:
    """Return the rising eigenvalues of a symmetric matrix, and its eigenvectors as columns.

    Only the lower ("L") or the upper ("U") triangle is read.
    """
    refuse_unless("eigh", "UPLO", UPLO, "L", "U")
    vectors, values = call("linalg_syevd", as_real(a) if UPLO == "L" else _flipped(as_real(a)))
    return values, _flipped(vectors)


def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    """Return the eigenvalues that `eigh` gives."""
    return eigh(a, UPLO)[0]


def eig(a: Any) -> tuple[Any, ...]:
    """Return the eigenvalues, which must be real, and the eigenvectors as columns."""
    return tuple(call("np.linalg.eig", as_real(a)))


def eigvals(a: Any) -> Any:
    """Return the eigenvalues that `eig` gives."""
    return eig(a)[0]


def pinv(a: Any, rcond: Any = 1e-15, hermitian: bool = False) -> Any:
    """Return the pseudo-inverse. Singular values up to `rcond` times the largest count as 0."""
    a = as_real(a)
    return call("np.linalg.pinv", a, rcond if np.isscalar(rcond) else asarray(rcond, ctx=a.ctx))


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """Return the norm of vectors along one axis, or of matrices along two, with NumPy's `ord`."""
    x = as_real(x)
    ord = {"inf": math.inf, "-inf": -math.inf}.get(ord, ord)
    if ord is not None and axis is None and not (is_untyped(x) and ord in ("fro", "f")):
        axis = tuple(range(x.ndim))
    axes = None if axis is None else sizes(axis)
    count = 2 if axes is None else len(axes)
    if ord is None or (count, ord) in ((1, 2), (2, "fro"), (2, "f")):
        return call("np.linalg.vector_norm", x, 2, axes, keepdims)
    assert axes is not None
    how = "sum" if isinstance(ord, str) else "max" if ord > 0 else "min"
    if count == 1 and not isinstance(ord, str):
        if ord == 0:
            return (x != 0).sum(axes, x.dtype, keepdims=keepdims)
        if math.isinf(ord):
            return getattr(abs(x), how)(axes, keepdims=keepdims)
        return call("np.linalg.vector_norm", x, ord, axes, keepdims)
    if count == 2 and ord in (1, -1, math.inf, -math.inf):
        sums = abs(x).sum(axes[math.isinf(ord)], keepdims=True)
        return getattr(sums, how)(axes, keepdims=keepdims)
    if count == 2 and ord in (2, -2, "nuc"):
        values = svd(shaping.moveaxis(x, axes, (-2, -1)))[1][..., None]
        return getattr(shaping.moveaxis(values, (-2, -1), axes), how)(axes, keepdims=keepdims)
    raise MXNetValueError(f"norm: there is no norm of order {ord!r} over {count} axes")


def cond(x: Any, p: Any = None) -> Any:
    """Return the condition number in the norm `p`, by default the spectral one."""
    if p in (None, 2, -2):
        values = svd(x)[1]
        return (values[..., 0] / values[..., -1]) ** (-1 if p == -2 else 1)
    return norm(x, p, (-2, -1)) * norm(inv(x), p, (-2, -1))


def matrix_power(a: Any, n: int) -> Any:
    """Multiply a square matrix by itself, `n` times over. A negative `n` inverts it first."""
    a = asarray(a) if n >= 0 else inv(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise MXNetValueError(f"matrix_power: needs square matrices, got shape {a.shape}")
    result = shaping.broadcast_to(creation.eye(a.shape[-2], dtype=a.dtype, ctx=a.ctx), a.shape)
    for bit in f"{abs(n):b}":
        result = result @ result @ a if bit == "1" else result @ result
    return result


def multi_dot(arrays: Sequence[Any]) -> Any:
    """Multiply two or more matrices, from the left."""
    return functools.reduce(lambda a, b: a.dot(b), together(*arrays))


def tensorinv(a: Any, ind: int = 2) -> Any:
    """Invert `a` as the matrix whose rows are its first `ind` axes."""
    a = asarray(a)
    rows, columns = a.shape[:ind], a.shape[ind:]
    return inv(a.reshape(math.prod(rows), math.prod(columns))).reshape(columns + rows)


def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    """Return the x for which `tensordot(a, x, x.ndim)` is `b`, after `axes` of `a` go last."""
    a, b = together(a, b)
    if axes:
        a = shaping.moveaxis(a, axes, tuple(range(-len(axes), 0)))
    unknown = a.shape[b.ndim :]
    return solve(a.reshape(b.size, math.prod(unknown)), b.reshape(-1)).reshape(unknown)


@on_host.where_a_gradient_is_due(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Any, ...]:
    """Return the x that brings `a @ x` nearest to `b`, the squared errors, the rank of `a`, and its
    singular values."""
    a, b = map(as_real, together(a, b))
    _, errors, rank, _ = on_host.compute(np.linalg.lstsq, a.detach(), b.detach(), rcond)
    values = svd(a)[1]
    kept = np.append(values.detach().asnumpy().astype(float), 0)
    # The cut lies between the last value that NumPy kept and the next.
    x = pinv(a, (kept[rank - 1] + kept[rank]) / 2 / kept[0] if rank else 1) @ b
    if errors.size:
        errors = ((a @ x - b) ** 2).sum(0).reshape(-1)
    return x, errors, rank, values


matrix_rank = on_host.borrowed(np.linalg.matrix_rank)
