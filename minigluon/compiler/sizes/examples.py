"""The free numbers of one trace, and the example that answers questions about them."""

from __future__ import annotations

import dataclasses
import itertools
import math
import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from minigluon.compiler.sizes import polynomials
from minigluon.compiler.sizes.polynomials import Polynomial

if TYPE_CHECKING:
    from minigluon.compiler.sizes.formulas import Formula

Values = tuple[float, ...]  # One for each symbol of a space.


class Space:
    """Symbols, and the formulas made of them. Equal formulas are one object, with one serial.

    The first symbols are `sizes`, which are at least 2. Later ones are any integers or floats.
    """

    def __init__(self, sizes: int) -> None:
        self.sizes = sizes
        self.serials = itertools.count()
        self.formulas: dict[int, Formula] = {}  # By serial. They are the polynomials' variables.
        self.known: dict[Hashable, Any] = {}  # Formulas by structure, and results of arithmetic.
        self.size_serials: set[int] = set()

    def limits(self, terms: Polynomial) -> tuple[float, float]:
        """Return bounds that a polynomial keeps at all sizes."""
        varying, low = polynomials.split_constant(terms)
        if not varying:
            return low, low
        if not all(self.size_serials.issuperset(monomial) for monomial, _ in varying):
            return -math.inf, math.inf
        at_two = low + sum(coefficient << len(monomial) for monomial, coefficient in varying)
        if all(coefficient > 0 for _, coefficient in varying):
            return at_two, math.inf
        if all(coefficient < 0 for _, coefficient in varying):
            return -math.inf, at_two
        return -math.inf, math.inf

    def without_common_sizes(self, terms: Polynomial) -> Polynomial:
        """Divide by the sizes that are in each term. They are positive, so the sign stays."""
        for serial in terms[0][0]:
            if serial in self.size_serials:
                terms = polynomials.quotient(terms, polynomials.variable(serial)) or terms
        return terms


@dataclasses.dataclass
class Range:
    """What the guards allow for one polynomial."""

    low: float = -math.inf
    high: float = math.inf
    excluded: set[int] = dataclasses.field(default_factory=set)


class _Current(threading.local):
    def __init__(self) -> None:
        self.example: Example | None = None
        self.outer: list[Example | None] = []


current = _Current()


def current_example() -> Example | None:
    """Return the example in which this thread computes, if it has free numbers at all."""
    return current.example


class Example:
    """Values for the symbols. Inside its `with`, it answers comparisons and notes their guards.

    `locate` says where the code is, whenever something escapes.
    """

    def __init__(self, space: Space, values: Values, locate: Callable[[], str] = str) -> None:
        self.space, self.values, self.locate = space, values, locate
        self.computed: dict[int, Any] = {}  # The value of each formula so far, by its serial.
        self.answers: dict[Hashable, bool] = {}
        self.ranges: dict[Polynomial, Range] = {}
        self.facts: dict[int, object] = {}  # Other guards: a value for the formula of each serial.
        self.required: set[int] = set()  # And the formulas that must not raise an error.
        self.unequal: tuple[Any, Any] | None = None  # The latest two integers found to differ.
        self.escaped: dict[int, str] = {}  # For the symbols behind what has escaped: where.

    def __enter__(self) -> Example:
        current.outer.append(current.example)
        current.example = self
        return self

    def __exit__(self, *error: object) -> None:
        current.example = current.outer.pop()

    def note_sign(self, terms: Polynomial, relation: str) -> None:
        """Note the guard `terms <relation> 0`, as a range of as plain a polynomial as may be.

        Thousands of comparisons then leave a few guards: `256*n > 512` and `n > 1` are `n >= 3`.
        """
        varying, offset = polynomials.split_constant(self.space.without_common_sizes(terms))
        if not varying:
            return
        scale = polynomials.content(varying)
        if varying[0][1] < 0:  # So that p and -p share a range.
            scale = -scale
            relation = {"<": ">", ">=": "<="}.get(relation, relation)
        allowed = self.ranges.setdefault(polynomials.shrunk(varying, scale), Range())
        below, above = -offset // scale, -(offset // scale)  # The root, rounded each way.
        if relation == "!=":
            if below == above:
                allowed.excluded.add(below)
        elif relation == "==":
            allowed.low = allowed.high = below
        elif relation in ("<", "<="):
            allowed.high = min(allowed.high, above - 1 if relation == "<" else below)
        else:
            allowed.low = max(allowed.low, below + 1 if relation == ">" else above)
