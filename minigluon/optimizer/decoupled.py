"""AdamW and LAMB: Adam's direction, with a weight decay that stays out of the running means.

In the formulas, m and v are the running means, with decays `beta1` and `beta2`, of `clip(g)` and
of its square. With bias correction, they are divided by `1 - beta**t` at step t. A row-sparse
gradient gives what the dense one would, so every row decays.
"""

from __future__ import annotations

from typing import Any

from minigluon.core.ndarray import NDArray
from minigluon.ops import update_rules
from minigluon.optimizer.optimizer import Index, register
from minigluon.optimizer.rules import ADAM_RATE, Adam, correction
from minigluon.support.arguments import number, refuse


class _Decoupled(Adam):
    """It has Adam's state and settings. The corrections go to the means, not into the rate."""

    def __init__(self, *args: Any, lazy_update: bool = False, **kwargs: Any) -> None:
        if lazy_update:
            refuse(self, "lazy_update", "False, since every row decays", lazy_update)
        super().__init__(*args, **kwargs)
        self.lazy_update = False

    def _is_lazy(self, index: Index, weight: NDArray) -> bool:
        return False  # Whatever `lazy_update` a file of states has brought.

    def _corrects_bias(self) -> bool:
        raise NotImplementedError

    def _factors(self, count: int) -> dict[str, float]:
        first, second = (self.beta1, self.beta2) if self._corrects_bias() else (0, 0)
        return {"mean_factor": correction(first, count), "square_factor": correction(second, count)}


@register
class AdamW(_Decoupled):
    """Adam with decoupled weight decay: `w -= lr * (m / (sqrt(v) + epsilon) + wd * w)`.

    This is PyTorch's rule, which MXNet 1.9 lacks. `correct_bias=False` gives that of the original
    BERT. Other arguments are those of `Optimizer`; `wd` is 0 unless given.
    """

    _rule = staticmethod(update_rules.adamw)

    def __init__(
        self,
        learning_rate: float = ADAM_RATE,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        correct_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.correct_bias = correct_bias

    def _corrects_bias(self) -> bool:
        return self.correct_bias


@register
class LAMB(_Decoupled):
    """Steps in proportion to each weight's norm, for large batches: `w -= lr * |w| / |d| * d`.

    Here `d = m / (sqrt(v) + epsilon) + wd * w`. The norm |w| is kept from `lower_bound` to
    `upper_bound`, and the ratio is 1 if either norm is 0. Other arguments are those of `Optimizer`.
    """

    _rule = staticmethod(update_rules.lamb)

    def __init__(
        self,
        learning_rate: float = ADAM_RATE,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, **kwargs)
        self.lower_bound = self._limit("lower_bound", lower_bound)
        self.upper_bound = self._limit("upper_bound", upper_bound)
        if self.lower_bound and self.upper_bound and self.upper_bound > 0:
            number(self, "upper_bound", upper_bound, low=self.lower_bound)
        self.bias_correction = bias_correction

    def _corrects_bias(self) -> bool:
        return self.bias_correction

    def _settings(self) -> dict[str, float]:
        bounds = {"lower_bound": self.lower_bound, "upper_bound": self.upper_bound}
        return super()._settings() | {name: x for name, x in bounds.items() if x and x > 0}
