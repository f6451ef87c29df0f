"""Linear algebra that LAPACK does, on the host: factorizations, solves, inverses, determinants.

Each gradient is a formula over these same operators, so it has gradients too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from minigluon.base import DType, MXNetError, Shape
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.compiler.ir.value import uniform_number
from minigluon.ops import checks
from minigluon.ops.extended.triangles import above_diagonal, makediag, square, transposed, triangle
from minigluon.ops.products import batch_dot
from minigluon.ops.reductions import vector_norm
from minigluon.ops.registry import operator

Array = np.ndarray
_FAILED = "LAPACK failed"
_SINGULAR = "a matrix is singular"


def lapack(
    name: str,
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Value],
    shapes: Sequence[Shape],
    complaint: str = _FAILED,
) -> list[Value]:
    def call(*arrays: Array) -> Sequence[Any]:
        try:
            return function(*arrays)
        except np.linalg.LinAlgError:
            raise MXNetError(f"{name}: {complaint}") from None

    return ir.host_call(call, inputs, [Type(shape, inputs[0].dtype) for shape in shapes], name)


def factors(
    name: str,
    function: Callable[[Array], Sequence[Any]],
    a: Value,
    shapes: Sequence[Shape],
    rule: Callable[..., list[Value]],
    complaint: str = _FAILED,
) -> list[Value]:
    """Return what `function` makes of the matrices `a`, in their dtype. `rule` is the gradient."""
    matrix = ir.widen(a)
    results = lapack(name, function, [matrix], shapes, complaint)
    return [ir.cast(x, a.dtype) for x in ir.joint_gradient(results, [matrix], rule)]


def is_absent(grad: Value) -> bool:
    """Tell whether `grad` stands for the gradient of a result that nothing used."""
    number = uniform_number(grad)
    return number is not None and bool(number == 0)


def is_lost_in_rounding(x: Value, scale: Value, dtype: DType) -> Value:
    """Tell where dividing by `x` would magnify the rounding of `scale` past a few digits."""
    return apply("abs", x) <= scale * float(ml_dtypes.finfo(dtype).eps) ** 0.75


def inverse_or_nan(x: Value, lost: Value, matters: Value) -> Value:
    """Return `1 / x`. Where `x` is `lost`, that is NaN if it `matters`, and else 0."""
    unknown = ir.where(matters, ir.constant(np.nan, x.dtype), 0)
    return ir.where(lost, unknown, 1 / ir.where(lost, 1, x))


def involved(of_values: Value, *of_vectors: Value) -> Value:
    """Tell, as a column, which values have a gradient, or have one for their vector (a row).

    If none has, all count: the logarithm of the identity matrix has a slope that shows nowhere.
    """
    last = of_values.ndim
    sizes = apply("abs", ir.reshape(of_values, (*of_values.shape, 1)))
    for rows in of_vectors:
        sizes = sizes + ir.reduce("sum", apply("abs", rows), [last])
    return apply("ne", sizes, 0) | ~ir.reduce("sum", sizes, [last - 1])


def inverse_gaps(values: Value, used: Value, dtype: DType) -> Value:
    """Return `1 / (values[i] - values[j])`, with 0 on the diagonal.

    Among repeated values the vectors are arbitrary, and the gradient that arrives for them no
    longer tells that of the matrix. So such a pair gives NaN, unless neither is `used`.
    """
    column = ir.reshape(values, (*values.shape, 1))
    gaps = column - transposed(column)
    if not gaps.size:
        return gaps
    repeated = is_lost_in_rounding(gaps, largest_of(column), dtype)
    matters = (used | transposed(used)) & apply("ne", above_diagonal(gaps), 0)
    return inverse_or_nan(gaps, repeated, matters)


def largest_of(column: Value) -> Value:
    return ir.reduce("max", apply("abs", column), [column.ndim - 2]) if column.size else column


def _mirrored(x: Value) -> Value:
    """Return the symmetric matrix that has the lower triangle of `x`."""
    return ir.where(above_diagonal(x) <= 0, x, transposed(x))


def _substitute(matrix: Array, x: Array) -> None:
    """Solve a lower triangular system in place, by halves, so that most work is products."""
    half = matrix.shape[-1] // 2
    if not half:
        x /= matrix
        return
    _substitute(matrix[..., :half, :half], x[..., :half, :])
    x[..., half:, :] -= matrix[..., half:, :half] @ x[..., :half, :]
    _substitute(matrix[..., half:, half:], x[..., half:, :])


def _solve(factor: Value, rhs: Value, lower: bool) -> Value:
    """Return the x for which `triangle(factor) @ x` is `rhs`."""

    def solve(matrix: Array, right: Array) -> list[Array]:
        step = 1 if lower else -1  # An upper triangle, turned half round, is a lower one.
        x = np.array(right[..., ::step, :], order="C")
        _substitute(np.ascontiguousarray(matrix[..., ::step, ::step]), x)
        return [x[..., ::step, :]]

    def rule(grad: Value, x: Value, factor: Value, rhs: Value) -> list[Value]:
        of_rhs = _solve(transposed(factor), grad, not lower)
        return [-triangle(batch_dot(of_rhs, x, transpose_b=True), lower), of_rhs]

    (x,) = lapack("linalg_trsm", solve, [factor, rhs], [rhs.shape])
    return ir.custom_gradient(x, [factor, rhs], rule)


@operator("linalg_trsm", "linalg.trsm", amp="float32")
def trsm(
    A: Value,
    B: Value,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1.0,
) -> Value:
    """Solve `T @ X = alpha * B`, or with `rightside` `X @ T`, where T is a triangle of `A`."""
    ir.common_dtype(square(A), checks.with_axes(B, A.ndim, "B"))
    factor, rhs = ir.widen(A), alpha * ir.widen(transposed(B) if rightside else B)
    if rhs.shape[:-1] != A.shape[:-1]:
        raise MXNetError(f"B must have the batch axes and the size of A, got {A} and {B}")
    if transpose != rightside:
        factor, lower = transposed(factor), not lower
    x = _solve(factor, rhs, lower)
    return ir.cast(transposed(x) if rightside else x, A.dtype)


@operator("linalg_potrf", "linalg.potrf", amp="float32")
def potrf(A: Value, lower: bool = True) -> Value:
    """Return the Cholesky factor L of a positive definite `A = L @ L.T`, or else its transpose.

    Only that triangle of `A` is read. The gradient is symmetric.
    """

    def rule(grad: Value, factor: Value, matrix: Value) -> list[Value]:
        upper = transposed(factor)
        half = _solve(upper, _mirrored(batch_dot(upper, grad)), lower=False)
        return [0.5 * _solve(upper, transposed(half), lower=False)]

    matrix = ir.widen(square(A) if lower else transposed(square(A)))
    complaint = "a matrix is not positive definite. Add a small number to its diagonal."
    (factor,) = lapack(
        "linalg_potrf", lambda a: [np.linalg.cholesky(a)], [matrix], [A.shape], complaint
    )
    factor = ir.cast(ir.custom_gradient(factor, [matrix], rule), A.dtype)
    return factor if lower else transposed(factor)


@operator("linalg_potri", "linalg.potri", amp="float32")
def potri(A: Value, lower: bool = True) -> Value:
    """Return the inverse of the matrix whose Cholesky factor is `A`."""
    factor = ir.widen(square(A) if lower else transposed(square(A)))
    identity = ir.broadcast_to(ir.cast(~above_diagonal(A), factor.dtype), A.shape)
    half = _solve(factor, identity, lower=True)
    return ir.cast(batch_dot(half, half, transpose_a=True), A.dtype)


@operator("linalg_inverse", "linalg.inverse", amp="float32")
def inverse(A: Value) -> Value:
    """Return the inverse of each matrix. A singular one is an error."""

    def rule(grad: Value, result: Value, matrix: Value) -> list[Value]:
        return [-batch_dot(batch_dot(result, grad, transpose_a=True), result, transpose_b=True)]

    matrix = ir.widen(square(A))
    (result,) = lapack(
        "linalg_inverse", lambda a: [np.linalg.inv(a)], [matrix], [A.shape], _SINGULAR
    )
    return ir.cast(ir.custom_gradient(result, [matrix], rule), A.dtype)


def _per_matrix(x: Value) -> Value:
    return ir.reshape(x, (*x.shape, 1, 1))


def _cofactors_of(a: Array) -> list[Array]:
    a = a.astype(np.float64)  # The determinant may leave float32's range where no cofactor does.
    try:
        return [np.linalg.det(a)[..., None, None] * np.linalg.inv(a).swapaxes(-1, -2)]
    except np.linalg.LinAlgError:  # A singular matrix has cofactors too.
        finite = np.isfinite(a).all((-2, -1), keepdims=True)  # The SVD takes no others.
        u, values, vt = np.linalg.svd(np.where(finite, a, 0))
        others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
        cofactors = np.linalg.det(u @ vt)[..., None, None] * (u * others[..., None, :]) @ vt
        return [np.where(finite, cofactors, np.nan)]


def _cofactors(matrix: Value) -> Value:
    def rule(grad: Value, cofactors: Value, matrix: Value) -> list[Value]:
        along = ir.reduce("sum", grad * cofactors, [matrix.ndim - 2, matrix.ndim - 1])
        back = transposed(inverse(matrix))
        return [along * back - batch_dot(batch_dot(cofactors, grad, transpose_b=True), back)]

    (result,) = lapack("linalg_det", _cofactors_of, [matrix], [matrix.shape])
    return ir.custom_gradient(result, [matrix], rule)


@operator("linalg_det", "linalg.det", amp="float32", numpy="linalg.det")
def det(A: Value) -> Value:
    """Return the determinant of each matrix."""
    matrix = ir.widen(square(A))
    (result,) = lapack("linalg_det", lambda a: [np.linalg.det(a)], [matrix], [A.shape[:-2]])
    result = ir.custom_gradient(result, [matrix], lambda g, y, a: [_per_matrix(g) * _cofactors(a)])
    return ir.cast(result, A.dtype)


@operator("linalg_slogdet", "linalg.slogdet", amp="float32", numpy="linalg.slogdet", outputs=2)
def slogdet(A: Value) -> list[Value]:
    """Return the sign of each determinant, and the logarithm of its size.

    A singular matrix gives 0 and -inf. Any gradient but 0 becomes NaN there.
    """

    def rule(grad: Value, size: Value, matrix: Value) -> list[Value]:
        singular = _per_matrix(apply("eq", size, -np.inf))
        regular = ir.where(singular, ir.cast(~above_diagonal(matrix), matrix.dtype), matrix)
        slope = ir.where(singular & _per_matrix(apply("ne", grad, 0)), np.nan, _per_matrix(grad))
        return [slope * transposed(inverse(regular))]

    matrix = ir.widen(square(A))
    sign, size = lapack("linalg_slogdet", np.linalg.slogdet, [matrix], [A.shape[:-2]] * 2)
    size = ir.custom_gradient(size, [matrix], rule)
    return [ir.cast(sign, A.dtype), ir.cast(size, A.dtype)]


@operator("linalg_gelqf", "linalg.gelqf", amp="float32", outputs=2)
def gelqf(A: Value) -> list[Value]:
    """Return Q with orthonormal rows, and a lower triangular L, such that `A = L @ Q`.

    If a row of `A` depends on those before it, the gradient is not finite.
    """
    *batch, rows, columns = checks.with_axes(checks.floating(A, "A"), 2, "A", or_more=True).shape
    if rows > columns:
        raise MXNetError(f"A must have no more rows than columns, got {A}")

    def factorize(a: Array) -> list[Array]:
        return [part.swapaxes(-1, -2) for part in np.linalg.qr(a.swapaxes(-1, -2))]

    def rule(grads: list[Value], results: list[Value], matrix: Value) -> list[Value]:
        (of_q, of_factor), q, upper = grads, results[0], transposed(results[1])
        middle = batch_dot(upper, of_factor) - batch_dot(of_q, q, transpose_b=True)
        lengths = ir.cast(vector_norm(upper, 2, [upper.ndim - 2]), upper.dtype)
        lost = ~above_diagonal(upper) & is_lost_in_rounding(upper, lengths, upper.dtype)
        pivoted = ir.where(lost, np.nan, upper)
        return [_solve(pivoted, of_q + batch_dot(_mirrored(middle), q), lower=False)]

    return factors("linalg_gelqf", factorize, A, [A.shape, (*batch, rows, rows)], rule)


def _eigenvectors_in_rows(a: Array) -> list[Array]:
    values, columns = np.linalg.eigh(a)
    rows = columns.swapaxes(-1, -2)
    largest = np.take_along_axis(rows, np.abs(rows).argmax(-1)[..., None], -1)
    return [rows * np.sign(largest), values]


@operator("linalg_syevd", "linalg.syevd", amp="float32", outputs=2)
def syevd(A: Value) -> list[Value]:
    """Return U and the rising eigenvalues L of a symmetric `A = U.T @ diag(L) @ U`.

    Only the lower triangle of `A` is read. The largest element of each row of U is positive.
    A gradient that involves U and a repeated eigenvalue is NaN.
    """

    def rule(grads: list[Value], results: list[Value], matrix: Value) -> list[Value]:
        (of_vectors, of_values), (vectors, values) = grads, results
        middle = makediag(of_values)
        if not is_absent(of_vectors):
            turn = batch_dot(of_vectors, vectors, transpose_b=True)
            inverses = inverse_gaps(values, involved(of_values, of_vectors), A.dtype)
            middle = middle + (turn - transposed(turn)) * inverses / 2
        return [batch_dot(batch_dot(vectors, middle, transpose_a=True), vectors)]

    shapes, complaint = [A.shape, A.shape[:-1]], "the eigenvalues did not converge"
    return factors("linalg_syevd", _eigenvectors_in_rows, square(A), shapes, rule, complaint)
