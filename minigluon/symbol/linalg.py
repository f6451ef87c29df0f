"""`sym.linalg`: linear algebra on stacks of matrices."""

from typing import TYPE_CHECKING, Any

from minigluon.ndarray import namespaces
from minigluon.symbol import untyped

namespaces.offer(globals(), "sym.linalg", "linalg", untyped.function_on_symbols)

if TYPE_CHECKING:
    from minigluon.ndarray.hints.linalg import *  # noqa: F403

    def __getattr__(name: str) -> Any: ...
