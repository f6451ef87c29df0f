"""`mx.callback`: what `Module.fit` can call after each batch or epoch."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from minigluon.classic.module.base_module import BatchEndParam
from minigluon.classic.module.checkpoints import save_checkpoint
from minigluon.ndarray.files import Path
from minigluon.support.arguments import integer

__all__ = [
    "LogValidationMetricsCallback",
    "ProgressBar",
    "Speedometer",
    "do_checkpoint",
    "log_train_metric",
    "module_checkpoint",
]


def every(period: int, save: Callable[..., None]) -> Callable[..., None]:
    """Return an epoch's callback that calls `save` with the count of epochs, every `period`."""
    period = max(1, int(period))

    def callback(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if (iter_no + 1) % period == 0:
            save(iter_no + 1, sym, arg, aux)

    return callback


def do_checkpoint(prefix: Path, period: int = 1) -> Callable[..., None]:
    """Return an `epoch_end_callback` that saves the graph and its parameters."""
    return every(period, lambda *checkpoint: save_checkpoint(prefix, *checkpoint))


def module_checkpoint(
    mod: Any, prefix: Path, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """Return an `epoch_end_callback` that calls `mod.save_checkpoint`."""
    return every(
        period, lambda epoch, *_: mod.save_checkpoint(prefix, epoch, save_optimizer_states)
    )


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    """Return a `batch_end_callback` that logs the metric and, with `auto_reset`, restarts it."""
    integer("log_train_metric", "period", period, 1)

    def callback(param: BatchEndParam) -> None:
        if param.nbatch % period == 0 and param.eval_metric is not None:
            for pair in param.eval_metric.get_name_value():
                logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, *pair)
            if auto_reset:
                param.eval_metric.reset_local()

    return callback


class Speedometer:
    """Logs the speed and the metric every `frequent` batches. `auto_reset` restarts the metric."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.auto_reset = batch_size, auto_reset
        self.frequent = integer(self, "frequent", frequent, 1)
        self.init, self.tic, self.last_count = False, 0.0, 0

    def __call__(self, param: BatchEndParam) -> None:
        count, metric = param.nbatch, param.eval_metric
        running, self.init, self.last_count = self.init and count >= self.last_count, True, count
        if running and count % self.frequent:
            return
        if running:
            seconds = time.time() - self.tic
            speed = self.frequent * self.batch_size / seconds if seconds else math.inf
            if metric is None:
                logging.info(
                    "Iter[%d] Batch [%d]\tSpeed: %.2f samples/sec", param.epoch, count, speed
                )
            else:
                values = "".join(f"\t{name}={value:f}" for name, value in metric.get_name_value())
                first = count - self.frequent if self.auto_reset else 0
                line = "Epoch[%d] Batch [%d-%d]\tSpeed: %.2f samples/sec%s"
                logging.info(line, param.epoch, first, count, speed, values)
                if self.auto_reset:
                    metric.reset_local()
        self.tic = time.time()


class ProgressBar:
    """Logs a bar of `length` characters, which is full after `total` batches."""

    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.bar_len = total, length

    def __call__(self, param: BatchEndParam) -> None:
        filled = round(self.bar_len * param.nbatch / self.total)
        percent = math.ceil(100 * param.nbatch / self.total)
        logging.info("[%s] %s%%\r", ("=" * filled).ljust(self.bar_len, "-"), percent)


class LogValidationMetricsCallback:
    """An `eval_end_callback` that logs the metric."""

    def __call__(self, param: BatchEndParam) -> None:
        if param.eval_metric:
            for name, value in param.eval_metric.get_name_value():
                logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)
