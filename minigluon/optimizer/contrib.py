"""`optimizer.contrib`: the optimizer that MXNet keeps outside its main namespace."""

from __future__ import annotations

from typing import Any

from minigluon.base import MXNetValueError, Shape
from minigluon.core.internals import type_of
from minigluon.core.ndarray import NDArray
from minigluon.optimizer.adaptive import AdaGrad
from minigluon.optimizer.optimizer import register
from minigluon.support.arguments import number

__all__ = ["GroupAdaGrad"]


@register
class GroupAdaGrad(AdaGrad):
    """AdaGrad for matrices, with one history for each row: it sums the row's mean of clip(g)².

    It has no weight decay. Other arguments are those of `Optimizer`.
    """

    def __init__(self, eps: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(eps, **kwargs)
        number(self, "wd", self.wd, 0, 0)

    def _state_shape(self, weight: NDArray) -> Shape:
        if weight.ndim != 2:
            raise MXNetValueError(f"GroupAdaGrad: a weight must be a matrix, got {type_of(weight)}")
        return weight.shape[0], 1
