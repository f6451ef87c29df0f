"""The SGD operators on several weights at once, and what LARS needs around them.

Their arrays come in groups: a weight, its gradient, any momentum, and any float32 copy. The
"preloaded" ones take the rates and the decays as two vectors after the last group.
"""

from __future__ import annotations

from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import checks
from minigluon.ops import update_rules as rules
from minigluon.ops.extended.update_steps import settings, step, variant
from minigluon.ops.registry import operator
from minigluon.ops.scope import Scope


def _like(single: str) -> str:
    return f"Do as `{single}` for each group of arrays."


@variant("multi_sgd_update", _like("sgd_update"), mp=False, momentum=None)
@variant("multi_sgd_mom_update", _like("sgd_mom_update"), mp=False)
@variant("multi_mp_sgd_update", _like("mp_sgd_update"), mp=True, momentum=None)
@variant("multi_mp_sgd_mom_update", _like("mp_sgd_mom_update"), mp=True)
def _multi_sgd(
    *data: Value,
    lrs: tuple[float, ...],
    wds: tuple[float, ...],
    momentum: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    num_weights: int = 1,
    mp: bool,
    scope: Scope,
) -> Value | list[Value]:
    """A group has a float32 copy if `mp`, and a momentum unless `momentum` is None."""
    numbers = {"rescale_grad": rescale_grad, "clip_gradient": clip_gradient}
    if momentum is not None:
        numbers["momentum"] = momentum
    count, width = num_weights, 2 + (momentum is not None) + mp
    if count < 1 or (len(data), len(lrs), len(wds)) != (count * width, count, count):
        raise MXNetError(
            f"num_weights is {count}, so there must be {count * width} arrays in groups and "
            f"{count} lrs and wds, got {len(data)}, {len(lrs)} and {len(wds)}"
        )
    results = []
    for i, (lr, wd) in enumerate(zip(lrs, wds)):
        weight, grad, *state = data[i * width : (i + 1) * width]
        master = state.pop() if mp else None
        results.append(step(rules.sgd, scope, weight, grad, state, master, lr=lr, wd=wd, **numbers))
    return results if count > 1 else results[0]


@variant("preloaded_multi_sgd_update", _like("sgd_update"), mp=False, momentum=None)
@variant("preloaded_multi_sgd_mom_update", _like("sgd_mom_update"), mp=False)
@variant("preloaded_multi_mp_sgd_update", _like("mp_sgd_update"), mp=True, momentum=None)
@variant("preloaded_multi_mp_sgd_mom_update", _like("mp_sgd_mom_update"), mp=True)
def _preloaded_multi_sgd(
    *data: Value,
    momentum: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    num_weights: int = 1,
    mp: bool,
    scope: Scope,
) -> Value | list[Value]:
    options = {name: x for name, x in locals().items() if name != "data"}
    if len(data) < 2:
        raise MXNetError("the last two arrays must be lrs and wds")
    for name, vector in zip(("lrs", "wds"), data[-2:]):
        checks.shaped(vector, (num_weights,), name)
        options[name] = [ir.slices(vector, [slice(i, i + 1)]) for i in range(num_weights)]
    return _multi_sgd(*data[:-2], **options)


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
