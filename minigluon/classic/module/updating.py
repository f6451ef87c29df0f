"""From the gradients on each context to new weights on all of them."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from minigluon import ndarray as nd
from minigluon import optimizer as optimizers
from minigluon.base import MXNetValueError
from minigluon.classic.module.base_module import DEFAULT_RATE
from minigluon.classic.module.executor_group import ExecutorGroup
from minigluon.ndarray import NDArray
from minigluon.support.arguments import refuse
from minigluon.symbol.executors.bound_arrays import write


class Update:
    """An optimizer and its states. Modules that share their parameters share this too."""

    def __init__(
        self,
        group: ExecutorGroup,
        kvstore: Any,
        optimizer: Any,
        optimizer_params: Any,
        compression: Mapping[str, Any] | None,
    ) -> None:
        self.kvstore = _store(kvstore, compression)
        self.sums = kvstore is not None
        self._ranks = 1 if self.kvstore is None else self.kvstore.num_workers
        if self._ranks > 1:
            for name, arrays in zip(
                [*group.param_names, *group.aux_names], [*group.param_arrays, *group.aux_arrays]
            ):
                self.kvstore.broadcast(f"first {name}", arrays[0], list(arrays))
        self._copies = 1 if self.sums else len(group.contexts)  # That the optimizer sees.
        self._numbers = {name: number for number, name in enumerate(group.param_names)}
        self._totals: dict[str, NDArray] = {}
        names = {
            number * self._copies + copy: name
            for name, number in self._numbers.items()
            for copy in range(self._copies)
        }
        if isinstance(optimizer, str):
            scale = 1 / (group.batch_size * self._ranks)
            options = {"rescale_grad": scale, **dict(optimizer_params or {})}
            optimizer = optimizers.create(
                optimizer, sym=group.symbol, param_idx2name=names, **options
            )
        elif optimizer_params and optimizer_params is not DEFAULT_RATE:
            _check_agree(optimizer, dict(optimizer_params))
        self.updater, self.optimizer = optimizers.get_updater(optimizer), optimizer
        if optimizer.rescale_grad == 1 != group.batch_size and optimizer.idx2name != names:
            warnings.warn(
                "init_optimizer: this optimizer sums gradients over the batch. For their mean, "
                f"make it with rescale_grad=1/{group.batch_size * self._ranks}.",
                stacklevel=4,
            )
        optimizer.idx2name = optimizer.idx2name or names

    def __call__(self, group: ExecutorGroup) -> None:
        due = [
            (self._numbers.setdefault(name, len(self._numbers)), name, weights, grads)
            for name, weights, grads in zip(
                group.param_names, group.param_arrays, group.grad_arrays
            )
            if grads[0] is not None
        ]
        due.sort(key=lambda row: row[0])  # So that every bucket makes the same fused step.
        if not due:
            return
        for copy in range(self._copies):
            self.updater(
                [number * self._copies + copy for number, _, _, _ in due],
                [
                    self._total(name, grads) if self.sums else grads[copy]
                    for _, name, _, grads in due
                ],
                [weights[copy] for _, _, weights, _ in due],
            )
        if self.sums:
            for _, _, weights, _ in due:
                for other in weights[1:]:
                    write(other, weights[0])

    def _total(self, name: str, grads: list[NDArray]) -> NDArray:
        first, key = grads[0], f"gradient of {name}"  # Under the bare name, scripts expect weights.
        if len(grads) == 1 == self._ranks:
            return first
        if name not in self._totals:
            self._totals[name] = first.copy()
            if self.kvstore is not None:
                self.kvstore.init(key, first)
        if self.kvstore is None:
            write(self._totals[name], nd.add_n(*(x.as_in_context(first.context) for x in grads)))
        else:
            self.kvstore.push(key, grads)
            self.kvstore.pull(key, self._totals[name], ignore_sparse=False)
        return self._totals[name]


def _check_agree(optimizer: Any, options: Mapping[str, Any]) -> None:
    """Refuse options that an optimizer which is made already does not have."""
    has = {**getattr(optimizer, "__dict__", {}), "learning_rate": getattr(optimizer, "lr", None)}
    if differing := [name for name in options if name not in has or has[name] != options[name]]:
        raise MXNetValueError(
            f"init_optimizer: the optimizer is made already, so {differing} in optimizer_params "
            "cannot take effect. Give them to its constructor, or leave them out."
        )


def _store(kvstore: Any, compression: Mapping[str, Any] | None) -> Any:
    """Return the store that sums gradients, or None where a plain sum is the same."""
    if kvstore is None or (kvstore in ("local", "device") and not compression):
        return None
    from minigluon import kvstore as stores

    store = stores.create(kvstore) if isinstance(kvstore, str) else kvstore
    if not hasattr(store, "pushpull") or getattr(store, "_updater", None):
        refuse("init_optimizer", "kvstore", "None, a name, or a store with no optimizer", kvstore)
    if compression:
        store.set_gradient_compression(compression)
    return store if compression or store is kvstore or store.num_workers > 1 else None
