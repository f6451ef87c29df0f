"""Scores that are no mean over samples, but a function of statistics pooled over them."""

from __future__ import annotations

from typing import Any

from minigluon.metric.metric import EvalMetric, Names
from minigluon.support.arguments import choice


class PooledMetric(EvalMetric):
    """With `average="macro"`, the mean score of the batches; with "micro", that of all samples."""

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        self.average = choice(self, "average", average, ("macro", "micro"))
        super().__init__(name, output_names, label_names, average=average, has_global_stats=True)

    def reset(self) -> None:
        super().reset()
        self._local = self._global = self._no_samples()

    def reset_local(self) -> None:
        super().reset_local()
        self._local = self._no_samples()

    def _add_pooled(self, batch: Any, samples: int) -> None:
        """Add the statistics of some more `samples`, for the micro average."""
        self._settle()
        self._local, self._global = self._pool(self._local, batch), self._pool(self._global, batch)
        self.num_inst += samples
        self.global_num_inst += samples
        self.sum_metric = self._score(self._local) * self.num_inst
        self.global_sum_metric = self._score(self._global) * self.global_num_inst

    def _no_samples(self) -> Any:
        """Return the statistics of no samples."""
        raise NotImplementedError

    def _pool(self, first: Any, second: Any) -> Any:
        """Return the statistics of two sets of samples together."""
        return first + second

    def _score(self, statistics: Any) -> float:
        raise NotImplementedError
