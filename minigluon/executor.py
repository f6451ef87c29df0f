"""`mx.executor`: what `Symbol.bind` returns."""

from minigluon.symbol.executor import Executor

__all__ = ["Executor"]
