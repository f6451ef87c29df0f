"""Modules that compute in Python, for use in a `SequentialModule`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

from minigluon import ndarray as nd
from minigluon.classic.module.base_module import BaseModule, Binding
from minigluon.classic.module.checkpoints import Params
from minigluon.classic.module.padding import padding_of
from minigluon.metric import EvalMetric
from minigluon.support.arguments import refuse


class PythonModule(BaseModule):
    """The base of modules without parameters, so with nothing to initialize or update.

    A subclass defines `_compute_output_shapes`, `forward`, `backward` and their results' getters.
    """

    def __init__(
        self,
        data_names: Sequence[str],
        label_names: Sequence[str] | None,
        output_names: Sequence[str],
        logger: Any = logging,
    ) -> None:
        super().__init__(logger)
        self._padding = 0  # Of the last batch.
        self._data_names, self._output_names = list(data_names), list(output_names)
        self._label_names = None if label_names is None else list(label_names)
        self._data_shapes: Any = None
        self._label_shapes: Any = None
        self._output_shapes: Any = None

    data_names = property(lambda self: self._data_names)
    output_names = property(lambda self: self._output_names)
    data_shapes = property(lambda self: self._data_shapes)
    label_shapes = property(lambda self: self._label_shapes)
    output_shapes = property(lambda self: self._output_shapes)

    def _bind(self, to: Binding) -> None:
        if to.grad_req != "write":
            refuse("bind", "grad_req", "'write' for a PythonModule", to.grad_req)
        if [x[0] for x in to.data_shapes] != self._data_names:
            refuse("bind", "data_shapes", f"shapes for {self._data_names}", to.data_shapes)
        if to.label_shapes and [x[0] for x in to.label_shapes] != self._label_names:
            refuse("bind", "label_shapes", f"shapes for {self._label_names}", to.label_shapes)
        self._data_shapes, self._label_shapes = to.data_shapes, to.label_shapes
        self._mark_bound(to)
        self._output_shapes = self._compute_output_shapes()

    def _compute_output_shapes(self) -> Any:
        self._undefined("_compute_output_shapes")

    def get_params(self) -> tuple[Params, Params]:
        return {}, {}

    def init_params(self, *args: Any, **kwargs: Any) -> None:
        self.params_initialized = True

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        self.optimizer_initialized = True

    def update(self) -> None:
        """There are no parameters to update."""

    def update_metric(self, eval_metric: EvalMetric, labels: Any, pre_sliced: bool = False) -> None:
        if pre_sliced:
            refuse("update_metric", "pre_sliced", "False for a PythonModule", pre_sliced)
        if self._label_shapes is None:
            return
        outputs = self.get_outputs()
        if self._padding:
            labels, outputs = ([x[: -self._padding] for x in each] for each in (labels, outputs))
        eval_metric.update(labels, outputs)


class PythonLossModule(PythonModule):
    """Passes its one input on, and sends back the gradient `grad_func(scores, labels)`."""

    def __init__(
        self,
        name: str = "pyloss",
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] = ("softmax_label",),
        logger: Any = logging,
        grad_func: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        if len(data_names) != 1 or len(label_names) != 1:
            refuse(self, "data_names and label_names", "one name each", (data_names, label_names))
        super().__init__(data_names, label_names, [f"{name}_output"], logger)
        self._name, self._grad_func = name, grad_func
        self._scores: Any = None
        self._labels: Any = None
        self._scores_grad: Any = None

    def _compute_output_shapes(self) -> Any:
        return [(self._output_names[0], self._data_shapes[0][1])]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._scores, self._padding = data_batch.data[0], padding_of(data_batch)
        self._labels = data_batch.label[0] if data_batch.label else None

    def backward(self, out_grads: Any = None) -> None:
        self._needs("backward", "for_training")
        if out_grads is not None:
            refuse("backward", "out_grads", "None for a loss", out_grads)
        self._backward_impl()

    def _backward_impl(self) -> None:
        if self._grad_func is None:
            self._undefined("_backward_impl, or get a grad_func")
        grad = self._grad_func(self._scores, self._labels)
        self._scores_grad = grad if isinstance(grad, nd.NDArray) else nd.array(grad)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores if merge_multi_context else [self._scores]]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores_grad if merge_multi_context else [self._scores_grad]]

    def install_monitor(self, mon: Any) -> None:
        """There is no executor to watch."""
