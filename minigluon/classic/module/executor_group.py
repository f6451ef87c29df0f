"""One executor for each context, each on its share of a batch of one shape."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from minigluon import ndarray as nd
from minigluon.base import MXNetError, MXNetValueError
from minigluon.classic.module.padding import first_samples, output_without_padding
from minigluon.context import Context
from minigluon.io import DataDesc
from minigluon.metric import EvalMetric
from minigluon.ndarray import NDArray
from minigluon.symbol import Symbol
from minigluon.symbol.executors.bound_arrays import in_modes, write
from minigluon.symbol.executors.executor import Executor


def split_batch(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    """Cut a batch in proportion to the loads. The last part takes what rounding leaves."""
    sizes = [round(load * batch_size / sum(work_load_list)) for load in work_load_list[:-1]]
    ends = [0, *itertools.accumulate(sizes), batch_size]
    if any(start >= stop for start, stop in itertools.pairwise(ends)):
        raise MXNetValueError(
            f"a batch of {batch_size} is too small for {len(work_load_list)} contexts"
        )
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def is_label(name: str) -> bool:
    """Tell a label that `label_names` leaves out: a parameter whose shape follows the batch."""
    return name.endswith("label")


def _batch_axis(description: DataDesc) -> int:
    return DataDesc.get_batch_axis(description.layout)


class ExecutorGroup:
    """Lists such as `param_arrays` have, for each name, one array for each context.

    The parameters, their gradients and the auxiliary states are those of `shared`, if given.
    The inputs `state_names` may differ from its own in shape, so they are copied when they are due.
    """

    def __init__(
        self,
        symbol: Symbol,
        contexts: Sequence[Context],
        workload: Sequence[float],
        data_shapes: list[DataDesc],
        label_shapes: list[DataDesc],
        param_names: list[str],
        grad_req: Mapping[str, str],
        group2ctxs: Sequence[Any],
        shared: ExecutorGroup | None,
        state_names: Sequence[str] = (),
    ) -> None:
        self.symbol, self.contexts, self.param_names = symbol, contexts, param_names
        self.data_shapes, self.label_shapes = data_shapes, label_shapes
        self.arg_names, self.aux_names = symbol.list_arguments(), symbol.list_auxiliary_states()
        self.output_names = symbol.list_outputs()
        self._output_axes = [DataDesc.get_batch_axis(x.attr("__layout__")) for x in symbol]
        inputs = [*data_shapes, *(x for x in label_shapes if x.name in self.arg_names)]
        sizes = [x.shape[_batch_axis(x)] for x in inputs if _batch_axis(x) >= 0]
        self.batch_size = sizes[0] if sizes else 1
        if len(contexts) > 1 and len(set(sizes)) != 1:
            raise MXNetError(
                f"bind: several contexts need inputs with one batch size, got {inputs}"
            )
        self.slices = split_batch(self.batch_size, workload)
        lent = [name for name in param_names if not is_label(name)]
        shapes: list[dict[str, Any]] = [
            {x.name: self._part_shape(x, part) for x in inputs} for part in self.slices
        ]
        self.execs: list[Executor] = [
            symbol.simple_bind(
                ctx,
                grad_req,
                {x.name: x.dtype for x in inputs},
                group2ctx=group2ctxs[at],
                shared_arg_names=lent,
                shared_exec=shared.execs[at] if shared else None,
                **shapes[at],
            )
            for at, ctx in enumerate(contexts)
        ]
        self._args, self._grads, states = (
            _by_name([getattr(executor, kind) for executor in self.execs])
            for kind in ("arg_dict", "grad_dict", "aux_dict")
        )
        self.param_arrays = [self._args[name] for name in param_names]
        self.grad_arrays = [self._grads[name] for name in param_names]
        self.aux_arrays = [states[name] for name in self.aux_names]
        self.state_names = state_names
        # Of all the groups that share parameters, the arrays in which each state was used last.
        self._newest_states: dict[str, list[NDArray]] = shared._newest_states if shared else {}

    def _part_shape(self, description: DataDesc, part: slice) -> tuple[int, ...]:
        shape, axis = list(description.shape), _batch_axis(description)
        if axis >= 0 and len(self.slices) > 1:
            shape[axis] = part.stop - part.start
        return tuple(shape)

    def _parts(self, array: Any, axis: int) -> list[Any]:
        """Return each context's share of `array`. A list has been cut already."""
        if isinstance(array, list | tuple):
            return list(array)
        if axis < 0 or len(self.slices) == 1:
            return [array] * len(self.slices)
        return [array[(*[slice(None)] * axis, part) if axis else part] for part in self.slices]

    def _joined(self, parts: list[list[NDArray]], axes: Sequence[int], merge: bool) -> list[Any]:
        if not merge:
            return parts
        return [
            each[0]
            if len(each) == 1 or axis < 0
            else nd.concat(*(x.as_in_context(self.contexts[0]) for x in each), dim=axis)
            for each, axis in zip(parts, axes)
        ]

    def _take_over_states(self) -> None:
        for name in self.state_names:
            own = self._args[name]
            for target, source in zip(own, self._newest_states.get(name, ())):
                if target is not source:
                    _copy_overlap(target, source)
            self._newest_states[name] = own

    def _load(self, name: str, source: Any, axis: int) -> None:
        parts = self._parts(source, axis)
        if len(parts) != len(self.contexts):
            raise MXNetValueError(
                f"{name} needs a part for each of the {len(self.contexts)} contexts, "
                f"got {len(parts)}"
            )
        for target, part in zip(self._args[name], parts):
            if getattr(part, "shape", target.shape) != target.shape:
                raise MXNetValueError(
                    f"{name} is bound with the shape {target.shape}, got {part.shape}"
                )
            write(target, part)

    def forward(self, data: Sequence[Any], labels: Sequence[Any], is_train: bool) -> None:
        for description, array in (*zip(self.data_shapes, data), *zip(self.label_shapes, labels)):
            if description.name in self._args:
                self._load(description.name, array, _batch_axis(description))
        self._take_over_states()
        for executor in self.execs:
            executor.forward(is_train)

    def backward(self, out_grads: Any) -> None:
        grads = [out_grads] if isinstance(out_grads, NDArray) else out_grads or []
        if len(grads) > len(self.output_names):
            raise MXNetValueError(f"backward: got {len(grads)} out_grads for {self.output_names}")
        parts = [self._parts(grad, axis) for grad, axis in zip(grads, self._output_axes)]
        for at, executor in enumerate(self.execs):
            executor.backward([each[at] for each in parts])

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        parts = [list(each) for each in zip(*(executor.outputs for executor in self.execs))]
        return self._joined(parts, self._output_axes, merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        parts = [self._grads[x.name] for x in self.data_shapes]
        return self._joined(parts, list(map(_batch_axis, self.data_shapes)), merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        self._take_over_states()
        parts = [self._args[name] for name in self.state_names]
        return self._joined(parts, [0] * len(parts), merge_multi_context)

    def set_states(self, states: Any = None, value: Any = None) -> None:
        if (states is None) == (value is None):
            raise MXNetValueError("set_states: takes either states or value")
        given = [value] * len(self.state_names) if states is None else list(states)
        if left := self.state_names[len(given) :]:
            raise MXNetValueError(f"set_states: got nothing for {left}. Pass each state.")
        self._take_over_states()
        for name, state in zip(self.state_names, given):
            self._load(name, state, axis=-1 if states is None else 0)

    def get_output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        shapes = []
        for name, parts, axis in zip(self.output_names, self.get_outputs(False), self._output_axes):
            shape = list(parts[0].shape)
            if axis >= 0:
                shape[axis] = sum(part.shape[axis] for part in parts)
            shapes.append((name, tuple(shape)))
        return shapes

    def update_metric(
        self, eval_metric: EvalMetric, labels: Any, pre_sliced: bool, padding: list[int]
    ) -> None:
        """Score the last outputs. `padding` is that of the whole batch, or of each context's."""
        labels = list(zip(*labels)) if pre_sliced else labels or []
        if labels and not self.label_shapes:
            raise MXNetError("update_metric: the module has no labels. Bind with label_shapes.")
        parts = {x.name: self._parts(y, _batch_axis(x)) for x, y in zip(self.label_shapes, labels)}
        axes = {x.name: _batch_axis(x) for x in self.label_shapes}
        for at, (executor, part) in enumerate(zip(self.execs, self.slices)):
            size, own = part.stop - part.start, {name: each[at] for name, each in parts.items()}
            if len(padding) > 1:
                real = size - padding[at]
            else:
                real = self.batch_size - padding[0] - part.start
            if real <= 0:
                continue
            outputs = list(executor.outputs)
            if real < size:
                guides = [(label, axes[name]) for name, label in own.items()]
                outputs = [
                    output_without_padding(output, axis, size, real, guides)
                    for output, axis in zip(outputs, self._output_axes)
                ]
                own = {name: first_samples(x, axes[name], real) for name, x in own.items()}
            eval_metric.update_dict(own, dict(zip(self.output_names, outputs)))


def _copy_overlap(target: NDArray, source: NDArray) -> None:
    """Copy the elements whose indices both arrays have."""
    if target.shape == source.shape:
        write(target, source)
    elif target.ndim == source.ndim:
        both = tuple(slice(min(sizes)) for sizes in zip(target.shape, source.shape))
        with in_modes():
            target[both] = source[both]


def _by_name(dicts: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [each[name] for each in dicts] for name in dicts[0]}
