"""Making sparse arrays. The dtype defaults to that of the values given, or float32 for lists."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from minigluon.base import DType, MXNetValueError, Shape, as_dtype, int64
from minigluon.context import Context, resolve
from minigluon.core import creation
from minigluon.core.host_data import host_array, is_scipy_sparse
from minigluon.core.ndarray import NDArray
from minigluon.ndarray.sparse.arrays import (
    CLASSES,
    BaseSparseNDArray,
    CSRNDArray,
    Entries,
    RowSparseNDArray,
    summed,
)
from minigluon.support.arguments import choice, refuse


def _shape(who: str, given: Any) -> Shape:
    sizes = tuple(given) if np.iterable(given) else (given,)
    if not sizes or not all(isinstance(n, numbers.Integral) and int(n) >= 0 for n in sizes):
        refuse(who, "shape", "a tuple of sizes", given)
    return tuple(map(int, sizes))


def _values(who: str, given: Any, dtype: Any) -> np.ndarray:
    kind: DType = as_dtype(getattr(given, "dtype", None) if dtype is None else dtype)
    return np.array(host_array(given, kind, f"{who}: data"), order="C")


def _indices(who: str, name: str, given: Any) -> np.ndarray:
    indices = np.array(host_array(given, int64, f"{who}: {name}"))
    if indices.ndim != 1:
        refuse(who, name, "a vector", indices.shape)
    return indices


def _span(who: str, indices: np.ndarray) -> int:
    if not indices.size:
        raise MXNetValueError(f"{who}: an array with no values needs a shape")
    return int(indices.max()) + 1


def _is_shape(given: Any) -> bool:
    return isinstance(given, tuple) and all(isinstance(n, numbers.Integral) for n in given)


def _converted(who: str, stype: str, given: Any, shape: Any, ctx: Any, dtype: Any) -> Any:
    """Return the array for a shape, a dense array or a sparse one."""
    if _is_shape(given):
        result = zeros(stype, given, ctx, dtype)
    elif isinstance(given, BaseSparseNDArray) or is_scipy_sparse(given):
        result = array(given, ctx, dtype)
        if result.stype != stype:
            raise MXNetValueError(f"{who}: got a {result.stype} array. Convert it with tostype.")
    else:
        result = CLASSES[stype]._from_dense(_values(who, given, dtype), resolve(ctx))
    if shape is not None and _shape(who, shape) != result.shape:
        raise MXNetValueError(f"{who}: shape is {shape}, but the data has {result.shape}")
    return result


def csr_matrix(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> Any:
    """Return a `CSRNDArray`.

    `arg1` is `(data, indices, indptr)`, `(data, (rows, columns))`, a shape, a dense matrix, or a
    sparse one of ours or SciPy's. Values in one place add up.

    >>> csr_matrix(([5, 7], [2, 0], [0, 1, 2])).asnumpy().tolist()
    [[0.0, 0.0, 5.0], [7.0, 0.0, 0.0]]
    """
    who = "csr_matrix"
    if not isinstance(arg1, tuple) or _is_shape(arg1):
        return _converted(who, "csr", arg1, shape, ctx, dtype)
    by_rows = len(arg1) == 3
    if not by_rows and not (len(arg1) == 2 and isinstance(arg1[1], tuple) and len(arg1[1]) == 2):
        refuse(who, "a tuple", "(data, indices, indptr), (data, (rows, columns)) or a shape", arg1)
    values = _values(who, arg1[0], dtype)
    if values.ndim != 1:
        refuse(who, "data", "a vector", values.shape)
    named = (
        zip(("indptr", "indices"), arg1[:0:-1]) if by_rows else zip(("rows", "columns"), arg1[1])
    )
    rows, columns = (_indices(who, *pair) for pair in named)
    if shape is None:
        shape = len(rows) - 1 if by_rows else _span(who, rows), _span(who, columns)
    shape = CSRNDArray._check_shape(_shape(who, shape))
    if by_rows:
        return CSRNDArray(shape, resolve(ctx), (values, rows, columns))
    inside = all(((at >= 0) & (at < n)).all() for at, n in zip((rows, columns), shape))
    if not inside or not len(values) == len(rows) == len(columns):
        raise MXNetValueError(f"{who}: each value needs one row and one column within {shape}")
    return CSRNDArray(shape, resolve(ctx), summed(rows * shape[1] + columns, values))


def row_sparse_array(
    arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None
) -> Any:
    """Return a `RowSparseNDArray`, from `(data, indices)`, a shape, or a dense or sparse array.

    >>> row_sparse_array(([[5, 7]], [1])).asnumpy().tolist()
    [[0.0, 0.0], [5.0, 7.0]]
    """
    who = "row_sparse_array"
    if not isinstance(arg1, tuple) or (_is_shape(arg1) and len(arg1) > 1):
        return _converted(who, "row_sparse", arg1, shape, ctx, dtype)
    if len(arg1) != 2:
        refuse(who, "a tuple", "(data, indices), or a shape with two or more axes", arg1)
    values, rows = _values(who, arg1[0], dtype), _indices(who, "indices", arg1[1])
    shape = _shape(who, (_span(who, rows), *values.shape[1:]) if shape is None else shape)
    if not values.size and not rows.size:
        values = values.reshape(0, *shape[1:])
    if values.ndim != len(shape):
        raise MXNetValueError(f"{who}: data must have the axes of {shape}, got {values.shape}")
    return RowSparseNDArray(shape, resolve(ctx), (values, rows))


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """Return a copy of a sparse array, or of a SciPy sparse matrix as a `CSRNDArray`."""
    if isinstance(source_array, BaseSparseNDArray):
        converted = source_array if dtype is None else source_array.astype(dtype, copy=False)
        return converted.copyto(resolve(ctx))
    if not is_scipy_sparse(source_array):
        raise MXNetValueError(
            f"sparse.array: needs a sparse array, got {type(source_array).__name__}. Convert a "
            "dense one with tostype."
        )
    matrix = source_array.tocoo()
    return csr_matrix((matrix.data, (matrix.row, matrix.col)), matrix.shape, ctx, dtype)


def zeros(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """Return zeros in the storage type "csr", "row_sparse" or "default"."""
    if choice("sparse.zeros", "stype", stype, (*CLASSES, "default")) == "default":
        return creation.empty(shape, ctx, dtype)
    kind = CLASSES[stype]
    shape = kind._check_shape(_shape("sparse.zeros", shape))
    values = np.zeros((0, *shape[kind._KEY_AXES :]), as_dtype(dtype))
    return kind(shape, resolve(ctx), Entries(np.zeros(0, int64), values))


def empty(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """Do as `zeros`."""
    return zeros(stype, shape, ctx, dtype)
