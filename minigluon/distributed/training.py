"""Horovod's way to train: broadcast the parameters, then average the gradients."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from minigluon.arguments import refuse
from minigluon.backend import mpi
from minigluon.distributed.exchanges import checked_root
from minigluon.gluon import Parameter, ParameterDict, Trainer, replicas
from minigluon.kvstore import collectives
from minigluon.ndarray import NDArray


class DistributedTrainer(Trainer):
    """A `Trainer` that averages over the ranks, so `step` takes one rank's batch size.

    As in Horovod, `allreduce_grads` leaves sums, and the update divides them.
    """

    def __init__(
        self, params: Any, optimizer: Any, optimizer_params: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(params, optimizer, optimizer_params, kvstore="dist_sync")
        self._scale /= mpi.join().size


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
