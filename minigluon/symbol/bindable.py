"""The methods that run a symbol. What does the work loads on first use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from minigluon.base import MXNetError
from minigluon.context import Context, current_context
from minigluon.core.ndarray import NDArray

if TYPE_CHECKING:
    from minigluon.symbol.executors.executor import Executor

Arrays = Sequence[Any] | Mapping[str, Any]
Requests = str | Sequence[str] | Mapping[str, str]


class Binding:
    def bind(
        self: Any,
        ctx: Context,
        args: Arrays,
        args_grad: Arrays | None = None,
        grad_req: Requests = "write",
        aux_states: Arrays | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_exec: Executor | None = None,
    ) -> Executor:
        """Return an executor on the given arrays: dicts, or lists as in `list_arguments`.

        The arguments that have an array in `args_grad` get gradients, as `grad_req` says: "write",
        "add" or "null". Arrays may also lie on the contexts in `group2ctx`, but all operators run
        on `ctx`. `shared_exec` is a hint about memory, which plans do not need.
        """
        from minigluon.symbol.executors.binding import bind

        return bind(self, ctx, args, args_grad, grad_req, aux_states, group2ctx)

    def simple_bind(
        self: Any,
        ctx: Context,
        grad_req: Requests = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_arg_names: Sequence[str] | None = None,
        shared_exec: Executor | None = None,
        shared_buffer: dict[str, NDArray] | None = None,
        **kwargs: Any,
    ) -> Executor:
        """Return an executor on new arrays of zeros, whose shapes follow from those in `kwargs`.

        It shares the auxiliary states of `shared_exec`, and its arguments `shared_arg_names`.
        Other arguments reuse the memory in `shared_buffer`, to which new arrays are added.
        """
        from minigluon.symbol.executors.binding import simple_bind

        return simple_bind(
            self, ctx, kwargs, grad_req, type_dict or {}, stype_dict or {}, group2ctx,
            shared_arg_names or (), shared_exec, shared_buffer,
        )  # fmt: skip

    def gradient(self, wrt: Sequence[str]) -> NoReturn:
        """Refuse, as MXNet does."""
        raise MXNetError("gradient: gradients are not symbols. Bind the graph, and call backward.")

    def eval(self, ctx: Context | None = None, **kwargs: NDArray) -> list[NDArray]:
        """Return the outputs for the arrays `kwargs`, in prediction mode."""
        return self.bind(ctx or current_context(), kwargs, aux_states=kwargs).forward()
