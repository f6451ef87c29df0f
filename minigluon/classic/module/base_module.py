"""`BaseModule`: the loops that fit, score and predict, over the steps that a subclass defines."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from minigluon import metric
from minigluon import ndarray as nd
from minigluon.base import MXNetError
from minigluon.classic.module.checkpoints import Given, Params, read_params, write_params
from minigluon.classic.module.padding import padding_of
from minigluon.initializer import Uniform
from minigluon.io import DataBatch, DataDesc
from minigluon.metric import EvalMetric
from minigluon.ndarray import NDArray
from minigluon.ndarray.files import Path
from minigluon.support.arguments import forwarded, refuse

DEFAULT_INITIALIZER = Uniform(0.01)
DEFAULT_RATE = (("learning_rate", 0.01),)

_REMEDIES = {
    "binded": "Call bind() first.",
    "params_initialized": "Call init_params() or set_params() first.",
    "optimizer_initialized": "Call init_optimizer() first.",
    "for_training": "Bind with for_training=True.",
    "inputs_need_grad": "Bind with inputs_need_grad=True.",
}


class BatchEndParam(NamedTuple):
    """What a callback gets after a batch. `locals` has the variables of the loop."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


class Binding(NamedTuple):
    """The arguments of `bind`."""

    data_shapes: Any
    label_shapes: Any
    for_training: bool
    inputs_need_grad: bool
    force_rebind: bool
    shared_module: Any
    grad_req: Any


class NotReady(MXNetError, AssertionError):
    """A call that needs another one before it. MXNet asserts, and scripts catch that."""


def notify(callbacks: Any, *args: Any) -> None:
    """Call None, one callback, or each in a list."""
    for callback in callbacks if isinstance(callbacks, list | tuple) else [callbacks]:
        if callback is not None:
            callback(*args)


def described(shapes: Any) -> list[DataDesc]:
    """Return a `DataDesc` for each of `shapes`, which may also be pairs of name and shape."""
    try:
        return [x if isinstance(x, DataDesc) else DataDesc(*x) for x in shapes or ()]
    except TypeError:
        refuse("bind", "shapes", "a list of (name, shape) or of DataDesc", shapes)


def shaped_like(old: Any, arrays: Any) -> list[DataDesc]:
    """Return the descriptions `old`, with the shapes of `arrays`."""
    return [DataDesc(x.name, y.shape, x.dtype, x.layout) for x, y in zip(old or (), arrays or ())]


class BaseModule:
    """A computation that is bound to shapes, given parameters and an optimizer, and then run.

    Wherever it is an option, `sparse_row_id_fn` is only a hint: each context holds all rows.
    """

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = self.for_training = self.inputs_need_grad = False
        self.params_initialized = self.optimizer_initialized = False
        self._symbol: Any = None

    def _needs(self, who: str, *flags: str) -> None:
        for flag in ("binded", *flags):
            if not getattr(self, flag):
                raise NotReady(f"{type(self).__name__}.{who}: not ready. {_REMEDIES[flag]}")

    def _already(self, flag: str, force: bool, who: str) -> bool:
        """Tell whether the step `who` was done before, and warn that it is skipped if so."""
        if getattr(self, flag) and not force:
            self.logger.warning("%s was done already, and is skipped unless it is forced", who)
        return getattr(self, flag) and not force

    # The loops

    def forward_backward(self, data_batch: Any) -> None:
        self.forward(data_batch, is_train=True)
        self.backward()

    def _get_ready(self, kvstore: Any, optimizer: Any, options: Any, monitor: Any) -> None:
        """Take a module that has its parameters to its first batch."""
        self.init_optimizer(kvstore=kvstore, optimizer=optimizer, optimizer_params=options)
        if monitor is not None:
            self.install_monitor(monitor)

    def _train_on(self, batch: Any, eval_metric: EvalMetric, monitor: Any) -> None:
        if monitor is not None:
            monitor.tic()
        self.forward_backward(batch)
        self.update()
        self._measure(eval_metric, batch)
        if monitor is not None:
            monitor.toc_print()

    def _run_over(self, data: Any, count: int | None, reset: bool, hint: Any) -> Iterator[Any]:
        """Yield up to `count` batches, each after predicting on it."""
        if reset:
            data.reset()
        for batch in itertools.islice(data, count):
            self.prepare(batch, sparse_row_id_fn=hint)
            self.forward(batch, is_train=False)
            yield batch

    def _measure(self, eval_metric: EvalMetric, batch: Any) -> None:
        if isinstance(batch, list):
            self.update_metric(eval_metric, [part.label for part in batch], pre_sliced=True)
        else:
            self.update_metric(eval_metric, batch.label)

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> list[tuple[str, float]]:
        """Return the names and values of `eval_metric` over `eval_data`, without its padding."""
        self._needs("score", "params_initialized")
        eval_metric, nbatch = metric.create(eval_metric), 0
        eval_metric.reset()
        for eval_batch in self._run_over(eval_data, num_batch, reset, sparse_row_id_fn):
            self._measure(eval_metric, eval_batch)
            notify(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
            nbatch += 1
        notify(score_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
        return eval_metric.get_name_value()

    def iter_predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        reset: bool = True,
        sparse_row_id_fn: Any = None,
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        """Yield each batch's outputs without its padding, its number, and the batch."""
        self._needs("predict", "params_initialized")
        batches = self._run_over(eval_data, num_batch, reset, sparse_row_id_fn)
        for number, batch in enumerate(batches):
            outputs = [x[: len(x) - padding_of(batch)].copy() for x in self.get_outputs()]
            yield outputs, number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """Return the outputs for an iterator, or the first output for one array.

        They are joined over the batches, and a lone output is not in a list. Without
        `merge_batches`, there is a list of outputs for each batch.
        """
        if isinstance(eval_data, NDArray | np.ndarray):
            self.forward(DataBatch([nd.array(eval_data)]), is_train=False)
            return self.get_outputs()[0].copy()
        rows = [
            row for row, _, _ in self.iter_predict(eval_data, num_batch, reset, sparse_row_id_fn)
        ]
        if not merge_batches or not rows:
            return rows
        if len(set(map(len, rows))) > 1:
            raise MXNetError("predict: batches differ in their outputs. Pass merge_batches=False.")
        merged = [nd.concatenate(list(column)) for column in zip(*rows)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_RATE,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Given = None,
        aux_params: Given = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        """Bind, initialize, and train for the epochs from `begin_epoch` up to `num_epoch`.

        `epoch_end_callback` gets (epoch, symbol, arg_params, aux_params), and the other callbacks
        a `BatchEndParam`. Each may be a list. Progress goes to the logger.
        """
        if num_epoch is None:
            raise NotReady("fit: num_epoch is required")
        # A metric's name may be wrong, which should show before the module changes.
        eval_metric = metric.create(eval_metric)
        validation_metric = metric.create(validation_metric or eval_metric)
        self.bind(train_data.provide_data, train_data.provide_label, force_rebind=force_rebind)
        given: dict[str, Any] = {"arg_params": arg_params, "aux_params": aux_params}
        self.init_params(initializer, **given, allow_missing=allow_missing, force_init=force_init)
        self._get_ready(kvstore, optimizer, optimizer_params, monitor)

        for epoch in range(begin_epoch, num_epoch):
            started, nbatch = time.time(), -1
            eval_metric.reset()
            for nbatch, data_batch in enumerate(train_data):
                self.prepare(data_batch, sparse_row_id_fn=sparse_row_id_fn)
                self._train_on(data_batch, eval_metric, monitor)
                if batch_end_callback is not None:
                    notify(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
            if nbatch < 0:
                raise MXNetError("fit: train_data has no batches left. Call its reset() first.")
            for name, value in eval_metric.get_global_name_value():
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.time() - started)
            params = self.get_params()
            self.set_params(*params)  # Every context goes on from the mean of their statistics.
            notify(epoch_end_callback, epoch, self.symbol, *params)
            if eval_data is not None:
                callbacks = eval_batch_end_callback, eval_end_callback
                for name, value in self.score(
                    eval_data, validation_metric, None, *callbacks, epoch=epoch
                ):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()

    # Parameters

    def set_params(
        self,
        arg_params: Given,
        aux_params: Given,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copy in the given parameters. With `allow_missing`, the others stay as they are."""
        self.init_params(None, arg_params, aux_params, allow_missing, force_init, allow_extra)

    def save_params(self, fname: Path) -> None:
        write_params(fname, *self.get_params())

    def load_params(self, fname: Path) -> None:
        self.set_params(*read_params(fname))

    # What a subclass may define

    @property
    def symbol(self) -> Any:
        """The graph, if there is one."""
        return self._symbol

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """Return the inputs that are neither data nor parameters, and last between batches."""
        self._needs("get_states", "params_initialized")
        return []

    def set_states(self, states: Any = None, value: Any = None) -> None:
        """Copy `states` into those of `get_states`, or fill them with the number `value`."""
        self._needs("set_states", "params_initialized")
        if states or value:
            raise MXNetError(f"set_states: this {type(self).__name__} has no states")

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        """Get ready for a batch that is about to run."""

    # What a subclass must define

    def _undefined(self, name: str) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} must define {name}")

    @property
    def data_names(self) -> Any:
        self._undefined("data_names")

    @property
    def output_names(self) -> Any:
        self._undefined("output_names")

    @property
    def data_shapes(self) -> Any:
        self._undefined("data_shapes")

    @property
    def label_shapes(self) -> Any:
        self._undefined("label_shapes")

    @property
    def output_shapes(self) -> Any:
        """A list of (name, shape)."""
        self._undefined("output_shapes")

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Any = "write",
    ) -> None:
        """Get memory for inputs of these shapes: lists of (name, shape) or of `DataDesc`.

        `shared_module`, which is bound and has parameters, lends them and its optimizer.
        """
        binding = Binding(**forwarded(locals()))
        if not self._already("binded", force_rebind, "bind"):
            self._bind(binding)

    def _bind(self, to: Binding) -> None:
        self._undefined("bind")

    def _mark_bound(self, to: Binding) -> None:
        self.binded = True
        self.for_training, self.inputs_need_grad = to.for_training, to.inputs_need_grad

    def get_params(self) -> tuple[Params, Params]:
        """Return the arguments and the auxiliary states by name, on the CPU."""
        self._undefined("get_params")

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Given = None,
        aux_params: Given = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Copy in the given parameters, and let `initializer` fill the others.

        A dict that is given must be complete, unless `allow_missing`.
        """
        self._undefined("init_params")

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_RATE,
        force_init: bool = False,
    ) -> None:
        """Choose the optimizer. One that is given by name divides gradients by the batch size.

        `kvstore` sums the gradients of several contexts. With None, each goes its own way.
        """
        self._needs("init_optimizer", "params_initialized")
        if not self._already("optimizer_initialized", force_init, "init_optimizer"):
            self._init_optimizer(kvstore, optimizer, optimizer_params, force_init)

    def _init_optimizer(self, kvstore: Any, optimizer: Any, options: Any, force: bool) -> None:
        self._undefined("init_optimizer")

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Compute the outputs, by default in the mode that `bind` chose. Shapes may change."""
        self._undefined("forward")

    def backward(self, out_grads: Any = None) -> None:
        """Compute the gradients. Loss outputs need no `out_grads`."""
        self._undefined("backward")

    def update(self) -> None:
        """Apply the optimizer to the gradients."""
        self._undefined("update")

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """Return each output, joined over the contexts or else as a list of their parts."""
        self._undefined("get_outputs")

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """Return the gradients of the data, like `get_outputs`."""
        self._undefined("get_input_grads")

    def update_metric(self, eval_metric: EvalMetric, labels: Any, pre_sliced: bool = False) -> None:
        """Add the last outputs to a metric. With `pre_sliced`, each context has its labels."""
        self._undefined("update_metric")

    def install_monitor(self, mon: Any) -> None:
        """Let an `mx.monitor.Monitor` watch the executors."""
        self._undefined("install_monitor")
