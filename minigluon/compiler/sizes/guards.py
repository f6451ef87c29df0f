"""Using at other sizes what was computed on formulas: checking guards, and evaluating."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from minigluon.compiler.sizes.examples import Example, Space, Values
from minigluon.compiler.sizes.formulas import Formula, Size, behind
from minigluon.compiler.sizes.polynomials import Polynomial

T = TypeVar("T")
Name = Callable[[Any], str]

_MOST_CASES = 32
_HUGE = 1 << 33
_SIGNS = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.truediv: "/",
    operator.floordiv: "//",
    operator.mod: "%",
    operator.pow: "**",
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}


def _polynomial(terms: Polynomial, space: Space, name: Name) -> str:
    texts = []
    for monomial, coefficient in terms:
        factors = [name(space.formulas[serial]) for serial in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        texts.append(("- " if coefficient < 0 else "+ ") + "*".join(factors))
    return " ".join(texts).removeprefix("+ ")


def _expression(formula: Formula, name: Name) -> str:
    """Return a formula that is no symbol as Python, given how to `name` what it is made of."""
    if type(formula) is Size and not formula.operands:
        return _polynomial(formula.terms, formula.space, name)
    operands = map(name, formula.operands)
    if formula.function in _SIGNS:
        return f" {_SIGNS[formula.function]} ".join(operands)
    return f"{name(formula.function)}({', '.join(operands)})"


def _is_symbol(formula: Formula) -> bool:
    return formula.function is None and bool(formula.operands)


def describe(x: object) -> str:
    """Return a number or a formula for people to read. The symbols are n0, n1 and so on."""
    if not isinstance(x, Formula):
        return getattr(x, "__name__", str(x)).lstrip("_")
    return f"n{x.operands[0]}" if _is_symbol(x) else _expression(x, _as_operand)


def _as_operand(x: object) -> str:
    is_compound = isinstance(x, Formula) and not _is_symbol(x)
    if is_compound and (x.function is None or x.function in _SIGNS):  # type: ignore[attr-defined]
        return f"({describe(x)})"
    return describe(x)


class _Function:
    """A Python function of the symbols' values, with one statement for each formula.

    Walking the formulas would cost ten times as much. The text holds only numbered names.
    """

    def __init__(self, formulas: list[Formula]) -> None:
        self._scope: dict[str, Any] = {}
        self._lines = ["def evaluate(values):"]
        for formula in behind(formulas):
            if _is_symbol(formula):
                self._lines.append(f"{self.name(formula)} = values[{formula.operands[0]}]")
            else:
                self._lines.append(f"{self.name(formula)} = {_expression(formula, self.name)}")

    def name(self, x: object) -> str:
        if isinstance(x, Formula):
            return f"v{x.serial}"
        if type(x) is int:
            return f"({x})"
        if isinstance(x, list | tuple) and formulas_in(x):
            items = "".join(f"{self.name(item)}, " for item in x)
            if type(x) in (list, tuple):
                return f"[{items}]" if isinstance(x, list) else f"({items})"
            return f"{self.name(tuple.__new__)}({self.name(type(x))}, ({items}))"
        name = f"c{len(self._scope)}"
        self._scope[name] = x
        return name

    def returning(self, expression: str) -> Callable[[Values], Any]:
        source = "\n    ".join([*self._lines, f"return {expression}"])
        exec(compile(source, "<minigluon sizes>", "exec"), self._scope)
        return self._scope.pop("evaluate")


def formulas_in(nest: object) -> list[Formula]:
    """Return the formulas in nested lists and tuples."""
    if isinstance(nest, Formula):
        return [nest]
    if isinstance(nest, list | tuple):
        return [found for item in nest if type(item) is not int for found in formulas_in(item)]
    return []


def evaluator(nest: T) -> Callable[[Values], T]:
    """Return the function that gives nested lists and tuples for any values of the symbols."""
    function = _Function(formulas_in(nest))
    return function.returning(function.name(nest))


class Guards:
    """The conditions under which code goes the way that it went in an example."""

    def __init__(self, example: Example) -> None:
        self._space, self._ranges, self._facts = example.space, example.ranges, example.facts
        serials = [x for terms in self._ranges for monomial, _ in terms for x in monomial]
        serials += *self._facts, *example.required
        function = _Function([self._space.formulas[serial] for serial in serials])
        self._check = function.returning(" and ".join(self._texts(function.name)) or "True")

    def hold(self, values: Values) -> bool:
        try:
            return bool(self._check(values))
        except (ArithmeticError, ValueError):  # Such as a division by zero.
            return False

    def _texts(self, name: Name, most: float = math.inf) -> list[str]:
        texts = []
        for terms, allowed in self._ranges.items():
            subject = _polynomial(terms, self._space, name)
            low, high = self._space.limits(terms)
            if allowed.low == allowed.high:
                texts.append(f"{subject} == {allowed.low}")
                continue
            if allowed.low > low:
                texts.append(f"{subject} >= {allowed.low}")
            if allowed.high < min(high, most):
                texts.append(f"{subject} <= {allowed.high}")
            low, high = max(low, allowed.low), min(high, allowed.high)
            texts += [f"{subject} != {x}" for x in sorted(allowed.excluded) if low <= x <= high]
        for serial, value in self._facts.items():
            subject = name(self._space.formulas[serial])
            if isinstance(value, bool):
                texts.append(subject if value else f"not {subject}")
            else:
                texts.append(f"{subject} == {name(value)}")
        return texts

    @property
    def conditions(self) -> list[str]:
        """The guards as text, but for the limits that no array in memory comes near."""
        return self._texts(_as_operand, most=_HUGE)

    def __str__(self) -> str:
        return " and ".join(self.conditions)

    def summary(self) -> str:
        """Return the guards on polynomials of the symbols, and only count the others."""
        conditions = self.conditions
        plain = [text for text in conditions if "(" not in text]
        if choices := len(conditions) - len(plain):
            plain.append(f"its other choices by size ({choices}) come out the same")
        return " and ".join(plain)


class Cases(Generic[T]):
    """The results of one pass, each with the guards of the sizes that it serves."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._cases: list[tuple[Guards, T]] = []  # The newest first.

    def get(self, values: Values, run_pass: Callable[[], T]) -> tuple[Guards, T]:
        """Return the case for `values`. If there is none yet, they are the pass's next example."""
        for case in self._cases:
            if case[0].hold(values):
                return case
        with Example(self._space, values) as example:
            result = run_pass()
        case = Guards(example), result
        self._cases = [case, *self._cases[: _MOST_CASES - 1]]
        return case
