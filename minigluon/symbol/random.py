"""`sym.random`: the samplers of `nd.random`, as nodes of a graph."""

from minigluon.ndarray import random as _on_arrays
from minigluon.symbol import untyped

randn = untyped.composing(_on_arrays.randn)

__all__ = ["randn"]
__all__ += untyped.add_functions(globals(), _on_arrays, "random")
