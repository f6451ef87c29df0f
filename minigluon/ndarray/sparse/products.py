"""Products with a CSR matrix, on SciPy, and their gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigluon.base import FLOATS, MXNetIndexError, computing_dtype, float64
from minigluon.core import creation
from minigluon.core.dispatch import invoke
from minigluon.core.internals import buffer_of, type_of
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.tape import Entry, Gradients, Heads, Source, Targets, source_of
from minigluon.ndarray.sparse.arrays import (
    CSRNDArray,
    Entries,
    RowSparseNDArray,
    Table,
    in_storage,
    integers,
    numbered,
    on_host,
)
from minigluon.ndarray.sparse.building import zeros
from minigluon.ndarray.sparse.forms import found_in
from minigluon.ops.indexing import outside_the_table
from minigluon.support import extras

_FEW_TERMS = 4096  # SciPy adds a row's terms one by one, which in float32 loses digits beyond it.


def _times(matrix: Any, transposed: bool, other: Any, other_transposed: bool) -> RowSparseNDArray:
    """Multiply a CSR matrix by any other. Only rows in which it has a value are computed."""
    scipy = extras.require("scipy.sparse", "sparse", "dot of a csr array")
    (keys, values), dtype = matrix._entries, type_of(matrix).dtype
    rows, columns = np.divmod(keys, max(matrix.shape[1], 1))[:: -1 if transposed else 1]
    result_rows, rows = numbered(rows)
    wide = float64 if np.bincount(rows).max(initial=0) > _FEW_TERMS else computing_dtype(dtype)
    is_finite = np.isfinite(values).all()  # Else a table's rows of zeros would give NaN.
    if isinstance(other, CSRNDArray):
        right = other.astype(wide, copy=False).asscipy()
    elif isinstance(other, RowSparseNDArray) and isinstance(other._contents, Table) and is_finite:
        right = other._contents.values
    elif isinstance(other, RowSparseNDArray) and not other_transposed:
        stored, right = other._entries
        present, columns = found_in(stored, columns)
        rows, values = rows[present], values[present]
    else:
        right = on_host(other)
    right = right.T if other_transposed else right
    if isinstance(right, np.ndarray) and not (right.dtype == wide and right.flags.c_contiguous):
        used, columns = numbered(columns)  # Of a large table, only these rows are copied.
        right = right[used].astype(wide, copy=False)
    # The entries are in the order of the rows or, if the matrix is transposed, of the columns.
    sizes = len(result_rows), right.shape[0]
    major, minor = (columns, rows) if transposed else (rows, columns)
    starts = np.append(0, np.bincount(major, minlength=sizes[transposed]).cumsum())
    compressed = scipy.csc_matrix if transposed else scipy.csr_matrix
    left = compressed((values.astype(wide, copy=False), minor, starts), sizes)
    product = left @ right
    product = product.toarray() if isinstance(other, CSRNDArray) else product
    shape = matrix.shape[transposed], right.shape[1]
    return RowSparseNDArray(shape, matrix.ctx, Entries(result_rows, product.astype(dtype)))


def dot(
    lhs: Any,
    rhs: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: str | None = None,
) -> NDArray | None:
    """Return the recorded product, or None unless it is of two matrices that fit, one a CSR."""
    if isinstance(lhs, CSRNDArray) and rhs.ndim == 1 and not transpose_b:
        column = dot(lhs, rhs.reshape(-1, 1), transpose_a, False, "default")
        return (
            None if column is None else in_storage(column.reshape(-1), forward_stype or "default")
        )
    if isinstance(rhs, CSRNDArray) and lhs.ndim == 1 and not transpose_a:
        return dot(rhs, lhs, not transpose_b, False, forward_stype)
    if not (
        CSRNDArray in (type(lhs), type(rhs))
        and lhs.ndim == rhs.ndim == 2
        and lhs.shape[not transpose_a] == rhs.shape[transpose_b]
        and lhs.dtype == rhs.dtype
        and type_of(lhs).dtype in FLOATS
    ):
        return None
    if isinstance(lhs, CSRNDArray):
        result: Any = _times(lhs, transpose_a, rhs, transpose_b)
        usual = (
            "row_sparse" if transpose_a and not transpose_b and rhs.stype != "csr" else "default"
        )
    else:
        flipped = _times(rhs, not transpose_b, lhs, not transpose_a).asnumpy()
        result = creation.array(flipped.T, lhs.ctx, lhs.dtype)
        usual = "csr" if lhs.stype == "default" and not transpose_a else "default"
    result = in_storage(result, forward_stype or usual)
    parents = [source_of(x) if modes.recording else None for x in (lhs, rhs)]
    if any(parents):
        result._source = Source(_Product(parents, (lhs, rhs), transpose_a, transpose_b), 0, True)
    return result


def _to_keep(operand: Any, is_read: bool) -> Any:
    """An operand is read only for the other's gradient. A write would copy a kept table."""
    if operand.stype == "default":
        return None
    if is_read:
        return operand.detach()
    return zeros(operand.stype, operand.shape, operand.ctx, operand.dtype)


class _Product(Entry):
    """A dense operand is in `kept`, where a later write cannot reach it."""

    __slots__ = ("sparse", "transposed")

    def __init__(self, parents: Any, operands: tuple[Any, Any], *transposed: bool) -> None:
        kept = [buffer_of(x) for x in operands if x.stype == "default"]
        super().__init__(parents, 1, kept, operands[0].ctx)
        self.sparse = [_to_keep(x, other is not None) for x, other in zip(operands, parents[::-1])]
        self.transposed = transposed

    def backward(self, heads: Heads, into: Targets, create_graph: bool) -> Gradients:
        if heads[0] is None:
            return []
        grad, (flip_a, flip_b) = in_storage(heads[0], "default"), self.transposed
        a, b = (NDArray(self.kept[0], self.ctx) if x is None else x.detach() for x in self.sparse)
        a._source, b._source = self.parents
        calls = (
            (b, grad, flip_b, True, "default")
            if flip_a
            else (grad, b, False, not flip_b, "default"),
            (grad, a, True, flip_a, "default") if flip_b else (a, grad, not flip_a, False),
        )
        return [(p, invoke("dot", *call)) for p, call in zip(self.parents, calls) if p is not None]


def embedding(data: NDArray, weight: Any, input_dim: int, output_dim: int, **_: Any) -> Any:
    """Look rows up in a row-sparse table, as a product with a matrix of single ones."""
    fits = isinstance(weight, RowSparseNDArray) and weight.shape == (input_dim, output_dim)
    if not fits or not data.size:
        return None
    rows = integers(data)
    if rows.min() < -1 or rows.max() >= input_dim or np.isnan(on_host(data)).any():
        raise MXNetIndexError(f"Embedding: {outside_the_table(input_dim)}")
    rows = rows.clip(0)
    ones = Entries(np.arange(len(rows)) * input_dim + rows, np.ones(len(rows), weight.dtype))
    found = dot(CSRNDArray((len(rows), input_dim), weight.ctx, ones), weight)
    return None if found is None else found.reshape(*data.shape, output_dim)
