# Written by tools/write_stubs from the operator table. Do not edit.
# mypy: ignore-errors
# ruff: noqa
# fmt: off

from typing import Any, Union

from minigluon.ndarray.hints.result import Result as _Array

def det(A, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the determinant of each matrix.'
def extractdiag(A, offset=0, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the diagonal that lies `offset` above the main one.'
def extracttrian(A, offset=0, lower=True, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: "Return a lower triangle's elements row by row, or an upper one's column by column."
def gelqf(A, *, ctx=None, out=None, name=None): 'Return Q with orthonormal rows, and a lower triangular L, such that `A = L @ Q`.'
def gemm(A, B, C, transpose_a=False, transpose_b=False, alpha=1.0, beta=1.0, axis=-2, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `alpha * A @ B + beta * C`, for matrices whose rows lie along `axis`.'
def gemm2(A, B, transpose_a=False, transpose_b=False, alpha=1.0, axis=-2, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `alpha * batch_dot(A, B)`, for matrices whose rows lie along `axis`.'
def inverse(A, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the inverse of each matrix. A singular one is an error.'
def makediag(A, offset=0, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return square matrices of zeros, with `A` on the diagonal `offset` above the main one.'
def maketrian(A, offset=0, lower=True, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Undo `extracttrian`, with zeros outside the triangle.'
def potrf(A, lower=True, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the Cholesky factor L of a positive definite `A = L @ L.T`, or else its transpose.'
def potri(A, lower=True, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return the inverse of the matrix whose Cholesky factor is `A`.'
def slogdet(A, *, ctx=None, out=None, name=None): 'Return the sign of each determinant, and the logarithm of its size.'
def sumlogdiag(A, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: "Return the sum of the logarithms of each matrix's diagonal."
def syevd(A, *, ctx=None, out=None, name=None): 'Return U and the rising eigenvalues L of a symmetric `A = U.T @ diag(L) @ U`.'
def syrk(A, transpose=False, alpha=1.0, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `alpha * A @ A.T`, or with `transpose`, `alpha * A.T @ A`.'
def trmm(A, B, transpose=False, rightside=False, lower=True, alpha=1.0, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Return `alpha * T @ B`, or with `rightside` `alpha * B @ T`, where T is a triangle of `A`.'
def trsm(A, B, transpose=False, rightside=False, lower=True, alpha=1.0, *, ctx=None, out=None, name=None) -> Union[_Array, Any]: 'Solve `T @ X = alpha * B`, or with `rightside` `X @ T`, where T is a triangle of `A`.'
