"""`SequentialModule`: modules in a chain."""

from __future__ import annotations

import copy
import logging
from typing import Any

from minigluon.base import MXNetError
from minigluon.classic.module.base_module import (
    DEFAULT_INITIALIZER,
    BaseModule,
    Binding,
    NotReady,
)
from minigluon.classic.module.checkpoints import Given, Params
from minigluon.metric import EvalMetric
from minigluon.support.arguments import refuse


class SequentialModule(BaseModule):
    """Feeds each module's outputs to the next, and passes the gradients back."""

    META_TAKE_LABELS = "take_labels"
    META_AUTO_WIRING = "auto_wiring"

    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger)
        self._modules: list[BaseModule] = []
        self._metas: list[dict[str, bool]] = []
        self._label_shapes: Any = None

    def add(self, module: BaseModule, **kwargs: bool) -> SequentialModule:
        """Append `module`, and return the chain, which has to be bound again.

        With `take_labels` it gets the batch's labels. With `auto_wiring` its data are matched to
        the outputs before it by position, not by name.
        """
        if kwargs.keys() - {self.META_TAKE_LABELS, self.META_AUTO_WIRING}:
            refuse("add", "the options", "take_labels and auto_wiring", list(kwargs))
        self._modules.append(module)
        self._metas.append(kwargs)
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    def _labelled(self) -> list[BaseModule]:
        return [x for x, meta in zip(self._modules, self._metas) if meta.get("take_labels")]

    @property
    def data_names(self) -> Any:
        return self._modules[0].data_names if self._modules else []

    @property
    def output_names(self) -> Any:
        return self._modules[-1].output_names if self._modules else []

    @property
    def data_shapes(self) -> Any:
        self._needs("data_shapes")
        return self._modules[0].data_shapes

    @property
    def label_shapes(self) -> Any:
        self._needs("label_shapes")
        return self._label_shapes

    @property
    def output_shapes(self) -> Any:
        self._needs("output_shapes")
        return self._modules[-1].output_shapes

    def _bind(self, to: Binding) -> None:
        if to.shared_module is not None:
            refuse("bind", "shared_module", "None for a SequentialModule", to.shared_module)
        if not self._modules:
            raise NotReady("SequentialModule.bind: the chain is empty. Call add() first.")
        shapes = to.data_shapes
        for at, (module, meta) in enumerate(zip(self._modules, self._metas)):
            if meta.get("auto_wiring"):
                if len(module.data_names) != len(shapes):
                    raise MXNetError(f"bind: cannot wire {shapes} to {module.data_names}")
                shapes = [(name, x[1]) for name, x in zip(module.data_names, shapes)]
            labels = to.label_shapes if meta.get("take_labels") else None
            passes_back = bool(to.inputs_need_grad or (to.for_training and at))
            module.bind(
                *to._replace(data_shapes=shapes, label_shapes=labels, inputs_need_grad=passes_back)
            )
            shapes = module.output_shapes
        self._label_shapes = to.label_shapes if self._labelled() else None
        self._mark_bound(to)

    def get_params(self) -> tuple[Params, Params]:
        self._needs("get_params", "params_initialized")
        merged: tuple[Params, Params] = {}, {}
        for module in self._modules:
            for known, own in zip(merged, module.get_params()):
                if twice := sorted(known.keys() & own.keys()):
                    raise MXNetError(f"two modules have a parameter {twice[0]!r}. Rename one.")
                known.update(own)
        return merged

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
            return
        self._needs("init_params")
        for module in self._modules:
            module.init_params(initializer, arg_params, aux_params, allow_missing, force_init, True)
        self.params_initialized = True
        self.get_params()  # Refuses a name that two modules have.

    def _init_optimizer(self, kvstore: Any, optimizer: Any, options: Any, force: bool) -> None:
        for module in self._modules:
            module.init_optimizer(kvstore, optimizer, options, force)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._needs("forward", "params_initialized")
        for module in self._modules:
            module.forward(data_batch, is_train)
            if module is not self._modules[-1]:
                data_batch = copy.copy(data_batch)
                data_batch.data = module.get_outputs()
                data_batch.provide_data = None

    def backward(self, out_grads: Any = None) -> None:
        self._needs("backward", "params_initialized")
        for module in reversed(self._modules):
            module.backward(out_grads)
            if module is not self._modules[0]:
                out_grads = module.get_input_grads()

    def update(self) -> None:
        self._needs("update", "params_initialized", "optimizer_initialized")
        for module in self._modules:
            module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        self._needs("get_outputs", "params_initialized")
        return self._modules[-1].get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        self._needs("get_input_grads", "params_initialized", "inputs_need_grad")
        return self._modules[0].get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: EvalMetric, labels: Any, pre_sliced: bool = False) -> None:
        self._needs("update_metric", "params_initialized")
        for module in self._labelled():
            module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        for module in self._modules:
            module.install_monitor(mon)
