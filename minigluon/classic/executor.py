"""`mx.executor`: what `Symbol.bind` returns."""

from minigluon.symbol.executors.executor import Executor

__all__ = ["Executor"]
