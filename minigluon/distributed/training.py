"""Horovod's way to train: broadcast the parameters, then average the gradients."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from minigluon import autograd
from minigluon.core.tracing.active import traced_tape
from minigluon.distributed.exchanges import checked_root
from minigluon.distributed.optimizer import DistributedOptimizer, checked_factor
from minigluon.gluon import Parameter, ParameterDict, Trainer, replicas
from minigluon.kvstore import collectives
from minigluon.ndarray import NDArray
from minigluon.support import mpi
from minigluon.support.arguments import integer, refuse


class DistributedTrainer(Trainer):
    """A `Trainer` that averages over the ranks, so `step` takes one rank's batch size.

    As in Horovod, `allreduce_grads` leaves sums, and the update divides them. The gradients are
    divided by `gradient_predivide_factor` before they are summed, and the update makes up for it.
    `prefix` and `num_groups` change nothing: exchanges need no names, and buckets group them.
    """

    _predivisor = 1.0

    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Mapping[str, Any] | None = None,
        *,
        gradient_predivide_factor: float = 1.0,
        prefix: str | None = None,
        num_groups: int = 0,
    ) -> None:
        factor = checked_factor("DistributedTrainer", gradient_predivide_factor)
        integer(self, "num_groups", num_groups)
        if isinstance(optimizer, DistributedOptimizer):  # It would exchange the gradients again.
            optimizer = optimizer._optimizer
        super().__init__(params, optimizer, optimizer_params, kvstore="dist_sync")
        if mpi.join().size > 1:
            self._predivisor = factor
            self._scale *= factor / mpi.join().size

    def allreduce_grads(self) -> None:
        is_traced = traced_tape() is not None  # Then every gradient is fresh, or it gives up.
        for parameter in self._params if self._predivisor != 1 else ():
            for array in parameter._copies():
                if parameter.grad_req != "null" and (is_traced or array._fresh_grad):
                    with autograd.pause():
                        grad = parameter.grad(array.context)
                        (grad / self._predivisor).copyto(grad)
        super().allreduce_grads()


def broadcast_parameters(params: Any, root_rank: int = 0, prefix: str | None = None) -> None:
    """Give a dict of parameters or arrays the values of `root_rank`, each once it has a shape."""
    who = "broadcast_parameters"
    root = checked_root(who, root_rank)
    if not isinstance(params, Mapping | ParameterDict) or not all(
        isinstance(each, Parameter | NDArray) for each in params.values()
    ):
        refuse(who, "params", "a dict of Parameters or arrays", params)
    what = f"{prefix or ''}{who}"
    replicas.share(what, [each for each in params.values() if isinstance(each, Parameter)], root)
    names = sorted(name for name, each in params.items() if isinstance(each, NDArray))
    arrays: list[Any] = [params[name] for name in names]
    collectives.broadcast(mpi.join(), what, arrays, root, names)
