"""The operators behind traced control flow. Each holds its body as an attribute."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated

from minigluon.base import MXNetError, boolean, int32
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops import precision
from minigluon.ops.attributes import Reader
from minigluon.ops.registry import operator
from minigluon.ops.scope import Scope

# A body takes one value for each of its operator's arrays, or for one step of it.
Function = Callable[[Sequence[Value], Scope], list[Value]]
Body = Annotated[Function, Reader(lambda body: body, "a traced function")]


class _Effects:
    """A body as a pure function: its random key is an argument, and its updates are results.

    After those come the `Scope.runs` of the `inner` bodies.
    """

    def __init__(self, body: Function, like: Sequence[Value], outer: Scope) -> None:
        self._body, self._training, self._finite = body, outer.training, outer.finite
        inputs, trial = [ir.placeholder(*value.type) for value in like], Scope(outer.training)
        self.results = body(inputs, trial)  # For their types.
        self.draws, self.masks = trial.draws, trial.masks.flow(inputs, self.results)
        self.updated = [i for i, value in enumerate(inputs) if value in trial.updates]
        self.inner = list(trial.runs)

    def __call__(self, inputs: Sequence[Value], key: Sequence[Value]) -> list[Value]:
        scope = Scope(self._training, self._finite)
        scope.key = key[0] if key else scope.key
        results = self._body(inputs, scope)
        updates = [scope.updates[inputs[i]] for i in self.updated]
        return [*results, *updates, *(scope.runs[body] for body in self.inner)]

    def in_region(
        self, inputs: Sequence[Value], scope: Scope, guard: Value | None, recomputed: bool = False
    ) -> list[Value]:
        """Run the body as a region, with its effects on `scope` if the guard lets it run."""
        count, keys = len(inputs), scope.keys_for_steps(1, self.draws)
        operands = [*inputs, *(ir.reshape(key, (2,)) for key in keys)]
        results = ir.region(lambda xs: self(xs[:count], xs[count:]), operands, guard, recomputed)
        for position, new in zip(self.updated, results[len(self.results) :]):
            old = scope.latest(inputs[position])
            scope.update(old, new if guard is None else ir.where(guard, new, old))
        scope.runs.update(zip(self.inner, results[len(self.results) + len(self.updated) :]))
        if guard is not None:
            scope.runs[self._body] = ir.reshape(ir.cast(guard, int32), (1,))
        scope.masks.note_call(self.masks, inputs, results[: len(self.results)])
        return results[: len(self.results)]


def _scan(
    step: Function, states: Sequence[Value], data: Sequence[Value], others: Sequence[Value],
    scope: Scope, length: int | None = None,
) -> list[Value]:  # fmt: skip
    """Scan `step(slices, states, others) -> (outputs, states)`, and return the same, stacked."""
    rows = [ir.placeholder(x.shape[1:] or (1,), x.dtype) for x in data]
    effects = _Effects(step, [*rows, *states, *others], scope)
    first_other, outputs = len(data) + len(states), len(effects.results) - len(states)
    if any(position < first_other for position in effects.updated):
        raise MXNetError("the body may not write into its data or its states; return new states")
    updated = [position - first_other for position in effects.updated]

    def body(carries: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        current = dict(enumerate(others)) | dict(zip(updated, carries[len(states) :]))
        shaped = [ir.reshape(x, row.shape) for x, row in zip(slices, rows)]
        results = effects(
            [*shaped, *carries[: len(states)], *current.values()], slices[len(data) :]
        )
        end = outputs + len(carries)
        return results[outputs:end], [*results[:outputs], *results[end:]]

    length = data[0].shape[0] if length is None else length
    sequences = [*data, *scope.keys_for_steps(length, effects.draws)]
    last, stacks = ir.scan(body, [*states, *(others[i] for i in updated)], sequences, length=length)
    for position, contents in zip(updated, last[len(states) :]):
        scope.update(others[position], contents)
    for inner, runs in zip(effects.inner, stacks[outputs:]):
        scope.runs[inner] = ir.reshape(ir.reduce("sum", runs, [0]), (1,))
    results, carried = [*stacks[:outputs], *last[: len(states)]], slice(len(data), first_other)
    scope.masks.note_loop(effects.masks, [*data, *states, *others], results, carried, length)
    return results


def _truth(value: Value, what: str) -> Value:
    if value.size != 1:
        raise MXNetError(f"{what} must have one element, got {value}")
    return ir.reshape(ir.cast(value, boolean), ())


def _either(
    chosen: Value, then: Sequence[Value], otherwise: Sequence[Value], scope: Scope
) -> list[Value]:
    return [scope.masks.joined(ir.where(chosen, a, b), (a, b)) for a, b in zip(then, otherwise)]


@operator("_foreach", outputs=lambda s: len(s["body"].outputs))
def foreach(*arrays: Value, body: Body, data: int, states: int, scope: Scope) -> list[Value]:
    """The arrays are `data` sequences, `states` states, then what else the body uses."""
    others = arrays[data + states :]
    return _scan(body, arrays[data : data + states], arrays[:data], others, scope)


@operator("_while_loop", outputs=lambda s: len(s["func"].outputs))
def while_loop(
    *arrays: Value, cond: Body, func: Body, states: int, max_iterations: int, scope: Scope
) -> list[Value]:
    """Scan `max_iterations` steps, each of which is skipped once `cond` has failed."""

    def step(inputs: Sequence[Value], scope: Scope) -> list[Value]:
        running, *inputs = inputs
        (test,) = _Effects(cond, inputs, scope).in_region(inputs, scope, running)
        running = _truth(test, "the result of cond")
        inputs = [scope.latest(value) for value in inputs]
        results = _Effects(func, inputs, scope).in_region(inputs, scope, running)
        outputs, new = results[: len(results) - states], results[len(results) - states :]
        if [x.type for x in new] != [x.type for x in inputs[:states]]:
            raise MXNetError(f"func must keep the types of {inputs[:states]}, but returns {new}")
        return [*outputs, running, *_either(running, new, inputs, scope)]

    start = [ir.constant(True, boolean), *arrays[:states]]
    results = _scan(step, start, [], arrays[states:], scope, max_iterations)
    del results[-states - 1]
    return results


@operator("_cond", outputs=lambda s: len(s["then_func"].outputs))
def cond(*arrays: Value, then_func: Body, else_func: Body, scope: Scope) -> list[Value]:
    """The first array chooses. The branch that is not taken does not run, backward either."""
    chosen, *inputs = arrays
    chosen, first_draw = _truth(chosen, "pred"), scope.draws
    then = _Effects(then_func, inputs, scope).in_region(inputs, scope, chosen)
    after_then, scope.draws = scope.draws, first_draw
    otherwise = _Effects(else_func, inputs, scope).in_region(inputs, scope, ~chosen)
    scope.draws = max(scope.draws, after_then)
    for i, (a, b) in enumerate(zip(then, otherwise)):
        if scope.policy is not None and precision.mixes(a.dtype, b.dtype):
            then[i], otherwise[i] = ir.widen(a), ir.widen(b)
    if [x.type for x in then] != [x.type for x in otherwise]:
        raise MXNetError(f"the branches must return the same types, got {then} and {otherwise}")
    return _either(chosen, then, otherwise, scope)


@operator("_recomputed", outputs=lambda s: len(s["body"].outputs))
def recomputed(*arrays: Value, body: Body, scope: Scope) -> list[Value]:
    """Run the body, and again in the backward pass, which then needs only its inputs."""
    return _Effects(body, arrays, scope).in_region(arrays, scope, None, recomputed=True)
