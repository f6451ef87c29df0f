"""`nd.linalg`: linear algebra on stacks of matrices."""

from typing import TYPE_CHECKING, Any

from minigluon.ndarray import namespaces

namespaces.offer(globals(), "nd.linalg", "linalg")

if TYPE_CHECKING:
    from minigluon.ndarray.hints.linalg import *  # noqa: F403

    def __getattr__(name: str) -> Any: ...
