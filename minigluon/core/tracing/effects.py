"""What a call does around its program, if the traced code took gradients or made an update.

A program computes arrays. A training step also has a Python side: it counts the update, asks the
schedule for a rate, and marks gradients as fresh or used. Each call of such a trace goes

    check    Are the same inputs on the tape? Does each `Effect` hold? Find each input's `.grad`.
    before   Each effect, in the order of the code, puts this call's numbers into an input.
    run      The one program.
    after    Each effect gets what the program has reported to it. The flags of `.grad` are set.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from minigluon.compiler.backend import storage
from minigluon.compiler.backend.devices import Buffer
from minigluon.core import recording, streams
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.programs import ArrayProgram
from minigluon.core.tape import Leaf, Source, before_write_to, source_of
from minigluon.core.tracing.state.guards import Mismatch

CONSTANT, RECORDED = "constant", "recorded"


class Attached(NamedTuple):
    """The standing of an array that has a `grad`."""

    accumulates: bool
    differentiable: bool
    is_sparse: bool


Standing = Attached | str


def standing_of(array: NDArray) -> Standing:
    """Return all that a trace may assume of an array's place on the tape."""
    source = source_of(array)
    if isinstance(source, Leaf):
        return Attached(source.accumulates, source.differentiable, source.is_sparse)
    return CONSTANT if source is None else RECORDED


class Supplied(NDArray):
    """An input that gets new contents for each run. Even for a GPU, they may lie on the host."""

    __slots__ = ()

    def supply(self, data: Buffer) -> None:
        self._data = data


class Effect:
    """Python's part in something that was traced. It is repeated in each call."""

    label = ""  # What a user would call the state that `holds` looks at.

    def holds(self) -> bool:
        """Tell whether the graph is still right. It must change nothing."""
        return True

    def before(self) -> None:
        """Get the program's inputs ready."""

    def undo(self) -> None:
        """Take `before` back, since the call has failed."""

    def after(self, reported: Sequence[NDArray]) -> None:
        """Finish, given the values of the symbols that it asked for."""


@dataclasses.dataclass
class TapedInputs:
    """The inputs whose places on the tape matter to a trace. Other fields hold positions in them.

    Each lies at one of `places` in a pool: the call's arrays, the `fixed` ones, and what the guards
    of Python state find.
    """

    fixed: list[NDArray] = dataclasses.field(default_factory=list)
    places: list[int] = dataclasses.field(default_factory=list)
    standings: list[Standing] = dataclasses.field(default_factory=list)  # Not of the `attached`.
    # Those whose `.grad` is an input too. Python state may also hold it, at a place in the pool.
    with_grads: list[int] = dataclasses.field(default_factory=list)
    held_grads: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    # The `fresh` and `unused` that some must have at first, and the `fresh` that some end with.
    flags_before: list[tuple[int, bool, bool]] = dataclasses.field(default_factory=list)
    fresh_after: list[tuple[int, bool]] = dataclasses.field(default_factory=list)
    # Those that the code calls `attach_grad` on, with its request and the result that is `.grad`.
    attached: list[tuple[int, str, int]] = dataclasses.field(default_factory=list)


class Repeat:
    """A run that needed no tape. A step writes the same many arrays each time, so what was found
    out about those still holds: that they lie apart, in whose memory, and with which strides.
    """

    def __init__(self, program: ArrayProgram, inputs: list[NDArray]) -> None:
        self._program = program
        self._written = [(at, inputs[at]._data) for at in program.updates]
        self._read = sorted(set(range(len(inputs))).difference(program.updates))
        self._owners = storage.owners(data for _, data in self._written)
        self._data: list[Any] = [None] * len(inputs)
        for at, data in self._written:
            self._data[at] = data
        self._layout = object()

    def serves(self, program: ArrayProgram, inputs: list[NDArray]) -> bool:
        if program is not self._program:
            return False
        for at, data in self._written:
            if inputs[at]._data is not data or inputs[at]._is_mask:
                return False
        for at in self._read:
            if inputs[at]._is_mask or storage.owner(inputs[at]._data) in self._owners:
                return False
        return True

    def run(self, inputs: list[NDArray]) -> list[NDArray]:
        """Do as `recording.run`."""
        program, data, layout = self._program, self._data.copy(), [self._layout]
        for at in self._read:
            data[at] = inputs[at]._data
            layout.append(data[at].strides)
        before_write_to(self._owners)
        if program.draws:
            data.append(streams.reserve(program.draws, program.ctx))
        return [NDArray(result, program.ctx) for result in program.run(data, (), layout)]


class Effects:
    """It extends a trace's guards, and runs its program.

    To the things that those find, it adds the taped inputs as one list, and then their gradients.
    Each effect comes with the results that it gets. If the trace `records`, some result is to be
    on the tape.
    """

    def __init__(
        self,
        inputs: TapedInputs,
        effects: list[tuple[Effect, slice]],
        records: bool,
    ) -> None:
        self._inputs, self._effects, self._records = inputs, effects, records
        # The places on the tape that passed the latest check, if they cannot change, and the grads.
        self._latest: tuple[list[Source | None] | None, list[Any]] = None, []
        self._repeat: Repeat | None = None

    def check(self, things: list[Any], arguments: list[NDArray]) -> list[Any] | Mismatch:
        """Return all the things of a call that has the arrays `arguments`, or what has changed."""
        inputs = self._inputs
        pool = arguments + inputs.fixed + things
        arrays = []
        sources: list[Any] = []
        for at in inputs.places:
            arrays.append(pool[at])
            sources.append(pool[at]._source)
        checked, grads = self._latest
        if sources != checked:
            leaves = [source for source in sources if isinstance(source, Leaf)]
            if any(map(operator.ne, map(standing_of, arrays), inputs.standings)):
                return Mismatch("which arrays have a gradient")
            if len(set(leaves)) < len(leaves):
                return Mismatch("which arrays share a gradient")
            grads = [sources[at].grad for at in inputs.with_grads]
            if len(leaves) + sources.count(None) == len(sources):
                self._latest = sources, grads
        if inputs.attached and len(set(map(id, arrays))) < len(arrays):
            return Mismatch("which arrays share a gradient")
        for at, place in inputs.held_grads:
            if pool[place] is not sources[at].grad:
                return Mismatch("which array is a gradient")
        for at, fresh, unused in inputs.flags_before:
            if (sources[at].fresh, sources[at].unused) != (fresh, unused):
                return Mismatch("which gradients are fresh")
        for effect, _ in self._effects:
            if not effect.holds():
                return Mismatch(effect.label)
        return [*things, arrays, *grads]

    def repeat_for(self, program: ArrayProgram, inputs: list[NDArray]) -> Repeat | None:
        """Return the latest run, if this call repeats it."""
        repeat = self._repeat
        return repeat if repeat is not None and repeat.serves(program, inputs) else None

    def run(
        self, program: ArrayProgram, inputs: list[NDArray], things: list[Any], repeat: Repeat | None
    ) -> list[NDArray]:
        """Return the program's results, given the `things` that `check` has found."""
        taped = self._inputs
        arrays = things[-1 - len(taped.with_grads)]
        for at, request, _ in taped.attached:
            arrays[at].attach_grad(request)
        begun: list[Effect] = []
        try:
            for effect, _ in self._effects:
                if program.sizes is None:
                    effect.before()
                else:
                    with program.sizes:  # A batch size may be free.
                        effect.before()
                begun.append(effect)
            results = self._run_anew(program, inputs) if repeat is None else repeat.run(inputs)
        except Exception:
            for effect in reversed(begun):
                effect.undo()
            raise
        for at, _, result in taped.attached:
            arrays[at]._source.grad._data[...] = results[result]._data
        for at, fresh in taped.fresh_after:
            leaf = arrays[at]._source
            leaf.fresh, leaf.unused = fresh, False
        for effect, reported in self._effects:
            effect.after(results[reported])
        return results

    def _run_anew(self, program: ArrayProgram, inputs: list[NDArray]) -> list[NDArray]:
        program.whole = bool(self._effects)
        was_recording, modes.recording = modes.recording, self._records
        try:
            results = recording.run(program, inputs)
        finally:
            modes.recording = was_recording
        if not self._records and not program.makes_masks:
            self._repeat = Repeat(program, inputs)
        return results
