"""`nd.contrib`: the operators that MXNet keeps outside its main namespace."""

from typing import TYPE_CHECKING, Any

from minigluon.ndarray import namespaces
from minigluon.ndarray.composed import boolean_mask, rand_zipfian
from minigluon.ndarray.updates import (
    adamw_update,
    mp_adamw_update,
    multi_adamw_update,
    multi_lamb_update,
    multi_mp_adamw_update,
    multi_mp_lamb_update,
)

__all__ = [
    "adamw_update",
    "boolean_mask",
    "mp_adamw_update",
    "multi_adamw_update",
    "multi_lamb_update",
    "multi_mp_adamw_update",
    "multi_mp_lamb_update",
    "rand_zipfian",
]
namespaces.offer(globals(), "nd.contrib", "contrib")

if TYPE_CHECKING:
    from minigluon.ndarray.hints.contrib import *  # noqa: F403

    def __getattr__(name: str) -> Any: ...
