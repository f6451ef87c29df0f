"""Random NDArrays of each storage type. `np.random.seed` fixes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigluon import ndarray as nd
from minigluon.base import Shape, as_dtype
from minigluon.classic.test_utils.dense import assign_each
from minigluon.context import Context
from minigluon.support.arguments import choice, number, refuse

__all__ = [
    "create_sparse_array",
    "create_sparse_array_zd",
    "rand_ndarray",
    "rand_sparse_ndarray",
    "shuffle_csr_column_indices",
]

Modifier = Callable[[Any], Any] | None


def _uniform_pattern(rows: int, columns: int, density: float) -> np.ndarray:
    size = rows * columns
    return np.random.permutation(size).reshape(rows, columns) < round(density * size)


def _power_law_pattern(rows: int, columns: int, density: float) -> np.ndarray:
    """Each row has an entry, and twice as many as the row before while the entries last."""
    spare = int(rows * columns * density) - rows
    if spare < rows:
        refuse("rand_sparse_ndarray", "density", "enough for two entries in each row", density)
    pattern = np.zeros((rows, columns), bool)
    for row in range(rows):
        more = min(2 ** (row + 1) - 1, columns - 1, spare)
        pattern[row, : 1 + more] = True
        spare -= more
    if spare:
        refuse("rand_sparse_ndarray", "density", "within a power law's reach", density)
    return pattern


def _shuffled_within_rows(indices: np.ndarray, indptr: np.ndarray) -> np.ndarray:
    rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    return indices[np.lexsort((np.random.rand(len(indices)), rows))]


def shuffle_csr_column_indices(csr: Any) -> None:
    """Shuffle the column indices within each row of a SciPy CSR matrix, in place."""
    csr.indices[:] = _shuffled_within_rows(csr.indices, csr.indptr)


def rand_sparse_ndarray(
    shape: Shape,
    stype: str,
    density: float | None = None,
    dtype: Any = None,
    distribution: str | None = None,
    data_init: float | None = None,
    rsp_indices: Any = None,
    modifier_func: Modifier = None,
    shuffle_csr_indices: bool = False,
    ctx: Context | None = None,
) -> tuple[Any, tuple[Any, ...]]:
    """Return a sparse array, and its (values, rows) or, for "csr", its (indptr, indices, data).

    The share `density`, by default a random one, of its rows or entries is stored. They hold
    `data_init` or uniform numbers. `rsp_indices` chooses the rows of a "row_sparse" array, and
    `modifier_func` maps its values. A "csr" array's `distribution` is "uniform" or "powerlaw".
    """
    who, dtype = "rand_sparse_ndarray", as_dtype(dtype)
    density = np.random.rand() if density is None else number(who, "density", density, 0, 1)
    is_csr = choice(who, "stype", stype, ("csr", "row_sparse")) == "csr"
    distributions = (None, "uniform", "powerlaw") if is_csr else (None, "uniform")
    choice(who, "distribution", distribution, distributions)

    def values(*sizes: int) -> np.ndarray:
        return np.random.rand(*sizes) if data_init is None else np.full(sizes, data_init)

    if is_csr:
        draw = _power_law_pattern if distribution == "powerlaw" else _uniform_pattern
        pattern = draw(shape[0], shape[1], density)
        indptr, indices = np.append(0, pattern.sum(1).cumsum()), pattern.nonzero()[1]
        if shuffle_csr_indices:
            indices = _shuffled_within_rows(indices, indptr)
        parts = (values(len(indices)).astype(dtype), indices, indptr)
        array = nd.sparse.csr_matrix(parts, shape=shape, ctx=ctx, dtype=dtype)
        return array, (array.indptr, array.indices, array.data)
    if rsp_indices is None:
        rsp_indices = np.flatnonzero(np.random.rand(shape[0]) < density)
    rows = np.unique(np.asarray(rsp_indices, np.int64))
    if len(rows) and not 0 <= rows[0] <= rows[-1] < shape[0]:
        refuse(who, "rsp_indices", f"rows of shape {shape}", rsp_indices)
    data = assign_each(values(len(rows), *shape[1:]).astype(dtype), modifier_func).astype(dtype)
    return nd.sparse.row_sparse_array((data, rows), shape=shape, ctx=ctx, dtype=dtype), (data, rows)


def rand_ndarray(
    shape: Shape,
    stype: str = "default",
    density: float | None = None,
    dtype: Any = None,
    modifier_func: Modifier = None,
    shuffle_csr_indices: bool = False,
    distribution: str | None = None,
    ctx: Context | None = None,
) -> Any:
    """Return a dense array of normal numbers, or the sparse one of `rand_sparse_ndarray`."""
    if stype == "default":
        return nd.array(np.random.standard_normal(shape).astype(np.float32), ctx, dtype)
    return rand_sparse_ndarray(**locals())[0]


def create_sparse_array(
    shape: Shape,
    stype: str,
    data_init: float | None = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Modifier = None,
    density: float = 0.5,
    shuffle_csr_indices: bool = False,
) -> Any:
    """Return just the array of `rand_sparse_ndarray`."""
    return rand_sparse_ndarray(**locals())[0]


def create_sparse_array_zd(
    shape: Shape,
    stype: str,
    density: float,
    data_init: float | None = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Modifier = None,
    shuffle_csr_indices: bool = False,
) -> Any:
    """Like `create_sparse_array`, with the density, which may be zero, required."""
    return create_sparse_array(**locals())
