"""Metrics on the probability that a prediction gives to the true class."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigluon.base import MXNetValueError, float64, int64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.core.internals import buffer_of
from minigluon.metric import batches
from minigluon.metric.metric import EvalMetric, Names, alias, register
from minigluon.support.arguments import forwarded, integer, number


def _surprise(
    label: Value, pred: Value, axis: int, ignored: int | None, eps: float, least: float
) -> tuple[Value, Value]:
    """Return the sum of `-log(max(p[label] + eps, least))`, and the count of its labels."""
    scores, classes = batches.rows(pred, label.size, axis), batches.classes(label)
    known = (classes >= 0) & (classes < scores.shape[1])
    counts = ir.apply("ne", classes, math.nan if ignored is None else ignored)
    chance = ir.cast(ir.gather(scores, ir.cast(classes, int64), 1), float64)
    terms = ir.where(counts, -ir.apply("log", ir.apply("maximum", chance + eps, least)), 0)
    checked = ir.require(terms, known | ~counts, _range_of(scores.shape[1]), MXNetValueError)
    return batches.total(checked), batches.total(counts)


def _range_of(classes: int) -> str:
    return f"labels must lie from 0 to {classes - 1}"


class _Likelihood(EvalMetric):
    def _add_surprise(
        self, labels: Any, preds: Any, axis: int, ignored: int | None, eps: float, least: float
    ) -> None:
        for label, pred in self._pairs(labels, preds):
            classes = self._count_classes(label, pred, axis)
            if label.context.device.is_host:  # A GPU reports this late, with no label.
                given = np.trunc(buffer_of(label).astype(float64))
                stray = given[~((given >= 0) & (given < classes))]
                if (stray := stray if ignored is None else stray[stray != ignored]).size:
                    raise self._refuse(f"{_range_of(classes)}, got {stray[0]:.0f}")
            self._accumulate(_surprise, [label, pred], axis, ignored, eps, least)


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
        self._add_surprise(labels, preds, -1, None, self.eps, -math.inf)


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
        super().__init__(has_global_stats=True, **forwarded(locals()))
        self.ignore_label, self.axis = ignore_label, integer(self, "axis", axis, -math.inf)

    def update(self, labels: Any, preds: Any) -> None:
        self._add_surprise(labels, preds, self.axis, self.ignore_label, 0, 1e-10)

    def _value(self, total: float, count: int) -> float:
        return math.exp(super()._value(total, count))
