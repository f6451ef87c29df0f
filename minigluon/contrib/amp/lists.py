"""Which operators run in which precision, and how users' lists become a policy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from numpy.typing import DTypeLike

from minigluon.base import HALVES, DType, MXNetError, as_dtype
from minigluon.ops import precision
from minigluon.ops.registry import OPERATORS, Operator
from minigluon.support.arguments import refuse

Names = Iterable[str]
Conditions = Iterable[tuple[str, str, Iterable[Any]]]


def list_lp16_ops(target_dtype: DTypeLike = "float16") -> list[str]:
    """Return the operators that run in `target_dtype` by default."""
    _half("list_lp16_ops", target_dtype)
    return [op.name for op in _classic_operators() if op.amp == "narrow"]


def list_fp32_ops(target_dtype: DTypeLike = "float16") -> list[str]:
    """Return the operators that run in float32 by default."""
    _half("list_fp32_ops", target_dtype)
    return [op.name for op in _classic_operators() if op.amp == "float32"]


def list_conditional_fp32_ops(
    target_dtype: DTypeLike = "float16",
) -> list[tuple[str, str, list[str]]]:
    """Return (operator, attribute, values) for the calls that run in float32 by default."""
    _half("list_conditional_fp32_ops", target_dtype)
    rules = {op.name: op.float32_if for op in _classic_operators() if op.float32_if}
    return [(name, attribute, list(values)) for name, (attribute, values) in rules.items()]


def _classic_operators() -> list[Operator]:
    table = OPERATORS.complete()
    return [op for name, op in sorted(table.items()) if name == op.name and not op.is_numpy]


def policy_from(
    who: str,
    target_dtype: DTypeLike,
    narrow: Names | None,
    wide: Names | None,
    conditions: Conditions | None,
    excluded: Names | None = None,
) -> precision.Policy:
    """Return the policy for the arguments of `who`. A given list replaces its default.

    Where a given list and the other, default one name the same operator, the given one wins.
    """
    target = _half(who, target_dtype)
    narrowed = _first_names(who, "the target dtype's operators", narrow)
    widened = _first_names(who, "fp32_ops", wide)
    if both := sorted(narrowed & widened):
        raise MXNetError(f"{who}: {both} cannot run in both {target} and float32. Choose one list.")
    return precision.Policy(
        target,
        frozenset(list_lp16_ops()) - widened if narrow is None else narrowed,
        frozenset(list_fp32_ops()) - narrowed if wide is None else widened,
        tuple(_conditions(who, list_conditional_fp32_ops() if conditions is None else conditions)),
        frozenset(_strings(who, "excluded_sym_names", excluded)),
    )


def _half(who: str, spelling: DTypeLike) -> DType:
    try:
        if (dtype := as_dtype(spelling)) in HALVES:
            return dtype
    except MXNetError:
        pass
    refuse(who, "target_dtype", "'float16' or 'bfloat16'", spelling)


def _listed(who: str, argument: str, given: object) -> list[Any]:
    if given is not None and (isinstance(given, str) or not isinstance(given, Iterable)):
        refuse(who, argument, "a list", given)
    return [] if given is None else list(given)


def _strings(who: str, argument: str, given: Names | None) -> list[str]:
    names = _listed(who, argument, given)
    if not all(isinstance(name, str) for name in names):
        refuse(who, argument, "a list of names", names)
    return names


def _first_names(who: str, argument: str, given: Names | None) -> frozenset[str]:
    return frozenset(_operator(who, argument, name).name for name in _strings(who, argument, given))


def _operator(who: str, argument: str, name: object) -> Operator:
    op = OPERATORS.get(str(name).replace("_contrib_", "contrib."))
    if op is None or op.amp == "never":
        refuse(who, f"each of {argument}", "an operator that can be cast, such as 'dot'", name)
    return op


def _conditions(who: str, given: Conditions) -> Iterator[tuple[str, str, Any]]:
    argument = "conditional_fp32_ops"
    for entry in _listed(who, argument, given):
        if not isinstance(entry, list | tuple) or len(entry) != 3:
            refuse(who, f"each of {argument}", "(operator, attribute, [values])", entry)
        op, attribute = _operator(who, argument, entry[0]), str(entry[1])
        if attribute not in op.parameters or attribute in op.arrays:
            raise MXNetError(f"{who}: {argument}: {op.name} has no attribute {attribute!r}")
        for value in _listed(who, f"the values in {argument}", entry[2]):
            yield op.name, attribute, op.read_attribute(attribute, value)
