"""Numbers that are formulas in free symbols, and that code can take for `int` and `float`.

They are no subclasses of those. `range(n)` and `[0] * n` read a subclass's value without calling
any method, so the guard would be lost. Outside the example of its space, a formula is just the
value that it had when it was made.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from minigluon.compiler.sizes import polynomials
from minigluon.compiler.sizes.examples import Example, Space, current
from minigluon.compiler.sizes.polynomials import Polynomial

T = TypeVar("T")
Function = Callable[..., Any]


def _escaping(function: Any) -> Function:
    return lambda self, *others: function(fixed(self), *map(fixed, others))


class Formula:
    """`function(*operands)`, or without a function the symbol at the position `operands[0]`."""

    __slots__ = ("first", "function", "operands", "serial", "space")

    def __init__(
        self, space: Space, function: Function | None, operands: tuple[Any, ...], first: Any
    ) -> None:
        self.space, self.function, self.operands, self.first = space, function, operands, first
        self.serial = next(space.serials)
        space.formulas[self.serial] = self

    def compute(self, example: Example) -> Any:
        if self.function is None:
            return example.values[self.operands[0]]
        return self.function(*(value_in(example, operand) for operand in self.operands))

    def parts(self) -> list[Formula]:
        """Return the formulas that it is computed from."""
        return [operand for operand in self.operands if isinstance(operand, Formula)]

    def __eq__(self, other: object) -> bool:
        return self is other or decided(operator.eq, self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        return decided(bool, self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.first), (fixed(self),)

    def __copy__(self) -> Formula:
        return self

    def __deepcopy__(self, memo: object) -> Formula:
        return self

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(fixed(self), dtype)

    __hash__, __repr__, __str__, __format__ = map(_escaping, (hash, repr, str, format))


def _arithmetic(function: Function) -> tuple[Function, Function]:
    """Return the method for an operator, and the reflected one."""

    def apply(a: Any, b: Any) -> Any:
        if type(a) in _NUMBERS and type(b) in _NUMBERS:
            return function(a, b)
        if isinstance(a, _FOREIGN) and isinstance(b, _FOREIGN):
            return _PLAINLY.get(function, function)(fixed(a), fixed(b))
        return NotImplemented

    return apply, lambda self, other: apply(other, self)


def _in_integers(function: Function, on_terms: Callable[[Any, Any, Space], Any]) -> Function:
    """Return arithmetic that gives polynomials for integers. Passes repeat it, so it is cached."""

    def apply(a: Any, b: Any) -> Any:
        example = current.example
        key = function, _name(a, example), _name(b, example)
        if example is None or None in key:
            return formula(function, a, b)
        space = example.space
        if key not in space.known:
            space.known[key] = on_terms(_terms(a), _terms(b), space)
        return space.known[key]

    _PLAINLY[apply] = function
    return apply


def _required(x: Any) -> Any:
    """Return `x`, with the guard that computing it raises no error."""
    if isinstance(x, Formula) and current.example is not None:
        current.example.required.add(x.serial)
    return x


def _dividing(divide: Function) -> Function:
    def apply(a: Any, b: Any) -> Any:
        if not in_example(b):
            return _PLAINLY[apply](fixed(a), fixed(b))  # It raises.
        _required(formula(operator.floordiv, 1, b))
        return divide(a, b)

    _PLAINLY[apply] = _PLAINLY.get(divide, divide)
    return apply


def _floor_quotient(a: Polynomial, b: Polynomial, space: Space) -> Any:
    if (exact := polynomials.quotient(a, b)) is not None:
        return _size(exact, space)
    for serial in space.size_serials.intersection(b[0][0]):
        over, under = (polynomials.quotient(x, polynomials.variable(serial)) for x in (a, b))
        if over is not None and under is not None:
            return _floor_quotient(over, under, space)
    common = math.gcd(polynomials.content(a), polynomials.content(b))
    a, b = polynomials.shrunk(a, common), polynomials.shrunk(b, common)
    varying, divisor = polynomials.split_constant(b)
    if varying or divisor < 0:
        return formula(operator.floordiv, _size(a, space), _size(b, space))
    if a[0][1] < 0:  # Rounding up, as in -(-n // 16), reads better without the signs.
        turned = polynomials.subtract(polynomials.constant(divisor - 1), a)
        return -_floor_quotient(turned, b, space)
    whole = polynomials.shrunk(a, divisor)  # (2*n + 5) // 2 is n + 2, since the rest gives 0.
    rest = polynomials.subtract(a, polynomials.multiply(whole, b))
    return _size(whole, space) + formula(operator.floordiv, _size(rest, space), divisor)


def _remainder(a: Polynomial, b: Polynomial, space: Space) -> Any:
    if polynomials.quotient(a, b) is not None:
        return 0
    common = math.gcd(polynomials.content(a), polynomials.content(b))
    a, b = polynomials.shrunk(a, common), polynomials.shrunk(b, common)
    varying, divisor = polynomials.split_constant(b)
    if not varying:
        a = polynomials.total((monomial, coefficient % divisor) for monomial, coefficient in a)
    return common * formula(operator.mod, _size(a, space), _size(b, space))


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and type(exponent) is int and 0 <= exponent <= 4:
        return math.prod([base] * exponent)
    if in_example(base) > 0 and (isinstance(base, float) or isinstance(exponent, float)):
        _required(formula(math.log, base))  # A negative base would give a complex number.
        return formula(operator.pow, base, exponent)
    return fixed(base) ** fixed(exponent)  # The result's type depends on their values.


_PLAINLY: dict[Function, Function] = {_power: operator.pow}
_add = _in_integers(operator.add, lambda a, b, space: _size(polynomials.add(a, b), space))
_subtract = _in_integers(operator.sub, lambda a, b, space: _size(polynomials.subtract(a, b), space))
_multiply = _in_integers(operator.mul, lambda a, b, space: _size(polynomials.multiply(a, b), space))
_floor_divide = _dividing(_in_integers(operator.floordiv, _floor_quotient))
_modulo = _dividing(_in_integers(operator.mod, _remainder))
_divide = _dividing(lambda a, b: formula(operator.truediv, a, b))
_PLAINLY[_divide] = operator.truediv


def _comparison(function: Function) -> Function:
    def compare(a: Number, b: Any) -> Any:
        example = current.example
        key = function, _name(a, example), _name(b, example)
        if example is not None and None not in key:
            if key not in example.answers:
                example.answers[key] = _compare_integers(function, a, b, example)
            answer = example.answers[key]
            if function is (operator.ne if answer else operator.eq):
                example.unequal = a, b
            return answer
        if type(b) in _NUMBERS:
            return decided(function, a, b)
        return function(fixed(a), b) if isinstance(b, _FOREIGN) else NotImplemented

    return compare


def _compare_integers(function: Function, a: Any, b: Any, example: Example) -> bool:
    if function in (operator.gt, operator.le):
        a, b = b, a
    difference = polynomials.subtract(_terms(a), _terms(b))
    gap = value_in(example, a) - value_in(example, b)
    if function in (operator.eq, operator.ne):
        if difference:
            example.note_sign(difference, "!=" if gap else "==")
        return bool(function(gap, 0))
    if difference:
        example.note_sign(difference, "<" if gap < 0 else ">=")
    return bool(gap < 0 if function in (operator.lt, operator.gt) else gap >= 0)


class Number(Formula):
    """A free float, or as the subclass `Size` an integer. `isinstance` takes it for one."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.first)

    def __getattr__(self, name: str) -> Any:
        getattr(self.first, name)  # Asking for what a number lacks, such as a shape, fixes nothing.
        return getattr(fixed(self), name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(fixed, inputs), **options)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return formula(abs, self)

    __add__, __radd__ = _arithmetic(_add)
    __sub__, __rsub__ = _arithmetic(_subtract)
    __mul__, __rmul__ = _arithmetic(_multiply)
    __truediv__, __rtruediv__ = _arithmetic(_divide)
    __floordiv__, __rfloordiv__ = _arithmetic(_floor_divide)
    __mod__, __rmod__ = _arithmetic(_modulo)
    __pow__, __rpow__ = _arithmetic(_power)
    __divmod__, __rdivmod__ = _arithmetic(lambda a, b: (a // b, a % b))
    __lt__, __le__, __gt__ = map(_comparison, (operator.lt, operator.le, operator.gt))
    __ge__, __eq__, __ne__ = map(_comparison, (operator.ge, operator.eq, operator.ne))
    __int__, __float__, __round__, __hash__ = map(_escaping, (int, float, round, hash))

    def _rounded(self, function: Function) -> Any:
        if isinstance(self, int):
            return self
        return formula(function, self) if abs(self) < math.inf else function(fixed(self))

    def __floor__(self) -> Any:
        return self._rounded(math.floor)

    def __ceil__(self) -> Any:
        return self._rounded(math.ceil)

    def __trunc__(self) -> Any:
        return self._rounded(math.trunc)


def _bitwise(function: Function) -> tuple[Function, Function]:
    return _arithmetic(lambda a, b: function(fixed(a), fixed(b)))


class Size(Number):
    """A free integer. Its `terms` are a polynomial whose variables are the serials of formulas.

    Each variable is a symbol, or an integer that is no polynomial, such as `n // 2`.
    """

    __slots__ = ("terms",)
    terms: Polynomial

    def compute(self, example: Example) -> Any:
        if self.operands:
            return super().compute(example)
        return _total(self.terms, example)

    def parts(self) -> list[Formula]:
        if self.operands:
            return super().parts()
        return [self.space.formulas[serial] for monomial, _ in self.terms for serial in monomial]

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    __index__, __invert__, __hash__ = map(_escaping, (operator.index, operator.invert, hash))
    __and__, __rand__ = _bitwise(operator.and_)
    __or__, __ror__ = _bitwise(operator.or_)
    __xor__, __rxor__ = _bitwise(operator.xor)
    __lshift__, __rlshift__ = _bitwise(operator.lshift)
    __rshift__, __rrshift__ = _bitwise(operator.rshift)


_NUMBERS = frozenset({int, bool, Size, float, Number})
_FOREIGN = (numbers.Number, np.generic, np.ndarray)  # Beside these, a formula escapes.


def _name(number: Any, example: Example | None) -> Hashable:
    """Return a key for an integer, plain or of the example's space, and None for anything else."""
    kind = type(number)
    if kind is Size:
        return (number.serial,) if example is not None and number.space is example.space else None
    return number if kind is int or kind is bool else None


def _terms(number: Any) -> Polynomial:
    return number.terms if type(number) is Size else polynomials.constant(number)


def _total(terms: Polynomial, example: Example) -> int:
    formulas = example.space.formulas
    return sum(
        coefficient * math.prod(value_in(example, formulas[serial]) for serial in monomial)
        for monomial, coefficient in terms
    )


def _size(terms: Polynomial, space: Space) -> Any:
    varying, constant = polynomials.split_constant(terms)
    if not varying:
        return constant
    if terms not in space.known:
        assert current.example is not None
        size = Size(space, None, (), _total(terms, current.example))
        size.terms = terms
        space.known.setdefault(terms, size)
    return space.known[terms]


def _new(space: Space, function: Function | None, operands: tuple[Any, ...], first: Any) -> Formula:
    if type(first) is not int:
        return (Number if type(first) is float else Formula)(space, function, operands, first)
    size = Size(space, function, operands, first)
    size.terms = polynomials.variable(size.serial)
    space.known[size.terms] = size
    return size


def _live(x: Any, example: Example | None) -> Any:
    """Return a formula of another space as the plain value that it stands for."""
    if isinstance(x, Formula) and (example is None or x.space is not example.space):
        return x.first
    return x


def live(x: T) -> T:
    """Return `x`, unless it is left over from another trace: then its plain value."""
    return _live(x, current.example)


def symbol(position: int) -> Any:
    """Return the symbol for one of the current example's values."""
    assert current.example is not None
    space, value = current.example.space, current.example.values[position]
    key = position, type(value).__name__
    if key not in space.known:
        made = space.known.setdefault(key, _new(space, None, (position,), value))
        if position < space.sizes:
            space.size_serials.add(made.serial)
    return space.known[key]


def formula(function: Callable[..., T], *operands: Any) -> T:
    """Return `function(*operands)`: if any of them is free, as a formula, which needs no guard.

    The function must be pure, and give one type of result.
    """
    for operand in operands:
        if isinstance(operand, Formula):
            break
    else:
        return function(*operands)
    example = current.example
    operands = tuple(_live(operand, example) for operand in operands)
    if example is None or not any(map(is_free, operands)):
        return function(*operands)
    key = function, *map(_spelling, operands)
    known = example.space.known
    if key not in known:
        first = function(*(value_in(example, operand) for operand in operands))
        known.setdefault(key, _new(example.space, function, operands, first))
    return known[key]


def _spelling(x: Any) -> object:
    if isinstance(x, Formula):
        return x.serial
    return type(x), repr(x) if isinstance(x, float) else x  # 0.0 is not -0.0.


def decided(function: Callable[..., T], *operands: Any) -> T:
    """Return `function(*operands)` in the example, with one guard: that it gives the same.

    The comparisons inside leave no guards, so all sizes that reach one choice share a case.
    """
    choice: Any = formula(function, *operands)
    if not isinstance(choice, Formula):
        return choice
    assert current.example is not None
    answer = current.example.facts[choice.serial] = value_in(current.example, choice)
    return answer


def value_in(example: Example, x: Any) -> Any:
    if not isinstance(x, Formula):
        return x
    if x.space is not example.space:
        return x.first
    if x.serial not in example.computed:
        example.computed[x.serial] = x.compute(example)
    return example.computed[x.serial]


def is_free(x: object) -> bool:
    return isinstance(x, Formula)


def in_example(x: T) -> T:
    """Return the example's value, with no guard. Only what changes no result may depend on it."""
    if not isinstance(x, Formula):
        return x
    return x.first if current.example is None else value_in(current.example, x)


def fixed(x: T) -> T:
    """Return the example's value, and note the guard that a formula has just that value."""
    free: Any = _live(x, current.example)
    if not isinstance(free, Formula):
        return free
    example = current.example
    assert example is not None
    value = value_in(example, free)
    if type(free) is Size:
        example.note_sign(polynomials.subtract(free.terms, polynomials.constant(value)), "==")
    else:
        decided(_has_text, free, repr(value))
    for position in symbols_behind([free]) - example.escaped.keys():
        example.escaped[position] = example.locate()
    return value


def with_all_fixed(function: Function, example: Example) -> Function:
    """Fix every symbol, and return `function` in a form that sees those values whenever it runs."""
    for position in range(len(example.values)):
        fixed(symbol(position))

    def call(*arguments: Any) -> Any:
        with Example(example.space, example.values):
            return function(*arguments)

    return call


def _has_text(value: object, text: str) -> bool:
    return repr(value) == text  # As text, NaN equals itself.


def behind(formulas: list[Formula]) -> list[Formula]:
    """Return `formulas` and all that they are computed from, each after its parts."""
    found: dict[int, Formula] = {}
    pending = list(formulas)
    while pending:
        if (each := pending.pop()).serial not in found:
            found[each.serial] = each
            pending += each.parts()
    return [found[serial] for serial in sorted(found)]


def symbols_behind(formulas: list[Formula]) -> set[int]:
    """Return the positions of the symbols that `formulas` are computed from."""
    return {x.operands[0] for x in behind(formulas) if x.function is None and x.operands}


def least(*candidates: Any) -> Any:
    """Return the `min`, with no guard."""
    return _extreme(min, candidates)


def greatest(*candidates: Any) -> Any:
    """Return the `max`, with no guard."""
    return _extreme(max, candidates)


def _extreme(function: Function, candidates: tuple[Any, ...]) -> Any:
    if len(candidates) == 1:
        return candidates[0]
    # A bool counts as its integer, since a formula has one type at all sizes.
    return formula(function, *[int(x) if type(x) is bool else x for x in candidates])


def mapped(function: Callable[[Formula], Any], nest: Any) -> Any:
    """Return tuples, lists, dicts and slices with `function(formula)` for each formula in them."""
    if isinstance(nest, Formula):
        return function(nest)
    kind: Any = type(nest)
    if kind is tuple or kind is list:
        return kind([mapped(function, item) for item in nest])
    if isinstance(nest, tuple):  # It is a named one.
        return tuple.__new__(kind, [mapped(function, item) for item in nest])
    if kind is dict:
        return kind((key, mapped(function, item)) for key, item in nest.items())
    if kind is slice:
        return kind(*mapped(function, (nest.start, nest.stop, nest.step)))
    return nest
