"""Several metrics as one, and `create`, which makes a metric from any description."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from minigluon.metric.custom import CustomMetric
from minigluon.metric.metric import EvalMetric, Names, alias, register, registry
from minigluon.support.arguments import integer


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """Return a metric given a name, a configuration, a function, a metric, or a list of these.

    >>> create(["acc", "ce"]).get()
    (['accuracy', 'cross-entropy'], [nan, nan])
    """
    if isinstance(metric, (list, tuple)):
        return CompositeEvalMetric([create(member, *args, **kwargs) for member in metric])
    if callable(metric) and not isinstance(metric, (type, EvalMetric)):
        return CustomMetric(metric, *args, **kwargs)
    return registry.create(metric, *args, **kwargs)


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Updates each of `metrics` with every batch. `get` returns lists of names and of values."""

    def __init__(
        self,
        metrics: Iterable[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics: list[EvalMetric] = []  # The constructor resets these; members keep theirs.
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self.metrics = [create(metric) for metric in metrics or ()]

    def add(self, metric: Any) -> None:
        """Add a member, described as for `create`."""
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        """Return member number `index`."""
        count = len(self.metrics)
        return self.metrics[integer(self, "index", index, -count, count - 1)]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "metrics": [each.get_config() for each in self.metrics]}

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def update_dict(self, labels: Mapping[str, Any], preds: Mapping[str, Any]) -> None:
        labels = self._select(labels, self.label_names)
        preds = self._select(preds, self.output_names)
        for metric in self.metrics:
            metric.update_dict(labels, preds)

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def get(self) -> tuple[list[str], list[float]]:
        return _unzip([pair for metric in self.metrics for pair in metric.get_name_value()])

    def get_global(self) -> tuple[list[str], list[float]]:
        return _unzip([pair for metric in self.metrics for pair in metric.get_global_name_value()])


def _unzip(pairs: list[tuple[str, float]]) -> tuple[list[str], list[float]]:
    return [name for name, _ in pairs], [value for _, value in pairs]
