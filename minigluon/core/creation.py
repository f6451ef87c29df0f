"""Making arrays from data that already exists. The operators `zeros`, `arange`... make the rest."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from minigluon.base import DTYPES, INTEGERS, DType, MXNetError, MXNetTypeError, as_dtype, bfloat16
from minigluon.compiler.backend import storage
from minigluon.context import Context, cpu
from minigluon.core import dispatch, methods, ndarray
from minigluon.core.dialects import switches
from minigluon.core.modes import modes
from minigluon.ops import scalars


def host_array(source: Any, dtype: DType, who: str) -> np.ndarray:
    """Return numbers, in whatever form they came, as NumPy data. It may share their memory.

    The data of an array on a GPU stays there.
    """
    try:
        data = source._data if isinstance(source, ndarray.NDArray) else np.asarray(source)
        if data.dtype == object and source is not None and not any(x is None for x in data.flat):
            data = data.astype(np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise MXNetError(f"{who} must be numbers in a regular shape: {error}") from None
    if data.dtype.kind in "SU":
        data = _parsed(data, dtype, who)
    if data.dtype.kind not in "biuf" and data.dtype != bfloat16:
        raise MXNetTypeError(f"{who} must be real numbers, got {source!r:.100}")
    if dtype in INTEGERS and isinstance(source, int | float | list | tuple) and data.size:
        for number in (data.min(), data.max()):  # An array is cast, but numbers must not wrap.
            scalars.fill(number.item(), dtype, f"{who} has a number that")
    return storage.convert(data, dtype)


def _parsed(texts: np.ndarray, dtype: DType, who: str) -> np.ndarray:
    """Read numbers that come as text, such as the fields of a line."""
    try:
        numbers = texts.astype(np.int64 if dtype in INTEGERS else np.float64)
    except (ValueError, OverflowError) as error:
        raise MXNetTypeError(f"{who} must be real numbers: {error}") from None
    if dtype in INTEGERS and (numbers.astype(dtype) != numbers).any():
        raise MXNetError(f"{who} must be real numbers in the range of {dtype}")
    return numbers


def arrays_in(nest: Any) -> list[methods.Array]:
    """Return the arrays in nested lists and tuples. A long row of numbers is passed quickly."""
    if isinstance(nest, methods.Array):
        return [nest]
    if not isinstance(nest, list | tuple) or set(map(type, nest)) <= {int, float}:
        return []
    return [x for item in nest for x in arrays_in(item)]


def is_scipy_sparse(source: Any) -> bool:
    scipy = sys.modules.get("scipy.sparse")  # If it is not loaded, nobody has made such a matrix.
    return scipy is not None and scipy.issparse(source)


def _dtype_for(who: str, dtype: Any) -> DType:
    try:
        return as_dtype(dtype)
    except MXNetError as error:
        raise MXNetError(f"{who}: {error}") from None


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> ndarray.NDArray:
    """Return a copy of a list, a NumPy array or an NDArray.

    The dtype defaults to float32, even for NumPy input; only an NDArray keeps its own. It
    passes its gradient on, from a list too. A sparse array, ours or SciPy's, stays sparse and
    keeps its dtype.

    >>> array([[1, 2]]).dtype
    <class 'numpy.float32'>
    """
    if getattr(source_array, "stype", "default") != "default" or is_scipy_sparse(source_array):
        from minigluon.ndarray import sparse

        return sparse.array(source_array, ctx, dtype)
    if isinstance(source_array, methods.Array):
        dtype = source_array._type.dtype if dtype is None else dtype
        if modes.trace is not None:
            return source_array.astype(dtype)
    elif (modes.recording or modes.trace is not None) and arrays_in(source_array):
        dtype = _dtype_for("array", dtype)
        return dispatch.invoke("stack", *(array(item, ctx, dtype) for item in source_array))
    ctx = dispatch.common_context("array", {}, ctx)
    if isinstance(source_array, ndarray.NDArray) and (
        source_array._is_watched() or source_array._is_mask
    ):
        return source_array.astype(_dtype_for("array", dtype)).as_in_context(ctx)
    data = host_array(source_array, _dtype_for("array", dtype), "array: source_array")
    data = data if data.ndim or switches.shape else data.reshape(1)
    result = ndarray.NDArray(storage.copy(data, ctx), ctx)
    if modes.trace is not None:
        modes.trace.made_here(result)
    return result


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


def _sharing(data: np.ndarray, who: str) -> ndarray.NDArray:
    if data.dtype not in DTYPES.values():
        raise MXNetError(f"{who}: dtype must be one of {', '.join(DTYPES)}, got {data.dtype}")
    if not data.flags.aligned or any(stride % data.itemsize for stride in data.strides):
        raise MXNetError(f"{who}: the memory is not aligned to its elements. Use nd.array().")
    return ndarray.NDArray(data if data.ndim else data.reshape(1), cpu())


def from_dlpack(dlpack_object: Any) -> ndarray.NDArray:
    """Return an array on the memory of a DLPack capsule or exporter, with its strides."""
    data, ctx = storage.from_dlpack(dlpack_object)
    storage.note_shared(data)
    if ctx.device_type == "gpu":
        return ndarray.NDArray(data if data.ndim else data.reshape(1), ctx)
    return _sharing(data, "from_dlpack")


def from_numpy(ndarray: np.ndarray, zero_copy: bool = True) -> Any:
    """Return an array with the dtype of a NumPy array and, with `zero_copy`, its memory."""
    if not isinstance(ndarray, np.ndarray):
        raise MXNetError(f"from_numpy: needs a NumPy array, got {type(ndarray).__name__}")
    if not zero_copy:
        return _sharing(np.array(ndarray, order="C"), "from_numpy")
    data = np.asarray(ndarray)
    storage.note_shared(data)
    return _sharing(data, "from_numpy")
