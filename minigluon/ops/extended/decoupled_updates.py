"""The update operators of LAMB and AdamW. They follow the conventions of those in `updates`."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.compiler import ir
from minigluon.compiler.ir import Value, apply
from minigluon.ops import update_rules as rules
from minigluon.ops.extended.update_steps import (
    advance,
    corrections,
    fitted,
    settings,
    step,
    stored,
    update_operator,
    variant,
)
from minigluon.ops.scope import Scope


@variant(
    "lamb_update_phase1",
    "Update the means of `optimizer.LAMB` at step `t`, from 1, and return its direction.",
    weight32=None,
)
@update_operator("mp_lamb_update_phase1")
def mp_lamb_update_phase1(
    weight: Value,
    grad: Value,
    mean: Value,
    var: Value,
    weight32: Value,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    t: int = 0,
    bias_correction: bool = True,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    *,
    scope: Scope,
) -> Value:
    """Do as `lamb_update_phase1`, from a float32 copy. The direction is float32."""
    numbers = corrections(beta1, beta2, t, bias_correction)
    numbers |= {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "wd": wd}
    numbers |= {"rescale_grad": rescale_grad, "clip_gradient": clip_gradient}
    rule, like = rules.decoupled_direction, weight if weight32 is None else weight32
    direction = advance(rule, scope, weight, grad, [mean, var], weight32, **numbers)
    return ir.stop_gradient(ir.cast(direction, like.dtype))


@variant(
    "lamb_update_phase2",
    "Make the step of `optimizer.LAMB` along `g`, whose norm is `r2`. The weight's is `r1`.",
    weight32=None,
)
@update_operator("mp_lamb_update_phase2")
def mp_lamb_update_phase2(
    weight: Value,
    g: Value,
    r1: Value,
    r2: Value,
    weight32: Value,
    lr: float,
    lower_bound: float = -1,
    upper_bound: float = -1,
    *,
    scope: Scope,
) -> Value:
    """Do as `lamb_update_phase2`, through a float32 copy."""
    given = settings(weight, r1=r1, r2=r2, lr=lr, lower_bound=lower_bound, upper_bound=upper_bound)
    start = fitted(weight if weight32 is None else weight32, weight, "weight32")
    new = rules.trusted_step(given, start, fitted(g, weight, "g"), given["r1"], given["r2"])
    return stored(scope, weight, weight32, new)


@variant(
    "contrib.adamw_update",
    "Return `w - eta * (lr * m / (sqrt(v) + epsilon) + wd * w)`, with Adam's means m and v.",
    weight32=None,
)
@update_operator("contrib.mp_adamw_update")
def mp_adamw_update(
    weight: Value,
    grad: Value,
    mean: Value,
    var: Value,
    weight32: Value,
    rescale_grad: Value,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
    *,
    scope: Scope,
) -> Value:
    """Do as `adamw_update`, through a float32 copy."""
    # In the rule's terms, `eta` is the rate, and `lr` scales only the mean.
    numbers = {"lr": eta, "mean_factor": lr, "square_factor": 1}
    numbers |= {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "wd": wd}
    numbers |= {"clip_gradient": clip_gradient}
    state = [mean, var]
    return step(
        _adamw_if_scaled, scope, weight, grad, state, weight32, rescale_grad=rescale_grad, **numbers
    )


def _adamw_if_scaled(given: rules.Settings, *old: Value) -> Sequence[Value]:
    """A scale of zero, infinity or NaN skips the step, as loss scaling needs after an overflow."""
    weight, _, *state = old
    scale = apply("abs", given["rescale_grad"])
    usable = (scale > 0) & (scale < float("inf"))
    return [ir.where(usable, *pair) for pair in zip(rules.adamw(given, *old), (weight, *state))]
