"""The moments of a training loop. A handler inherits from those that it wants to hear of.

Handlers run in the order of their `priority`, 0 by default, and then in the order given.
"""

from __future__ import annotations

from typing import Any

from minigluon.metric import CompositeEvalMetric, EvalMetric
from minigluon.support.arguments import refuse


class EventHandler:
    """The base of all handlers."""


class TrainBegin(EventHandler):
    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called before the first epoch."""


class TrainEnd(EventHandler):
    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called after the last epoch."""


class EpochBegin(EventHandler):
    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called before each pass over the data."""


class EpochEnd(EventHandler):
    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called after each pass over the data. A true result ends the training."""
        return False


class BatchBegin(EventHandler):
    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called with `batch` before it is used."""


class BatchEnd(EventHandler):
    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called with `batch` and the lists `pred`, `label`, `loss`. True ends the epoch."""
        return False


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def as_handlers(owner: object, given: Any) -> list[EventHandler]:
    """Return None, a handler or a list of handlers as a new list."""
    handlers = _listed(given)
    if not all(isinstance(handler, EventHandler) for handler in handlers):
        refuse(owner, "event_handlers", "an EventHandler or a list of them", given)
    return handlers


def as_metrics(owner: object, name: str, given: Any) -> list[EvalMetric]:
    """Return None, a metric or a list of metrics as a new list, with composites taken apart."""
    metrics = []
    for each in _listed(given):
        if not isinstance(each, EvalMetric):
            refuse(owner, name, "an EvalMetric or a list of them", given)
        composite = isinstance(each, CompositeEvalMetric)
        metrics += as_metrics(owner, name, each.metrics) if composite else [each]  # type: ignore[attr-defined]
    return metrics
