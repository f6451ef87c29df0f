"""`nd.CachedOp`: a symbol as a compiled function of arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.base import MXNetValueError
from minigluon.context import Context, current_context
from minigluon.core import dispatch
from minigluon.core.internals import type_of
from minigluon.core.tracing.graph import Output, ordered
from minigluon.core.tracing.replay import replay
from minigluon.core.tracing.tracer import heads_of
from minigluon.symbol.compiled import TraceCache
from minigluon.symbol.symbol import Symbol


class CachedOp:
    """Takes an array for each of `sym.list_inputs()`, and can be recorded.

    `flags` are MXNet's performance hints, which are not needed.
    """

    def __init__(self, sym: Symbol, flags: Sequence[tuple[str, Any]] = ()) -> None:
        self._symbol, self._nodes, self._traces = sym, ordered(heads_of(sym)), TraceCache()
        self._inputs = [Output(node, 0) for node in self._nodes if node.op is None]

    def _results(self, *arrays: Any) -> list[Any]:
        values = replay(self._nodes, dict(zip(self._inputs, arrays)), {})
        return [values[head] for head in heads_of(self._symbol)]

    def __call__(self, *args: Any, out: Any = None, default_ctx: Context | None = None) -> Any:
        if len(args) != len(self._inputs):
            names = self._symbol.list_inputs()
            raise MXNetValueError(f"CachedOp: needs an array for each of {names}, got {len(args)}")
        with default_ctx or current_context():
            results = self._traces.run("CachedOp", self._results, args, {})
        if out is None:
            return results if len(results) > 1 else results[0]
        targets = list(out) if isinstance(out, list | tuple) else [out]
        dispatch.check_out("CachedOp", targets, [type_of(result) for result in results])
        for result, target in zip(results, targets):
            result.copyto(target)
        return out
