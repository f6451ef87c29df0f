"""The oldest way to write an operator: one object, with no options and no states."""

from __future__ import annotations

import itertools
from typing import Any

from minigluon import symbol
from minigluon.operator.classes import CustomOp, CustomOpProp
from minigluon.operator.definition import register

_numbers = itertools.count()


class PythonOp:
    """The base of `NumpyOp` and `NDArrayOp`. Calling an instance on symbols gives a symbol."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.get_symbol(*args, **kwargs)

    def get_symbol(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("Derive from NumpyOp or NDArrayOp")

    def forward(self, in_data: Any, out_data: Any) -> None:
        """Write the results into `out_data`."""
        out_data[0][:] = in_data[0]

    def backward(self, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any) -> None:
        """Write the gradients of `in_data` into `in_grad`."""
        in_grad[0][:] = 1

    def infer_shape(self, in_shape: Any) -> Any:
        """Return the shapes of the arguments and of the outputs."""
        return in_shape, [in_shape[0]]

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def need_top_grad(self) -> bool:
        return self.need_top_grad_


class NumpyOp(PythonOp):
    """An operator whose methods get NumPy arrays."""

    def get_symbol(self, *args: Any, **kwargs: Any) -> Any:
        return symbol.Custom(*args, op_type=_registered(self, on_numpy=True), **kwargs)


class NDArrayOp(PythonOp):
    """An operator whose methods get NDArrays."""

    def get_symbol(self, *args: Any, **kwargs: Any) -> Any:
        return symbol.Custom(*args, op_type=_registered(self, on_numpy=False), **kwargs)

    def declare_backward_dependency(self, out_grad: Any, in_data: Any, out_data: Any) -> Any:
        """Return what `backward` reads. It is a hint: `backward` always gets everything."""
        return [*(out_grad if self.need_top_grad() else ()), *in_data, *out_data]


def _registered(op: PythonOp, on_numpy: bool) -> str:
    def call(method: Any, written: str, **lists: list[Any]) -> None:
        if not on_numpy:
            method(**lists)
            return
        copies = {key: [x.asnumpy() for x in arrays] for key, arrays in lists.items()}
        method(**copies)
        for target, contents in zip(lists[written], copies[written]):
            target[:] = contents

    class Adapter(CustomOp, CustomOpProp):
        def __init__(self) -> None:
            CustomOpProp.__init__(self, op.need_top_grad())

        def forward(self, is_train: bool, req: Any, aux: Any, **lists: Any) -> None:  # type: ignore[override]
            call(op.forward, "out_data", **lists)

        def backward(self, req: Any, aux: Any, **lists: Any) -> None:  # type: ignore[override]
            call(op.backward, "in_grad", **lists)

        def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> CustomOp:
            return self

    for method in ("infer_shape", "list_arguments", "list_outputs"):
        setattr(Adapter, method, staticmethod(getattr(op, method)))
    name = f"{type(op).__name__}#{next(_numbers)}"
    register(name)(Adapter)
    return name
