"""The program of one imperative operator call. Calls that differ only in numbers share it."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from minigluon.base import DType
from minigluon.compiler import ir
from minigluon.compiler.ir import Origin, Type, Value
from minigluon.compiler.ir.value import IMPERATIVE
from minigluon.compiler.runtime import location
from minigluon.context import Context
from minigluon.core.modes import mode_key, modes
from minigluon.core.programs import ArrayProgram, OperatorCall, program_of
from minigluon.ops import scalars
from minigluon.ops.registry import Operator
from minigluon.ops.scope import Scope
from minigluon.support.cache import LeastRecentlyUsed
from minigluon.support.config import settings


class Request(NamedTuple):
    """A call without its arrays' contents."""

    op: Operator
    kinds: dict[str, Any]  # The `Type` of each input, and the number of any other operand.
    numbers: dict[str, DType]  # Those among them that were given as Python numbers.
    attributes: dict[str, Any]
    ctx: Context


class Built(NamedTuple):
    program: ArrayProgram
    single: bool  # Whether the operator returns an array rather than a list.


MOST_BYTES = 64 << 20
weigh = operator.attrgetter("program.bytes")
programs: LeastRecentlyUsed[Built] = LeastRecentlyUsed(MOST_BYTES, weigh)


def program_for(request: Request) -> Built:
    op, kinds, numbers, attributes, ctx = request
    # As text, 0.0 and -0.0 differ, and NaN equals itself.
    exact = [(n, repr(a) if isinstance(a, float) else a) for n, a in attributes.items()]
    key = (op, ctx, mode_key(), *kinds.items(), *exact, *numbers.items())
    origin = Origin(op.name)
    if settings.locates:
        origin = Origin(op.name, location.block_path(), *location.user_line(), IMPERATIVE)
        key += origin, settings.finite
    return programs.get(key) or programs.put(key, _build(request, origin))


def _build(request: Request, origin: Origin) -> Built:
    op, kinds, numbers, attributes, ctx = request
    values: dict[str, Value] = {}
    for name, kind in kinds.items():
        if name not in numbers:
            values[name] = ir.placeholder(*kind)
        elif isinstance(kind, Type):
            values[name] = scalars.placeholder(numbers[name])
        else:
            values[name] = scalars.constant(kind, numbers[name])
    inputs = [value for value in values.values() if value.op == "input"]
    rates = {name: values.pop(name) for name in op.rates if name in values and name in numbers}
    scope = Scope(modes.training, settings.finite)
    result = op.expand(values, attributes | rates, scope, origin)
    outputs = [result] if isinstance(result, Value) else result
    program = program_of(inputs, outputs, scope, ctx, True)
    program.made_from = OperatorCall(op, kinds, attributes)
    has_effects = program.draws or program.updates or program.makes_masks
    program.is_pure = isinstance(result, Value) and not has_effects
    return Built(program, isinstance(result, Value))
