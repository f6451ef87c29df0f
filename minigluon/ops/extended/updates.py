"""The update operators: one step of a rule in `ops.update_rules`, on one weight.

Each returns the new weight, which `out=weight` stores, and changes its state arrays in place. A
negative limit is off. Those named "mp" take a 16-bit weight and its float32 copy, `weight32`.
`lazy_update` concerns row-sparse gradients only.
"""

from __future__ import annotations

from typing import Any

from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops import checks
from minigluon.ops import update_rules as rules
from minigluon.ops.extended.update_steps import (
    RATES,
    corrections,
    fitted,
    settings,
    step,
    stored,
    update_operator,
    variant,
)
from minigluon.ops.scope import Scope


def _on_arguments(rule: rules.Rule, scope: Scope, weight: Value, grad: Value, **rest: Any) -> Value:
    """Apply `rule` to an operator's arguments. Its other arrays are the state, in their order."""
    rest = {name: x for name, x in rest.items() if x is not None}  # A variant lacks those.
    weight32 = rest.pop("weight32", None)
    arrays = [name for name, x in rest.items() if isinstance(x, Value) and name not in RATES]
    state = [rest.pop(name) for name in arrays]
    return step(rule, scope, weight, grad, state, weight32, **rest)


@variant(
    "sgd_update",
    "Make one step of `optimizer.SGD` without momentum.",
    is_lazy=True,
    mom=None,
    momentum=None,
    weight32=None,
)
@variant(
    "mp_sgd_update",
    "Make one step of `optimizer.SGD` without momentum, through a float32 copy.",
    mom=None,
    momentum=None,
)
@variant("sgd_mom_update", "Make one step of `optimizer.SGD`.", is_lazy=True, weight32=None)
@update_operator("mp_sgd_mom_update")
def mp_sgd_mom_update(
    weight: Value,
    grad: Value,
    mom: Value,
    weight32: Value,
    lr: float,
    momentum: float = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    lazy_update: bool = True,
    *,
    scope: Scope,
) -> Value:
    """Make one step of `optimizer.SGD`, through a float32 copy."""
    return _on_arguments(rules.sgd, **locals())


@variant("nag_mom_update", "Make one step of `optimizer.NAG`.", weight32=None)
@update_operator("mp_nag_mom_update")
def mp_nag_mom_update(
    weight: Value,
    grad: Value,
    mom: Value,
    weight32: Value,
    lr: float,
    momentum: float = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    *,
    scope: Scope,
) -> Value:
    """Make one step of `optimizer.NAG`, through a float32 copy."""
    return _on_arguments(rules.nag, **locals())


@variant(
    "signsgd_update",
    "Make one step of `optimizer.Signum` without momentum. Clipping changes no sign.",
    mom=None,
    momentum=None,
    wd_lh=0,
)
@update_operator("signum_update")
def signum_update(
    weight: Value,
    grad: Value,
    mom: Value,
    lr: float,
    momentum: float = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    wd_lh: float = 0,
    *,
    scope: Scope,
) -> Value:
    """Make one step of `optimizer.Signum`."""
    return _on_arguments(rules.signum, **locals())


@update_operator("adam_update", is_lazy=True)
def adam_update(
    weight: Value,
    grad: Value,
    mean: Value,
    var: Value,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    lazy_update: bool = True,
    *,
    scope: Scope,
) -> Value:
    """Make one step of `optimizer.Adam`. The caller puts the bias correction into `lr`."""
    return _on_arguments(rules.adam, **locals())


@variant("rmsprop_update", "Make one step of `optimizer.RMSProp`.", g=None, delta=None, gamma2=None)
@update_operator("rmspropalex_update")
def rmspropalex_update(
    weight: Value,
    grad: Value,
    n: Value,
    g: Value,
    delta: Value,
    lr: float,
    gamma1: float = 0.95,
    gamma2: float = 0.9,
    epsilon: float = 1e-8,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    clip_weights: float = -1,
    *,
    scope: Scope,
) -> Value:
    """Make one step of `optimizer.RMSProp(centered=True)`."""
    return _on_arguments(rules.rmsprop, **locals())


@update_operator("ftrl_update", is_lazy=True)
def ftrl_update(
    weight: Value,
    grad: Value,
    z: Value,
    n: Value,
    lr: float,
    lamda1: float = 0.01,
    beta: float = 1,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    *,
    scope: Scope,
) -> Value:
    """Make one step of `optimizer.Ftrl`."""
    return _on_arguments(rules.ftrl, **locals())


@update_operator("ftml_update")
def ftml_update(
    weight: Value,
    grad: Value,
    d: Value,
    v: Value,
    z: Value,
    lr: float,
    beta1: float = 0.6,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    t: int = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_grad: float = -1,
    *,
    scope: Scope,
) -> Value:
    """Make step number `t`, from 1, of `optimizer.FTML`."""
    arguments = dict(locals())
    arguments["clip_gradient"] = arguments.pop("clip_grad")
    arguments |= corrections(beta1, beta2, arguments.pop("t"))
    return _on_arguments(rules.ftml, **arguments)


@update_operator("sparse.adagrad_update", is_lazy=True)
def adagrad_update(
    weight: Value,
    grad: Value,
    history: Value,
    lr: float,
    epsilon: float = 1e-7,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    *,
    scope: Scope,
) -> Value:
    """Make one step of `optimizer.AdaGrad`."""
    return _on_arguments(rules.adagrad, **locals())


@update_operator("contrib.group_adagrad_update", is_lazy=True)
def group_adagrad_update(
    weight: Value,
    grad: Value,
    history: Value,
    lr: float,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    epsilon: float = 1e-5,
    *,
    scope: Scope,
) -> Value:
    """Make one step of `optimizer.contrib.GroupAdaGrad`. `history` has one number for each row."""
    given = settings(
        weight, lr=lr, wd=0, rescale_grad=rescale_grad, clip_gradient=clip_gradient, epsilon=epsilon
    )
    column = ir.reshape(history, (checks.with_axes(weight, 2, "weight").shape[0], 1))
    grad = fitted(grad, weight, "grad") * given["rescale_grad"]
    new, column = rules.adagrad(given, ir.widen(weight), grad, ir.cast(column, grad.dtype))
    scope.update(history, ir.cast(ir.reshape(column, history.shape), history.dtype))
    return stored(scope, weight, None, new)
