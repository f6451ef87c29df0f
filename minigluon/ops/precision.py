"""Mixed precision: the policy that says in which dtype each operator takes its arrays.

`Operator.expand` asks the policy, so its casts are primitives like any other: they differentiate
and fuse, in imperative and hybridized code alike. `contrib.amp` makes the policies, by default
from the class that each operator states as `amp`:

    narrow     The 16-bit dtype. For products: they save the most, and their sums stay float32.
    float32    For results that outgrow float16's range or digits: sums, losses and positions.
    widest     float32 if its arrays differ in dtype.
    unchanged  No cast, unless the user lists the operator.
    never      No cast, since a mix of dtypes is the point, as in an optimizer's step.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any

from minigluon.base import FLOATS, DType, float32, float64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops.record import Record, Settings
from minigluon.ops.scalars import Scalar


@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """The operators that run in `target` and in float32. All others take their widest input.

    Operators go by their first names. `conditions` holds (operator, attribute, value) for calls
    that run in float32, and `excluded` the names of such calls in a trace. A policy equals only
    itself, which makes it a cheap part of a cache key.
    """

    target: DType
    narrow: frozenset[str]
    wide: frozenset[str]
    conditions: tuple[tuple[str, str, Any], ...] = ()
    excluded: frozenset[str] = frozenset()

    def for_call(self, name: str) -> Policy:
        """Return the policy for the traced call `name`."""
        return dataclasses.replace(self, target=float32) if name in self.excluded else self

    def cast(self, op: Record, arrays: dict[str, Value], attributes: Settings) -> dict[str, Value]:
        """Return the arrays of a call to `op`, each in the dtype that it is to have."""
        if op.amp == "never":
            return arrays
        real = [name for name, x in arrays.items() if _is_real_array(x)]
        names = [name for name in real if op.role(name, attributes).is_cast]
        dtypes = {arrays[name].dtype for name in names}
        if float64 in dtypes:  # Nobody has float64 by accident.
            return arrays
        if self._lists_as_wide(op) or self._meets_condition(op, attributes):
            dtype = float32
        elif op.name in self.narrow:
            dtype = self.target
        elif len(dtypes) > 1 and op.amp != "unchanged":
            dtype = float32
        else:
            return arrays
        return arrays | {name: ir.cast(arrays[name], dtype) for name in names}

    def _lists_as_wide(self, op: Record) -> bool:
        """An operator of `mx.np` runs in float32 when its classic namesake does."""
        return op.name in self.wide or (op.namesake in self.wide and op.name not in self.narrow)

    def _meets_condition(self, op: Record, attributes: Settings) -> bool:
        return any(
            name == op.name and attributes.get(attribute, op.parameters[attribute].default) == value
            for name, attribute, value in self.conditions
        )


def _is_real_array(x: Value) -> bool:
    return x.dtype in FLOATS and not isinstance(x, Scalar)


class _Current(threading.local):
    policy: Policy | None = None  # The class holds the process's; a thread may set its own.


current = _Current()


def set_for_process(policy: Policy | None) -> None:
    """Make every thread follow `policy`, or with None, cast nothing."""
    _Current.policy = policy


@contextlib.contextmanager
def following(policy: Policy | None) -> Iterator[None]:
    """Make this thread follow `policy` for a while."""
    before = dict(vars(current))
    current.policy = policy
    try:
        yield
    finally:
        del current.policy
        vars(current).update(before)


def mixes(first: DType, second: DType) -> bool:
    """Tell whether the two dtypes differ only in a way that a policy can bring about."""
    return first != second and {first, second} <= FLOATS - {float64}


def fits(result: ir.Type, out: ir.Type) -> bool:
    """Tell whether `result` may be written to `out`. Under a policy, `out` keeps its precision."""
    mixed = current.policy is not None and mixes(result.dtype, out.dtype)
    return result.shape == out.shape if mixed else result == out
