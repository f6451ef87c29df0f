"""Running a program on arrays, and putting the call on the tape."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Sequence

import numpy as np

from minigluon.base import MXNetError
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.backend.reference import quiet_context
from minigluon.compiler.ir import Origin
from minigluon.compiler.runtime import location
from minigluon.compiler.runtime.program import Derivative, Program
from minigluon.context import Context
from minigluon.core import ndarray, streams
from minigluon.core.heads import Recorded
from minigluon.core.modes import modes
from minigluon.core.programs import ArrayProgram
from minigluon.core.stored import StoredArray
from minigluon.core.tape import (
    FREED,
    Announced,
    Entry,
    Gradients,
    Heads,
    Source,
    Targets,
    before_write,
    prepare_write,
    source_of,
)
from minigluon.ops.masks import Flow
from minigluon.support.config import settings

_ONE_HEAD: tuple[bool, ...] = (True,)
_new = object.__new__
_is_writeable = operator.attrgetter("flags.writeable")


def run_operator(program: ArrayProgram, inputs: Sequence[StoredArray]) -> ndarray.NDArray:
    """Do as `run` for a program that `is_pure`, and return its result.

    Nearly every imperative call comes here. What is rare, it leaves to `run`.
    """
    data = []
    parents: list[Source | None] = []
    wanted: tuple[bool, ...] = ()
    is_recorded = False
    recording = modes.recording
    for array in inputs:
        if array._is_mask:
            return run(program, inputs)[0]
        data.append(array._data)
        if not recording:
            continue
        source = array._source
        if source is None or (source.entry is not None and source.entry.released):
            parents.append(None)
            wanted += (False,)
        else:
            parents.append(source)
            wanted += (source.differentiable,)
            is_recorded = True

    forward: Program = program
    derivative = None
    if is_recorded:
        derivative = program.derivatives.get(wanted)
        if derivative is None or not derivative.is_plain:
            return run(program, inputs)[0]
        forward = derivative.forward
    small = forward.when_small
    if small is None or not settings.small_is_plain:
        results = forward.run(data)
    else:
        try:
            results = quiet_context().run(small.compute, data)
        except MXNetError as error:
            location.add_to(error)
            raise

    # The constructors are written out too, since each call of one costs as much as NumPy's work.
    result, source = _new(ndarray.NDArray), None
    if derivative is not None:
        for position in derivative.saved:
            data.append(results[position])
        call, source = _new(PlainCall), _new(Source)
        call.program, call.derivative = program, derivative
        Entry.__init__(call, parents, 1, data, program.ctx)
        source.entry, source.index = call, 0
        source.differentiable, source.written = True, False
    result._data, result._ctx, result._source = results[0], program.ctx, source
    result._family, result._is_mask = None, False
    return result


def run(
    program: ArrayProgram,
    inputs: Sequence[StoredArray],
    into: Sequence[Buffer | None] = (),
    view: Buffer | None = None,
    follows_masks: bool = True,
) -> list[ndarray.NDArray]:
    """Return the program's results, recorded if a gradient may flow back through them.

    With `view`, the one result is that view of the input, and nothing needs to run.
    """
    ctx, recording = program.ctx, modes.recording
    parents: list[Source | None] = []
    data, wanted, recorded, has_masks = [], [], False, program.makes_masks
    for array in inputs:  # One plain loop, with `source_of` written out: a step has many inputs.
        data.append(array._data)
        if array._is_mask:
            has_masks = True
        source = array._source if recording else None
        if source is None or (source.entry is not None and source.entry.released):
            parents.append(None)
            wanted.append(False)
        else:
            parents.append(source)
            wanted.append(source.differentiable)
            recorded = True
    if has_masks and follows_masks and program.masks is not None:
        return _run_with_masks(program, program.masks, inputs, into, view)
    if program.draws:
        data.append(streams.reserve(program.draws, ctx))
    kept = _before_updates(program, inputs, data, recorded) if program.updates else data
    if not recorded:
        results = (program.prediction or program).run(data, into)
        return list(map(ndarray.NDArray, results, itertools.repeat(ctx)))

    derivative = program.derivative(tuple(wanted))
    if into:
        into = [*into, *[None] * (derivative.forward.results - len(into))]
    results = derivative.forward.run(data, into) if view is None else [view]
    for position in derivative.saved:
        kept.append(results[position])
    if True not in derivative.differentiable and not derivative.holds_loss:
        kept = []
    if program.dependencies and (heads := program.dependencies.given(tuple(map(bool, parents)))):
        return _CallWithHeads(parents, kept, program, derivative, heads).outputs(results)
    kind = PlainCall if derivative.is_plain else ProgramCall
    entry = kind(parents, program.results, kept, ctx)
    entry.program, entry.derivative = program, derivative
    if derivative.notes_line:
        entry.noted = location.here(derivative.operator)
    if derivative.is_plain:
        return [ndarray.NDArray(results[0], ctx, Source(entry, 0, True))]
    arrays = []
    for index, differentiable in enumerate(derivative.differentiable):
        arrays.append(ndarray.NDArray(results[index], ctx, Source(entry, index, differentiable)))
    return arrays


def _run_with_masks(
    program: ArrayProgram,
    masks: Flow,
    inputs: Sequence[StoredArray],
    into: Sequence[Buffer | None],
    view: Buffer | None,
) -> list[ndarray.NDArray]:
    """Do as `run`, and mark the results that come from comparisons."""
    marks = masks.of_results({at for at, array in enumerate(inputs) if array._is_mask})
    results = run(program, inputs, into, view, follows_masks=False)
    for result, is_mask in zip(results, marks):
        result._is_mask = is_mask
    return results


def _before_updates(
    program: Program, inputs: Sequence[StoredArray], data: list[Buffer], recorded: bool
) -> list[Buffer]:
    """Get the inputs that the program writes ready, and return what the tape is to keep."""
    written = list(map(data.__getitem__, program.updates))
    if not modes.recording and all(map(_is_writeable, written)):  # Then nothing can be refused.
        before_write(*written)
        return data
    kept = data.copy()
    for position in program.updates:
        prepare_write(inputs[position], "a state update", inputs[position].grad is not None)
    before_write(*written)  # As one write: see `watching`.
    if recorded:
        for position, copy in zip(program.updates, program.ctx.device.copies_of(written)):
            kept[position] = copy
    return kept


class ProgramCall(Entry):
    """A program's run. It keeps the inputs, then the saved values.

    All inputs are kept, needed or not, so that any derivative of any order can start from them.
    """

    __slots__ = ("derivative", "noted", "program", "reached")

    program: ArrayProgram
    derivative: Derivative
    noted: Origin  # Only if the derivative asks for it.
    reached: tuple[bool, ...]  # Only if it holds a loss: which results the latest walk reached.

    @property
    def holds_loss(self) -> bool:
        return self.derivative.holds_loss

    def parents_behind(self, result: int) -> Sequence[Source | None]:
        behind = self.derivative.inputs_behind(result)
        return [self.parents[at] for at in behind if at < len(self.parents)]  # A key has none.

    def origin(self) -> Origin | None:
        if self.derivative.notes_line:
            return self.noted
        return Origin(self.derivative.operator) if self.derivative.operator else None

    def results_made_from(self, index: int) -> Sequence[int]:
        dependencies = self.program.dependencies
        return dependencies.feeds[index] if dependencies else ()

    def gradient_within(self, index: int, heads: Heads) -> StoredArray | None:
        later, cut = self.results_made_from(index), self.program.cut_at(index)
        given = tuple(at in later and head is not None for at, head in enumerate(heads))
        if not self.derivative.differentiable[index] or True not in given:
            return None
        inputs = self._inputs()
        derivative = cut.derivative((False,) * len(inputs) + (True,))
        reached = given if derivative.holds_loss else ()
        program, positions = derivative.backward(given, True, reached)
        if not positions:
            return None
        taker = self.ctx.device.zeros(*cut.graph.inputs[-1].type)
        inputs.append(ndarray.NDArray(taker, self.ctx, Source(self, index, True)))
        inputs += [head for head in itertools.compress(heads, given) if head is not None]
        assert isinstance(program, ArrayProgram)
        return run(program, inputs)[0]

    def backward(self, heads: Heads, into: Targets, create_graph: bool) -> Gradients:
        reached = self.reached if self.derivative.holds_loss else ()
        if len(heads) == 1 and heads[0] is not None:
            operands, given = [*self.kept, heads[0]._data], _ONE_HEAD
        else:
            operands = self.kept + [head._data for head in heads if head is not None]
            given = tuple([head is not None for head in heads])
            if True not in given and True not in reached:
                return []
        program, positions = self.derivative.backward(given, create_graph, reached)
        if create_graph:
            return self._recorded_backward(program, positions, heads)
        parents = self._served() if self.results_differ else self.parents
        if into and not into.keys().isdisjoint(parents):
            served = list(map(parents.__getitem__, positions))
            return self._backward_into(program, served, operands, into)
        results = program.run(operands)
        found: Gradients = []
        for place, position in enumerate(positions):
            found.append((parents[position], ndarray.NDArray(results[place], self.ctx)))
        return found

    def _served(self) -> Sequence[Source | None]:
        """Return the parents, with None for any that is to get no gradient."""
        return self.parents

    def _backward_into(
        self,
        program: Program,
        parents: list[Source | None],
        operands: list[Buffer],
        into: Targets,
    ) -> Gradients:
        targets, memory = list(map(into.get, parents)), []
        for target in targets:
            if target is not None and target.stype != "default":
                grads = target._run_backward(program, operands, targets)
                if isinstance(into, Announced):
                    for each in targets:
                        into.complete(each)
                return list(zip(parents, grads))
            memory.append(target if target is None else target._data)
        if isinstance(into, Announced):
            results = program.run_in_parts(operands, memory, lambda at: into.complete(targets[at]))
        else:
            results = program.run(operands, memory)
        for place, data in enumerate(results):
            if targets[place] is None:
                targets[place] = ndarray.NDArray(data, self.ctx)
        return list(zip(parents, targets))  # type: ignore[arg-type]

    def _inputs(self) -> list[StoredArray]:
        """Return the inputs as they were recorded, with any random key."""
        kept = self.kept[: len(self.kept) - len(self.derivative.saved)]
        return [ndarray.NDArray(x, self.ctx, s) for x, s in zip(kept, [*self._served(), None])]

    def _recorded_backward(self, program: Program, positions: list[int], heads: Heads) -> Gradients:
        parents, inputs = self._served(), self._inputs()
        assert isinstance(program, ArrayProgram)
        grads = run(program, [*inputs, *(head for head in heads if head is not None)])
        return [(parents[position], grad) for position, grad in zip(positions, grads)]


class PlainCall(ProgramCall):
    """The run of a program whose derivative `is_plain`."""

    __slots__ = ()

    holds_loss, is_plain = False, True


class _CallWithHeads(ProgramCall):
    """The run of a trace whose results lie on different inputs, or on graphs of their own.

    It follows `core.heads`. A walk first visits it, which decides what `backward` serves, and
    what `release` frees.
    """

    __slots__ = ("_heads", "_runs", "_sources", "_visited", "_visited_parents")

    results_differ = True

    def __init__(
        self,
        parents: list[Source | None],
        kept: list[Buffer],
        program: ArrayProgram,
        derivative: Derivative,
        heads: Recorded,
    ) -> None:
        super().__init__(parents, len(heads.behind), kept, program.ctx)
        self.program, self.derivative, self._heads = program, derivative, heads
        self._sources: dict[int, weakref.ref[Source]] = {}  # Of the results that are not freed.
        self._runs: Buffer | None = None  # How often each branch ran, if there are any.
        self._visited: set[int] = set()
        self._visited_parents: set[int] = set()

    def outputs(self, results: list[Buffer]) -> list[ndarray.NDArray]:
        """Return the results as arrays. One with nothing recorded behind it stays off the tape."""
        if self._heads.behind_after:
            self._runs = results[self.results - 1]
        arrays = []
        for index, behind in enumerate(self._heads.behind):
            source = None
            if behind:
                source = Source(self, index, self.derivative.differentiable[index])
                self._sources[index] = weakref.ref(source)
            arrays.append(ndarray.NDArray(results[index], self.ctx, source))
        return arrays

    def visit(self, index: int, first: bool) -> Sequence[Source | None]:
        if first:
            self._visited, self._visited_parents = set(), set()
        further = [at for at in self._behind(index) if at not in self._visited_parents]
        self._visited.add(index)
        self._visited_parents.update(further)
        return [self.parents[at] for at in further]

    def _behind(self, index: int) -> list[int]:
        """Return the positions of the parents behind a result, less those of skipped branches."""
        if self._runs is None or self._heads.behind_after is None:
            return self._heads.behind[index]
        self._runs = np.asarray(self._runs)  # On a GPU this waits once, as each branch does.
        ran = tuple(map(bool, self._runs.tolist()))
        inputs = self._heads.behind_after(ran)[index]
        return [at for at in self._heads.behind[index] if inputs >> at & 1]

    def passed_by(self) -> Sequence[Source | None]:
        return [x for at, x in enumerate(self.parents) if x and at not in self._visited_parents]

    def _served(self) -> Sequence[Source | None]:
        """A loop's backward pass may give zeros for inputs that lie behind its other results."""
        return [x if at in self._visited_parents else None for at, x in enumerate(self.parents)]

    def release(self) -> None:
        for index in set().union(*(self._heads.shares_with[x] for x in self._visited)):
            if (reference := self._sources.pop(index, None)) and (source := reference()):
                source.entry = FREED
        if not any(reference() for reference in self._sources.values()):
            super().release()


def transfer(array: StoredArray, ctx: Context) -> ndarray.NDArray:
    """Return a copy of `array` on `ctx`. Its gradient travels back."""
    source = source_of(array) if modes.recording else None
    if source is not None:
        source = Source(_Transfer([source], 1, [], array._ctx), 0, source.differentiable)
    return ndarray.NDArray(ctx.device.copy_of(array._data), ctx, source, array._is_mask)


class _Transfer(Entry):
    __slots__ = ()

    def backward(self, heads: Heads, into: Targets, create_graph: bool) -> Gradients:
        return [(self.parents[0], transfer(head, self.ctx)) for head in heads if head is not None]
