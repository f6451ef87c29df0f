"""Sorting, and the largest elements. Ties keep their order, and NaN counts as the largest."""

from __future__ import annotations

from typing import Literal, cast

import numpy as np

from minigluon.base import DType, MXNetError, float32, int32, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops.attributes import axis_of
from minigluon.ops.record import Settings
from minigluon.ops.reductions import holds_indices
from minigluon.ops.registry import operator


def ascending_order(keys: np.ndarray) -> np.ndarray:
    """Do as a stable `argsort` of integers, on the host.

    A plain sort of each key joined to its place is several times quicker.

    >>> ascending_order(np.array([7, -2, 7, 0])).tolist()
    [1, 3, 0, 2]
    """
    bits = len(keys).bit_length()
    if not len(keys) or max(-int(keys.min()), int(keys.max())) >> (63 - bits):
        return np.argsort(keys, kind="stable")
    return np.sort(keys.astype(int64) << bits | np.arange(len(keys))) & (1 << bits) - 1


def _dtypes(settings: Settings, inputs: list[DType]) -> list[DType]:
    values, indices = inputs[0], settings["dtype"]
    return {"both": [values, indices], "indices": [indices]}.get(settings["ret_typ"], [values])


@operator("topk", method=True, outputs=lambda s: 2 if s["ret_typ"] == "both" else 1, dtypes=_dtypes)
def topk(
    data: Value,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["indices", "value", "both", "mask"] = "indices",
    is_ascend: bool = False,
    dtype: DType = float32,
) -> Value | list[Value]:
    """Find the `k` largest elements along `axis`, in order, or with `is_ascend` the smallest.

    `ret_typ` asks for their indices (in `dtype`), their values, both (values first), or a mask
    like `data` that is 1 at them. A `k` below 1 takes all. An `axis` of None flattens `data`.
    """
    x = ir.reshape(data, (data.size,)) if axis is None else data
    axis = axis_of(x, axis or 0)
    length = x.shape[axis]
    if k > length:
        raise MXNetError(f"k must be at most the axis's size, {length}, got {k}")
    best = ir.top(x, axis, k, not is_ascend) if k > 0 else ir.argsort(x, axis, not is_ascend)
    if ret_typ == "mask":
        mask = ir.scatter_add(ir.constant(1, int32, best.shape), best, axis, length)
        return ir.reshape(ir.cast(mask, data.dtype), data.shape)
    values = ir.gather(x, best, axis)
    if ret_typ == "value":
        return values
    if not holds_indices(dtype, length):
        raise MXNetError(f"{dtype.name} cannot hold indices up to {length - 1}. Use dtype='int64'.")
    indices = ir.cast(best, dtype)
    return [values, indices] if ret_typ == "both" else indices


@operator("sort", method=True, mask="moves")
def sort(data: Value, axis: int | None = -1, is_ascend: bool = True) -> Value:
    """Sort along `axis`, or the flattened array if that is None."""
    return cast(Value, topk(data, axis, 0, "value", is_ascend))


@operator("argsort", method=True)
def argsort(
    data: Value, axis: int | None = -1, is_ascend: bool = True, dtype: DType = float32
) -> Value:
    """Return the indices that sort `axis`, or the flattened array if that is None."""
    return cast(Value, topk(data, axis, 0, "indices", is_ascend, dtype))
