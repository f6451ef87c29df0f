"""`KVStoreBase`: what a store offers, for stores of the user's own."""

from __future__ import annotations

import builtins
from typing import Any, ClassVar

from minigluon.support.arguments import refuse


class KVStoreBase:
    """The base of stores. A `Trainer` calls a subclass's `broadcast` and `pushpull`."""

    OPTIMIZER = "optimizer"
    kv_registry: ClassVar[dict[str, Any]] = {}

    @staticmethod
    def register(klass: Any) -> Any:
        """Let `create` make `klass` from its name, in any case. This serves as a decorator."""
        if not isinstance(klass, builtins.type):
            refuse("KVStoreBase.register", "klass", "a class", klass)
        KVStoreBase.kv_registry[klass.__name__.lower()] = klass
        return klass

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Write rank 0's `value` to `out` on every rank."""
        raise self._undefined("broadcast")

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Write the sum of `value` over contexts and ranks to `out`, or back to `value`."""
        raise self._undefined("pushpull")

    def set_optimizer(self, optimizer: Any) -> None:
        """Make the store update what it holds with the sums."""
        raise self._undefined("set_optimizer")

    def is_capable(self, capability: str) -> bool:
        """Tell whether the store has a capability. The only one is `OPTIMIZER`."""
        raise self._undefined("is_capable")

    def save_optimizer_states(self, fname: Any, dump_optimizer: bool = False) -> None:
        """Write the optimizer's states to a file."""
        raise self._undefined("save_optimizer_states")

    def load_optimizer_states(self, fname: Any) -> None:
        """Continue from `save_optimizer_states`."""
        raise self._undefined("load_optimizer_states")

    @property
    def type(self) -> str:
        """The name that the store was created with."""
        raise self._undefined("type")

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        raise self._undefined("rank")

    @property
    def num_workers(self) -> int:
        """How many processes share the store."""
        raise self._undefined("num_workers")

    def _undefined(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{self.__class__.__name__} must define {name}")
