"""Unknown sizes as free ones, and solving for those that an operator demands.

An operator that refuses its arguments has just found two sizes unequal. That is an equation:

>>> from minigluon.base import float32
>>> from minigluon.compiler import ir
>>> from minigluon.compiler.sizes import describe
>>> unknowns = Unknowns(avoiding=())
>>> with unknowns.example:
...     rows, depth = unknowns.new(), unknowns.new()
...     a, b = ir.placeholder((1, rows, 2 * depth), float32), ir.placeholder((1, 6, 5), float32)
...     demands = unknowns.demands_of(lambda: ir.matmul(a, b))
>>> [(describe(unknown), size) for unknown, size in demands]
[('n1', 3)]
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Container
from typing import Any, TypeVar

from minigluon.base import MXNetError
from minigluon.compiler.sizes import Example, Size, Space, in_example, is_free, polynomials, symbol

T = TypeVar("T")
Solution = tuple[Any, Any]  # An unknown, and a size or another unknown.


class Unknowns:
    """Use it inside its `example`, whose values are none of those that it is `avoiding`.

    They divide evenly, and are larger than any kernel, unless they are to be the `smallest`.
    """

    def __init__(self, avoiding: Container[int], smallest: bool = False) -> None:
        self.example = Example(Space(sizes=sys.maxsize), ())
        values = itertools.count(5, 2) if smallest else itertools.count(528, 48)
        self._values = (value for value in values if value not in avoiding)

    def new(self) -> Any:
        self.example.values += (next(self._values),)
        return symbol(len(self.example.values) - 1)

    def result_of(self, rule: Callable[[], T]) -> T:
        """Return the shapes that `rule` gives, in nested tuples, lists and dicts.

        Code that needs real integers, such as a user's, gives plain sizes that may follow from
        unknown ones. Those that move with the example are unknown too.
        """
        space, values = self.example.space, self.example.values
        with Example(space, values) as example:
            result = rule()
        if not example.escaped:
            return result
        with Example(space, tuple(2 * value for value in values)):
            return self._agreed(result, rule())

    def _agreed(self, first: Any, second: Any) -> Any:
        if isinstance(first, dict):
            return {key: self._agreed(first[key], second[key]) for key in first}
        if isinstance(first, tuple | list):
            items = list(map(self._agreed, first, second))
            return items if isinstance(first, list) else tuple.__new__(type(first), items)
        if type(first) is int and first != second:
            with self.example:
                return self.new()
        return first

    def demands_of(self, rule: Callable[[], object]) -> list[Solution]:
        """Return what unknowns must be for `rule` not to raise, or nothing if that is no help."""
        space, values = self.example.space, list(self.example.values)
        demands: list[Solution] = []
        for _ in range(len(values) + 1):
            with Example(space, tuple(values)) as example:
                try:
                    rule()
                except MXNetError:
                    solution = example.unequal and _solved(example.unequal[0] - example.unequal[1])
                else:
                    return demands
                if not solution:
                    break
                demands.append(solution)
                values[solution[0].operands[0]] = in_example(solution[1])
        return []

    def solve_alike(self, difference: Any) -> Solution | None:
        """Return the first unknown of a sum, and the size at which all its unknowns make it 0."""
        if not is_free(difference):
            return None
        terms, constant = polynomials.split_constant(difference.terms)
        unknowns = _unknowns_in(terms, difference.space)
        size, rest = divmod(-constant, sum(coefficient for _, coefficient in terms))
        return (unknowns[0], size) if unknowns and size > 0 and not rest else None


def _unknowns_in(terms: polynomials.Polynomial, space: Space) -> list[Any]:
    """Return the symbol of each term, or nothing unless all terms are multiples of symbols."""
    if all(len(factors) == 1 and factors[0] in space.size_serials for factors, _ in terms):
        return [space.formulas[factors[0]] for factors, _ in terms]
    return []


def _solved(difference: Any) -> Solution | None:
    """Solve `a * n + b == 0` or `a * n - a * m == 0`."""
    if type(difference) is not Size:
        return None
    space = difference.space
    terms, constant = polynomials.split_constant(space.without_common_sizes(difference.terms))
    unknowns = _unknowns_in(terms, space)
    if len(unknowns) == 2 and not constant and terms[0][1] == -terms[1][1]:
        return unknowns[1], unknowns[0]
    if len(unknowns) == 1 and constant * terms[0][1] < 0 and not constant % terms[0][1]:
        return unknowns[0], -constant // terms[0][1]
    return None
