"""Exchanges inside a trace. Each becomes a host call, which runs what imperative code runs.

So the other ranks cannot tell whether this one is compiled, and tracing itself sends nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Annotated, Any

from minigluon import autograd
from minigluon.base import MXNetError
from minigluon.compiler import ir
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.ir import Value
from minigluon.core.dispatch import invoke
from minigluon.core.internals import buffer_of
from minigluon.core.tracing.active import open_trace, traced_tape
from minigluon.core.tracing.effects import Effect
from minigluon.ndarray import NDArray
from minigluon.ops.attributes import Reader
from minigluon.ops.registry import operator

Function = Annotated[Callable[..., Sequence[Buffer]], Reader(lambda given: given, "a function")]


@operator("np._exchange", amp="never", outputs=itemgetter("num_inputs"))
def _exchange(*arrays: Value, function: Function, what: str) -> list[Value]:
    return ir.collective(function, arrays, [x.type for x in arrays], what, effect=True)


class _Awaited(Effect):
    """Asks for a result of an exchange, so that it runs even if nothing else here needs it."""

    label = "what other ranks get"


def exchange(what: str, function: Function, arrays: Sequence[Any]) -> list[Any]:
    """Return the symbols of an `ir.collective` whose results have the types of its `arrays`."""
    if (tape := traced_tape()) is None:
        raise MXNetError(f"{what}: a graph that is exported or bound cannot reach other ranks")
    if not arrays:
        tape.refuse(f"{what} has no arrays")
    with autograd.pause():
        results = invoke("np._exchange", *arrays, function=function, what=what)
    tape.add(_Awaited(), results[:1])
    return results


def in_place(what: str, change: Callable[[list[NDArray]], object], arrays: Sequence[Any]) -> None:
    """Trace `change(arrays)`, which exchanges dense arrays with the other ranks, in place."""
    ctx = open_trace().ctx

    def on_copies(*buffers: Buffer) -> list[Buffer]:
        copies = [NDArray(ctx.device.copy_of(buffer), ctx) for buffer in buffers]
        change(copies)
        return list(map(buffer_of, copies))

    with autograd.pause():
        for array, result in zip(arrays, exchange(what, on_copies, arrays)):
            open_trace().write(array, result, recording=False)
