"""More optimizers that scale each element's step by the size of its past gradients.

In the formulas, g is the gradient times `rescale_grad`, and `clip` applies `clip_gradient`. Further
arguments are those of `Optimizer`.
"""

from __future__ import annotations

from typing import Any

from minigluon.core.ndarray import NDArray
from minigluon.ops import update_rules
from minigluon.optimizer.fused import FusedOptimizer
from minigluon.optimizer.optimizer import DefaultRate, Index, register
from minigluon.optimizer.rules import ADAM_RATE, TwoMeansOptimizer, correction
from minigluon.support.arguments import number

_ADAMAX_RATE, _FTRL_RATE = DefaultRate(0.002), DefaultRate(0.1)


@register
class AdaGrad(FusedOptimizer):
    """AdaGrad: `w -= lr * (d / sqrt(h + eps) + wd * w)`, where `d = clip(g)` and h sums d².

    A row-sparse gradient changes only its own rows.
    """

    _rule = staticmethod(update_rules.adagrad)
    lazy_update = True

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = number(self, "eps", eps, 0)

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._zeros(weight)

    def _state_count(self) -> int:
        return 1

    def _settings(self) -> dict[str, float]:
        return {"epsilon": self.float_stable_eps}


@register
class AdaDelta(FusedOptimizer):
    """AdaDelta: `w -= s + wd * w`, where `s = sqrt((u + epsilon) / (v + epsilon)) * clip(g)`.

    u and v are running means, with decay `rho`, of s² and of clip(g)². It has no learning rate.
    """

    _rule = staticmethod(update_rules.adadelta)

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho = number(self, "rho", rho, 0, 1)
        self.epsilon = number(self, "epsilon", epsilon, 0)

    def _state_count(self) -> int:
        return 2

    def _settings(self) -> dict[str, float]:
        return {"rho": self.rho, "epsilon": self.epsilon}


@register
class Adamax(TwoMeansOptimizer):
    """Adamax: `w -= lr / (1 - beta1**t) * m / u` at step t, with `u = max(beta2 * u, |d|)`.

    m is the running mean of `d = clip(g + wd * w)`, with decay `beta1`.
    """

    _rule = staticmethod(update_rules.adamax)

    def __init__(
        self,
        learning_rate: float = _ADAMAX_RATE,
        beta1: float = 0.9,
        beta2: float = 0.999,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, 0, learning_rate=learning_rate, **kwargs)

    def _factors(self, count: int) -> dict[str, float]:
        return {"lr": correction(self.beta1, count)}


@register
class Nadam(TwoMeansOptimizer):
    """Adam with Nesterov's momentum, which is `beta1 * (1 - 0.96**(t * schedule_decay) / 2)`.

    Each weight is corrected by the product of its own momenta so far, as in PyTorch.
    """

    _rule = staticmethod(update_rules.nadam)

    def __init__(
        self,
        learning_rate: float = ADAM_RATE,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.schedule_decay = number(self, "schedule_decay", schedule_decay, 0)

    def _momentum(self, count: int) -> float:
        return self.beta1 * (1 - 0.96 ** (count * self.schedule_decay) / 2)

    def _factors(self, count: int) -> dict[str, float]:
        product = 1.0
        for step in range(1, count + 1):
            product *= self._momentum(step)
            if 1 - product == 1:  # It counts no more, as a rule after some 50 steps.
                break
        then = self._momentum(count + 1)
        return {
            "grad_factor": (1 - self._momentum(count)) / (1 - product),
            "mean_factor": then / (1 - product * then),
            "square_factor": correction(self.beta2, count),
        }


@register
class FTML(TwoMeansOptimizer):
    """Follow the moving leader: `w = -z / d`, with `d = (1 - beta1**t) / lr * (sqrt(v) + epsilon)`.

    v is Adam's corrected mean of squares. z is the running mean of `clip(g + wd * w)`, less
    `(d - beta1 * last_d) * w` at each step.
    """

    _rule = staticmethod(update_rules.ftml)

    def __init__(
        self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any
    ) -> None:
        super().__init__(beta1, beta2, epsilon, **kwargs)

    def _state_count(self) -> int:
        return 3

    def _factors(self, count: int) -> dict[str, float]:
        return {
            "mean_factor": correction(self.beta1, count),
            "square_factor": correction(self.beta2, count),
        }


@register
class Ftrl(FusedOptimizer):
    """Follow the regularized leader: `w = (sign(z) * lamda1 - z) / ((beta + sqrt(n)) / lr + wd)`.

    A weight is 0 where |z| is at most `lamda1`. n sums clip(g)², and z sums clip(g), less w times
    the growth of `sqrt(n) / lr`. A row-sparse weight changes only in its gradient's rows.
    """

    _rule = staticmethod(update_rules.ftrl)

    def __init__(
        self,
        lamda1: float = 0.01,
        learning_rate: float = _FTRL_RATE,
        beta: float = 1,
        **kwargs: Any,
    ) -> None:
        # As in MXNet, the default rate leaves a schedule's `base_lr` alone.
        scheduled = learning_rate is _FTRL_RATE and kwargs.get("lr_scheduler") is not None
        super().__init__(learning_rate=None if scheduled else learning_rate, **kwargs)
        self.lamda1 = number(self, "lamda1", lamda1)
        self.beta = number(self, "beta", beta)

    def _state_count(self) -> int:
        return 2

    def _settings(self) -> dict[str, float]:
        return {"lamda1": self.lamda1, "beta": self.beta}

    def _is_lazy(self, index: Index, weight: NDArray) -> bool:
        return getattr(self.param_dict.get(index), "_stype", weight.stype) == "row_sparse"
