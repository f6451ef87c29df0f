"""`nd.sparse`: arrays that store only some rows, or some elements, and the operators on them.

The operators are those of `nd`, which keep a result sparse wherever these do.
"""

from typing import TYPE_CHECKING, Any

from minigluon import ndarray as _dense
from minigluon.ndarray import namespaces
from minigluon.ndarray.sparse.arrays import BaseSparseNDArray, CSRNDArray, RowSparseNDArray
from minigluon.ndarray.sparse.building import array, csr_matrix, empty, row_sparse_array, zeros
from minigluon.ops.extended.storage_types import SPARSE_AWARE

__all__ = [
    "BaseSparseNDArray",
    "CSRNDArray",
    "RowSparseNDArray",
    "array",
    "csr_matrix",
    "empty",
    "row_sparse_array",
    "zeros",
]
_shared = {name: getattr(_dense, name) for name in SPARSE_AWARE if hasattr(_dense, name)}
globals().update(_shared)
__all__ += _shared
namespaces.offer(globals(), "nd.sparse", "sparse")

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
