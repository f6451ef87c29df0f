"""The built-in optimizers. Each states its rule once, on primitives; `fused.py` runs it.

In the formulas, g is the gradient times `rescale_grad`, and `clip` applies `clip_gradient`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minigluon.arguments import number
from minigluon.ir import Value, apply
from minigluon.ndarray.ndarray import NDArray
from minigluon.optimizer.fused import FusedOptimizer, Settings
from minigluon.optimizer.optimizer import DefaultRate, Index, register

_DEFAULT_RATE = DefaultRate(0.001)


def _clip(x: Value, given: Settings, name: str = "clip_gradient") -> Value:
    if name not in given:
        return x
    return apply("minimum", apply("maximum", x, -given[name]), given[name])


class _MomentumOptimizer(FusedOptimizer):
    """Its state is the momentum, or None; with a float32 copy, MXNet puts that second."""

    _master_comes_first = False

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = number(self, "momentum", momentum)

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._zeros(weight) if self.momentum else None

    def _state_count(self) -> int:
        return 1 if self.momentum else 0

    def _settings(self) -> dict[str, float]:
        return {"momentum": self.momentum}


@register
class SGD(_MomentumOptimizer):
    """Gradient descent: `m = momentum * m - lr * (clip(g) + wd * w)`, `w += m`.

    `lazy_update` concerns sparse gradients only. Other arguments are those of `Optimizer`.
    """

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)
        self.lazy_update = lazy_update

    @staticmethod
    def _rule(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
        descent = given["lr"] * (_clip(grad, given) + given["wd"] * weight)
        if not state:
            return [weight - descent]
        velocity = given["momentum"] * state[0] - descent
        return weight + velocity, velocity


@register
class NAG(_MomentumOptimizer):
    """Nesterov's momentum: `w += momentum * (momentum * m - d(w)) - d(w)`.

    Here `d(w) = lr * (clip(g) + wd * w)`. Then `m = momentum * m - d(w)`, at the new w as in
    MXNet. Other arguments are those of `Optimizer`.
    """

    @staticmethod
    def _rule(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
        def descent(at: Value) -> Value:
            return given["lr"] * (_clip(grad, given) + given["wd"] * at)

        if not state:
            return [weight - descent(weight)]
        carried = given["momentum"] * state[0]
        weight = weight + given["momentum"] * (carried - descent(weight)) - descent(weight)
        return weight, carried - descent(weight)


@register
class Adam(FusedOptimizer):
    """Adam: `w -= lr * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + epsilon)` at step t.

    m and v are running means, with decays `beta1` and `beta2`, of `clip(g + wd * w)` and of its
    square. `lazy_update` concerns sparse gradients only. Other arguments are those of `Optimizer`.
    """

    def __init__(
        self,
        learning_rate: float = _DEFAULT_RATE,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        below_one = math.nextafter(1, 0)
        self.beta1 = number(self, "beta1", beta1, 0, below_one)
        self.beta2 = number(self, "beta2", beta2, 0, below_one)
        self.epsilon = number(self, "epsilon", epsilon, 0)
        self.lazy_update = lazy_update

    def _state_count(self) -> int:
        return 2

    def _settings(self) -> dict[str, float]:
        return {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon}

    def _per_weight(self, rates: list[float], indices: Sequence[Index]) -> dict[str, list[float]]:
        corrected, last, factor = [], 0, 1.0
        for rate, index in zip(rates, indices):
            if (step := self._index_update_count[index]) != last:  # Usually all have one count.
                last, factor = step, math.sqrt(1 - self.beta2**step) / (1 - self.beta1**step)
            corrected.append(rate * factor)
        return {"lr": corrected}

    @staticmethod
    def _rule(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
        grad = _clip(grad + given["wd"] * weight, given)
        mean = _blend(given["beta1"], state[0], grad)
        square = _blend(given["beta2"], state[1], grad * grad)
        descent = given["lr"] * mean / (apply("sqrt", square) + given["epsilon"])
        return weight - descent, mean, square


@register
class RMSProp(FusedOptimizer):
    """RMSProp: `w -= lr * d / sqrt(n + epsilon)`, where `d = clip(g + wd * w)`.

    n is the running mean of d², with decay `gamma1`. `centered` takes the square of the running
    mean of d off n, and gives the steps a momentum of `gamma2`. Weights end within
    ±`clip_weights`. Other arguments are those of `Optimizer`.
    """

    def __init__(
        self,
        learning_rate: float = _DEFAULT_RATE,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1 = number(self, "gamma1", gamma1, 0, 1)
        self.gamma2 = number(self, "gamma2", gamma2)
        self.epsilon = number(self, "epsilon", epsilon, 0)
        self.centered = centered
        self.clip_weights = self._limit("clip_weights", clip_weights)

    def _state_count(self) -> int:
        return 3 if self.centered else 1

    def _settings(self) -> dict[str, float]:
        settings = {"gamma1": self.gamma1, "gamma2": self.gamma2, "epsilon": self.epsilon}
        if self.clip_weights is not None and self.clip_weights > 0:
            settings["clip_weights"] = self.clip_weights
        return settings

    @staticmethod
    def _rule(given: Settings, weight: Value, grad: Value, *state: Value) -> Sequence[Value]:
        grad = _clip(grad + given["wd"] * weight, given)
        square = _blend(given["gamma1"], state[0], grad * grad)
        if len(state) == 1:
            descent = given["lr"] * grad / apply("sqrt", square + given["epsilon"])
            return _clip(weight - descent, given, "clip_weights"), square
        mean = _blend(given["gamma1"], state[1], grad)
        variance = apply("maximum", square - mean * mean, 0)  # Rounding can take it below zero.
        descent = given["lr"] * grad / apply("sqrt", variance + given["epsilon"])
        velocity = given["gamma2"] * state[2] - descent
        return _clip(weight + velocity, given, "clip_weights"), square, mean, velocity


def _blend(decay: Value, running: Value, new: Value) -> Value:
    return decay * running + (1 - decay) * new
