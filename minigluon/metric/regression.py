"""Metrics on real-valued predictions."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from minigluon.base import Shape, float64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.metric import batches
from minigluon.metric.metric import EvalMetric, Names, alias, register
from minigluon.metric.pooled import PooledMetric


def _sum_and_count(x: Value) -> tuple[Value, int]:
    return batches.total(x), x.size


@register
class Loss(EvalMetric):
    """The mean of all elements of the predictions, which are losses. Labels are not read."""

    def __init__(
        self, name: str = "loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, _: Any, preds: Any) -> None:
        for loss in self._arrays("preds", preds):
            self._accumulate(_sum_and_count, [loss])


@register
class Torch(Loss):
    """`Loss`, under the name for a Torch criterion."""

    def __init__(
        self, name: str = "torch", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)


@register
class Caffe(Loss):
    """`Loss`, under the name for a Caffe criterion."""

    def __init__(
        self, name: str = "caffe", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)


def _shape_of(x: Any) -> Shape:
    """A vector is a column, so that (n,) against (n, 1) does not broadcast to (n, n)."""
    return (x.size, 1) if x.ndim == 1 else x.shape


def _stretches(small: Shape, large: Shape) -> bool:
    sizes = zip(reversed(small), reversed(large))
    return len(small) <= len(large) and all(size in (1, full) for size, full in sizes)


def _errors(label: Value, pred: Value, squared: bool) -> tuple[Value, int]:
    truth, guess = (ir.cast(ir.reshape(x, _shape_of(x)), float64) for x in (label, pred))
    errors = truth - guess
    return _sum_and_count(errors * errors if squared else ir.apply("abs", errors))


class _Error(EvalMetric):
    """A mean over the errors of all elements, however they come in batches."""

    _squared = True

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in self._pairs(labels, preds):
            truth, guess = _shape_of(label), _shape_of(pred)
            if not (_stretches(truth, guess) or _stretches(guess, truth)):
                raise self._mismatch(label, pred, "one value")
            self._accumulate(_errors, [label, pred], self._squared)


@register
class MAE(_Error):
    """`mean(abs(label - pred))`, over all samples."""

    _squared = False

    def __init__(
        self, name: str = "mae", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)


@register
class MSE(_Error):
    """`mean((label - pred)**2)`, over all samples."""

    def __init__(
        self, name: str = "mse", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)


@register
class RMSE(_Error):
    """`sqrt(mean((label - pred)**2))`, over all samples."""

    def __init__(
        self, name: str = "rmse", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def _value(self, total: float, count: int) -> float:
        return math.sqrt(super()._value(total, count))


class _Moments(NamedTuple):
    samples: int
    mean: np.ndarray  # Of labels and of predictions.
    scatter: np.ndarray  # Sums of products about the mean, 2 by 2: raw sums would cancel.


@register
@alias("pearsonr")
class PearsonCorrelation(PooledMetric):
    """The correlation of predictions with labels; NaN if either is constant.

    `average="macro"` averages the batches' scores; "micro" scores all samples together.
    """

    def __init__(
        self,
        name: str = "pearsonr",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in self._numpy_pairs(labels, preds):
            if label.squeeze().shape != pred.squeeze().shape:
                raise self._mismatch(label, pred, "one value")
            batch = self._measure(label.ravel(), pred.ravel())
            if self.average == "macro":
                self._add(self._score(batch))
            else:
                self._add_pooled(batch, label.size)

    def _no_samples(self) -> _Moments:
        return self._measure(np.zeros(0), np.zeros(0))

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> _Moments:
        both = np.array([label, pred], np.float64)
        mean = both.sum(axis=1) / max(label.size, 1)
        centered = both - mean[:, None]
        return _Moments(label.size, mean, centered @ centered.T)

    def _pool(self, first: _Moments, second: _Moments) -> _Moments:
        samples, shift = first.samples + second.samples, second.mean - first.mean
        share = second.samples / max(samples, 1)
        between = np.outer(shift, shift) * first.samples * share
        return _Moments(
            samples, first.mean + shift * share, first.scatter + second.scatter + between
        )

    def _score(self, statistics: _Moments) -> float:
        (labels, both), (_, preds) = statistics.scatter.tolist()
        return both / math.sqrt(labels * preds) if labels * preds else math.nan
