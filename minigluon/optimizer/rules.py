"""The most used optimizers. `ops/update_rules.py` has their formulas, and `fused.py` runs them.

In the formulas, g is the gradient times `rescale_grad`, and `clip` applies `clip_gradient`.
"""

from __future__ import annotations

import math
from typing import Any

from minigluon.core.ndarray import NDArray
from minigluon.ops import update_rules
from minigluon.optimizer.fused import FusedOptimizer
from minigluon.optimizer.optimizer import DefaultRate, Index, register
from minigluon.support.arguments import number

ADAM_RATE = DefaultRate(0.001)  # Also that of its relatives, and of RMSProp.


class MomentumOptimizer(FusedOptimizer):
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
class SGD(MomentumOptimizer):
    """Gradient descent: `m = momentum * m - lr * (clip(g) + wd * w)`, `w += m`.

    With `lazy_update`, a row-sparse gradient changes only its own rows. Other arguments are those
    of `Optimizer`.
    """

    _rule = staticmethod(update_rules.sgd)

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)
        self.lazy_update = lazy_update


@register
class NAG(MomentumOptimizer):
    """Nesterov's momentum: `w += momentum * (momentum * m - d(w)) - d(w)`.

    Here `d(w) = lr * (clip(g) + wd * w)`. Then `m = momentum * m - d(w)`, at the new w as in
    MXNet. Other arguments are those of `Optimizer`.
    """

    _rule = staticmethod(update_rules.nag)


class TwoMeansOptimizer(FusedOptimizer):
    """Its state is two running means, with the decays `beta1` and `beta2`."""

    def __init__(self, beta1: float, beta2: float, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        below_one = math.nextafter(1, 0)
        self.beta1 = number(self, "beta1", beta1, 0, below_one)
        self.beta2 = number(self, "beta2", beta2, 0, below_one)
        self.epsilon = number(self, "epsilon", epsilon, 0)

    def _state_count(self) -> int:
        return 2

    def _settings(self) -> dict[str, float]:
        return {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon}


def correction(decay: float, count: int) -> float:
    """Return what makes up for a running mean's start at zero, after `count` updates."""
    return 1 / (1 - decay**count)


@register
class Adam(TwoMeansOptimizer):
    """Adam: `w -= lr * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + epsilon)` at step t.

    m and v are running means, with decays `beta1` and `beta2`, of `clip(g + wd * w)` and of its
    square. With `lazy_update`, a row-sparse gradient changes only its own rows. Other arguments
    are those of `Optimizer`.
    """

    _rule = staticmethod(update_rules.adam)

    def __init__(
        self,
        learning_rate: float = ADAM_RATE,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.lazy_update = lazy_update

    def _factors(self, count: int) -> dict[str, float]:
        return {"lr": math.sqrt(1 - self.beta2**count) / (1 - self.beta1**count)}


@register
class RMSProp(FusedOptimizer):
    """RMSProp: `w -= lr * d / sqrt(n + epsilon)`, where `d = clip(g + wd * w)`.

    n is the running mean of d², with decay `gamma1`. `centered` takes the square of the running
    mean of d off n, and gives the steps a momentum of `gamma2`. Weights end within
    ±`clip_weights`. Other arguments are those of `Optimizer`.
    """

    _rule = staticmethod(update_rules.rmsprop)

    def __init__(
        self,
        learning_rate: float = ADAM_RATE,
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
