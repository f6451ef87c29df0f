"""Showing what a block compiles to."""

from __future__ import annotations

from typing import Any

from minigluon import autograd
from minigluon.base import FLOATS, MXNetError
from minigluon.compiler.backend.compiling import access_of
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.explain.report import Report, steps_of
from minigluon.compiler.runtime.program import Program
from minigluon.core.internals import buffer_of, place_of
from minigluon.core.ndarray import NDArray
from minigluon.core.programs import ArrayProgram
from minigluon.core.tracing import free_report, retraces
from minigluon.gluon.hybrid import HybridBlock
from minigluon.symbol.compiled import TraceCache
from minigluon.symbol.functions import HybridFunction


def explain(block: HybridBlock | HybridFunction[..., Any], *inputs: Any, **kwargs: Any) -> Report:
    """Return the kernels that `block(*inputs)` runs as when hybridized, forward and backward.

    Nothing is run. The mode is the caller's: inside `autograd.record()`, the report shows a
    training step, whose forward pass also saves values. The backward pass is for the parameters
    and inputs that have a gradient attached or, if none has, for all floating inputs.

    It also takes what `hybridize(function)` returns. Gradients and updates that the function makes
    itself are steps of the forward pass. For code that runs imperatively, an error says why.

    Each step says why it is apart from those before it, and `retraces` says why the block's calls
    since `hybridize()` needed new programs. `free` has the sizes that those calls have
    made free, and their guards. In prediction, `once` has the steps that depend on parameters
    alone, and run again only after one is written. A notebook shows the report as a picture.

    >>> from minigluon import gluon, nd
    >>> block = gluon.nn.HybridLambda(lambda F, x: F.softmax(x * 2 + 1))
    >>> [step.operators for step in explain(block, nd.ones((4, 8))).forward]
    [['multiply', 'add', 'softmax']]
    """
    if not isinstance(block, HybridBlock | HybridFunction):
        raise MXNetError(
            "explain: block must be a HybridBlock or a hybridized function, "
            f"got {type(block).__name__}"
        )
    program, arrays = TraceCache().prepare(block._name, block._traced, inputs, kwargs)
    accesses = [access_of(buffer_of(array)) for array in arrays]
    wanted = tuple(source is not None and source.differentiable for source in map(place_of, arrays))
    if not any(wanted):
        wanted = tuple(buffer_of(x).dtype in FLOATS for x in arrays)
    derivative = program.derivative(wanted)
    backward, _ = derivative.backward(derivative.differentiable, create_graph=False)
    forward = derivative.forward if autograd.is_recording() else _in_every_call(program)
    calls = {node.origin for node in program.graph.nodes} - {None}
    passes = steps_of(forward, accesses), steps_of(backward, accesses)
    reasons = retraces.reasons(list(block._traces.misses))
    free = _free_sizes(block._traces, inputs, kwargs, arrays, wanted)
    setup = program.prediction and program.prediction.setup.program
    once = steps_of(setup, []) if setup else []
    return Report(block._name, len(calls), *passes, reasons, free, once)


def _in_every_call(program: ArrayProgram) -> Program:
    return program.prediction.rest if program.prediction else program


def _free_sizes(
    cache: TraceCache,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    arrays: list[NDArray],
    wanted: tuple[bool, ...],
) -> list[str]:
    """Say what is free in the block's own trace for this call, if it has one, and the guards."""
    call, lines = cache.call_of(args, kwargs), []
    for free, compiled in cache.free.serving(call):
        if isinstance(free.traced.guards.check(args, kwargs), list):
            lines = free_report.what_is_free(call, cache.free, free)
            lines += _guards_of_plans(compiled.program, list(map(buffer_of, arrays)), wanted)
            break
    return lines + free_report.what_is_pinned(call, cache.free)


def _guards_of_plans(
    program: ArrayProgram, data: list[Buffer], wanted: tuple[bool, ...]
) -> list[str]:
    if autograd.is_recording():
        derivative = program.derivative(wanted)
        backward, _ = derivative.backward(derivative.differentiable, create_graph=False)
        parts = {
            "what is saved": derivative.guards,
            "the forward plan": derivative.forward.guards_for(data),
            "the backward plan": backward.guards_for(data),
        }
    else:
        parts = {"the plan": _in_every_call(program).guards_for(data)}
    return [f"{part} holds while {x.summary()}" for part, x in parts.items() if x and x.conditions]
