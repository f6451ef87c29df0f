"""Metrics on the predicted class."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from minigluon.arguments import integer
from minigluon.metric.metric import EvalMetric, Names, alias, register
from minigluon.metric.pooled import PooledMetric


@register
@alias("acc")
class Accuracy(EvalMetric):
    """The share of labels that are predicted right.

    Predictions are scores with the classes along `axis`, or, with one for each label, the
    classes themselves. (MXNet takes the argmax of a single column, which is always 0.)

    >>> accuracy = Accuracy()
    >>> accuracy.update(np.array([0, 1]), np.array([[0.3, 0.7], [0.1, 0.9]]))
    >>> accuracy.get()
    ('accuracy', 0.5)
    """

    def __init__(
        self,
        axis: int = 1,
        name: str = "accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis, has_global_stats=True)
        self.axis = integer(self, "axis", axis, -math.inf)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in self._pairs(labels, preds):
            if pred.size != label.size:
                pred = self._rows(label, pred, self.axis).argmax(axis=1)
            right = pred.astype(np.int64).ravel() == label.astype(np.int64).ravel()
            self._add(np.count_nonzero(right), label.size)


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(EvalMetric):
    """The share of labels among the `top_k` best scores along the last axis."""

    def __init__(
        self,
        top_k: int = 1,
        name: str = "top_k_accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.top_k = integer(self, "top_k", top_k, 1)
        name = f"{name.removesuffix(f'_{top_k}')}_{top_k}"  # `get_config` gives the full name.
        super().__init__(name, output_names, label_names, top_k=top_k, has_global_stats=True)

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in self._pairs(labels, preds):
            scores = self._rows(label, pred)
            kept = min(self.top_k, scores.shape[1])
            best = np.argpartition(scores, -kept, axis=1)[:, -kept:]
            self._add(np.count_nonzero(best == label.astype(np.int64).reshape(-1, 1)), label.size)


class _BinaryMetric(PooledMetric):
    """A score of the counts of true negatives, false positives, false negatives, true positives."""

    def update(self, labels: Any, preds: Any) -> None:
        pairs = self._pairs(labels, preds)
        if not pairs:
            return
        for label, pred in pairs:
            if self._rows(label, pred).shape[1] != 2:
                raise self._mismatch(label, pred, "the scores of two classes")
        truth = np.concatenate([label.ravel() for label, _ in pairs])
        if len(np.unique(truth)) > 2:
            raise self._refuse(f"labels must have two classes, got {np.unique(truth)}")
        guess = np.concatenate([pred.argmax(axis=-1).ravel() for _, pred in pairs])
        self._add_batch(truth, guess)

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> np.ndarray:
        return np.bincount(2 * (label == 1) + (pred == 1), minlength=4)


@register
class F1(_BinaryMetric):
    """The harmonic mean of precision and recall for class 1, given the scores of two classes.

    `average="macro"` averages the batches' scores; "micro" scores all samples together.
    """

    def __init__(
        self,
        name: str = "f1",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, statistics: np.ndarray) -> float:
        _, false_alarms, misses, hits = statistics.tolist()
        return 2 * hits / max(2 * hits + false_alarms + misses, 1)


@register
class MCC(_BinaryMetric):
    """Matthews' correlation of predicted and true classes, given the scores of two classes.

    `average="macro"` averages the batches' scores; "micro" scores all samples together.
    """

    def __init__(
        self,
        name: str = "mcc",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, statistics: np.ndarray) -> float:
        rejections, false_alarms, misses, hits = statistics.tolist()
        predicted = (hits + false_alarms) * (rejections + misses)
        actual = (hits + misses) * (rejections + false_alarms)
        return (hits * rejections - false_alarms * misses) / math.sqrt(max(predicted * actual, 1))


@register
class PCC(EvalMetric):
    """Matthews' correlation for any number of classes, over all samples together.

    Predictions are scores with the classes along axis 1, or the classes themselves. It is NaN
    while all labels, or all predictions, are of one class.
    """

    def __init__(
        self,
        name: str = "pcc",
        output_names: Names = None,
        label_names: Names = None,
        has_global_stats: bool = True,
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=has_global_stats)

    def reset(self) -> None:
        super().reset()
        self._local: Counter[tuple[int, int]] = Counter()  # By true and predicted class.
        self._global: Counter[tuple[int, int]] = Counter()

    def reset_local(self) -> None:
        super().reset_local()
        self._local = Counter()

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in self._pairs(labels, preds):
            if pred.size != label.size:
                pred = self._rows(label, pred, 1).argmax(axis=1)
            batch = Counter(zip(*(x.astype(np.int64).ravel().tolist() for x in (label, pred))))
            self._local += batch
            self._global += batch
        self.num_inst += 1
        self.global_num_inst += 1
        self.sum_metric = _correlation(self._local) * self.num_inst
        self.global_sum_metric = _correlation(self._global) * self.global_num_inst


def _correlation(confusion: Counter[tuple[int, int]]) -> float:
    true: Counter[int] = Counter()
    guessed: Counter[int] = Counter()
    for (label, guess), count in confusion.items():
        true[label] += count
        guessed[guess] += count
    total = confusion.total()
    covariance = sum(total * confusion[k, k] - true[k] * guessed[k] for k in true)
    spread = math.prod(sum(n * (total - n) for n in side.values()) for side in (true, guessed))
    return covariance / math.sqrt(spread) if spread else math.nan
