"""The program of one imperative operator call.

Calls that differ only in the numbers among their operands share a program. Those that differ in
sizes, or in attributes that are numbers, form a *family*. Once a family on large arrays has had to
build many programs, it builds one with free sizes, and later calls only fill those in.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from minigluon.base import DType
from minigluon.compiler import ir
from minigluon.compiler.ir import Origin, Type, Value
from minigluon.compiler.ir.value import IMPERATIVE
from minigluon.compiler.runtime import location
from minigluon.compiler.runtime.lowering import SMALL
from minigluon.compiler.sizes import Example, Guards
from minigluon.compiler.sizes.patterns import History, Pattern, Slots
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
# A free program costs several fixed ones, and a model of fixed shapes has a few in each family.
MISSES_BEFORE_FREEING = 16
_MOST_FREE, _MOST_INPUTS = 4, 8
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
    return programs.get(key) or programs.put(key, _new_program(request, origin))


def _new_program(request: Request, origin: Origin) -> Built:
    types = [kind for kind in request.kinds.values() if isinstance(kind, Type)]
    is_large = any(math.prod(kind.shape) > SMALL for kind in types)
    if settings.locates or len(types) > _MOST_INPUTS or not (is_large and _plans(request.ctx)):
        return _build(request, origin)
    slots: Slots = []

    def take(number: float) -> type:
        slots.append(number)
        return type(number)

    op, kinds, numbers, attributes, ctx = _with_slots(request, take)
    key = (op, ctx, mode_key(), *kinds.items(), *attributes.items(), *numbers.items())
    sizes = sum(len(kind.shape) for kind in types)
    family = _families.get(key) or _families.put(key, _Family(History(slots, sizes)))
    return family.program_for(request, slots, origin) or _build(request, origin)


def _plans(ctx: Context) -> bool:
    return settings.backend != "reference" or not ctx.device.is_host


def _with_slots(request: Request, replace: Callable[[Any], Any]) -> Request:
    """Replace each size of a call, and then each number among its attributes."""

    def replaced(x: Any) -> Any:
        if type(x) is tuple:
            return tuple(map(replaced, x))
        return replace(x) if type(x) in (int, float) else x

    kinds = {
        name: Type(replaced(kind.shape), kind.dtype) if isinstance(kind, Type) else kind
        for name, kind in request.kinds.items()
    }
    attributes = {name: replaced(x) for name, x in request.attributes.items()}
    return request._replace(kinds=kinds, attributes=attributes)


class _Family:
    """The programs with free sizes for calls that differ only in their slots, the newest first."""

    def __init__(self, history: History) -> None:
        self._history, self._misses = history, 0
        self._free: list[tuple[Pattern, Guards, Built]] = []

    def program_for(self, request: Request, slots: Slots, origin: Origin) -> Built | None:
        """Return the program of a call, or None if that is to have one of fixed sizes."""
        if (built := self._find(request, slots)) is not None:
            return built
        self._history.note(slots)
        self._misses += 1
        if self._misses % MISSES_BEFORE_FREEING:
            return None
        self._add(request, slots, origin)
        return self._find(request, slots)

    def _find(self, request: Request, slots: Slots) -> Built | None:
        for pattern, guards, (general, single) in self._free:
            if (values := pattern.values_in(slots)) is not None and guards.hold(values):
                program = general.at(Example(pattern.space, values))
                program.made_from = OperatorCall(request.op, request.kinds, request.attributes)
                return Built(program, single)
        return None

    def _add(self, request: Request, slots: Slots, origin: Origin) -> None:
        """Build a program in which all that has changed is free, but for what escapes."""
        while pattern := self._history.pattern_for(slots):
            values = pattern.values_in(slots)
            assert values is not None
            with Example(pattern.space, values) as example:
                free = iter(pattern.free_slots())
                try:
                    built = _build(_with_slots(request, lambda _: next(free)), origin)  # noqa: B023
                except Exception:  # With nothing free, the operator raises it again, or works.
                    return
            if not example.escaped:
                self._free = [(pattern, Guards(example), built), *self._free[: _MOST_FREE - 1]]
                return
            for at, number in pattern.symbols.items():
                if number in example.escaped:
                    self._history.pinned[at] = f"{request.op.name} needs its value"


_families: LeastRecentlyUsed[_Family] = LeastRecentlyUsed(256)


def forget() -> None:
    programs.clear()
    _families.clear()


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
