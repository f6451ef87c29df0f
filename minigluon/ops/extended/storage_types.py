"""The operators about sparse storage, as they act on dense values.

That is their meaning in a graph, and gives their gradients. `ndarray/sparse` has the sparse ones.
"""

from __future__ import annotations

from typing import Literal

from minigluon.base import float32, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks
from minigluon.ops.attributes import axis_of
from minigluon.ops.registry import operator
from minigluon.ops.roles import Index

# The operators that `nd.sparse` and `sym.sparse` offer too.
SPARSE_AWARE = """
    ElementWiseSum Embedding FullyConnected LinearRegressionOutput LogisticRegressionOutput
    MAERegressionOutput abs adam_update add add_n arccos arccosh arcsin arcsinh arctan arctanh
    broadcast_add broadcast_div broadcast_minus broadcast_mul broadcast_plus broadcast_sub
    cast_storage cbrt ceil clip concat cos cosh degrees divide dot elemwise_add elemwise_div
    elemwise_mul elemwise_sub exp expm1 fix floor ftrl_update gamma gammaln log log10 log1p log2
    make_loss mean multiply negative norm radians relu rint round rsqrt sgd_mom_update sgd_update
    sigmoid sign sin sinh slice sqrt square stop_gradient subtract sum tan tanh trunc where
    zeros_like
""".split()  # noqa: SIM905


@operator("cast_storage")
def cast_storage(data: Value, stype: Literal["default", "row_sparse", "csr"]) -> Value:
    """Return a copy in the storage type `stype`. Inside a graph, all storage is dense."""
    return checks.with_axes(data, 2) if stype == "csr" else data


@operator("sparse.retain")
def retain(data: Value, indices: Index) -> Value:
    """Keep the rows of `data` at `indices`, and make the others zero."""
    height = checks.with_an_axis(data).shape[0]
    if not height:
        return data
    rows = ir.reshape(ir.cast(indices, int64), (indices.size,))
    hits = ir.scatter_add(ir.cast((rows >= 0) & (rows < height), float32), rows, 0, height)
    return ir.where(ir.along(hits, 0, data.ndim) > 0, data, 0)


@operator("contrib.getnnz")
def getnnz(data: Value, axis: int | None = None) -> Value:
    """Count the stored values of a CSR matrix, or a dense one's nonzeros: all, or along `axis`."""
    axes = [0, 1] if axis is None else [axis_of(data, axis)]
    counts = ir.reduce("sum", ir.cast(apply("ne", checks.with_axes(data, 2), 0), int64), axes)
    return ir.reshape(counts, (counts.size,))
