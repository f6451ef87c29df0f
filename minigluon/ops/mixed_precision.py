"""Operators for mixed precision: casts of several arrays, and overflow checks."""

from __future__ import annotations

from minigluon.base import HALVES, MXNetError, float32
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks
from minigluon.ops.registry import operator
from minigluon.ops.roles import OwnDtype


@operator("amp_multicast", amp="never", outputs=lambda s: s["num_inputs"])
def amp_multicast(
    *data: OwnDtype, num_outputs: int | None = None, cast_narrow: bool = False
) -> Value | list[Value]:
    """Give the 16-bit and float32 arrays the widest of their dtypes, or the narrowest.

    float16 with bfloat16 gives float32 either way. Arrays of other dtypes stay as they are.
    """
    checks.counted(data, num_outputs, "num_outputs")
    dtypes = {x.dtype for x in data} & {*HALVES, float32}
    candidates = dtypes & HALVES if cast_narrow else dtypes
    common = next(iter(candidates)) if len(candidates) == 1 else float32
    results = [ir.cast(x, common) if x.dtype in dtypes else x for x in data]
    return results if len(results) > 1 else results[0]


@operator("all_finite")
def all_finite(data: Value, init_output: bool = True) -> Value:
    """Return a float32 1 if `data` holds no infinity and no NaN, and otherwise 0."""
    return multi_all_finite(data, init_output=init_output)


@operator("multi_all_finite", amp="never")
def multi_all_finite(
    *data: OwnDtype, num_arrays: int | None = None, init_output: bool = True
) -> Value:
    """Return a float32 1 if no array holds an infinity or a NaN, and otherwise 0.

    The arrays may differ in shape and dtype. Each is read once.
    """
    checks.counted(data, num_arrays, "num_arrays")
    if not init_output:
        raise MXNetError("init_output must be True. To combine checks, multiply their results.")
    total = ir.constant(0, float32)
    for x in data:
        # Zero times a number is zero if that is finite, and else NaN, which a sum passes on.
        zeros = ir.widen(checks.floating(x)) * 0
        total += ir.cast(ir.reshape(ir.reduce("sum", zeros, range(x.ndim)), ()), float32)
    return ir.cast(apply("eq", total, 0), float32)
