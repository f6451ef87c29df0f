"""The handlers that watch a metric: one stops the training, and one saves it."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import tempfile
import warnings
from typing import Any

import numpy as np

from minigluon.base import MXNetError, MXNetValueError
from minigluon.gluon.contrib.estimator.events import BatchEnd, EpochEnd, TrainBegin, TrainEnd
from minigluon.metric import EvalMetric
from minigluon.ndarray.files import opened
from minigluon.support import atomic
from minigluon.support.arguments import choice, integer, number, refuse

_PROGRESS_VERSION = 1
_DAMAGE = (
    AttributeError,
    LookupError,
    OSError,
    OverflowError,
    RecursionError,
    TypeError,
    ValueError,
)


class _Monitoring:
    """Keeps the `best` value of `monitor`."""

    def _watch(self, monitor: Any, mode: str) -> None:
        if not isinstance(monitor, EvalMetric):
            refuse(self, "monitor", "one of the estimator's train_metrics or val_metrics", monitor)
        if choice(self, "mode", mode, ("auto", "min", "max")) == "auto":
            mode = "max" if re.search("acc|f1", monitor.name.lower()) else "min"
        self.monitor, self.monitor_op = monitor, np.greater if mode == "max" else np.less
        self._sign = 1 if mode == "max" else -1
        self.best = -self._sign * math.inf

    def _improved(self, margin: float = 0) -> bool | None:
        """Tell whether the metric beats its best by `margin`, or None if it has no value."""
        name, value = self.monitor.get()
        if math.isnan(value):
            warnings.warn(
                f"{type(self).__name__}: {name} has no value. Monitor one of the estimator's "
                "train_metrics, or of its val_metrics if it has val_data.",
                RuntimeWarning,
                stacklevel=2,
            )
            return None
        if better := bool(self.monitor_op(value - self._sign * margin, self.best)):
            self.best = value
        return better


class EarlyStoppingHandler(_Monitoring, TrainBegin, EpochEnd, TrainEnd):
    """Ends the training after `patience` epochs in which `monitor` has not improved.

    To improve, it must beat its best value, at first `baseline`, by `min_delta`. `mode` is "min",
    "max" or "auto", which takes "max" for a name with "acc" or "f1" in it.
    """

    def __init__(
        self,
        monitor: EvalMetric,
        min_delta: float = 0,
        patience: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
    ) -> None:
        self._watch(monitor, mode)
        self.min_delta = number(self, "min_delta", min_delta)
        self.patience = integer(self, "patience", patience)
        self.baseline = None if baseline is None else number(self, "baseline", baseline)
        self._restart()

    def _restart(self) -> None:
        self.wait = self.stopped_epoch = self.current_epoch = 0
        self.stop_training = False
        self.best = -self._sign * math.inf if self.baseline is None else self.baseline

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._restart()

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        if (improved := self._improved(self.min_delta)) is not None:
            self.wait = 0 if improved else self.wait + 1
            if not improved and self.wait >= self.patience:
                self.stopped_epoch, self.stop_training = self.current_epoch, True
        self.current_epoch += 1
        return self.stop_training

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.stop_training:
            estimator.logger.info(
                f"[Epoch {self.stopped_epoch}] Stopped early: {self.monitor.name} did not improve"
            )


class CheckpointHandler(_Monitoring, TrainBegin, BatchEnd, EpochEnd):
    """Saves the parameters and the trainer's states every `epoch_period` and `batch_period`.

    The files in `model_dir` are `<model_prefix>-epoch<e>batch<b>.params` and `.states`, of which
    the last `max_checkpoints` pairs stay, and `-symbol.json` for a hybridized network. `save_best`
    keeps `-best` at the best value of `monitor`, with `mode` as in `EarlyStoppingHandler`.
    `resume_from_checkpoint` loads the latest pair, and trains only for what is left, also of
    an epoch that was under way. `-progress.json` gives it the counts of batches and the best value.
    """

    def __init__(
        self,
        model_dir: str,
        model_prefix: str = "model",
        monitor: EvalMetric | None = None,
        verbose: int = 0,
        save_best: bool = False,
        mode: str = "auto",
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        max_checkpoints: int = 5,
        resume_from_checkpoint: bool = False,
    ) -> None:
        self.monitor = monitor  # type: ignore[assignment]
        if save_best:
            self._watch(monitor, mode)
        self.model_dir, self.model_prefix = os.fspath(model_dir), model_prefix
        self.verbose, self.save_best = verbose, save_best
        self.epoch_period = integer(self, "epoch_period", epoch_period or 0)
        self.batch_period = integer(self, "batch_period", batch_period or 0)
        self.max_checkpoints = integer(self, "max_checkpoints", max_checkpoints, 1)
        self.resume_from_checkpoint = resume_from_checkpoint
        self.current_batch = self.current_epoch = self._past_batches = self._past_epochs = 0
        self._done_of_epoch = 0
        self.saved_checkpoints: list[str] = []
        os.makedirs(self.model_dir, exist_ok=True)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_batch = self.current_epoch = self._past_batches = self._past_epochs = 0
        self._done_of_epoch = 0
        if self.save_best:
            self.best = -self._sign * math.inf
        if self.resume_from_checkpoint:
            self._resume(estimator)

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.current_batch == 0:
            self._save_graph(estimator)
        self._done_of_epoch += 1
        if self.batch_period and (self.current_batch + 1) % self.batch_period == 0:
            self._save_checkpoint(estimator, self.current_batch + 1)
        self.current_batch += 1

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._done_of_epoch = 0
        if self.epoch_period and (self.current_epoch + 1) % self.epoch_period == 0:
            self._save_checkpoint(estimator, self.current_batch)
        self.current_epoch += 1

    def _path(self, name: str) -> str:
        return os.path.join(self.model_dir, name)

    def _save_graph(self, estimator: Any) -> None:
        if not getattr(estimator.net, "_active", False):
            estimator.logger.info("The checkpoints have no graph: the network is not hybridized.")
            return
        with tempfile.TemporaryDirectory(dir=self.model_dir) as folder:
            try:
                estimator.net.export(os.path.join(folder, "net"))
            except MXNetError as error:
                estimator.logger.info(f"The checkpoints have no graph. {error}")
            else:
                target = self._path(f"{self.model_prefix}-symbol.json")
                os.replace(os.path.join(folder, "net-symbol.json"), target)

    def _save(self, estimator: Any, stem: str) -> None:
        with atomic.together():  # The parameters come last: they mark a whole pair.
            estimator.trainer.save_states(self._path(f"{stem}.states"))
            estimator.net.save_parameters(self._path(f"{stem}.params"))
        if self.verbose:
            estimator.logger.info(f"[Epoch {self.current_epoch}] Saved {self._path(stem)}")

    def _save_checkpoint(self, estimator: Any, batches_done: int) -> None:
        epoch, batch = (
            self._past_epochs + self.current_epoch,
            self._past_batches + self.current_batch,
        )
        stem = f"{self.model_prefix}-epoch{epoch}batch{batch}"
        with atomic.together():
            self._save(estimator, stem)
            if self.save_best and self._improved():
                self._save(estimator, f"{self.model_prefix}-best")
            self._write_progress(stem, self._past_batches + batches_done)
        self.saved_checkpoints = [*(x for x in self.saved_checkpoints if x != stem), stem]
        while len(self.saved_checkpoints) > self.max_checkpoints:
            oldest = self.saved_checkpoints.pop(0)
            for suffix in (".params", ".states"):
                with contextlib.suppress(FileNotFoundError):
                    os.remove(self._path(oldest + suffix))

    def _write_progress(self, stem: str, batches: int) -> None:
        """Keep what no name tells: its batch is an index, or at an epoch's end a count."""
        has_best = self.save_best and math.isfinite(self.best)
        best = {self.monitor.name: float(self.best)} if has_best else {}
        progress = {"version": _PROGRESS_VERSION, "batches": {stem: batches}, "best": best}
        progress["of_epoch"] = {stem: self._done_of_epoch}  # 0 if the epoch is over.
        path = self._path(f"{self.model_prefix}-progress.json")
        with opened("CheckpointHandler", path, write=True) as stream:
            stream.write(json.dumps(progress).encode())

    def _read_progress(self) -> tuple[dict[str, int], dict[str, int], dict[str, float]]:
        """Return the batches done, in all and of an epoch, by checkpoint, and the best values."""
        path = self._path(f"{self.model_prefix}-progress.json")
        try:
            with open(path, "rb") as stream:
                progress = json.load(stream)
            if progress["version"] != _PROGRESS_VERSION:
                raise ValueError(f"version {progress['version']} needs a later minigluon")
            batches = {stem: int(count) for stem, count in progress["batches"].items()}
            of_epoch = {stem: max(int(n), 0) for stem, n in progress.get("of_epoch", {}).items()}
            return (
                batches,
                of_epoch,
                {name: float(value) for name, value in progress["best"].items()},
            )
        except FileNotFoundError:  # The checkpoints may be MXNet's, or older than this file.
            return {}, {}, {}
        except _DAMAGE as error:
            raise MXNetError(
                f"CheckpointHandler: cannot read {path}: {error!r:.200}. Delete it to resume "
                "without the best value so far."
            ) from None

    def _resume(self, estimator: Any) -> None:
        pattern = re.compile(rf"({re.escape(self.model_prefix)}-epoch(\d+)batch(\d+))\.params")
        matches = filter(None, map(pattern.fullmatch, os.listdir(self.model_dir)))
        found = sorted((int(match[2]), int(match[3]), match[1]) for match in matches)
        self.saved_checkpoints = [stem for *_, stem in found]
        if not found:
            estimator.logger.info(f"{self.model_dir} has no checkpoint, so training starts afresh.")
            return
        epoch, batch, stem = found[-1]
        by_epochs = estimator.max_epoch is not None
        counts, of_epoch, bests = self._read_progress()
        under_way = of_epoch.get(stem, 0)
        epochs = epoch if under_way else epoch + 1
        batches = counts.get(stem, batch if by_epochs else batch + 1)
        limit, done = ("max_epoch", epochs) if by_epochs else ("max_batch", batches)
        if done >= getattr(estimator, limit):
            raise MXNetValueError(
                f"CheckpointHandler: {stem} has had all the training that was asked for. Ask for "
                "more, or set resume_from_checkpoint=False."
            )
        states = estimator.trainer._read_states(self._path(f"{stem}.states"))
        estimator.net.load_parameters(self._path(f"{stem}.params"), ctx=estimator.context)
        estimator.trainer._restore(*states)
        setattr(estimator, limit, getattr(estimator, limit) - done)
        self._past_epochs, self._past_batches = epochs, batches
        self._done_of_epoch = estimator._done_of_epoch = under_way
        if self.save_best and os.path.exists(self._path(f"{self.model_prefix}-best.params")):
            self.best = bests.get(self.monitor.name, self.best)
        estimator.logger.info(f"Resumed from {self._path(stem)}")
