"""Metrics on the predicted class."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from minigluon.base import FLOATS, MXNetValueError, boolean, float64, int32
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.context import cpu
from minigluon.core.ndarray import NDArray
from minigluon.metric import batches
from minigluon.metric.metric import EvalMetric, Names, alias, register
from minigluon.metric.pooled import PooledMetric
from minigluon.ops.reductions import first_position, numbering, reduce
from minigluon.support.arguments import integer

Score = Callable[[Value, Value, Value, Value], Value]
_TWO_CLASSES = "labels must have two classes"


def _best(scores: Value) -> Value:
    """Return for each row the first class with the highest score, as a float64 column."""
    return ir.cast(first_position(scores, reduce("max", scores, [1]), [1]), float64)


def _hits(label: Value, pred: Value, axis: int) -> tuple[Value, int]:
    if pred.size == label.size:
        guess = batches.classes(pred)
    else:
        guess = _best(batches.rows(pred, label.size, axis))
    return batches.total(ir.apply("eq", guess, batches.classes(label))), label.size


def _hits_among_best(label: Value, pred: Value, top_k: int) -> tuple[Value, int]:
    """As in `topk`, NaN is the highest score, and of equal ones the first class is ahead."""
    scores, classes = batches.rows(pred, label.size, -1), batches.classes(label)
    if scores.dtype == boolean:
        scores = ir.cast(scores, int32)
    scores = ir.widen(scores)
    if scores.dtype in FLOATS:
        scores = ir.where(ir.apply("ne", scores, scores), math.inf, scores)
    numbers = numbering(scores, [1])
    index = ir.cast(classes, numbers.dtype)
    own = ir.gather(scores, index, 1)
    ahead = (scores > own) | (ir.apply("eq", scores, own) & (numbers < index))
    rank = ir.reduce("sum", ir.cast(ahead, numbers.dtype), [1])
    known = (classes >= 0) & (classes < scores.shape[1])
    return batches.total(known & (rank < min(top_k, scores.shape[1]))), label.size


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
                self._count_classes(label, pred, self.axis)
            self._accumulate(_hits, [label, pred], self.axis)


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(EvalMetric):
    """The share of labels among the `top_k` best scores along the last axis.

    Of equal scores, the first class is ahead.
    """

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
            self._count_classes(label, pred)
            self._accumulate(_hits_among_best, [label, pred], self.top_k)


def _confusion(*operands: Any) -> list[Value]:
    """Return the four counts of `_BinaryMetric`, given label, pred, label, pred..."""
    pairs = list(zip(operands[::2], operands[1::2]))
    truth = ir.concatenate([ir.cast(ir.reshape(x, (x.size, 1)), float64) for x, _ in pairs], 0)
    guess = ir.concatenate([_best(batches.rows(pred, x.size, -1)) for x, pred in pairs], 0)
    if truth.size:
        lowest, highest = (ir.reduce(how, truth, [0]) for how in ("min", "max"))
        is_either = ir.apply("eq", truth, lowest) | ir.apply("eq", truth, highest)
        truth = ir.require(truth, is_either, _TWO_CLASSES, MXNetValueError)
    true, guessed = ir.apply("eq", truth, 1), ir.apply("eq", guess, 1)
    return [batches.total(a & b) for a in (~true, true) for b in (~guessed, guessed)]


def _batch_score(*operands: Any) -> tuple[Value, int]:
    *arrays, formula = operands
    return formula(*_confusion(*arrays)), 1


def _pooled_score(counts: Value, formula: Score) -> list[Value]:
    return [formula(*(ir.slice_along(counts, 0, slice(at, at + 1)) for at in range(4)))]


class _BinaryMetric(PooledMetric):
    """A score of the counts of true negatives, false positives, false negatives, true positives."""

    _formula: Score  # As a static method.

    def update(self, labels: Any, preds: Any) -> None:
        pairs = self._pairs(labels, preds)
        if not pairs:
            return
        for label, pred in pairs:
            if self._count_classes(label, pred) != 2:
                raise self._mismatch(label, pred, "the scores of two classes")
        arrays = [array for pair in pairs for array in pair]
        if self.average == "macro":
            self._accumulate(_batch_score, arrays, self._formula)
        else:
            self._accumulate(_confusion, arrays)

    def _absorb(self, *sums: float) -> None:
        if self.average == "macro":
            super()._absorb(*sums)
        else:
            self._add_pooled(np.array(sums), int(sum(sums)))

    def _no_samples(self) -> np.ndarray:
        return np.zeros(4)

    def _score(self, statistics: np.ndarray) -> float:
        counts = NDArray(statistics, cpu())
        return float(batches.compute(self.name, _pooled_score, [counts], (self._formula,)))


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

    @staticmethod
    def _formula(rejections: Value, false_alarms: Value, misses: Value, hits: Value) -> Value:
        return 2 * hits / ir.apply("maximum", 2 * hits + false_alarms + misses, 1)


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

    @staticmethod
    def _formula(rejections: Value, false_alarms: Value, misses: Value, hits: Value) -> Value:
        predicted = (hits + false_alarms) * (rejections + misses)
        actual = (hits + misses) * (rejections + false_alarms)
        spread = ir.apply("sqrt", ir.apply("maximum", predicted * actual, 1))
        return (hits * rejections - false_alarms * misses) / spread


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
        for label, pred in self._numpy_pairs(labels, preds):
            if pred.size != label.size:
                self._count_classes(label, pred, 1)
                pred = pred.argmax(axis=1)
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
