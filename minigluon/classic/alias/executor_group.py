"""`DataParallelExecutorGroup`, which programs with a module class of their own build on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from minigluon.classic.module.module import Module


class DataParallelExecutorGroup:
    """The executors of a `Module`, one for each context, without its optimizer.

    It also has the attributes of `ExecutorGroup`.
    """

    def __init__(
        self,
        symbol: Any,
        contexts: Any,
        workload: Any,
        data_shapes: Any,
        label_shapes: Any,
        param_names: list[str],
        for_training: bool,
        inputs_need_grad: bool,
        shared_group: DataParallelExecutorGroup | None = None,
        logger: Any = None,
        fixed_param_names: list[str] | None = None,
        grad_req: Any = "write",
        state_names: list[str] | None = None,
        group2ctxs: Any = None,
    ) -> None:
        data, labels = ([x[0] for x in shapes or ()] for shapes in (data_shapes, label_shapes))
        fixed = [x for x in symbol.list_arguments() if x not in (*data, *labels, *param_names)]
        self._module = Module(
            symbol,
            data,
            labels,
            context=contexts,
            work_load_list=workload or None,
            fixed_param_names=[*(fixed_param_names or ()), *fixed],
            state_names=state_names,
            group2ctxs=group2ctxs,
        )
        self._module.bind(
            data_shapes,
            label_shapes,
            for_training,
            inputs_need_grad,
            shared_module=shared_group and shared_group._module,
            grad_req=grad_req,
        )
        self._module.params_initialized = True  # As zeros, until `set_params`.

    def __getattr__(self, name: str) -> Any:
        if name == "_module":  # A copy that is being made has none yet.
            raise AttributeError(name)
        return getattr(self._module._exec_group, name)

    def reshape(self, data_shapes: Any, label_shapes: Any) -> None:
        """Change the shapes of the inputs. The parameters stay."""
        self._module.reshape(data_shapes, label_shapes)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Give each executor its share of a batch, and run it."""
        self._module.forward(data_batch, is_train)

    def backward(self, out_grads: Any = None) -> None:
        """Compute each executor's gradients."""
        self._module.backward(out_grads)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """See `Module.get_outputs`."""
        return self._module.get_outputs(merge_multi_context)

    def get_output_shapes(self) -> Any:
        """Return each output's name and its shape for a whole batch."""
        return self._module.output_shapes

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """See `Module.get_input_grads`."""
        return self._module.get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """See `Module.get_states`."""
        return self._module.get_states(merge_multi_context)

    def set_states(self, states: Any = None, value: Any = None) -> None:
        """See `Module.set_states`."""
        self._module.set_states(states, value)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool) -> None:
        """See `Module.update_metric`."""
        self._module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        """Let `mon` watch each executor."""
        self._module.install_monitor(mon)

    def set_params(self, arg_params: Any, aux_params: Any, allow_extra: bool = False) -> None:
        """Copy the given parameters and auxiliary states to each executor."""
        for executor in self.execs:
            executor.copy_params_from(arg_params, aux_params, allow_extra)

    def get_params(self, arg_params: Mapping[str, Any], aux_params: Mapping[str, Any]) -> None:
        """Write the mean of the executors' copies into the arrays given."""
        for into, names, arrays in (
            (arg_params, self.param_names, self.param_arrays),
            (aux_params, self.aux_names, self.aux_arrays),
        ):
            for name, copies in zip(names, arrays):
                into[name][:] = sum(x.asnumpy() for x in copies) / len(copies)
