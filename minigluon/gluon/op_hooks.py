"""`register_op_hook`: showing a callback what each operator of a hybridized block gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minigluon.core.tracing.active import open_trace
from minigluon.core.tracing.graph import ordered
from minigluon.core.tracing.state.rebuilding import Recipes
from minigluon.core.tracing.tracer import Tracer
from minigluon.symbol.compiled import TraceCache
from minigluon.symbol.files import spellings

OpHook = Callable[[str, str, Any], object]


class WatchedTraces(TraceCache):
    """Traces whose programs also return the watched values, which go to `callback`."""

    def __init__(self, callback: OpHook, inputs_too: bool) -> None:
        super().__init__()
        self.callback, self.inputs_too = callback, inputs_too

    def __reduce__(self) -> tuple[Any, ...]:
        return WatchedTraces, (self.callback, self.inputs_too)

    def run(
        self,
        who: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        insist: bool = True,
    ) -> Any:
        def with_values(*args: Any, **kwargs: Any) -> Any:
            results = function(*args, **kwargs)
            return results, list(self._watched(results))

        results, values = super().run(who, with_values, args, kwargs, insist)
        for name, operator, array in values:
            self.callback(name, operator, array.detach())
        return results

    def _watched(self, results: Any) -> Iterator[tuple[str, str, Tracer]]:
        trace = open_trace()
        recipes = Recipes()
        recipes.describe(results)
        for node in ordered([trace.symbol_for(array)._output for array in recipes.arrays]):
            if node.op is None:
                continue
            shown = [(f"{node.name}_{key}", x) for key, x in node.inputs.items() if self.inputs_too]
            shown += [(x.name, x) for x in node.outputs if x in trace.expansion.values]
            for name, output in shown:
                yield name, spellings.mxnet_name(node.op.name), trace.symbol(output)
