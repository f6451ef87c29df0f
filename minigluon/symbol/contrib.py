"""`sym.contrib`: what `nd.contrib` offers, on symbols."""

from typing import Any

from minigluon.ndarray import contrib as _on_arrays
from minigluon.symbol import untyped

__all__ = untyped.add_functions(globals(), _on_arrays, "contrib")


def __getattr__(name: str) -> Any:
    return getattr(_on_arrays, name)
