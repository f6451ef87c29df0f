"""`mx.model`: checkpoints, and `FeedForward`, the interface that came before `Module`."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from minigluon import metric
from minigluon.base import MXNetError, MXNetValueError
from minigluon.classic.callback import LogValidationMetricsCallback
from minigluon.classic.module import BucketingModule, Module
from minigluon.classic.module.base_module import (
    DEFAULT_INITIALIZER,
    BatchEndParam,
    NotReady,
    notify,
)
from minigluon.classic.module.checkpoints import (
    Given,
    load_checkpoint,
    load_params,
    save_checkpoint,
)
from minigluon.classic.module.executor_group import is_label
from minigluon.classic.module.padding import padding_of
from minigluon.classic.module.parameters import missing_inputs
from minigluon.context import cpu
from minigluon.io import NDArrayIter
from minigluon.ndarray import NDArray
from minigluon.ndarray.files import Path
from minigluon.support.arguments import refuse
from minigluon.symbol import Symbol

__all__ = ["BatchEndParam", "FeedForward", "load_checkpoint", "load_params", "save_checkpoint"]

_LOG_VALIDATION = LogValidationMetricsCallback()


class FeedForward:
    """Fits `symbol` to iterators or to whole arrays, and keeps `arg_params` and `aux_params`.

    `kwargs` go to the optimizer. `epoch_size` makes an epoch that many batches, whatever the
    iterator's length. `symbol` may also be a function from a bucket's key to a symbol.
    """

    def __init__(
        self,
        symbol: Any,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = DEFAULT_INITIALIZER,
        numpy_batch_size: int = 128,
        arg_params: Given = None,
        aux_params: Given = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        if not callable(symbol):
            refuse(self, "symbol", "a Symbol, or a function that makes one", symbol)
        self.symbol: Any = symbol if isinstance(symbol, Symbol) else None
        self.sym_gen: Any = None if isinstance(symbol, Symbol) else symbol
        self.ctx = list(ctx) if isinstance(ctx, list | tuple) else [ctx or cpu()]
        self.num_epoch, self.epoch_size, self.begin_epoch = num_epoch, epoch_size, begin_epoch
        self.optimizer, self.initializer, self.kwargs = optimizer, initializer, kwargs
        self.arg_params, self.aux_params = arg_params, aux_params
        self.numpy_batch_size, self.allow_extra_params = numpy_batch_size, allow_extra_params
        self._predictor: tuple[Any, Any] | None = None  # A module, after what it was made for.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_predictor": None}

    def _batches(self, X: Any, y: Any, training: bool) -> Any:
        if not isinstance(X, np.ndarray | NDArray):
            if not hasattr(X, "provide_data"):
                refuse(self, "X", "an array or a DataIter", X)
            return X
        if y is None and training:
            raise MXNetValueError("FeedForward: y is required when X is an array")
        if y is None:
            y = np.zeros(len(X))
        elif isinstance(y, list):
            y = np.array(y)
        if len(y) != len(X):
            raise MXNetValueError(f"FeedForward: X has {len(X)} samples, but y has {len(y)}")
        y = y.reshape(-1) if y.shape[1:] == (1,) else y
        last = "roll_over" if training else "pad"
        return NDArrayIter(X, y, min(len(X), self.numpy_batch_size), training, last)

    def _module(self, data: Any, contexts: Any, training: bool, **options: Any) -> Any:
        """Return a module that is bound to the shapes of `data`."""
        names = [x[0] for x in data.provide_data]

        def graph(key: Any) -> tuple[Symbol, list[str], list[str]]:
            symbol = self.sym_gen(key) if self.sym_gen else self.symbol
            given = [x[0] for x in data.provide_label or ()]
            labels = [x for x in symbol.list_arguments() if x in given or is_label(x)]
            return symbol, names, labels

        module: Any
        if self.sym_gen:
            module = BucketingModule(graph, data.default_bucket_key, context=contexts, **options)
            self.symbol = module.symbol
        else:
            module = Module(*graph(None), context=contexts, **options)
        known = set(self.symbol.list_arguments())
        labels = [x for x in data.provide_label or () if x[0] in known]
        module.bind(data.provide_data, labels, for_training=training)
        return module

    def _predicting(self, data: Any) -> Any:
        if self.arg_params is None:
            raise NotReady("FeedForward: there are no parameters yet. Call fit() or load() first.")
        key = id(self.sym_gen or self.symbol), repr(data.provide_data), repr(data.provide_label)
        if self._predictor is None or self._predictor[0] != key:
            self._predictor = key, self._module(data, self.ctx[:1], training=False)
        known, given = self.symbol.list_inputs(), [*self.arg_params, *(self.aux_params or ())]
        if not self.allow_extra_params and (extra := [x for x in given if x not in known]):
            raise MXNetValueError(
                f"FeedForward: the graph has no {extra[0]!r}. Pass allow_extra_params=True."
            )
        given += [x[0] for x in (*data.provide_data, *(data.provide_label or ()))]
        if missing := missing_inputs(self.symbol, known, given):
            raise MXNetError(f"FeedForward: there is no array for {missing!s:.300}")
        self._predictor[1].set_params(self.arg_params, self.aux_params, True, allow_extra=True)
        return self._predictor[1]

    def predict(
        self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True
    ) -> Any:
        """Return the outputs as NumPy arrays; with `return_data`, (outputs, data, labels)."""
        data = self._batches(X, None, training=False)
        kinds: tuple[list[Any], ...] = [], [], []
        for outputs, _, batch in self._predicting(data).iter_predict(data, num_batch, reset):
            kinds[0].append([x.asnumpy() for x in outputs])
            if return_data:
                for rows, arrays in zip(kinds[1:], (batch.data, batch.label)):
                    rows.append([x.asnumpy()[: len(x) - padding_of(batch)] for x in arrays or ()])
        joined = ([np.concatenate(column) for column in zip(*rows)] for rows in kinds)
        results = tuple(each[0] if len(each) == 1 else each for each in joined)
        return results if return_data else results[0]

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        """Return the value of `eval_metric` over the iterator `X`."""
        if isinstance(X, np.ndarray | NDArray):
            refuse("FeedForward.score", "X", "a DataIter, which has labels", type(X))
        eval_metric = metric.create(eval_metric)
        self._predicting(X).score(X, eval_metric, num_batch, batch_end_callback, reset=reset)
        return eval_metric.get()[1]

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Any = None,
        monitor: Any = None,
        eval_end_callback: Any = _LOG_VALIDATION,
        eval_batch_end_callback: Any = None,
    ) -> None:
        """Train up to `num_epoch`, as `Module.fit` does. Batches are counted from 1."""
        if self.num_epoch is None:
            raise NotReady("FeedForward.fit: num_epoch is required")
        data, logger = self._batches(X, y, training=True), logger or logging
        if isinstance(eval_data, list | tuple):
            X, y = (np.array(x) if isinstance(x, list) else x for x in eval_data)
            eval_data = self._batches(X, y, training=False)
        module = self._module(data, self.ctx, True, logger=logger, work_load_list=work_load_list)
        module.init_params(self.initializer, self.arg_params, self.aux_params, allow_missing=True)
        module._get_ready(kvstore, self.optimizer, self.kwargs, monitor)
        eval_metric = metric.create(eval_metric)
        logger.info("Start training with %s", self.ctx)
        self.arg_params, self.aux_params = module.get_params()
        data.reset()
        endless = _repeated(data)
        for epoch in range(self.begin_epoch, self.num_epoch):
            started = time.time()
            eval_metric.reset()
            batches = itertools.islice(endless, self.epoch_size) if self.epoch_size else data
            for nbatch, data_batch in enumerate(batches, 1):
                module._train_on(data_batch, eval_metric, monitor)
                notify(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
            if not self.epoch_size:
                data.reset()
            logger.info("Epoch[%d] Time cost=%.3f", epoch, time.time() - started)
            self.arg_params, self.aux_params = module.get_params()
            notify(epoch_end_callback, epoch, self.symbol, self.arg_params, self.aux_params)
            if eval_data is not None:
                callbacks = eval_batch_end_callback, eval_end_callback
                module.score(eval_data, eval_metric, None, *callbacks, epoch=epoch)

    def save(self, prefix: Path, epoch: int | None = None, remove_amp_cast: bool = True) -> None:
        """Write a checkpoint, by default as that of `num_epoch`."""
        number: Any = self.num_epoch if epoch is None else epoch
        if self.arg_params is None:
            raise NotReady("FeedForward.save: there are no parameters yet. Call fit() first.")
        save_checkpoint(
            prefix, number, self.symbol, self.arg_params, self.aux_params, remove_amp_cast
        )

    @staticmethod
    def load(prefix: Path, epoch: int, ctx: Any = None, **kwargs: Any) -> FeedForward:
        """Return the model in a checkpoint. `fit` goes on from `epoch`."""
        symbol, args, states = load_checkpoint(prefix, epoch)
        return FeedForward(
            symbol, ctx, arg_params=args, aux_params=states, begin_epoch=epoch, **kwargs
        )

    @staticmethod
    def create(
        symbol: Any,
        X: Any,
        y: Any = None,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = DEFAULT_INITIALIZER,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Any = None,
        eval_end_callback: Any = _LOG_VALIDATION,
        eval_batch_end_callback: Any = None,
        **kwargs: Any,
    ) -> FeedForward:
        """Make a model, fit it, and return it."""
        model = FeedForward(symbol, ctx, num_epoch, epoch_size, optimizer, initializer, **kwargs)
        training = epoch_end_callback, batch_end_callback, kvstore, logger, work_load_list, None
        model.fit(
            X, y, eval_data, eval_metric, *training, eval_end_callback, eval_batch_end_callback
        )
        return model


def _repeated(data: Any) -> Iterator[Any]:
    while True:
        batch = None
        for batch in data:
            yield batch
        if batch is None:
            raise MXNetError("FeedForward.fit: X has no batches")
        data.reset()
