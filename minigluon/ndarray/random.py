"""`nd.random`: arrays of random numbers. `mx.random.seed` fixes them."""

from typing import TYPE_CHECKING, Any

from minigluon.core import dispatch
from minigluon.ndarray import namespaces


def randn(*shape: int, **options: Any) -> Any:
    """Draw from a normal distribution, with the shape given as separate sizes."""
    return dispatch.invoke("random.normal", **({"shape": shape} if shape else {}), **options)


__all__ = ["randn"]
namespaces.offer(globals(), "nd.random", "random")

if TYPE_CHECKING:
    from minigluon.ndarray.hints.random import *  # noqa: F403

    def __getattr__(name: str) -> Any: ...
