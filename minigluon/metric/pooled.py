"""Scores that are no mean over samples, but a function of statistics pooled over them."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigluon.arguments import choice
from minigluon.metric.metric import EvalMetric, Names


class PooledMetric(EvalMetric):
    """With `average="macro"`, the mean score of the batches; with "micro", that of all samples."""

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        self.average = choice(self, "average", average, ("macro", "micro"))
        super().__init__(name, output_names, label_names, average=average, has_global_stats=True)

    def reset(self) -> None:
        super().reset()
        self._local = self._global = self._measure(np.zeros(0), np.zeros(0))

    def reset_local(self) -> None:
        super().reset_local()
        self._local = self._measure(np.zeros(0), np.zeros(0))

    def _add_batch(self, label: np.ndarray, pred: np.ndarray) -> None:
        """Add two vectors of one length."""
        batch = self._measure(label, pred)
        if self.average == "macro":
            self._add(self._score(batch))
            return
        self._local, self._global = self._pool(self._local, batch), self._pool(self._global, batch)
        self.num_inst += label.size
        self.global_num_inst += label.size
        self.sum_metric = self._score(self._local) * self.num_inst
        self.global_sum_metric = self._score(self._global) * self.global_num_inst

    def _measure(self, label: np.ndarray, pred: np.ndarray) -> Any:
        """Return the statistics of some samples."""
        raise NotImplementedError

    def _pool(self, first: Any, second: Any) -> Any:
        """Return the statistics of two sets of samples together."""
        return first + second

    def _score(self, statistics: Any) -> float:
        raise NotImplementedError
