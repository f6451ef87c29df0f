"""A plan of free sizes, at given sizes. Its steps stay as they are, and only numbers change."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from minigluon.compiler.fuse.plan import Kernel, LibraryCall, Operand, Plan, Repeats, Step
from minigluon.compiler.ir import Origin, Value, placeholder
from minigluon.compiler.sizes import Values, evaluator


class CallForm(NamedTuple):
    """A library call as nested tuples, which can be compared and evaluated, and hold no graph."""

    op: str
    attrs: Any
    inputs: tuple[Operand, ...]
    result: Operand

    @staticmethod
    def of(call: LibraryCall) -> CallForm:
        return CallForm(call.node.op, call.node.attrs, tuple(call.inputs), call.result)

    def call(self, origins: list[Origin]) -> LibraryCall:
        inputs = [placeholder(operand.shape, operand.dtype) for operand in self.inputs]
        node = Value(self.op, inputs, self.result.shape, self.result.dtype, self.attrs)
        return LibraryCall(node, list(self.inputs), self.result, origins)


def resizer(plan: Plan) -> Callable[[Values], Plan]:
    """Return the function that gives `plan` at any values. Those are to run, not to explain."""
    evaluate = evaluator(_numbers_of(plan))
    return lambda values: _with_numbers(plan, evaluate(values))


def _numbers_of(plan: Plan) -> Any:
    steps = [_numbers_of_step(step) for step in plan.steps]
    return plan.results, plan.temporaries, plan.arena_bytes, steps, plan.sizes, plan.saved


def _numbers_of_step(step: Step) -> Any:
    if isinstance(step, Kernel):
        return step.sizes, step.instructions, step.pointers, [x.attrs for x in step.checks]
    if isinstance(step, LibraryCall):
        return CallForm.of(step)
    return [loop._replace(body=_numbers_of(loop.body)) for loop in step.loops]


def _with_numbers(plan: Plan, numbers: Any) -> Plan:
    results, temporaries, arena_bytes, of_steps, sizes, saved = numbers
    steps = [_step_with_numbers(step, own) for step, own in zip(plan.steps, of_steps)]
    return Plan(plan.inputs, results, temporaries, arena_bytes, steps, sizes, saved=saved)


def _step_with_numbers(step: Step, numbers: Any) -> Step:
    if isinstance(step, Kernel):
        sizes, instructions, pointers, attributes = numbers
        pairs = zip(step.checks, attributes)
        checks = [Value(x.op, (), (), x.dtype, attrs, x.origin) for x, attrs in pairs]
        return dataclasses.replace(
            step, sizes=sizes, instructions=instructions, pointers=pointers, checks=checks
        )
    if isinstance(step, LibraryCall):
        return numbers.call(step.origins)
    loops = zip(step.loops, numbers)
    return Repeats([new._replace(body=_with_numbers(old.body, new.body)) for old, new in loops])
