"""`DistributedOptimizer`: Horovod's way to train a `Module`."""

from __future__ import annotations

import functools
from typing import Any

from minigluon.distributed.exchanges import grouped_allreduce_
from minigluon.optimizer import Optimizer
from minigluon.support.arguments import integer, number, refuse


class DistributedOptimizer(Optimizer):
    """`optimizer`, which first replaces each gradient with its mean over the ranks.

    Pass it to `Module.fit` with `kvstore=None`, after `broadcast_parameters`. It shares all its
    settings and counts with `optimizer`. Each weight takes an exchange and an update of its own,
    so `kvstore="dist_sync"` and `DistributedTrainer` are faster. 16-bit means are taken in
    float32, which leaves `gradient_predivide_factor` nothing to do. `num_groups` is only a hint.
    """

    __slots__ = ("_optimizer",)  # The one attribute that is not shared.

    def __new__(cls, optimizer: Optimizer, *args: Any, **options: Any) -> Any:
        if not isinstance(optimizer, Optimizer) or isinstance(optimizer, DistributedOptimizer):
            refuse(cls.__name__, "optimizer", "an Optimizer of one process", optimizer)
        bases: tuple[type, type] = cls, type(optimizer)
        return object.__new__(_combined(bases))

    def __init__(
        self, optimizer: Optimizer, gradient_predivide_factor: float = 1.0, num_groups: int = 0
    ) -> None:
        checked_factor("DistributedOptimizer", gradient_predivide_factor)
        integer("DistributedOptimizer", "num_groups", num_groups)
        self.__dict__, self._optimizer = vars(optimizer), optimizer

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        _average(index, grad)
        self._optimizer.update(index, weight, grad, state)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        _average(index, grad)
        self._optimizer.update_multi_precision(index, weight, grad, state)

    def __reduce__(self) -> tuple[Any, ...]:
        return DistributedOptimizer, (self._optimizer,)


def checked_factor(who: str, factor: Any) -> float:
    return number(who, "gradient_predivide_factor", factor, 1e-30, 1e30)


@functools.cache
def _combined(bases: tuple[type, type]) -> type:
    """Return a subclass of both. It has the second's name, which saved states record."""
    return type(bases[1].__name__, bases, {})


def _average(index: Any, grad: Any) -> None:
    grads = grad if isinstance(grad, list | tuple) else [grad]
    grouped_allreduce_(grads, name=f"gradient {index}")
