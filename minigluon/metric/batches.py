"""Computing a batch's statistics where its arrays lie, from a formula over primitives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from minigluon.base import float64
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value
from minigluon.compiler.runtime.program import Program
from minigluon.context import Context, cpu
from minigluon.core.internals import buffer_of, type_of
from minigluon.core.ndarray import NDArray

# It takes a value for each array, then its settings, and returns numbers or values of one element.
Formula = Callable[..., Sequence[Value | float]]


def context_of(arrays: Sequence[NDArray]) -> Context:
    """Return the GPU of the last array that is on one. Predictions come last, and are largest."""
    return next((x.ctx for x in reversed(arrays) if not x.ctx.device.is_host), cpu())


def compute(
    who: str,
    formula: Formula,
    arrays: Sequence[NDArray],
    settings: tuple[Hashable, ...] = (),
    start: NDArray | None = None,
) -> NDArray:
    """Return the results of `formula` as one float64 vector, added to `start`. Nothing waits."""
    ctx = context_of(arrays)
    given = arrays if start is None else [*arrays, start]
    program = _program(who, formula, settings, tuple(type_of(x) for x in given), len(arrays), ctx)
    return NDArray(program.run([_data_on(ctx, x) for x in given])[0], ctx)


def _data_on(ctx: Context, array: NDArray) -> Any:
    is_there = ctx.device.is_host or array.ctx == ctx
    return buffer_of(array) if is_there else ctx.device.copy_of(buffer_of(array))


@functools.lru_cache(maxsize=256)
def _program(
    who: str,
    formula: Formula,
    settings: tuple[Hashable, ...],
    types: tuple[Type, ...],
    operands: int,
    ctx: Context,
) -> Program:
    inputs = tuple(ir.placeholder(*kind) for kind in types)
    with ir.originating(ir.Origin(who)):
        results = [_as_entry(x) for x in formula(*inputs[:operands], *settings)]
        vector = ir.concatenate(results, 0)
        if len(inputs) > operands:
            vector += inputs[-1]
    return Program(ir.Graph(inputs, (vector,)), ctx)


def _as_entry(result: Value | float) -> Value:
    if isinstance(result, Value):
        return ir.reshape(ir.cast(result, float64), (1,))
    return ir.constant(result, float64, (1,))


def total(x: Value) -> Value:
    """Return the sum of all elements, in float64."""
    return ir.reshape(ir.reduce("sum", ir.cast(x, float64), range(x.ndim)), ())


def rows(pred: Value, count: int, axis: int) -> Value:
    """Return the scores as a matrix: a row for each of `count` labels, a column for a class."""
    axis %= pred.ndim
    moved = ir.transpose(pred, [*(i for i in range(pred.ndim) if i != axis), axis])
    return ir.reshape(moved, (count, pred.shape[axis]))


def classes(label: Value) -> Value:
    """Return the labels as a column of whole float64 numbers. NaN stays, and is no class."""
    return ir.apply("trunc", ir.cast(ir.reshape(label, (label.size, 1)), float64))
