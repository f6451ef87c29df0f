"""Metrics on the probability that a prediction gives to the true class."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigluon.arguments import integer, number
from minigluon.metric.metric import EvalMetric, Names, alias, register


class _Likelihood(EvalMetric):
    def _probabilities(
        self, label: np.ndarray, pred: np.ndarray, axis: int = -1, ignored: int | None = None
    ) -> np.ndarray:
        """Return the probability of each label that is not `ignored`."""
        rows, classes = self._rows(label, pred, axis), label.ravel().astype(np.int64)
        kept = np.flatnonzero(classes != ignored) if ignored is not None else np.arange(label.size)
        classes = classes[kept]
        if (stray := classes[(classes < 0) | (classes >= rows.shape[1])]).size:
            raise self._refuse(f"labels must lie from 0 to {rows.shape[1] - 1}, got {stray[0]}")
        return rows[kept, classes].astype(np.float64)


@register
@alias("ce")
class CrossEntropy(_Likelihood):
    """The mean of `-log(p[label] + eps)`, for probabilities p along the last axis."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps, has_global_stats=True)
        self.eps = number(self, "eps", eps, 0)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in self._pairs(labels, preds):
            self._add(-np.log(self._probabilities(label, pred) + self.eps).sum(), label.size)


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """`CrossEntropy` under another name."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "nll-loss",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
class Perplexity(_Likelihood):
    """`exp(mean(-log(max(p[label], 1e-10))))`, for probabilities p along `axis`.

    Labels equal to `ignore_label`, such as padding, do not count; with None, all do.
    """

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(
            name,
            output_names,
            label_names,
            ignore_label=ignore_label,
            axis=axis,
            has_global_stats=True,
        )
        self.ignore_label, self.axis = ignore_label, integer(self, "axis", axis, -math.inf)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in self._pairs(labels, preds):
            chances = self._probabilities(label, pred, self.axis, self.ignore_label)
            self._add(-np.log(np.maximum(chances, 1e-10)).sum(), chances.size)

    def _value(self, total: float, count: int) -> float:
        return math.exp(super()._value(total, count))
