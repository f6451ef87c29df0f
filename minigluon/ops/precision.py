"""Mixed precision: the policy that says in which dtype each operator takes its arrays.

`Operator.expand` asks the policy, so its casts are primitives like any other: they differentiate
and fuse, in imperative and hybridized code alike. `contrib.amp` makes the policies.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from minigluon.base import FLOATS, DType, float32, float64
from minigluon.compiler import ir
from minigluon.compiler.ir import Value
from minigluon.ops.scalars import Scalar

if TYPE_CHECKING:
    from minigluon.ops.registry import Operator

# Arguments that are never cast: numbers that count, arrays that lend only their shape, and state.
_KEPT_ARGUMENTS = frozenset(
    {"index", "indices", "label", "condition", "shape_like", "moving_mean", "moving_var"}
    | {"length", "sequence_length", "data_lengths", "label_lengths", "moving_avg", "index_vector"}
)
_KEPT_BY_OPERATOR = {"Embedding": "data", "reshape_like": "rhs", "broadcast_like": "rhs"}
# Operators for which a mix of dtypes is the point.
_KEPT_OPERATORS = frozenset({"amp_multicast", "multi_all_finite", "_subscript", "Custom"})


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

    def cast(
        self, op: Operator, arrays: dict[str, Value], attributes: Mapping[str, Any]
    ) -> dict[str, Value]:
        """Return the arrays of a call to `op`, each in the dtype that it is to have."""
        names = [name for name, x in arrays.items() if _is_real_array(x) and _may_cast(op, name)]
        dtypes = {arrays[name].dtype for name in names}
        if float64 in dtypes:  # Nobody has float64 by accident.
            return arrays
        if op.name in self.wide or self._meets_condition(op, attributes):
            dtype = float32
        elif op.name in self.narrow:
            dtype = self.target
        elif len(dtypes) > 1 and (not op.takes_scope or op.name in ("LeakyReLU", "RNN")):
            dtype = float32  # Other operators with a scope may write to their arguments.
        else:
            return arrays
        return arrays | {name: ir.cast(arrays[name], dtype) for name in names}

    def _meets_condition(self, op: Operator, attributes: Mapping[str, Any]) -> bool:
        return any(
            name == op.name and attributes.get(attribute, op.parameters[attribute].default) == value
            for name, attribute, value in self.conditions
        )


def governs(op: Operator) -> bool:
    """Tell whether a policy has a say over `op`. An optimizer's step keeps its dtypes."""
    return op.name not in _KEPT_OPERATORS and "_update" not in op.name


def _is_real_array(x: Value) -> bool:
    return x.dtype in FLOATS and not isinstance(x, Scalar)


def _may_cast(op: Operator, argument: str) -> bool:
    kept = argument in _KEPT_ARGUMENTS or argument == _KEPT_BY_OPERATOR.get(op.name)
    return not kept and governs(op)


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
