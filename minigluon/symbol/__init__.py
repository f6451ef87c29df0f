"""`mx.sym`: the `F` of a hybridized block. Its operators are those of `nd`, on symbols."""

from typing import Any

from minigluon.ndarray import contrib, namespaces, random
from minigluon.symbol.symbol import Symbol

__all__ = ["Symbol", "contrib", "random"]
__all__ += namespaces.add_functions(globals())


def __getattr__(name: str) -> Any:
    raise namespaces.missing("sym", name)
