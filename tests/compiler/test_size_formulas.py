"""Wherever its guards hold, what was computed on formulas equals what plain numbers give."""

import operator

from hypothesis import example, given, settings
from hypothesis import strategies as st

from minigluon.compiler import sizes
from minigluon.compiler.ir.views import _taken

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.mul, operator.floordiv]
ARITHMETIC += [operator.mod, operator.truediv, min, max, sizes.least, sizes.greatest]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]

examples = st.tuples(st.integers(2, 12), st.integers(2, 12), st.integers(-6, 6))
steps = st.tuples(st.sampled_from(ARITHMETIC + COMPARISONS), st.integers(0, 99), st.integers(0, 99))


def run(program, numbers):
    numbers = [*numbers, 2, -3, 4, 1, 0]
    for function, a, b in program:
        try:
            numbers.append(function(numbers[-1 - a % len(numbers)], numbers[b % len(numbers)]))
        except ZeroDivisionError:
            return [*numbers, "error"]
    return numbers


@settings(max_examples=5 * settings().max_examples)
@given(st.lists(steps, max_size=8), examples, st.lists(examples, min_size=5, max_size=20))
@example([(operator.lt, 0, 0), (sizes.least, 0, 0), (operator.add, 0, 0)], (2, 2, 0), [])
def test_formulas_equal_plain_arithmetic_where_the_guards_hold(program, first, others):
    with sizes.Example(sizes.Space(sizes=2), first) as case:
        evaluate = sizes.evaluator(run(program, map(sizes.symbol, range(3))))
    guards = sizes.Guards(case)
    assert guards.hold(first)
    for values in filter(guards.hold, [first, *others]):
        assert evaluate(values) == run(program, values)


bounds = st.none() | st.integers(-9, 9)


@settings(max_examples=5 * settings().max_examples)
@given(st.integers(0, 7), bounds, bounds, st.sampled_from([None, 1, 2, 3, -1, -2]))
def test_a_slice_takes_what_python_takes(size, start, stop, step):
    first, by, count = _taken(size, slice(start, stop, step))
    assert [first + i * by for i in range(count)] == list(range(size)[start:stop:step])


def test_a_pass_runs_once_for_each_class_of_sizes():
    cases, ran = sizes.Cases(sizes.Space(sizes=1)), []

    def choose():
        ran.append(sizes.in_example(sizes.symbol(0)))
        return "long" if 4 * sizes.symbol(0) > 30 else "short"

    assert [cases.get((n,), choose)[1] for n in (3, 7, 8, 99, 2)] == [
        *["short"] * 2,
        *["long"] * 2,
        "short",
    ]
    assert ran == [3, 8]


def test_a_formula_outside_its_example_is_its_first_value():
    with sizes.Example(sizes.Space(sizes=1), (5,)):
        left_over = sizes.symbol(0) + 1
    with sizes.Example(sizes.Space(sizes=1), (9,)) as example:
        assert sizes.describe(sizes.symbol(0) * left_over) == "n0 * 6" and left_over == 6
    assert not sizes.Guards(example).conditions and list(range(left_over))[-1] == 5
