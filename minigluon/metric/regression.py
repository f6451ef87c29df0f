"""Metrics on real-valued predictions."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from minigluon.metric.metric import EvalMetric, Names, alias, register
from minigluon.metric.pooled import PooledMetric


@register
class Loss(EvalMetric):
    """The mean of all elements of the predictions, which are losses. Labels are not read."""

    def __init__(
        self, name: str = "loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def update(self, _: Any, preds: Any) -> None:
        for loss in self._arrays("preds", preds):
            self._add(loss.sum(dtype=np.float64), loss.size)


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


class _BatchError(EvalMetric):
    """A score of each batch's errors. As in MXNet, batches weigh the same whatever their size."""

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in self._pairs(labels, preds):
            # A vector is a column, so that (n,) against (n, 1) does not broadcast to (n, n).
            truth, guess = (x.reshape(-1, 1) if x.ndim == 1 else x for x in (label, pred))
            if not (_stretches(truth, guess) or _stretches(guess, truth)):
                raise self._mismatch(label, pred, "one value")
            self._add(self._score(np.subtract(truth, guess, dtype=np.float64)))

    def _score(self, errors: np.ndarray) -> float:
        raise NotImplementedError


def _stretches(small: np.ndarray, large: np.ndarray) -> bool:
    sizes = zip(reversed(small.shape), reversed(large.shape))
    return small.ndim <= large.ndim and all(size in (1, full) for size, full in sizes)


@register
class MAE(_BatchError):
    """The mean over batches of `mean(abs(label - pred))`."""

    def __init__(
        self, name: str = "mae", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def _score(self, errors: np.ndarray) -> float:
        return np.abs(errors).mean()


@register
class MSE(_BatchError):
    """The mean over batches of `mean((label - pred)**2)`."""

    def __init__(
        self, name: str = "mse", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def _score(self, errors: np.ndarray) -> float:
        return np.square(errors).mean()


@register
class RMSE(_BatchError):
    """The mean over batches of `sqrt(mean((label - pred)**2))`."""

    def __init__(
        self, name: str = "rmse", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def _score(self, errors: np.ndarray) -> float:
        return math.sqrt(np.square(errors).mean())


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
        for label, pred in self._pairs(labels, preds):
            if label.squeeze().shape != pred.squeeze().shape:
                raise self._mismatch(label, pred, "one value")
            self._add_batch(label.ravel(), pred.ravel())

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
