"""What the update operators share: their checks, their numbers, and the writing of their state."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from minigluon.base import MXNetError, computing_dtype
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops import checks
from minigluon.ops import update_rules as rules
from minigluon.ops.attributes import at_least
from minigluon.ops.registry import Function, narrowed, operator
from minigluon.ops.scope import Scope
from minigluon.ops.updating import applied

RATES = ("lr", "wd", "rescale_grad", "eta")
_LIMITS = ("clip_gradient", "clip_weights", "lower_bound", "upper_bound")


def update_operator(name: str, **facts: Any) -> Callable[[Function], Function]:
    """Register an operator that keeps its dtypes, and whose rates may change at no cost."""

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        rates = tuple(x.name for x in parameters if x.name in RATES and x.annotation == "float")
        # A phase of LAMB is only a part of a step, and the "multi" ones take many weights.
        updates = name.endswith("_update") and "multi_" not in name
        return operator(name, amp="never", rates=rates, updates=updates, **facts)(function)

    return register


def variant(
    name: str, doc: str, is_lazy: bool = False, **fixed: object
) -> Callable[[Function], Function]:
    """Offer a function as the update operator `name`, whose signature lacks what is `fixed`."""

    def register(function: Function) -> Function:
        is_multi = "num_weights" in inspect.signature(function).parameters
        outputs = itemgetter("num_weights") if is_multi else 1
        update_operator(name, outputs=outputs, is_lazy=is_lazy)(narrowed(function, doc, **fixed))
        return function

    return register


def settings(like: Value, **numbers: Value | float) -> rules.Settings:
    """Return `numbers` as a rule reads them, in the dtype that `like` is computed in."""
    dtype, given = computing_dtype(checks.floating(like, "weight").dtype), {}
    for name, x in numbers.items():
        if isinstance(x, Value):
            if x.size != 1:
                raise MXNetError(f"{name} must have one element, got {x}")
            given[name] = ir.cast(ir.reshape(x, ()), dtype)
        elif name not in _LIMITS or x >= 0:
            given[name] = ir.constant(x, dtype)
    return given


def fitted(x: Value, weight: Value, name: str) -> Value:
    checks.shaped(checks.floating(x, name), weight.shape, name)
    return ir.cast(x, computing_dtype(weight.dtype))


def stored(scope: Scope, weight: Value, weight32: Value | None, new: Value) -> Value:
    if weight32 is not None:
        scope.update(weight32, ir.cast(new, weight32.dtype))
    return ir.stop_gradient(ir.cast(new, weight.dtype))


def advance(
    rule: rules.Rule,
    scope: Scope,
    weight: Value,
    grad: Value,
    state: Sequence[Value],
    weight32: Value | None,
    **numbers: Value | float,
) -> Value:
    """Store the state that `rule` gives, and return its first result."""
    given = settings(weight, **numbers)
    start = fitted(weight if weight32 is None else weight32, weight, "weight32")
    for old in state:
        fitted(old, weight, "a state")
    first, new = applied(rule, given, start, fitted(grad, weight, "grad"), state)
    for old, value in zip(state, new):
        scope.update(old, value)
    return first


def step(
    rule: rules.Rule,
    scope: Scope,
    weight: Value,
    grad: Value,
    state: Sequence[Value] = (),
    weight32: Value | None = None,
    **numbers: Value | float,
) -> Value:
    """Apply `rule`: store the new state and float32 copy, and return the new weight."""
    new = advance(rule, scope, weight, grad, state, weight32, **numbers)
    return stored(scope, weight, weight32, new)


def corrections(beta1: float, beta2: float, t: int, on: bool = True) -> dict[str, float]:
    """Return what makes up, at step `t`, for the running means' start at zero."""
    if not on:
        return {"mean_factor": 1, "square_factor": 1}
    if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
        raise MXNetError(f"beta1 and beta2 must be from 0 to below 1, got {beta1} and {beta2}")
    at_least(1, "t", t)
    return {"mean_factor": 1 / (1 - beta1**t), "square_factor": 1 / (1 - beta2**t)}
