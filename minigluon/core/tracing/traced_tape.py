"""`attach_grad`, `backward`, `autograd.grad` and `.grad` inside a trace.

The operator graph serves as the tape. A backward pass walks it as `core.backward` walks the real
one, to learn which variables it reaches, and adds one node that gives all their gradients:

    with autograd.record():         v0 = multiply(x, w)
        y = (x * w).sum()           v1 = sum(v0)
    y.backward()                    v2 = _gradients(v1, w)      and `w.grad`, an input, becomes v2

The graph is right only while `w` has a gradient and `x` has none. So each call checks that, finds
`w.grad` anew, and afterwards marks it as fresh: see `effects`.

Wherever imperative code would raise an error, or would pass gradients on to what was recorded
before the call, the trace is given up. The code then runs imperatively, and does just that.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from minigluon.base import FLOATS, GRAD_REQS, Untraceable
from minigluon.core.dispatch import invoke
from minigluon.core.methods import Array
from minigluon.core.modes import modes
from minigluon.core.ndarray import NDArray
from minigluon.core.tape import Leaf
from minigluon.core.tracing.dependencies import inputs_behind, recorded_arguments
from minigluon.core.tracing.effects import (
    CONSTANT,
    RECORDED,
    Effect,
    Effects,
    Standing,
    TapedInputs,
    standing_of,
)
from minigluon.core.tracing.graph import Node, Output, place_on_tape
from minigluon.core.tracing.trace import Trace
from minigluon.core.tracing.tracer import Tracer

_GRADIENTS = "np._gradients"


@dataclasses.dataclass
class _Variable:
    """An array with a gradient. It has a `leaf` from before the call, or else got one in it."""

    accumulates: bool
    differentiable: bool
    leaf: Leaf | None = None
    grad: Tracer | None = None  # Made when it is first needed.
    fresh: bool | None = None  # None while it is as before the call.


class TracedTape:
    """The tape of one trace, whose call has the arrays `arguments`."""

    def __init__(self, trace: Trace, arguments: Sequence[NDArray]) -> None:
        self._trace, self._arguments = trace, dict(zip(trace.argument_nodes, arguments))
        self._starts_recording = not modes.recording
        self._standings: dict[Node, Standing] = {}  # Of the inputs that have mattered so far.
        self._variables: dict[Output, _Variable] = {}
        self._flags_read: dict[Node, Leaf] = {}
        self._requests: dict[Node, str] = {}  # Of the inputs that got their gradient in the call.
        self._effects: list[tuple[Effect, Sequence[Tracer]]] = []

    def refuse(self, reason: str) -> NoReturn:
        self._trace.refuse(reason)
        raise Untraceable(reason)

    def add(self, effect: Effect, reported: Sequence[Tracer] = ()) -> None:
        """Repeat `effect` in each call, and give it the values of the symbols `reported`."""
        if self._trace.in_body:
            self.refuse(f"the body of a loop, a branch or a vmap changes {effect.label}")
        self._effects.append((effect, reported))

    @property
    def effects(self) -> list[Effect]:
        return [effect for effect, _ in self._effects]

    def as_number(self, symbol: Tracer) -> Tracer:
        """Return `symbol`, which becomes a number if the code returns or keeps it as it is."""
        self._trace.numbers.add(symbol._output)
        return symbol

    # Variables

    def _place(self, array: Array) -> Output:
        self._trace.follow_pauses()
        return place_on_tape(self._trace.symbol_for(array)._output)

    def _array_of(self, node: Node) -> NDArray | None:
        """Return the array from before the call that an input stands for, if it is such a node."""
        if node in self._arguments:
            return self._arguments[node]
        array = self._trace.captured_by_node.get(node)
        return None if array is None or self._trace.is_made_here(array) else array

    def _standing(self, node: Node) -> Standing:
        """Return how a node stood before the call. From now on, the trace depends on that."""
        array = self._array_of(node)
        if array is None or node in self._requests:
            return CONSTANT
        if node not in self._standings:
            self._standings[node] = standing_of(array)
            if isinstance(leaf := array._source, Leaf):
                variable = _Variable(leaf.accumulates, leaf.differentiable, leaf)
                self._variables[Output(node, 0)] = variable
        return self._standings[node]

    def _variable_at(self, place: Output) -> _Variable | None:
        self._standing(place.node)
        return self._variables.get(place)

    def attach_grad(self, array: Array, request: str, stype: str | None) -> None:
        if request not in GRAD_REQS or request == "null" or stype not in (None, "default"):
            self.refuse(f"it calls attach_grad({request!r}, {stype!r})")
        place, symbol = self._place(array), self._trace.symbol_for(array)
        self._trace.check_not_shared(symbol)
        if self._trace.loop_depth:
            self.refuse("it calls attach_grad in the body of a loop or a branch")
        if self._array_of(place.node) is None:
            place = symbol._output = invoke("np._detach", symbol)._output
        elif place.node in self._standings or self._is_in_use(place):
            self.refuse("it calls attach_grad on an outer array that it has used already")
        else:
            self._requests[place.node] = request
        differentiable = symbol._without_sizes().dtype in FLOATS
        if not differentiable:
            self.refuse("it calls attach_grad on integers")
        zeros = self._call("zeros_like", self._trace.symbol(place), recording=False)
        self._variables[place] = _Variable(request == "add", True, None, zeros, fresh=False)

    def _is_in_use(self, place: Output) -> bool:
        arguments = (x for node in self._trace.nodes for x in recorded_arguments(node))
        return place in self._variables or place in arguments

    def grad_of(self, array: Array) -> Tracer | None:
        """Return the symbol that stands for the `.grad` of `array`."""
        place = self._place(array)
        if (variable := self._variable_at(place)) is None:
            return None
        grad = self._grad(place, variable)
        return grad.as_np_ndarray() if array._numpy else grad

    def _grad(self, place: Output, variable: _Variable) -> Tracer:
        if variable.grad is None:
            assert variable.leaf is not None
            if variable.leaf.is_sparse:
                self.refuse("it uses a sparse gradient")
            if place.node in self._arguments:  # Its sizes may be free.
                variable.grad = self._trace.symbol_like(
                    variable.leaf.grad, self._trace.symbol(place)
                )
            else:
                variable.grad = self._trace.symbol_for(variable.leaf.grad)
        return variable.grad

    def flags_of(self, array: Array) -> tuple[bool, bool]:
        """Return the `fresh` and the `unused` of an array that has a gradient: see `Leaf`."""
        place = self._place(array)
        variable = self._variable_at(place)
        if variable is None:
            return False, False
        if variable.fresh is not None:
            return variable.fresh, False
        assert variable.leaf is not None
        self._flags_read[place.node] = variable.leaf
        return variable.leaf.fresh, variable.leaf.unused

    def mark_used(self, array: Array) -> None:
        """Note that the gradient of `array` is fresh no longer."""
        self._variables[self._place(array)].fresh = False

    # Backward passes

    def backward(
        self, heads: Sequence[Array], head_grads: Sequence[Array | None], retain_graph: bool
    ) -> None:
        """Do as `autograd.backward`."""
        walk = self._walk(heads)
        if any(self._standing(root.node) is RECORDED for root in walk.roots):
            self.refuse(_LEAVES_THE_CALL)
        if walk.roots != walk.roots_behind(self._trace.expansion.scope.runs):
            self.refuse("which gradients backward writes depends on a branch")
        places = [root for root in walk.roots if root in self._variables]
        grads = self._gradients(heads, head_grads, places, create_graph=False)
        for place, new in zip(places, grads):
            variable = self._variables[place]
            grad = self._grad(place, variable)
            if variable.accumulates:
                new = self._call("add", grad, new, recording=False)
            self._trace.write(grad, new, recording=False)
            variable.fresh = True
        if not retain_graph:
            self._trace.freed.update(walk.recorded)

    def gradients(
        self,
        heads: Sequence[Array],
        head_grads: Sequence[Array | None],
        variables: Sequence[Array],
        retain_graph: bool,
        create_graph: bool,
    ) -> list[Tracer]:
        """Do as `autograd.grad`."""
        walk, places = self._walk(heads), list(map(self._place, variables))
        for position, place in enumerate(places):
            if not walk.reaches(place):
                self.refuse(f"the heads of grad were not computed from variables[{position}]")
            if place not in walk.roots:
                self._check_own_value(place)
        # What was recorded before the call may lead to any other input, and would be freed.
        earlier = [root for root in walk.roots if self._standing(root.node) is RECORDED]
        outer = [place for place in places if self._array_of(place.node) is not None]
        is_alone = len({*earlier, *outer}) == 1
        if earlier and (not retain_graph or (outer and not is_alone)):
            self.refuse(_LEAVES_THE_CALL)
        grads = self._gradients(heads, head_grads, places, create_graph)
        if not retain_graph:
            self._trace.freed.update(walk.recorded)
        return [g.as_np_ndarray() if x._numpy else g for x, g in zip(variables, grads)]

    def _check_own_value(self, place: Output) -> None:
        self._trace.symbol(place).shape  # noqa: B018 (other sizes are traced and checked anew)
        if self._trace.expansion.is_alias(place):
            self.refuse("a variable of grad is the result of an operator that changes nothing")

    def _walk(self, heads: Sequence[Array]) -> _Walk:
        if self._trace.loop_depth:
            self.refuse("it takes a gradient in the body of a loop or a branch")
        places = list(map(self._place, heads))
        nodes = _nodes_behind(places)
        if not nodes.isdisjoint(self._trace.freed):
            self.refuse("an earlier backward pass has freed a part of its graph")
        in_order = [x for x in (*self._trace.input_nodes, *self._trace.nodes) if x in nodes]
        walk = _Walk(places, in_order, [x for x in in_order if self._is_root(x)])
        if not all(map(walk.reaches, places)):
            self.refuse("it takes the gradient of an array that was not recorded")
        return walk

    def _is_root(self, node: Node) -> bool:
        return self._standing(node) is not CONSTANT or Output(node, 0) in self._variables

    def _gradients(
        self,
        heads: Sequence[Array],
        head_grads: Sequence[Array | None],
        places: Sequence[Output],
        create_graph: bool,
    ) -> list[Tracer]:
        weights = []
        for head, grad in zip(heads, head_grads):
            if grad is not None:
                if grad._type != head._type:
                    self.refuse("the gradient of a head has another type than the head")
                weights.append(grad)
        for place in places:
            if place in self._variables and not self._variables[place].differentiable:
                self.refuse("it takes the gradient of integers")
        batches = (x for examples in self._trace.open_maps for x in recorded_arguments(examples))
        if not _nodes_behind(batches).isdisjoint(place.node for place in places):
            self.refuse("the examples of a vmap were computed from a variable of a gradient in it")
        return self._call(
            _GRADIENTS,
            *heads,
            *map(self._trace.symbol, places),
            *weights,
            variables=len(places),
            weighted=[grad is not None for grad in head_grads],
            prepare=None if create_graph else self._trace.ctx.device.prepare,
            recording=create_graph,
        )

    def _call(self, name: str, *args: object, recording: bool, **attributes: object) -> Any:
        before, modes.recording = modes.recording, recording
        try:
            return invoke(name, *args, **attributes)
        finally:
            modes.recording = before

    # The end of the trace

    def finish(self, found: dict[int, int]) -> Effects | None:
        """Return what each call must do beside running the program, if there is anything.

        `found` has the positions of the things that the guards find, by id. It gains the grads'.
        """
        trace = self._trace
        has_recorded = self._starts_recording and trace.follows_pauses
        if not (has_recorded or self._standings or self._variables or self._effects):
            return None
        if trace.has_recorded_writes():
            self.refuse("it takes gradients, and writes into an outer array while recording")
        if any(
            place_on_tape(x) in self._variables and x.node.op for x in trace.outputs + trace.kept
        ):
            self.refuse("it returns or keeps an array of its own that has a gradient attached")
        records = self._detach_results()
        inputs = self._taped_inputs(found)
        position = {node: at for at, node in enumerate([*self._standings, *self._requests])}
        for node, request in self._requests.items():
            grad = self._variables[Output(node, 0)].grad
            assert grad is not None
            inputs.attached.append((position[node], request, self._report([grad]).start))
        effects = [(effect, self._report(reported)) for effect, reported in self._effects]
        return Effects(inputs, effects, records)

    def give_up(self, found: dict[int, int]) -> Effects | None:
        """Return the further guards under which the code would come to the same obstacle."""
        if not self._standings:
            return None
        self._requests = {}
        return Effects(self._taped_inputs(found), [], records=False)

    def _report(self, symbols: Sequence[Tracer]) -> slice:
        """Make `symbols` further results, and return where they are."""
        trace = self._trace
        first = len(trace.outputs) + len(trace.kept)
        trace.kept += [self._detached(symbol._output) for symbol in symbols]
        return slice(first, first + len(symbols))

    def _detached(self, output: Output) -> Output:
        return self._call("np._detach", self._trace.symbol(output), recording=False)._output

    def _detach_results(self) -> bool:
        """Take results whose graphs are freed off the tape, and tell whether others are on it."""
        trace, is_on_tape = self._trace, False
        for results in (trace.outputs, trace.kept):
            for at, result in enumerate(results):
                nodes = _nodes_behind([result])
                if not nodes.isdisjoint(trace.freed):
                    results[at] = self._detached(result)
                elif place_on_tape(result).node.op is not None:
                    inputs = [node for node in nodes if self._array_of(node) is not None]
                    is_on_tape |= any(map(self._is_root, inputs))
                else:
                    is_on_tape |= not self._starts_recording
        return is_on_tape

    def _taped_inputs(self, found: dict[int, int]) -> TapedInputs:
        inputs, nodes = TapedInputs(), [*self._standings, *self._requests]
        arrays = list(map(self._array_of, nodes))
        places = {node: at for at, node in enumerate(self._arguments)}
        for node, array in zip(nodes, arrays):
            if node not in places and id(array) not in found:
                assert array is not None
                places[node] = len(self._arguments) + len(inputs.fixed)
                inputs.fixed.append(array)
        first_found = len(self._arguments) + len(inputs.fixed)
        grads = []
        for at, (node, array) in enumerate(zip(nodes, arrays)):
            inputs.places.append(places[node] if node in places else first_found + found[id(array)])
            if node in self._standings:
                inputs.standings.append(self._standings[node])
            if node in self._flags_read:
                leaf = self._flags_read[node]
                inputs.flags_before.append((at, leaf.fresh, leaf.unused))
            variable = self._variables.get(Output(node, 0))
            if variable is not None and variable.fresh is not None:
                inputs.fresh_after.append((at, variable.fresh))
            if variable is None or variable.leaf is None or variable.grad is None:
                continue
            if id(variable.leaf.grad) in found:
                inputs.held_grads.append((at, first_found + found[id(variable.leaf.grad)]))
            else:
                inputs.with_grads.append(at)
                grads.append(variable.leaf.grad)
        for from_the_end, grad in enumerate(grads, -len(grads)):
            found[id(grad)] = from_the_end
        return inputs


_LEAVES_THE_CALL = "its gradients lead on to what was recorded before the call"


class _Walk:
    """The `nodes` behind `heads`, in order. At the `starts` among them, the tape begins."""

    def __init__(self, heads: Sequence[Output], nodes: list[Node], starts: list[Node]) -> None:
        self._heads, self._nodes = heads, dict.fromkeys(nodes)
        self._bits = {Output(node, 0): 1 << at for at, node in enumerate(starts)}
        self._behind = inputs_behind(nodes, self._bits, ())
        self.roots = self._roots_in(self._behind)
        # The calls that the tape would hold, and so would free.
        self.recorded = [x for x in _nodes_behind(heads, as_entries=True) if self._behind[x]]

    def roots_behind(self, skipped: Container[object]) -> list[Output]:
        """Return the roots that are left if the bodies `skipped` do not run."""
        return self._roots_in(inputs_behind(self._nodes, self._bits, skipped))

    def _roots_in(self, behind: Mapping[Output | Node, int]) -> list[Output]:
        reached = functools.reduce(operator.or_, (behind[head] for head in self._heads))
        return [root for root, bit in self._bits.items() if reached & bit]

    def reaches(self, place: Output) -> bool:
        """Tell whether `place` is on the tape, and on this walk."""
        return place.node in self._nodes and bool(self._behind[place])


def _nodes_behind(heads: Iterable[Output], as_entries: bool = False) -> set[Node]:
    """Return the nodes that gradients pass from `heads`.

    `as_entries` leaves out two kinds that the tape would not find: a write under `pause`, and the
    head of an earlier `grad`, whose result is computed from that head's arguments.
    """
    found: set[Node] = set()
    pending = list(heads)
    while pending:
        output = pending.pop()
        node = place_on_tape(output).node if as_entries else output.node
        if node in found:
            continue
        found.add(node)
        arguments = recorded_arguments(node)
        if as_entries and node.op is not None and node.op.name == _GRADIENTS:
            count = len(node.attributes["weighted"])
            inner = [x for head in arguments[:count] for x in recorded_arguments(head.node)]
            arguments = inner + arguments[count:]
        pending += arguments
    return found
