"""`Estimator`: a training loop that handlers extend."""

from __future__ import annotations

import copy
import itertools
import logging
import sys
import warnings
from collections.abc import Callable
from typing import Any

from minigluon import metric
from minigluon.base import MXNetValueError
from minigluon.context import Context, cpu, gpu, num_gpus
from minigluon.gluon.contrib.estimator import events
from minigluon.gluon.contrib.estimator.batch_processor import BatchProcessor
from minigluon.gluon.contrib.estimator.event_handler import (
    GradientUpdateHandler,
    LoggingHandler,
    MetricHandler,
    StoppingHandler,
    ValidationHandler,
)
from minigluon.gluon.data import DataLoader
from minigluon.gluon.loss import Loss, SoftmaxCrossEntropyLoss
from minigluon.gluon.parameter import as_contexts
from minigluon.gluon.trainer import Trainer
from minigluon.support.arguments import integer, refuse

__all__ = ["Estimator"]

_EVENTS = {
    "train_begin": events.TrainBegin,
    "epoch_begin": events.EpochBegin,
    "batch_begin": events.BatchBegin,
    "batch_end": events.BatchEnd,
    "epoch_end": events.EpochEnd,
    "train_end": events.TrainEnd,
}


class Estimator:
    """Trains `net` under `loss`, on the contexts `context`, and reports to `logger`.

    By default the metrics are the loss and, for softmax cross-entropy, the accuracy; `val_metrics`
    are copies of them. Their names get "training " or "validation " in front. `initializer` serves
    parameters that have no values. The trainer defaults to SGD at a rate of 0.001, and `val_net`
    and `val_loss` to those for training.
    """

    def __init__(
        self,
        net: Any,
        loss: Loss,
        train_metrics: Any = None,
        val_metrics: Any = None,
        initializer: Any = None,
        trainer: Trainer | None = None,
        context: Any = None,
        val_net: Any = None,
        val_loss: Loss | None = None,
        batch_processor: BatchProcessor | None = None,
    ) -> None:
        self.net, self.val_net = net, net if val_net is None else val_net
        self.loss = self._checked("loss", loss, Loss)
        self.val_loss = loss if val_loss is None else self._checked("val_loss", val_loss, Loss)
        self.batch_processor = self._checked(
            "batch_processor", batch_processor or BatchProcessor(), BatchProcessor
        )
        self.context = _contexts(context)
        self._choose_metrics(train_metrics, val_metrics)
        self._initialize(initializer)
        if trainer is None:
            warnings.warn("Estimator: no trainer was given, so SGD runs at 0.001", stacklevel=2)
            trainer = Trainer(net.collect_params(), "sgd", {"learning_rate": 0.001})
        self.trainer = self._checked("trainer", trainer, Trainer)
        self.logger = logging.Logger("Estimator", logging.INFO)
        self.logger.addHandler(logging.StreamHandler(sys.stdout))
        self.max_epoch: int | None = None
        self.max_batch: int | None = None
        self.batch_axis, self._validating = 0, False
        self._done_of_epoch = 0  # Batches of the first epoch that a resumed run has had already.

    def _checked(self, name: str, given: Any, kind: type) -> Any:
        if not isinstance(given, kind):
            refuse(self, name, f"a {kind.__name__}", given)
        return given

    def _choose_metrics(self, training: Any, validation: Any) -> None:
        training = events.as_metrics(self, "train_metrics", training)
        if not training:
            training = [metric.Accuracy()] if isinstance(self.loss, SoftmaxCrossEntropyLoss) else []
            training.append(metric.Loss(self.loss.name.rstrip("0123456789")))
        validation = events.as_metrics(self, "val_metrics", validation) or training
        # A metric that served both would mix their batches.
        validation = [copy.deepcopy(x) if x in training else x for x in validation]
        for prefix, metrics in (("training ", training), ("validation ", validation)):
            for each in metrics:
                each.name = prefix + each.name.removeprefix("training ").removeprefix("validation ")
        self._train_metrics, self._val_metrics = training, validation

    def _initialize(self, initializer: Any) -> None:
        parameters = self.net.collect_params().values()
        waiting = [each for each in parameters if not (each._data or each._deferred_init)]
        if initializer is not None and not waiting:
            warnings.warn(
                "Estimator: the network is already initialized, so initializer is not used. Call "
                "net.initialize(initializer, force_reinit=True) to start afresh.",
                stacklevel=3,
            )
        for parameter in waiting:
            parameter.initialize(None, self.context, initializer)

    @property
    def train_metrics(self) -> list[metric.EvalMetric]:
        """The metrics of the current epoch's training batches."""
        return self._train_metrics

    @property
    def val_metrics(self) -> list[metric.EvalMetric]:
        """The metrics of the last `evaluate`."""
        return self._val_metrics

    def evaluate(
        self, val_data: DataLoader, batch_axis: int = 0, event_handlers: Any = None
    ) -> None:
        """Pass once over `val_data`, and leave the scores in `val_metrics`."""
        self._checked("val_data", val_data, DataLoader)
        handlers = self._prepare_default_validation_handlers(event_handlers)
        for each in self.val_metrics:
            each.reset()
        before, self._validating = self._validating, True
        try:
            self._epoch(val_data, self.batch_processor.evaluate_batch, batch_axis, handlers)
        finally:
            self._validating = before

    def fit(
        self,
        train_data: DataLoader,
        val_data: DataLoader | None = None,
        epochs: int | None = None,
        event_handlers: Any = None,
        batches: int | None = None,
        batch_axis: int = 0,
    ) -> None:
        """Train for `epochs` or for `batches`, and evaluate on any `val_data` after each epoch.

        `event_handlers` join those that step, keep the metrics, validate and log. One of the same
        class replaces such a default.
        """
        self._checked("train_data", train_data, DataLoader)
        if val_data is not None:
            self._checked("val_data", val_data, DataLoader)
        if (epochs is None) == (batches is None):
            raise MXNetValueError(
                f"fit: give one of epochs and batches, got {epochs} and {batches}"
            )
        self.max_epoch = None if epochs is None else integer("fit", "epochs", epochs, 1)
        self.max_batch = None if batches is None else integer("fit", "batches", batches, 1)
        self.batch_axis = batch_axis
        handlers = self._prepare_default_handlers(val_data, event_handlers)
        self._done_of_epoch = 0
        self._announce("train_begin", handlers)
        run, done = self.batch_processor.fit_batch, self._done_of_epoch
        while not self._epoch(train_data, run, batch_axis, handlers, done):
            done = 0
        self._announce("train_end", handlers)

    def _epoch(
        self,
        data: DataLoader,
        run: Callable[..., Any],
        axis: int,
        handlers: list[Any],
        done: int = 0,
    ) -> bool:
        """Pass over `data` but for `done` batches, and tell whether a handler wants to stop."""
        self._announce("epoch_begin", handlers)
        batch = None
        for batch in itertools.islice(data, done, None):
            self._announce("batch_begin", handlers, batch=batch)
            _, label, pred, loss = run(self, batch, axis)
            if self._announce(
                "batch_end", handlers, batch=batch, pred=pred, label=label, loss=loss
            ):
                break
        if batch is None and not done:
            raise MXNetValueError("Estimator: the DataLoader gave no batch")
        return self._announce("epoch_end", handlers)

    def _announce(self, event: str, handlers: list[Any], **details: Any) -> bool:
        listeners = [handler for handler in handlers if isinstance(handler, _EVENTS[event])]
        wishes = [getattr(handler, event)(self, **details) for handler in listeners]
        return any(wishes)

    def _prepare_default_handlers(self, val_data: Any, event_handlers: Any) -> list[Any]:
        validation = [] if val_data is None else [ValidationHandler(val_data, self.evaluate)]
        defaults = [
            GradientUpdateHandler(),
            MetricHandler(self.train_metrics),
            *validation,
            LoggingHandler(metrics=self.train_metrics),
        ]
        return self._joined(
            [*events.as_handlers(self, event_handlers), StoppingHandler()], defaults
        )

    def _prepare_default_validation_handlers(self, event_handlers: Any) -> list[Any]:
        defaults = [MetricHandler(self.val_metrics), LoggingHandler(metrics=self.val_metrics)]
        return self._joined(events.as_handlers(self, event_handlers), defaults)

    def _joined(self, given: list[Any], defaults: list[Any]) -> list[Any]:
        added = [x for x in defaults if not any(isinstance(each, type(x)) for each in given)]
        fed = [each for x in (*given, *added) if isinstance(x, MetricHandler) for each in x.metrics]
        known = [*self.train_metrics, *self.val_metrics, *fed]
        logs = [handler for handler in given if isinstance(handler, LoggingHandler)]
        for handler in logs:
            for each in getattr(handler, "metrics", None) or ():
                if added and each not in known:
                    raise MXNetValueError(
                        f"{type(handler).__name__}: nothing updates the metric {each.name!r}. Use "
                        "those in the estimator's train_metrics and val_metrics."
                    )
        return sorted([*given, *added], key=lambda handler: getattr(handler, "priority", 0))


class _NoSuchDevice(MXNetValueError, AssertionError):
    """MXNet raises `AssertionError` here."""


def _contexts(given: Any) -> list[Context]:
    if given is None:
        return [gpu(0) if num_gpus() else cpu()]
    for ctx in given if isinstance(given, (list, tuple)) else [given]:
        if isinstance(ctx, Context) and not ctx.device.is_host and ctx.device_id >= num_gpus():
            raise _NoSuchDevice(f"Estimator: there is no {ctx}; this machine has {num_gpus()} GPUs")
    return as_contexts("Estimator", given)
