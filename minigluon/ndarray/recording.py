"""Running a program on arrays, and putting the call on the tape."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from minigluon.backend import storage
from minigluon.base import MXNetError
from minigluon.context import Context
from minigluon.ndarray import ndarray, streams
from minigluon.ndarray.modes import modes
from minigluon.ndarray.tape import Entry, Gradients, Heads, Source, Targets, before_write, source_of
from minigluon.runtime.program import Derivative, Program


def run(
    program: Program,
    inputs: Sequence[ndarray.NDArray],
    into: Sequence[np.ndarray | None] = (),
    view: np.ndarray | None = None,
) -> list[ndarray.NDArray]:
    """Return the program's results, recorded if a gradient may flow back through them.

    With `view`, the one result is that view of the input, and nothing needs to run.
    """
    make, ctx = ndarray.NDArray, program.ctx
    data = [array._data for array in inputs]
    if program.draws:
        data.append(streams.reserve(program.draws, ctx))
    for position in program.updates:
        prepare_write(inputs[position], "a state update", inputs[position].grad is not None)
    parents = list(map(source_of, inputs)) if modes.recording else ()
    if not any(parents):
        return [make(result, ctx) for result in program.run(data, into)]

    derivative = program.derivative(tuple([p is not None and p.differentiable for p in parents]))
    kept = data.copy()
    for position in program.updates:
        kept[position] = storage.copy(data[position], ctx)
    results = derivative.forward.run(data, into) if view is None else [view]
    for position in derivative.saved:
        kept.append(results[position])
    differentiable = derivative.differentiable
    entry = _Call(parents, program.results, kept if True in differentiable else [], ctx)
    entry.derivative = derivative
    if len(differentiable) == 1:
        return [make(results[0], ctx, Source(entry, 0, differentiable[0]))]
    return [make(results[i], ctx, Source(entry, i, each)) for i, each in enumerate(differentiable)]


def prepare_write(array: ndarray.NDArray, what: str, even_recorded: bool = False) -> None:
    """Check that `array` may be written now, and keep the tape from seeing the change."""
    if not array._data.flags.writeable:
        raise MXNetError(f"{what}: this {array._type} shares memory that is read-only. Copy it.")
    source = source_of(array) if modes.recording and not even_recorded else None
    if source is not None and not source.written:
        raise write_refused(array, what)
    before_write(array._data)


def write_refused(array: ndarray.NDArray, what: str) -> MXNetError:
    return MXNetError(
        f"{what}: cannot write into a recorded {array._type} inside autograd.record(). "
        "Make a new array (y = y + 1), or write under autograd.pause()."
    )


class _Call(Entry):
    """A program's run. It keeps the inputs, then the saved values.

    All inputs are kept, needed or not, so that any derivative of any order can start from them.
    """

    __slots__ = ("derivative",)

    derivative: Derivative

    def backward(self, heads: Heads, into: Targets, create_graph: bool) -> Gradients:
        given = [head for head in heads if head is not None]
        if not given:
            return []
        make, ctx = ndarray.NDArray, self.ctx
        mask = (True,) if len(heads) == 1 else tuple([head is not None for head in heads])
        program, positions = self.derivative.backward(mask, create_graph)
        parents = [self.parents[position] for position in positions]
        if create_graph:
            kept = self.kept[: len(self.kept) - len(self.derivative.saved)]
            inputs = [make(data, ctx, source) for data, source in zip(kept, [*self.parents, None])]
            return list(zip(parents, run(program, inputs + given)))
        targets = (
            [into[parent]._data if parent in into else None for parent in parents] if into else ()
        )
        results = program.run(self.kept + [head._data for head in given], targets)
        return [(p, into[p] if p in into else make(data, ctx)) for p, data in zip(parents, results)]


def transfer(array: ndarray.NDArray, ctx: Context) -> ndarray.NDArray:
    """Return a copy of `array` on `ctx`. Its gradient travels back."""
    source = source_of(array) if modes.recording else None
    if source is not None:
        source = Source(_Transfer([source], 1, [], array._ctx), 0, source.differentiable)
    return ndarray.NDArray(storage.copy(array._data, ctx), ctx, source)


class _Transfer(Entry):
    __slots__ = ()

    def backward(self, heads: Heads, into: Targets, create_graph: bool) -> Gradients:
        return [(self.parents[0], transfer(head, self.ctx)) for head in heads if head is not None]
