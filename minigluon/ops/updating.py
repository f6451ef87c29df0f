"""Applying one of the `update_rules`: its dtypes, and an optimizer's operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from minigluon.base import computing_dtype
from minigluon.compiler import ir
from minigluon.compiler.ir import Origin, Value
from minigluon.ops.attributes import Reader
from minigluon.ops.registry import operator
from minigluon.ops.sampling import unit_normal
from minigluon.ops.scope import Scope
from minigluon.ops.update_rules import Rule, Settings


def applied(
    rule: Rule, given: Settings, weight: Value, grad: Value, state: Sequence[Value]
) -> tuple[Value, list[Value]]:
    """Return the first result of `rule`, in the dtype of the numbers, and the new state."""
    dtype = given["rescale_grad"].dtype
    weight, *wide = (ir.cast(value, dtype) for value in (weight, *state))
    first, *new = rule(given, weight, ir.cast(grad, dtype) * given["rescale_grad"], *wide)
    return first, [ir.cast(_flushed(x), old.dtype) for x, old in zip(new, state, strict=True)]


def _flushed(state: Value) -> Value:
    """Return zero for a denormal, where a decaying mean would stick and slow every later step."""
    return ir.where(ir.apply("abs", state) < float(np.finfo(state.dtype).tiny), 0, state)


class Update(NamedTuple):
    """How an optimizer updates one weight."""

    origin: Origin
    rule: Rule
    places: Mapping[str, int]  # Where each number of the rule lies in the vector of all.
    has_master: bool  # Whether the first of the state is the weight's float32 copy.


@operator("np._update", amp="never", outputs=lambda settings: settings["num_inputs"] - 2)
def update(
    *arrays: Value, how: Annotated[Update, Reader(lambda how: how, "an Update")], scope: Scope
) -> list[Value]:
    """Take the numbers, a gradient, its weight and its state. Return the new weight and state.

    If there is a number "admitted", nothing changes where it is 0. With a number "spread", the
    rule also gets "noise", a draw of the weight's shape from the standard normal distribution.
    """
    numbers, grad, *old = arrays
    (weight, *state), dtype = old, computing_dtype(grad.dtype)
    with ir.originating(how.origin):
        given = {name: ir.cast(_entry(numbers, at), dtype) for name, at in how.places.items()}
        if "spread" in given:
            given["noise"] = unit_normal(scope, weight.shape, dtype)
        start = ir.cast(weight, dtype)
        if how.has_master:
            # Where the weight was set from outside, the copy is out of date.
            master = ir.cast(state.pop(0), dtype)
            start = ir.where(ir.apply("eq", ir.cast(master, weight.dtype), weight), master, start)
        moved, state = applied(how.rule, given, start, grad, state)
        copies = [moved, moved] if how.has_master else [moved]
        new = [ir.cast(value, target.dtype) for value, target in zip([*copies, *state], old)]
        if "admitted" not in given:
            return new
        return [ir.where(given["admitted"] > 0, value, target) for value, target in zip(new, old)]


def _entry(vector: Value, position: int) -> Value:
    return ir.reshape(ir.slices(vector, [slice(position, position + 1)]), ())
