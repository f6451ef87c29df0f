"""Variants of gradient descent: by sign, with noise, for stale gradients and for large batches.

In the formulas, g is the gradient times `rescale_grad`, and `clip` applies `clip_gradient`. Further
arguments are those of `Optimizer`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minigluon import ndarray as nd
from minigluon.core.ndarray import NDArray
from minigluon.ops import update_rules
from minigluon.optimizer.optimizer import DefaultRate, Index, Optimizer, register
from minigluon.optimizer.rules import SGD, MomentumOptimizer
from minigluon.support.arguments import choice, integer, number

_SIGNUM_RATE = DefaultRate(0.01)
_WARM_UP_POWERS = {"linear": 1, "power2": 2, "sqrt": 0.5}


@register
class ccSGD(SGD):
    """An old name of `SGD`."""


@register
class Signum(MomentumOptimizer):
    """Steps of one size: `w -= lr * (sign(m) + wd_lh * w)`.

    m is the running mean of `clip(g) + wd * w`, with decay `momentum`. Without momentum, m is g
    and `wd` adds to `wd_lh`.
    """

    _rule = staticmethod(update_rules.signum)
    _master_comes_first = True

    def __init__(
        self,
        learning_rate: float = _SIGNUM_RATE,
        momentum: float = 0.9,
        wd_lh: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(momentum, learning_rate=learning_rate, **kwargs)
        self.wd_lh = number(self, "wd_lh", wd_lh)

    def _settings(self) -> dict[str, float]:
        return {"momentum": self.momentum, "wd_lh": self.wd_lh}


@register
class SGLD(MomentumOptimizer):
    """Langevin dynamics: `w -= lr / 2 * (clip(g) + wd * w)`, plus normal noise of variance lr."""

    _rule = staticmethod(update_rules.sgld)
    _master_comes_first = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(0.0, **kwargs)

    def _per_weight(self, rates: list[float], indices: Sequence[Index]) -> dict[str, list[float]]:
        spreads = [math.sqrt(number(self, "the learning rate", rate, 0)) for rate in rates]
        return {"lr": [rate / 2 for rate in rates], "spread": spreads}


@register
class DCASGD(MomentumOptimizer):
    """SGD for a delayed gradient `d = clip(g)`, which becomes `d + lamda * d² * (w - last_w)`."""

    _rule = staticmethod(update_rules.dcasgd)
    _master_comes_first = True

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)
        self.lamda = number(self, "lamda", lamda)

    def create_state(self, index: Index, weight: NDArray) -> Any:
        previous = self._zeros(weight)
        previous[:] = weight
        return super().create_state(index, weight), previous

    def _state_count(self) -> int:
        return super()._state_count() + 1

    def _settings(self) -> dict[str, float]:
        return {"momentum": self.momentum, "lamda": self.lamda}


@register
class LARS(MomentumOptimizer):
    """SGD with each weight's rate times `eta * |w| / (|g| + wd * |w| + eps)`, unless a norm is 0.

    Names in `param_idx2name` that end in "gamma", "beta" or "bias" keep the plain rate, and only
    those that end in "_weight" decay by default. `momentum_correction` scales the momentum by each
    change of the rate. With `lazy_update`, a row-sparse gradient changes only its own rows, and
    they alone give the norms.
    """

    _rule = staticmethod(update_rules.lars)
    _decayed_endings = ("_weight",)
    _run_numbers = (*Optimizer._run_numbers, "last_lr", "cur_lr", "_rated_at")

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(momentum, **kwargs)
        self.eta, self.eps = number(self, "eta", eta), number(self, "eps", eps, 0)
        self.lazy_update, self.momentum_correction = lazy_update, momentum_correction
        self.last_lr = self.cur_lr = 0.0
        self._rated_at = -1  # The update to which `cur_lr` belongs.

    def _per_weight(self, rates: list[float], indices: Sequence[Index]) -> dict[str, list[float]]:
        if self._rated_at != self.num_update:
            self._rated_at = self.num_update
            self.last_lr, self.cur_lr = self.cur_lr, self.learning_rate
        change = self.cur_lr / self.last_lr if self.momentum_correction and self.last_lr else 1
        names = (self.idx2name.get(index, "") for index in indices)
        return {
            "lr": rates,
            "momentum": [self.momentum * change] * len(rates),
            "adapts": [not name.endswith(("gamma", "beta", "bias")) for name in names],
        }

    def _settings(self) -> dict[str, float]:
        return {"eta": self.eta, "eps": self.eps}


@register
class LBSGD(MomentumOptimizer):
    """SGD that steps once in `batch_scale` updates, along their mean gradient.

    The rate's factor grows from 1 to `batch_scale` over `warmup_epochs` of `updates_per_epoch`
    updates, from `begin_epoch`, along a "linear", "power2" or "sqrt" curve. With "lars", it is
    `|w| / sqrt(|g|² + wd * |w|²)`, kept from 0.01 to 100. `num_epochs` has no part in either.
    """

    _rule = staticmethod(update_rules.lbsgd)

    def __init__(
        self,
        momentum: float = 0.0,
        multi_precision: bool = False,
        warmup_strategy: str = "linear",
        warmup_epochs: float = 5,
        batch_scale: int = 1,
        updates_per_epoch: float = 32,
        begin_epoch: int = 0,
        num_epochs: int = 60,
        **kwargs: Any,
    ) -> None:
        super().__init__(momentum, multi_precision=multi_precision, **kwargs)
        strategies = (*_WARM_UP_POWERS, "lars")
        self.warmup_strategy = choice(self, "warmup_strategy", warmup_strategy, strategies)
        self.warmup_epochs = number(self, "warmup_epochs", warmup_epochs, 0)
        self.batch_scale = integer(self, "batch_scale", batch_scale, 1)
        self.updates_per_epoch = number(self, "updates_per_epoch", updates_per_epoch, 0)
        self.init_updates = int(number(self, "begin_epoch", begin_epoch, 0) * updates_per_epoch)
        self.num_epochs = num_epochs

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the momentum or None, and the sum of the gradients since the last step."""
        return super().create_state(index, weight), self._zeros(weight)

    def _state_count(self) -> int:
        return super()._state_count() + 1

    def _settings(self) -> dict[str, float]:
        switch = {"lars": 1} if self.warmup_strategy == "lars" else {}
        return {"momentum": self.momentum, "batch_scale": self.batch_scale, **switch}

    def _per_weight(self, rates: list[float], indices: Sequence[Index]) -> dict[str, list[float]]:
        start = self.init_updates - self.begin_num_update
        counts = [start + self._index_update_count[index] for index in indices]
        return {
            "lr": [rate * self._warmth(count) for rate, count in zip(rates, counts)],
            "due": [count % self.batch_scale == 0 for count in counts],
        }

    def _warmth(self, count: int) -> float:
        if self.warmup_strategy == "lars":
            return 1
        share = min(count / max(self.warmup_epochs * self.updates_per_epoch, 1), 1)
        return 1 + (self.batch_scale - 1) * share ** _WARM_UP_POWERS[self.warmup_strategy]


@register
class Test(Optimizer):
    """`w += g`, for checking what delivers gradients. Its state is a copy of the new weight."""

    __test__ = False  # Its name would make pytest collect it.

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return nd.zeros(weight.shape, weight.context, weight.dtype)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        weight += grad * self.rescale_grad
        state[:] = weight
