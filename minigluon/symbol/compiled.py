"""The traces of users' code, which runs on `sym.Symbol` and has `sym` for its `F`."""

from minigluon import ndarray, symbol
from minigluon.core.tracing import compiled


class TraceCache(compiled.TraceCache):
    symbol_type = symbol.Symbol
    namespaces = ((symbol, ndarray),)
