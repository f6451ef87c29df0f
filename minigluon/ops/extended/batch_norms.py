"""MXNet's variants of `BatchNorm`."""

from __future__ import annotations

from typing import Any

from minigluon.base import MXNetError, Shape
from minigluon.ir import Type, Value, apply
from minigluon.ops.normalization import batch_norm, batch_weights
from minigluon.ops.registry import operator
from minigluon.ops.scope import Scope


def _weights(data: Type, **_: Any) -> dict[str, Shape]:
    return batch_weights(data, axis=1)


@operator("contrib.SyncBatchNorm", weights=_weights)
def sync_batch_norm(
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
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
    """Do `BatchNorm` on axis 1. To take statistics from the batch, `ndev` must be 1."""
    if ndev != 1 and scope.training and not use_global_stats:
        raise MXNetError(
            f"ndev is {ndev}, but statistics are not shared between the devices of one process. "
            "Train with num_devices=1."
        )
    arrays = data, gamma, beta, moving_mean, moving_var
    switches = fix_gamma, use_global_stats, output_mean_var
    return batch_norm(*arrays, eps, momentum, *switches, scope=scope)


@operator("contrib.BatchNormWithReLU", weights=batch_weights)
def batch_norm_with_relu(
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: bool = False,
    *,
    scope: Scope,
) -> Value | list[Value]:
    """Do `BatchNorm`, then relu."""
    arrays = data, gamma, beta, moving_mean, moving_var
    switches = fix_gamma, use_global_stats, output_mean_var
    result = batch_norm(*arrays, eps, momentum, *switches, axis, scope=scope)
    if isinstance(result, Value):
        return apply("relu", result)
    return [apply("relu", result[0]), *result[1:]]
