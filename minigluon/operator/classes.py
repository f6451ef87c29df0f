"""The two classes that a user's operator derives from."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigluon.base import MXNetError


class CustomOp:
    """The computation. An instance serves one call from `forward` until its `backward`.

    Every argument but `is_train` is a list. The arrays are copies, on the call's context.
    """

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        """Write the results into `out_data`, which holds zeros, and update `aux`."""

    def backward(
        self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any
    ) -> None:
        """Write the gradients of `in_data` into `in_grad`, which holds zeros."""

    def assign(self, dst: Any, req: str, src: Any) -> None:
        """Write `src` into `dst`, or add it, or do nothing, as `req` says."""
        if req in ("write", "inplace"):
            dst[:] = src
        elif req == "add":
            dst[:] = dst + src
        elif req != "null":
            raise MXNetError(
                f"assign: req must be 'write', 'inplace', 'add' or 'null', got {req!r}"
            )


class CustomOpProp:
    """What a `CustomOp` takes and gives. The call's own keywords reach `__init__` as strings.

    `need_top_grad=False` says that `backward` does not read `out_grad`, as in a loss.
    """

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        return []

    def infer_shape(self, in_shape: Any) -> Any:
        """Return the shapes of the arguments, the outputs and the states. An unknown one is []."""
        return in_shape, (in_shape[0],) * len(self.list_outputs()), ()

    def infer_type(self, in_type: Any) -> Any:
        """Return the dtypes of the arguments, the outputs and the states."""
        first = in_type[0] if in_type else np.float32
        outputs, states = self.list_outputs(), self.list_auxiliary_states()
        return in_type, [first] * len(outputs), [first] * len(states)

    def infer_storage_type(self, in_stype: Any) -> Any:
        """Return the storage types of the arguments, the outputs and the states: all dense."""
        lists = in_stype, self.list_outputs(), self.list_auxiliary_states()
        return tuple(["default"] * len(each) for each in lists)

    def infer_storage_type_backward(
        self, ograd_stype: Any, in_stype: Any, out_stype: Any, igrad_stype: Any, aux_stype: Any
    ) -> Any:
        """Return the storage types of `backward`'s five lists of arrays: all dense."""
        lists = ograd_stype, in_stype, out_stype, igrad_stype, aux_stype
        return tuple(["default"] * len(each) for each in lists)

    def declare_backward_dependency(self, out_grad: Any, in_data: Any, out_data: Any) -> Any:
        """Return what `backward` reads. It is a hint: `backward` always gets everything."""
        return [*(out_grad if self.need_top_grad_ else ()), *in_data, *out_data]

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        """Return the `CustomOp` for arguments of these shapes and dtypes."""
        return CustomOp()
