"""Auxiliary states that some buckets have and the default one lacks."""

from __future__ import annotations

from typing import Any

from minigluon import ndarray as nd
from minigluon.base import MXNetError
from minigluon.classic.module import parameters
from minigluon.classic.module.base_module import DEFAULT_INITIALIZER
from minigluon.classic.module.checkpoints import Given, Params
from minigluon.classic.module.executor_group import ExecutorGroup
from minigluon.initializer import InitDesc
from minigluon.ndarray import NDArray
from minigluon.symbol.executors.bound_arrays import write


class BucketStates:
    """Keeps such states, as of a `BatchNorm` for each time step, as the default bucket does others.

    Each bucket has arrays of its own for them, so the values follow from bucket to bucket.
    """

    def __init__(self) -> None:
        self.initializer: Any = DEFAULT_INITIALIZER
        self.newest: dict[str, list[NDArray]] = {}  # Where each was used last, or as it was given.

    def take(self, states: Given, shared: list[str]) -> None:
        """Keep those of `states` that are not `shared`, for buckets that may be yet to come."""
        for name, array in (states or {}).items():
            if name not in shared:
                self.newest[name] = [nd.array(array, dtype=array.dtype)]

    def hand_to(self, group: ExecutorGroup, shared: list[str]) -> None:
        """Give the newest values, or the first ones, to the bucket that runs next."""
        for name, own in zip(group.aux_names, group.aux_arrays):
            if name in shared:
                continue
            if name not in self.newest:
                first = nd.zeros(own[0].shape, dtype=own[0].dtype)
                self.initializer(InitDesc(name, group.symbol.attr_dict().get(name)), first)
                self.newest[name] = [first]
            newest = self.newest[name]
            if newest[0].shape != own[0].shape:
                raise MXNetError(
                    f"the state {name} has the shape {own[0].shape} in this bucket, but had "
                    f"{newest[0].shape}. Give different layers different names."
                )
            if newest[0] is not own[0]:
                for at, target in enumerate(own):
                    write(target, newest[at % len(newest)])
            self.newest[name] = own

    def values(self) -> Params:
        return {name: parameters.mean(copies) for name, copies in self.newest.items()}
