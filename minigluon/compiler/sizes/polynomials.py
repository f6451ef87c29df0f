"""Polynomials with integer coefficients, in a normal form: equal ones are equal tuples.

A variable is a number, and a monomial lists its variables in order. So `3*a*a*b + 2`, where `a` is
variable 0 and `b` is 1, is `(((0, 0, 1), 3), ((), 2))`. The term of the highest degree leads.

>>> a, b = variable(0), variable(1)
>>> rows = add(a, constant(1))
>>> quotient(multiply(rows, b), rows) == b
True
>>> quotient(b, rows) is None
True
"""

from __future__ import annotations

import math
from collections.abc import Iterable

Monomial = tuple[int, ...]
Term = tuple[Monomial, int]
Polynomial = tuple[Term, ...]


def variable(number: int) -> Polynomial:
    return (((number,), 1),)


def constant(number: int) -> Polynomial:
    return (((), int(number)),) if number else ()


def total(terms: Iterable[Term]) -> Polynomial:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    return tuple(sorted(kept, key=lambda term: (-len(term[0]), term[0])))


def add(a: Polynomial, b: Polynomial) -> Polynomial:
    return total((*a, *b))


def subtract(a: Polynomial, b: Polynomial) -> Polynomial:
    return total((*a, *((monomial, -coefficient) for monomial, coefficient in b)))


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    return total((tuple(sorted(m + n)), c * d) for m, c in a for n, d in b)


def quotient(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """Return `a / b` by long division, or None if that leaves a remainder."""
    found: list[Term] = []
    while a:
        monomial = without(a[0][0], b[0][0])
        if monomial is None or a[0][1] % b[0][1]:
            return None
        found.append((monomial, a[0][1] // b[0][1]))
        a = subtract(a, multiply(b, (found[-1],)))
    return total(found)


def without(monomial: Monomial, part: Monomial) -> Monomial | None:
    """Return `monomial / part`, if that is a monomial."""
    rest = list(monomial)
    for number in part:
        if number not in rest:
            return None
        rest.remove(number)
    return tuple(rest)


def content(a: Polynomial) -> int:
    """Return the greatest common divisor of the coefficients."""
    return math.gcd(*(coefficient for _, coefficient in a))


def shrunk(a: Polynomial, divisor: int) -> Polynomial:
    """Return `a` with each coefficient divided, and rounded down."""
    return total((monomial, coefficient // divisor) for monomial, coefficient in a)


def split_constant(a: Polynomial) -> tuple[Polynomial, int]:
    """Return the terms that have variables, and the rest."""
    if a and not a[-1][0]:
        return a[:-1], a[-1][1]
    return a, 0
