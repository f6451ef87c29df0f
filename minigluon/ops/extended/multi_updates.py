"""The SGD operators on several weights at once, and what LARS needs around them.

Their arrays come in groups: a weight, its gradient, any momentum, and any float32 copy. The
"preloaded" ones take the rates and the decays as two vectors after the last group.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks
from minigluon.ops import update_rules as rules
from minigluon.ops.extended.update_steps import settings, step
from minigluon.ops.registry import operator
from minigluon.ops.scope import Scope


def _steps(
    scope: Scope,
    data: Sequence[Value],
    count: int,
    lrs: Sequence[Value | float],
    wds: Sequence[Value | float],
    has_master: bool,
    **numbers: float,
) -> Value | list[Value]:
    width = 2 + ("momentum" in numbers) + has_master
    if count < 1 or (len(data), len(lrs), len(wds)) != (count * width, count, count):
        raise MXNetError(
            f"num_weights is {count}, so there must be {count * width} arrays in groups and "
            f"{count} lrs and wds, got {len(data)}, {len(lrs)} and {len(wds)}"
        )
    results = []
    for i, (lr, wd) in enumerate(zip(lrs, wds)):
        weight, grad, *state = data[i * width : (i + 1) * width]
        master = state.pop() if has_master else None
        results.append(step(rules.sgd, scope, weight, grad, state, master, lr=lr, wd=wd, **numbers))
    return results if count > 1 else results[0]


def _preloaded(
    scope: Scope, data: Sequence[Value], count: int, has_master: bool, **numbers: float
) -> Value | list[Value]:
    if len(data) < 2:
        raise MXNetError("the last two arrays must be lrs and wds")
    lrs, wds = (
        [ir.slices(checks.shaped(x, (count,), name), [slice(i, i + 1)]) for i in range(count)]
        for name, x in zip(("lrs", "wds"), data[-2:])
    )
    return _steps(scope, data[:-2], count, lrs, wds, has_master, **numbers)


def _each_weight(attributes: Mapping[str, int]) -> int:
    return attributes["num_weights"]


@operator("multi_sgd_update", amp="never", outputs=_each_weight)
def multi_sgd_update(
    *data: Value,
    lrs: tuple[float, ...],
    wds: tuple[float, ...],
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    num_weights: int = 1,
    scope: Scope,
) -> Value | list[Value]:
    """Do as `sgd_update` for each group of arrays."""
    return _steps(
        scope,
        data,
        num_weights,
        lrs,
        wds,
        False,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
    )


@operator("multi_sgd_mom_update", amp="never", outputs=_each_weight)
def multi_sgd_mom_update(
    *data: Value,
    lrs: tuple[float, ...],
    wds: tuple[float, ...],
    momentum: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    num_weights: int = 1,
    scope: Scope,
) -> Value | list[Value]:
    """Do as `sgd_mom_update` for each group of arrays."""
    return _steps(
        scope,
        data,
        num_weights,
        lrs,
        wds,
        False,
        momentum=momentum,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
    )


@operator("multi_mp_sgd_update", amp="never", outputs=_each_weight)
def multi_mp_sgd_update(
    *data: Value,
    lrs: tuple[float, ...],
    wds: tuple[float, ...],
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    num_weights: int = 1,
    scope: Scope,
) -> Value | list[Value]:
    """Do as `mp_sgd_update` for each group of arrays."""
    return _steps(
        scope,
        data,
        num_weights,
        lrs,
        wds,
        True,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
    )


@operator("multi_mp_sgd_mom_update", amp="never", outputs=_each_weight)
def multi_mp_sgd_mom_update(
    *data: Value,
    lrs: tuple[float, ...],
    wds: tuple[float, ...],
    momentum: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    num_weights: int = 1,
    scope: Scope,
) -> Value | list[Value]:
    """Do as `mp_sgd_mom_update` for each group of arrays."""
    return _steps(
        scope,
        data,
        num_weights,
        lrs,
        wds,
        True,
        momentum=momentum,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
    )


@operator("preloaded_multi_sgd_update", amp="never", outputs=_each_weight)
def preloaded_multi_sgd_update(
    *data: Value,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    num_weights: int = 1,
    scope: Scope,
) -> Value | list[Value]:
    """Do as `sgd_update` for each group of arrays."""
    return _preloaded(
        scope, data, num_weights, False, rescale_grad=rescale_grad, clip_gradient=clip_gradient
    )


@operator("preloaded_multi_sgd_mom_update", amp="never", outputs=_each_weight)
def preloaded_multi_sgd_mom_update(
    *data: Value,
    momentum: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    num_weights: int = 1,
    scope: Scope,
) -> Value | list[Value]:
    """Do as `sgd_mom_update` for each group of arrays."""
    return _preloaded(
        scope,
        data,
        num_weights,
        False,
        momentum=momentum,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
    )


@operator("preloaded_multi_mp_sgd_update", amp="never", outputs=_each_weight)
def preloaded_multi_mp_sgd_update(
    *data: Value,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    num_weights: int = 1,
    scope: Scope,
) -> Value | list[Value]:
    """Do as `mp_sgd_update` for each group of arrays."""
    return _preloaded(
        scope, data, num_weights, True, rescale_grad=rescale_grad, clip_gradient=clip_gradient
    )


@operator("preloaded_multi_mp_sgd_mom_update", amp="never", outputs=_each_weight)
def preloaded_multi_mp_sgd_mom_update(
    *data: Value,
    momentum: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    num_weights: int = 1,
    scope: Scope,
) -> Value | list[Value]:
    """Do as `mp_sgd_mom_update` for each group of arrays."""
    return _preloaded(
        scope,
        data,
        num_weights,
        True,
        momentum=momentum,
        rescale_grad=rescale_grad,
        clip_gradient=clip_gradient,
    )


@operator("multi_lars")
def multi_lars(
    lrs: Value,
    weights_sum_sq: Value,
    grads_sum_sq: Value,
    wds: Value,
    eta: float,
    eps: float,
    rescale_grad: float = 1,
) -> Value:
    """Return the rates that `optimizer.LARS` gives several weights, from `multi_sum_sq`."""
    named = {"weights_sum_sq": weights_sum_sq, "grads_sum_sq": grads_sum_sq, "wds": wds}
    weights, grads, wds = (ir.widen(checks.shaped(x, lrs.shape, n)) for n, x in named.items())
    given = {**settings(lrs, eta=eta, eps=eps), "wd": wds}
    ratio = rules.lars_ratio(given, apply("sqrt", weights), apply("sqrt", grads) * rescale_grad)
    return ir.stop_gradient(ir.cast(ir.widen(lrs) * ratio, lrs.dtype))
