"""MXNet's variants of `BatchNorm`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigluon.base import MXNetError, Shape
from minigluon.compiler import ir
from minigluon.compiler.ir import Type, Value, apply
from minigluon.ops.normalization import (
    BATCH_FACTS,
    batch_norm,
    batch_weights,
    inverse_deviation,
    normalize_batch,
)
from minigluon.ops.reductions import mean_and_variance
from minigluon.ops.registry import operator
from minigluon.ops.roles import MovingMean, MovingVariance, WideWeight
from minigluon.ops.scope import Scope
from minigluon.support import mpi


def _weights(data: Type, **_: object) -> dict[str, Shape]:
    return batch_weights(data, axis=1)


@operator("contrib.SyncBatchNorm", weights=_weights, **BATCH_FACTS)
def sync_batch_norm(
    data: Value,
    gamma: WideWeight,
    beta: WideWeight,
    moving_mean: MovingMean,
    moving_var: MovingVariance,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    ndev: int = 1,
    key: str = "",
    *,
    scope: Scope,
) -> Value | list[Value]:
    """Do `BatchNorm` on axis 1, with the batch's statistics from all ranks of a joined job.

    To train with them, `ndev` must be 1 or the number of ranks.
    """
    arrays = data, gamma, beta, moving_mean, moving_var
    switches = fix_gamma, use_global_stats, output_mean_var
    if scope.training and not use_global_stats:
        job = mpi.join() if ndev > 1 and mpi.launched() > 1 else mpi.joined()
        ranks = job.size if job else 1
        if ndev not in (1, ranks):
            raise MXNetError(
                f"ndev is {ndev}, but statistics are not shared between the devices of one "
                f"process, and the job has {ranks}. Train with num_devices=1, or with a process "
                "for each device."
            )
        if ranks > 1:
            return normalize_batch(_standardize_together, arrays, eps, momentum, switches, 1, scope)
    return batch_norm(*arrays, eps, momentum, *switches, scope=scope)


def _standardize_together(x: Value, axes: Sequence[int], eps: float) -> tuple[Value, Value, Value]:
    """Pool the ranks' means and variances, by their counts. Each direction has one exchange."""
    center, variance = mean_and_variance(x, axes)
    count = ir.constant(x.size // center.size, x.dtype, center.shape)
    table = _gathered(ir.concatenate([count, center, variance], 0))

    def column(at: int) -> Value:
        part = ir.slice_along(table, 1, slice(at, at + 1))
        return ir.reshape(part, (table.shape[0], *center.shape[1:]))

    counts, centers, variances = ir.stop_gradient(column(0)), column(1), column(2)
    shares = counts / ir.reduce("sum", counts, [0])
    first = ir.slice_along(centers, 0, slice(1))  # Measured from it, equal means stay exact.
    center = first + ir.reduce("sum", shares * (centers - first), [0])
    offsets = centers - center
    variance = ir.reduce("sum", shares * (variances + offsets * offsets), [0])
    return (x - center) * inverse_deviation(variance, eps), center, variance


def _summed(table: np.ndarray, what: str) -> np.ndarray:
    mpi.join().agree(what, [f"{table.dtype}{list(table.shape)}"], ["The table of statistics"])
    mpi.join().sum(table.reshape(-1))
    return table


def _gathered(x: Value) -> Value:
    """Return every rank's `x`, stacked. This and `_own_total` are each other's gradient."""
    job, kind = mpi.join(), Type((mpi.join().size, *x.shape), x.dtype)

    def exchange(mine: np.ndarray) -> list[np.ndarray]:
        table = np.zeros((job.size, *mine.shape), mine.dtype)
        table[job.rank] = np.asarray(mine)
        return [_summed(table, "SyncBatchNorm")]

    (result,) = ir.collective(exchange, [x], [kind], "allgather")
    return ir.custom_gradient(result, [x], lambda grad, *_: [_own_total(grad)])


def _own_total(table: Value) -> Value:
    """Return this rank's row of the sum of all ranks' tables."""

    def exchange(mine: np.ndarray) -> list[np.ndarray]:
        total = _summed(np.array(mine, order="C"), "SyncBatchNorm's gradient")
        return [total[mpi.join().rank].copy()]

    kind = Type(table.shape[1:], table.dtype)
    (result,) = ir.collective(exchange, [table], [kind], "reduce_scatter")
    return ir.custom_gradient(result, [table], lambda grad, *_: [_gathered(grad)])


@operator("contrib.BatchNormWithReLU", weights=batch_weights, **BATCH_FACTS)
@functools.wraps(batch_norm, assigned=["__annotations__"])  # It takes the same arguments.
def batch_norm_with_relu(**arguments: Any) -> Value | list[Value]:
    """Do `BatchNorm`, then relu."""
    result = batch_norm(**arguments)
    if isinstance(result, Value):
        return apply("relu", result)
    return [apply("relu", result[0]), *result[1:]]
