"""The handlers that make up an ordinary training loop. All handlers can be imported from here."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

from minigluon.gluon.contrib.estimator.events import (
    BatchBegin,
    BatchEnd,
    EpochBegin,
    EpochEnd,
    EventHandler,
    TrainBegin,
    TrainEnd,
    as_handlers,
    as_metrics,
)
from minigluon.gluon.contrib.estimator.monitoring import CheckpointHandler, EarlyStoppingHandler
from minigluon.metric import Loss
from minigluon.support.arguments import integer

__all__ = [
    "BatchBegin",
    "BatchEnd",
    "CheckpointHandler",
    "EarlyStoppingHandler",
    "EpochBegin",
    "EpochEnd",
    "EventHandler",
    "GradientUpdateHandler",
    "LoggingHandler",
    "MetricHandler",
    "StoppingHandler",
    "TrainBegin",
    "TrainEnd",
    "ValidationHandler",
]


def _samples(loss: Any) -> int:
    return sum(map(len, loss)) if isinstance(loss, (list, tuple)) else len(loss)


class _Counting(TrainBegin):
    current_batch = current_epoch = 0

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_batch = self.current_epoch = 0


class StoppingHandler(_Counting, BatchEnd, EpochEnd):
    """Ends the training after `max_epoch` epochs or `max_batch` batches, or at `fit`'s limit."""

    def __init__(self, max_epoch: int | None = None, max_batch: int | None = None) -> None:
        self.max_epoch, self.max_batch, self.stop_training = max_epoch, max_batch, False

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        super().train_begin(estimator)
        self.stop_training = False

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        self.current_batch += 1
        self.stop_training |= self.current_batch in (self.max_batch, estimator.max_batch)
        return self.stop_training

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        self.current_epoch += 1
        self.stop_training |= self.current_epoch in (self.max_epoch, estimator.max_epoch)
        return self.stop_training


class GradientUpdateHandler(BatchEnd):
    """Makes the trainer's step after each batch. Give `fit` a subclass to step in another way."""

    def __init__(self, priority: float = -2000) -> None:
        self.priority = priority

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        estimator.trainer.step(_samples(kwargs["loss"]))


class MetricHandler(EpochBegin, BatchEnd):
    """Resets `metrics` before each epoch, and gives them each batch. A `Loss` gets the losses."""

    def __init__(self, metrics: Any, priority: float = -1000) -> None:
        self.metrics, self.priority = as_metrics(self, "metrics", metrics), priority

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        for metric in self.metrics:
            metric.reset()

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        for metric in self.metrics:
            metric.update(kwargs["label"], kwargs["loss" if isinstance(metric, Loss) else "pred"])


class ValidationHandler(_Counting, BatchEnd, EpochEnd):
    """Calls `eval_fn`, such as `Estimator.evaluate`, every `epoch_period` and `batch_period`."""

    def __init__(
        self,
        val_data: Any,
        eval_fn: Callable[..., Any],
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        priority: float = -1000,
        event_handlers: Any = None,
    ) -> None:
        self.val_data, self.eval_fn, self.priority = val_data, eval_fn, priority
        self.epoch_period = integer(self, "epoch_period", epoch_period or 0)
        self.batch_period = integer(self, "batch_period", batch_period or 0)
        self.event_handlers = as_handlers(self, event_handlers)

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_batch += 1
        self._validate(estimator, self.current_batch, self.batch_period)

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_epoch += 1
        self._validate(estimator, self.current_epoch, self.epoch_period)

    def _validate(self, estimator: Any, count: int, period: int) -> None:
        if period and count % period == 0:
            self.eval_fn(
                val_data=self.val_data,
                batch_axis=estimator.batch_axis,
                event_handlers=self.event_handlers,
            )


class LoggingHandler(TrainBegin, TrainEnd, EpochBegin, EpochEnd, BatchBegin, BatchEnd):
    """Writes `metrics` to the estimator's log each "epoch", or each `log_interval` batches."""

    def __init__(
        self, log_interval: int | str = "epoch", metrics: Any = None, priority: float = math.inf
    ) -> None:
        self.log_interval = log_interval
        self._period = (
            0 if log_interval == "epoch" else integer(self, "log_interval", log_interval, 1)
        )
        self.metrics, self.priority = as_metrics(self, "metrics", metrics), priority
        self.batch_index = self.current_epoch = self.processed_samples = 0
        self.log_interval_time = 0.0
        self.train_start = self.epoch_start = self.batch_start = time.perf_counter()

    def _scores(self) -> str:
        pairs = (pair for metric in self.metrics for pair in metric.get_name_value())
        return ", ".join(f"{name}: {value:.4f}" for name, value in pairs)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.train_start, self.log_interval_time = time.perf_counter(), 0.0
        self.batch_index = self.current_epoch = self.processed_samples = 0
        trainer, epochs = estimator.trainer, estimator.max_epoch
        estimator.logger.info(
            f"Training begin: using optimizer {type(trainer.optimizer).__name__} with current "
            f"learning rate {trainer.learning_rate:.4f}"
        )
        length = f"{epochs} epochs" if epochs else f"{estimator.max_batch} batches"
        estimator.logger.info(f"Train for {length}.")

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        estimator.logger.info(
            f"Train finished using total {time.perf_counter() - self.train_start:.0f}s with "
            f"{self.current_epoch} epochs. {self._scores()}"
        )

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.epoch_start = time.perf_counter()
        rate = estimator.trainer.learning_rate
        begin = f"[Epoch {self.current_epoch}] Begin, current learning rate: {rate:.4f}"
        estimator.logger.info("Validation Begin" if estimator._validating else begin)

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        seconds = time.perf_counter() - self.epoch_start
        estimator.logger.info(
            f"[Epoch {self.current_epoch}] Finished in {seconds:.3f}s, {self._scores()}"
        )
        self.current_epoch, self.batch_index = self.current_epoch + 1, 0

    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.batch_start = time.perf_counter()

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self._period:
            self.log_interval_time += time.perf_counter() - self.batch_start
            self.processed_samples += len(kwargs["batch"][0])
            if self.batch_index % self._period == 0:
                estimator.logger.info(
                    f"[Epoch {self.current_epoch}][Batch {self.batch_index}]"
                    f"[Samples {self.processed_samples}] "
                    f"time/interval: {self.log_interval_time:.3f}s {self._scores()}"
                )
                self.log_interval_time = 0.0
        self.batch_index += 1
