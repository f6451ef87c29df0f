"""`Module`: one symbol, with its parameters and optimizer, on one or more contexts."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from minigluon.base import MXNetError, MXNetValueError
from minigluon.classic.module import checkpoints, parameters
from minigluon.classic.module.base_module import (
    DEFAULT_INITIALIZER,
    BaseModule,
    Binding,
    described,
    shaped_like,
)
from minigluon.classic.module.checkpoints import Given, Params
from minigluon.classic.module.executor_group import ExecutorGroup
from minigluon.classic.module.padding import padding_of
from minigluon.classic.module.updating import Update
from minigluon.context import Context, cpu
from minigluon.io import DataDesc
from minigluon.metric import EvalMetric
from minigluon.ndarray.files import Path, opened
from minigluon.optimizer.snapshot import Snapshot
from minigluon.support import atomic
from minigluon.support.arguments import compresses, refuse
from minigluon.support.cache import LeastRecentlyUsed
from minigluon.symbol import Symbol
from minigluon.symbol.executors.binding import grad_requests

Names = Sequence[str] | None


class Module(BaseModule):
    """Runs `symbol`. Its arguments are parameters, unless they are data, labels or states.

    Several contexts share each batch in the proportions of `work_load_list`.

    >>> from minigluon import io, nd, sym
    >>> net = sym.SoftmaxOutput(sym.FullyConnected(sym.var("data"), num_hidden=2), name="softmax")
    >>> batches = io.NDArrayIter(nd.array([[-1], [1]]), nd.array([0, 1]), batch_size=2)
    >>> module = Module(net)
    >>> module.fit(batches, num_epoch=5, optimizer_params={"learning_rate": 1})
    >>> module.predict(batches).argmax(axis=1).asnumpy().tolist()
    [0.0, 1.0]
    """

    def __init__(
        self,
        symbol: Symbol,
        data_names: Names = ("data",),
        label_names: Names = ("softmax_label",),
        logger: Any = logging,
        context: Context | Sequence[Context] = cpu(),  # noqa: B008 (it never changes)
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Names = None,
        state_names: Names = None,
        group2ctxs: Any = None,
        compression_params: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(logger)
        if not isinstance(symbol, Symbol):
            refuse(self, "symbol", "a Symbol", symbol)
        self._symbol = symbol
        self._context: list[Any] = list(context) if isinstance(context, list | tuple) else [context]
        if not self._context or not all(isinstance(ctx, Context) for ctx in self._context):
            refuse(self, "context", "a Context, or a list of them", context)
        self._work_load_list = list(work_load_list or [1] * len(self._context))
        if len(self._work_load_list) != len(self._context) or min(self._work_load_list) <= 0:
            refuse(self, "work_load_list", "a positive number for each context", work_load_list)
        self._data_names = self._inputs("data_names", data_names)
        self._label_names = self._inputs("label_names", label_names, required=False)
        self._state_names = self._inputs("state_names", state_names)
        self._fixed_param_names = self._inputs("fixed_param_names", fixed_param_names)
        inputs = {*self._data_names, *self._label_names, *self._state_names}
        self._param_names = [x for x in dict.fromkeys(symbol.list_arguments()) if x not in inputs]
        self._aux_names, self._output_names = symbol.list_auxiliary_states(), symbol.list_outputs()
        self._group2ctxs = _for_each_context(group2ctxs, len(self._context))
        self._compression_params = compression_params
        self._arg_params: Params = {}
        self._aux_params: Params = {}
        # Modules that share parameters count the changes to them together.
        self._changes, self._changes_seen = [0], 0
        self._exec_group: Any = None
        self._update: Any = None
        self._monitor: Any = None
        self._unloaded: list[str] = []  # What a checkpoint lacked, and is yet to be set.
        self._padding = [0]  # Of the last batch, or of each context's.
        self._label_kinds: list[DataDesc] = []
        self._preload_opt_states: str | None = None

    def _inputs(self, argument: str, names: Names, required: bool = True) -> list[str]:
        if isinstance(names, str):
            refuse(self, argument, "a list of names", names)
        known = self._symbol.list_arguments()
        if unknown := [name for name in names or () if name not in known]:
            likely = [x for x in known if not x.endswith(("_weight", "_bias", "_gamma", "_beta"))]
            message = f"Module: {argument} has {unknown[0]!r}, but the inputs are {likely!s:.300}"
            if required:
                raise MXNetValueError(message)
            warnings.warn(message, stacklevel=3)
        return list(names or ())

    # Files

    @staticmethod
    def load(
        prefix: Path, epoch: int, load_optimizer_states: bool = False, **kwargs: Any
    ) -> Module:
        """Return the module in a checkpoint, yet to be bound. `kwargs` go to the constructor."""
        symbol, *params = checkpoints.load_checkpoint(prefix, epoch)
        module = Module(symbol, **kwargs)
        module._adopt(*params)
        if load_optimizer_states:
            module._preload_opt_states = checkpoints.epoch_file(prefix, epoch, "states")
        return module

    def _adopt(self, arg_params: Given, aux_params: Given) -> None:
        """Take parameters before there is anywhere to put them."""
        self._arg_params, self._aux_params = dict(arg_params or {}), dict(aux_params or {})
        self.params_initialized = True

    def save_checkpoint(
        self,
        prefix: Path,
        epoch: int,
        save_optimizer_states: bool = False,
        remove_amp_cast: bool = True,
    ) -> None:
        """Write the graph, the parameters and, if asked, `<prefix>-<epoch>.states`."""
        if save_optimizer_states:
            self._needs("save_checkpoint", "optimizer_initialized")
        with atomic.together():
            if save_optimizer_states:
                self.save_optimizer_states(checkpoints.epoch_file(prefix, epoch, "states"))
            checkpoints.save_checkpoint(
                prefix, epoch, self._symbol, *self.get_params(), remove_amp_cast
            )

    def save_optimizer_states(self, fname: Path) -> None:
        """Write the optimizer's states, in minigluon's own format where MXNet's is a pickle."""
        self._needs("save_optimizer_states", "optimizer_initialized")
        with opened("save_optimizer_states", fname, write=True) as stream:
            stream.write(self._updater.get_states())

    def load_optimizer_states(self, fname: Path) -> None:
        self._needs("load_optimizer_states", "optimizer_initialized")
        source = f"load_optimizer_states: '{os.fspath(fname)}'"
        with opened("load_optimizer_states", fname) as stream:
            self._updater._restore(Snapshot.read(stream, source), source)

    # Names and shapes

    @property
    def data_names(self) -> list[str]:
        return self._data_names

    @property
    def label_names(self) -> list[str]:
        return self._label_names

    @property
    def output_names(self) -> list[str]:
        return self._output_names

    @property
    def _data_shapes(self) -> Any:
        return self._exec_group and self._exec_group.data_shapes

    @property
    def _label_shapes(self) -> Any:
        return (self._exec_group and self._exec_group.label_shapes) or None

    @property
    def data_shapes(self) -> Any:
        self._needs("data_shapes")
        return self._data_shapes

    @property
    def label_shapes(self) -> Any:
        self._needs("label_shapes")
        return self._label_shapes

    @property
    def output_shapes(self) -> Any:
        self._needs("output_shapes")
        return self._exec_group.get_output_shapes()

    # Binding

    def _bind(self, to: Binding) -> None:
        if to.inputs_need_grad and not to.for_training:
            refuse("bind", "for_training", "True, for inputs_need_grad", to.for_training)
        if (lender := to.shared_module) is not None:
            if not isinstance(lender, Module) or lender._context != self._context:
                refuse("bind", "shared_module", "a Module on the same contexts", lender)
            lender._needs("bind, as a shared_module", "params_initialized")
        if self.binded and self.params_initialized:
            self.get_params()
        self._allocate(to)

    def _allocate(self, to: Binding) -> None:
        names = self._symbol.list_arguments()
        lender, grad_req = to.shared_module, to.grad_req
        trained = set(self._data_names if to.inputs_need_grad else ())
        if to.for_training:
            trained |= set(self._param_names) - set(self._fixed_param_names)
        if isinstance(grad_req, Mapping):
            grad_req = dict.fromkeys(names, "write") | dict(grad_req)
        requests = zip(names, grad_requests(grad_req, names))
        self._grad_req = {name: request for name, request in requests if name in trained}
        self._groups: LeastRecentlyUsed[ExecutorGroup] = LeastRecentlyUsed(8)
        self._use(to.data_shapes, to.label_shapes, lender and lender._exec_group)
        if lender is not None:
            self._changes, self._changes_seen = lender._changes, -1
            self.params_initialized = True
            if lender.optimizer_initialized:
                self.borrow_optimizer(lender)
        elif self.params_initialized:
            loaded = self._arg_params, self._aux_params
            self._copy_in("bind", *loaded)
            names, given = [*self._param_names, *self._aux_names], [*loaded[0], *loaded[1]]
            self._unloaded = parameters.missing_inputs(self._symbol, names, given)
        self._mark_bound(to)

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        """Change the shapes of the inputs. The parameters stay."""
        self._needs("reshape")
        self._use(data_shapes, label_shapes, self._exec_group)

    def _use(self, data_shapes: Any, label_shapes: Any, shared: ExecutorGroup | None) -> None:
        """Switch to the executors for these shapes, which are made if they are new."""
        data, labels = described(data_shapes), described(label_shapes)
        if sorted(x.name for x in data) != sorted(self._data_names):
            refuse("bind", "data_shapes", f"shapes for data_names, {self._data_names}", data)
        if labels and sorted(x.name for x in labels) != sorted(self._label_names):
            message = f"bind: label_names is {self._label_names}, but label_shapes is {labels}"
            warnings.warn(message, stacklevel=3)
        key = tuple((x.name, tuple(x.shape), x.dtype, x.layout) for x in (*data, *labels))
        group = self._groups.get(key)
        if group is None:
            group = ExecutorGroup(
                self._symbol, self._context, self._work_load_list, data, labels,
                self._param_names, self._grad_req, self._group2ctxs, shared, self._state_names,
            )  # fmt: skip
            self._groups.put(key, group)
        self._exec_group = group
        if self._monitor is not None:
            self.install_monitor(self._monitor)

    def install_monitor(self, mon: Any) -> None:
        self._monitor = mon
        if self._exec_group is not None:
            for executor in self._exec_group.execs:
                mon.install(executor)

    # Parameters

    def get_params(self) -> tuple[Params, Params]:
        if not self.params_initialized:
            self._needs("get_params", "params_initialized")
        if self.binded and self._params_dirty:
            self._sync_params_from_devices()
        return self._arg_params, self._aux_params

    def _sync_params_from_devices(self) -> None:
        equal = self._update is None or self._update.sums
        args, states = parameters.copied_out(self._exec_group, equal)
        self._arg_params.update(args)
        self._aux_params.update(states)
        self._changes_seen = self._changes[0]

    @property
    def _params_dirty(self) -> bool:
        return self._changes_seen != self._changes[0]

    @_params_dirty.setter
    def _params_dirty(self, dirty: bool) -> None:
        self._changes_seen = -1 if dirty else self._changes[0]

    def _copy_in(self, who: str, arg_params: Given, aux_params: Given) -> None:
        parameters.copy_in(who, self._exec_group, arg_params, aux_params)
        self._changes[0] += 1

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Given = None,
        aux_params: Given = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if self.params_initialized and not force_init:
            warnings.warn("The module has parameters, which only force_init replaces", stacklevel=2)
            return
        self._needs("init_params")
        complete = parameters.completed(
            self._exec_group, initializer, arg_params, aux_params, allow_missing
        )
        self._copy_in("init_params", *complete)
        self._unloaded = []
        self.params_initialized = True
        self._sync_params_from_devices()

    def set_params(
        self,
        arg_params: Given,
        aux_params: Given,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        # A name that fits nothing may be a misspelling only if parameters may also be missing.
        known = {*self._symbol.list_inputs()} if allow_missing and not allow_extra else None
        if known and (extra := sorted({*(arg_params or ()), *(aux_params or ())} - known)):
            raise MXNetValueError(
                f"set_params: the graph has no {extra[0]!r}. Pass allow_extra=True to skip it."
            )
        super().set_params(arg_params, aux_params, allow_missing, force_init, allow_extra)

    # Training

    def _init_optimizer(self, kvstore: Any, optimizer: Any, options: Any, force: bool) -> None:
        compression = self._compression_params if compresses(self._compression_params) else None
        self._update = Update(self._exec_group, kvstore, optimizer, options, compression)
        self._changes[0] += self._update.kvstore is not None  # It may have sent rank 0's weights.
        self.optimizer_initialized = True
        if self._preload_opt_states is not None:
            self.load_optimizer_states(self._preload_opt_states)
            self._preload_opt_states = None

    def borrow_optimizer(self, shared_module: Module) -> None:
        """Use the optimizer, and its states, of a module that has the same parameters."""
        shared_module._needs("borrow_optimizer", "optimizer_initialized")
        self._update, self.optimizer_initialized = shared_module._update, True

    @property
    def _optimizer(self) -> Any:
        return self._update and self._update.optimizer

    @property
    def _updater(self) -> Any:
        return self._update and self._update.updater

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._needs("forward", "params_initialized")
        if self._unloaded:
            raise MXNetError(
                f"forward: nothing was loaded for {self._unloaded!s:.300}. Name inputs in "
                "data_names or label_names. For parameters, call set_params, or init_params with "
                "allow_missing=True and force_init=True."
            )
        parts = data_batch if isinstance(data_batch, list) else [data_batch]
        self._padding = list(map(padding_of, parts))
        if isinstance(data_batch, list):  # One batch for each context.
            data = list(zip(*(part.data for part in data_batch)))
            labels = list(zip(*(part.label or () for part in data_batch)))
        else:
            data, labels = data_batch.data, getattr(data_batch, "label", None) or []
            self._follow(data, labels)
        is_train = self.for_training if is_train is None else is_train
        self._changes[0] += bool(is_train and self._aux_names)
        self._exec_group.forward(data, labels, is_train)

    def _follow(self, data: Sequence[Any], labels: Sequence[Any]) -> None:
        """Reshape, if the batch needs that."""
        old_data, old_labels = self._exec_group.data_shapes, self._exec_group.label_shapes
        if len(data) != len(old_data):
            raise MXNetValueError(f"forward: got {len(data)} arrays for {self._data_names}")
        self._label_kinds = old_labels or self._label_kinds  # They outlast a batch without labels.
        new_labels = shaped_like(self._label_kinds, labels)
        pairs = (*zip(data, old_data), *zip(labels, old_labels))
        if len(new_labels) > len(old_labels) or any(x.shape != tuple(y.shape) for x, y in pairs):
            self.reshape(shaped_like(old_data, data), new_labels)

    def backward(self, out_grads: Any = None) -> None:
        self._needs("backward", "params_initialized", "for_training")
        given = [x.name for x in self._exec_group.label_shapes]
        unfed = [x for x in self._label_names if x not in given and x in self._exec_group.arg_names]
        if given and unfed:  # The gradients would be those of labels that are all 0.
            raise MXNetError(f"backward: the graph reads {unfed}, but the labels are named {given}")
        self._exec_group.backward(out_grads)

    def update(self) -> None:
        self._needs("update", "params_initialized", "optimizer_initialized")
        self._changes[0] += 1
        self._update(self._exec_group)

    # Results

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        self._needs("get_outputs", "params_initialized")
        return self._exec_group.get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        self._needs("get_input_grads", "params_initialized", "inputs_need_grad")
        return self._exec_group.get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        self._needs("get_states", "params_initialized")
        return self._exec_group.get_states(merge_multi_context)

    def set_states(self, states: Any = None, value: Any = None) -> None:
        self._needs("set_states", "params_initialized")
        self._exec_group.set_states(states, value)

    def update_metric(self, eval_metric: EvalMetric, labels: Any, pre_sliced: bool = False) -> None:
        self._needs("update_metric")
        self._exec_group.update_metric(eval_metric, labels, pre_sliced, self._padding)


def _for_each_context(group2ctxs: Any, count: int) -> list[Any]:
    """Return a `group2ctx` for each context, from a list of those or a dict of lists."""
    if group2ctxs is None or isinstance(group2ctxs, Mapping):
        lists = {k: x if isinstance(x, list) else [x] for k, x in (group2ctxs or {}).items()}
        if all(len(each) in (1, count) for each in lists.values()):
            return [{k: x[at % len(x)] for k, x in lists.items()} for at in range(count)]
    elif len(group2ctxs) == count:
        return list(group2ctxs)
    refuse("Module", "group2ctxs", f"a choice for each of the {count} contexts", group2ctxs)
