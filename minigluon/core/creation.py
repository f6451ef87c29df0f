"""Making arrays from data that already exists. The operators `zeros`, `arange`... make the rest."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigluon.base import DTYPES, MXNetError
from minigluon.compiler.backend import storage
from minigluon.context import Context, cpu
from minigluon.core import dispatch, methods
from minigluon.core.ndarray import NDArray, array

__all__ = ["array", "concatenate", "empty", "from_dlpack", "from_numpy"]


def empty(
    shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None
) -> Any:
    """Return an array to be filled later. It holds zeros, so that no run depends on chance."""
    return dispatch.invoke("zeros", shape=shape, ctx=ctx, dtype=dtype, stype=stype)


def concatenate(arrays: Any, axis: int = 0, always_copy: bool = True) -> Any:
    """Join a list of arrays along `axis`. Without `always_copy`, a single one comes back itself."""
    if not isinstance(arrays, list | tuple):
        raise MXNetError(f"concatenate: arrays must be a list, got {type(arrays).__name__}")
    if len(arrays) == 1 and not always_copy and isinstance(arrays[0], methods.Array):
        return arrays[0]
    return dispatch.invoke("concat", *arrays, dim=axis)


def _sharing(data: np.ndarray, who: str) -> NDArray:
    if data.dtype not in DTYPES.values():
        raise MXNetError(f"{who}: dtype must be one of {', '.join(DTYPES)}, got {data.dtype}")
    if not data.flags.aligned or any(stride % data.itemsize for stride in data.strides):
        raise MXNetError(f"{who}: the memory is not aligned to its elements. Use nd.array().")
    return NDArray(data if data.ndim else data.reshape(1), cpu())


def from_dlpack(dlpack_object: Any) -> NDArray:
    """Return an array on the memory of a DLPack capsule or exporter, with its strides."""
    data, ctx = storage.from_dlpack(dlpack_object)
    storage.note_shared(data)
    if isinstance(data, np.ndarray):
        return _sharing(data, "from_dlpack")
    return NDArray(data if data.ndim else data.reshape(1), ctx)


def from_numpy(ndarray: np.ndarray, zero_copy: bool = True) -> Any:
    """Return an array with the dtype of a NumPy array and, with `zero_copy`, its memory."""
    if not isinstance(ndarray, np.ndarray):
        raise MXNetError(f"from_numpy: needs a NumPy array, got {type(ndarray).__name__}")
    if not zero_copy:
        return _sharing(np.array(ndarray, order="C"), "from_numpy")
    data = np.asarray(ndarray)
    storage.note_shared(data)
    return _sharing(data, "from_numpy")
