"""A typed graph that is ready to run, and its derivatives. Each is built on first use."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from minigluon.base import MXNetError
from minigluon.compiler.backend import reference
from minigluon.compiler.backend.compiling import access_of
from minigluon.compiler.backend.context import Context
from minigluon.compiler.backend.devices import Buffer
from minigluon.compiler.backend.reference import quiet_context
from minigluon.compiler.debug.timing import Role, Run
from minigluon.compiler.grad import reach
from minigluon.compiler.grad.split import Flags, Split
from minigluon.compiler.ir import Graph
from minigluon.compiler.ir.host import calls_in
from minigluon.compiler.ir.resizing import resized
from minigluon.compiler.ir.simplify import simplify
from minigluon.compiler.runtime import collector, location
from minigluon.compiler.runtime.free_plans import FreePlans
from minigluon.compiler.runtime.lowering import build, is_small
from minigluon.compiler.sizes import Cases, Example, Guards, Space, in_example, is_free
from minigluon.support.cache import LeastRecentlyUsed, cached_property
from minigluon.support.config import settings

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")

_strides = operator.attrgetter("strides")
_LARGE = 1 << 24  # Elements, beside which the microseconds to read Python's stack do not count.


class Program:
    """A graph on one device.

    Its last `len(updates)` outputs are not returned, but written into the inputs at the positions
    `updates`. If it makes random `draws`, its last input is their key. An `imperative` program is
    a single operator, which runs straight on NumPy when it is small.

    If the graph has free sizes, what runs is the program `at` some sizes. All those share one
    derivative and one plan, as far as their guards allow.
    """

    backward = False  # Whether it computes gradients.
    whole = False  # Whether Ctrl-C must wait for its end, since it updates weights.
    saved = 0  # How many of its results, at the end, only its backward pass will read.
    sizes: Example | None = None  # What it is `at`.
    _simple: Graph | None = None  # The simplified graph, if that came with it.

    def __init__(
        self,
        graph: Graph,
        ctx: Context,
        updates: Sequence[int] = (),
        draws: int = 0,
        imperative: bool = False,
    ) -> None:
        self.graph, self.ctx, self.updates = ctx.device.prepare(graph), ctx, tuple(updates)
        self.draws, self.imperative = draws, imperative
        self.general_draws = draws  # A formula, if a loop of a free length draws.
        self.results = len(graph.outputs) - len(updates)
        self._start_caches()

    def _start_caches(self) -> None:
        self._executables: LeastRecentlyUsed[Run] = LeastRecentlyUsed(16)
        # Two shortcuts past that cache: the latest call's entry, which spares hashing a key, and
        # for a small operator its NumPy form, which takes any strides and so needs no key at all.
        self._latest: tuple[object, Any] = None, None
        self.when_small: Any = None  # A `reference.Executable`, whose buffers are NumPy's.
        self.derivatives: LeastRecentlyUsed[Derivative] = LeastRecentlyUsed(64)
        self._variants: LeastRecentlyUsed[tuple[Program, Any]] = LeastRecentlyUsed(16)

    def at(self, sizes: Example) -> Self:
        """Return this program of free sizes at given ones. They must pass its graph's guards."""
        if "_general" not in vars(self):
            self._general = _General(self, sizes.space)
        twin = copy.copy(self)
        del twin.graph
        vars(twin).pop("simplified", None)
        twin.sizes = sizes
        if is_free(self.general_draws):
            with sizes:
                twin.draws = in_example(self.general_draws)
        twin._start_caches()
        return twin

    @cached_property
    def graph(self) -> Graph:
        """Only a program that is `at` some sizes gets here, and few need their own graph."""
        assert self.sizes is not None
        return resized(self._general.graph, self.sizes)

    @cached_property
    def simplified(self) -> Graph:
        if self._simple is None:
            return simplify(self.graph)
        return self._simple if self.sizes is None else resized(self._simple, self.sizes)

    def run(
        self, arrays: Sequence[Buffer], into: Sequence[Buffer | None] = (), layout: object = None
    ) -> list[Buffer]:
        """Return the results for `arrays`, which have the inputs' types and any strides.

        Results are dense, and row-major but for the `saved`. `into` may supply the memory for some
        of them, which must not overlap an input. A `layout` stands for the arrays' strides:
        it must compare equal to an earlier one only if those do.
        """
        try:
            if self.when_small and settings.small_is_plain:
                if into or self.updates:
                    return self.when_small(arrays, into)
                try:  # This is that call written out, which spares a tenth of its time.
                    return quiet_context().run(self.when_small.compute, arrays)
                except MemoryError as error:
                    raise reference.out_of_memory(error) from None
            key = settings.variant, layout or [array.strides for array in arrays]
            latest, executable = self._latest
            if key != latest:
                executable = self.executable_for(arrays, None if layout else key[1])
                self._latest = key, executable
            return executable(arrays, into)
        except MXNetError as error:
            if isinstance(error, MemoryError) and not error.located:
                self._name_largest_value(error)
            location.add_to(error)
            raise

    def run_in_parts(
        self, arrays: Sequence[Buffer], into: Sequence[Buffer | None], done: Callable[[int], None]
    ) -> list[Buffer]:
        """Do as `run`. `done` gets the position of each array of `into`, once that is complete.

        A compiled plan stops for that between its usual steps. Anything else runs to its end first.
        """
        has_graphs = settings.cuda_graphs and not self.ctx.device.is_host
        is_one_piece = self.imperative or settings.locates or has_graphs
        try:
            executable: Any = None if is_one_piece else self.executable_for(arrays)
            if hasattr(executable, "in_parts"):
                return executable.in_parts(arrays, into, done)
        except MXNetError as error:
            location.add_to(error)
            raise
        results = self.run(arrays, into)
        for position, given in enumerate(into):
            if given is not None:
                done(position)
        return results

    def _name_largest_value(self, error: MXNetError) -> None:
        """A plan takes its memory before it runs, so no one operator is at work when that fails."""
        graph = self.simplified
        computed = (x for x in graph.nodes if x.kind not in ("input", "generator", "view", "call"))
        values = [value for value in (*graph.outputs, *computed) if value.origin]
        if values and not (self.imperative and self.backward):  # There the tape names the call.
            largest = max(values, key=lambda value: value.size)
            error.args = (f"{error}\n  the largest value is {largest.type}, from {largest.origin}",)

    def executable_for(self, arrays: Sequence[Buffer], strides: Any = None) -> Run:
        """Return what `run` calls for arrays with these strides, while `settings.variant` holds."""
        key = (settings.variant, *(strides or map(_strides, arrays)))
        return self._executables.get(key) or self._executables.put(key, self._build(arrays))

    def guards_for(self, arrays: Sequence[Buffer]) -> Guards | None:
        """Return at which other sizes its plan serves. Inputs past `arrays` are row-major."""
        if self.sizes is None:
            return None
        return self._general.plans.guards_for(arrays, self.sizes.values, self.whole)

    def _build(self, arrays: Sequence[Buffer]) -> Run:
        if self.sizes is not None:
            shared = self._general.plans.executable_for(arrays, self.sizes.values, self.whole)
            if shared is not None:
                return shared
        accesses = [access_of(x) for x in arrays]
        role = Role(self.imperative, self.backward, self.saved, self.whole)
        with collector.paused():
            executable = build(self.simplified, self.updates, accesses, role, self.ctx)
        is_plain = settings.small_is_plain and isinstance(executable, reference.Executable)
        if is_plain and is_small(self.simplified, self.imperative, self.ctx):
            self.when_small = executable
        return executable

    def derivative(self, wanted: tuple[bool, ...]) -> Derivative:
        """Return the programs that give the gradients of the `wanted` inputs."""
        derivative = self.derivatives.get(wanted)
        if derivative is None:
            with collector.paused():
                if self.sizes is None:
                    derivative = Derivative(self, wanted)
                else:
                    derivative = self._general.derivative(self, wanted)
            self.derivatives.put(wanted, derivative)
        return derivative

    def variant(self, rewrite: Callable[..., tuple[Graph, T]], how: Hashable) -> tuple[Program, T]:
        """Return the program of the graph that `rewrite(graph, how)` gives, and its other result.

        Like a derivative, a variant serves all the sizes that its guards allow.
        """

        def make(graph: Graph) -> tuple[Program, T]:
            rewritten, notes = rewrite(graph, how)
            program = Program(rewritten, self.ctx, imperative=self.imperative)
            program.backward = self.backward
            return program, notes

        key = rewrite, how
        if (found := self._variants.get(key)) is not None:
            return found
        if self.sizes is None:
            return self._variants.put(key, make(self.graph))
        general = self._general
        cases = general.variants.get(key) or general.variants.put(key, Cases(self.sizes.space))
        _, (program, notes) = cases.get(self.sizes.values, lambda: make(general.graph))
        return self._variants.put(key, (program.at(self.sizes), notes))


class _General:
    """What the programs of one graph share, whatever sizes they are `at`."""

    def __init__(self, program: Program, space: Space) -> None:
        graph, simple = program.graph, program._simple
        self.graph = graph
        self.plans = FreePlans(
            lambda: simple or simplify(graph),
            space,
            program.ctx,
            program.updates,
            program.saved,
            program.imperative,
        )
        self._derivatives: LeastRecentlyUsed[Cases[Derivative]] = LeastRecentlyUsed(64)
        self.variants: LeastRecentlyUsed[Cases[tuple[Program, Any]]] = LeastRecentlyUsed(16)

    def derivative(self, program: Program, wanted: tuple[bool, ...]) -> Derivative:
        assert program.sizes is not None
        known, space = self._derivatives, program.sizes.space
        cases = known.get(wanted) or known.put(wanted, Cases(space))
        guards, found = cases.get(
            program.sizes.values, lambda: Derivative(program, wanted, self.graph)
        )
        return found.at(program.sizes, guards)


_Backward = tuple[Program, list[int]]


class Derivative:
    """A forward program that also returns what to save, and backward programs to match.

    Those are of the class of `program`, so whatever ran that can run them.
    """

    guards: Guards | None = None  # If it is `at` some sizes: at which others it saves the same.

    def __init__(
        self, program: Program, wanted: tuple[bool, ...], graph: Graph | None = None
    ) -> None:
        graph, self._kind = graph or program.graph, type(program)
        self._wanted = [position for position, wants in enumerate(wanted) if wants]
        inputs = [graph.inputs[i] for i in self._wanted]
        self._split = Split(graph, inputs, program.results, settings.finite)
        self._backward: LeastRecentlyUsed[_Backward] = LeastRecentlyUsed(64)
        self._free_backward: LeastRecentlyUsed[Cases[_Backward]] = LeastRecentlyUsed(64)
        self.differentiable, self.saved = self._split.differentiable, self._split.saved
        self.holds_loss, self._graph = self._split.holds_loss, graph
        self._inputs_behind: dict[int, list[int]] = {}
        self.forward = Program(
            self._split.forward,
            program.ctx,
            program.updates,
            program.general_draws,
            program.imperative,
        )
        self.forward.backward = program.backward
        self.forward.saved = self.forward.results - program.results
        self.forward._simple = self._split.forward
        # An imperative call's graph has no line. What can fail in its backward pass is Python code,
        # or finding much memory, so only calls with those note where they were made.
        origins = [node.origin for node in graph.nodes if program.imperative and node.origin]
        self.operator = origins[-1].operator if origins else ""
        self.notes_line = bool(origins) and (
            bool(calls_in(graph.nodes))
            or any(value.size >= _LARGE for value in (*graph.inputs, *graph.outputs))
        )
        # Whether there is one result, which has a gradient, and nothing else to take care of.
        self.is_plain = self.differentiable == (True,) and not (self.holds_loss or self.notes_line)

    @cached_property
    def plain_backward(self) -> tuple[Program, list[int]]:
        """What `backward` returns for the head of the one result."""
        return self.backward((True,), create_graph=False)

    def at(self, sizes: Example, guards: Guards) -> Derivative:
        twin = copy.copy(self)
        twin.guards = guards
        twin.forward, twin._backward = self.forward.at(sizes), LeastRecentlyUsed(64)
        return twin

    def inputs_behind(self, result: int) -> list[int]:
        """Return the positions of the inputs that a backward pass reaches from one result."""
        if result not in self._inputs_behind:
            found = reach.reached([self._graph.outputs[result]])
            self._inputs_behind[result] = [
                i for i, x in enumerate(self._graph.inputs) if x in found
            ]
        return self._inputs_behind[result]

    def backward(
        self, given: Flags, create_graph: bool, reached: Flags = ()
    ) -> tuple[Program, list[int]]:
        """Return the program for the `given` heads, and the input that each result belongs to.

        It takes the inputs, then the saved values (but not with `create_graph`), then the heads.
        See `Split` for `reached`.
        """
        key = given, create_graph, reached
        if (found := self._backward.get(key)) is not None:
            return found
        if (sizes := self.forward.sizes) is None:
            return self._backward.put(key, self._new_backward(*key))
        cases = self._free_backward.get(key) or self._free_backward.put(key, Cases(sizes.space))
        _, (program, positions) = cases.get(sizes.values, lambda: self._new_backward(*key))
        return self._backward.put(key, (program.at(sizes), positions))

    def _new_backward(self, given: Flags, create_graph: bool, reached: Flags) -> _Backward:
        split, forward = self._split, self.forward
        differentiate = split.differentiable_backward if create_graph else split.backward
        with collector.paused():
            graph, served = differentiate(given, reached)
        program = self._kind(graph, forward.ctx, imperative=forward.imperative)
        program.backward = True
        if create_graph:
            _refuse_repeated_effects(split.forward, program)
        return program, [self._wanted[i] for i in served]


def _refuse_repeated_effects(forward: Graph, backward: Program) -> None:
    effects = {call for call in calls_in(forward.nodes) if call.effect}
    for call in calls_in(backward.simplified.nodes) if effects else ():
        if call in effects:
            raise MXNetError(
                f"{call.name}: create_graph=True would run its Python code a second time. "
                "Write it with operators to differentiate it twice."
            )
