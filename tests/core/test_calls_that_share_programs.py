"""Imperative calls that differ only in numbers or sizes share programs, but not results."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minigluon as mx
from minigluon import MXNetError, autograd, gluon, nd
from minigluon.core import dispatch, operator_programs, programs
from minigluon.ops.registry import OPERATORS
from minigluon.support import config


@pytest.fixture
def bindings(monkeypatch):
    """Gathers the operators whose calls are checked in full."""
    found, prepare = [], dispatch._prepare
    monkeypatch.setattr(dispatch, "_prepare", lambda op, *x: (found.append(op), prepare(op, *x))[1])
    dispatch.forget_programs()
    return found


@pytest.mark.parametrize("kind", [float, int, np.float32, np.float64])
def test_a_new_number_is_not_even_bound_again(kind, bindings):
    x = nd.array([2])
    for number in range(4, 20):
        assert (x * kind(number)).asscalar() == 2 * number
        assert nd.subtract(kind(number), x).asscalar() == number - 2
        assert nd.random.uniform(high=kind(number), low=kind(number)).asscalar() == number
    assert len(bindings) == 3


def outcome(call):
    try:
        result = call()
    except MXNetError as error:
        return type(error)
    return result.dtype, result.asnumpy().tobytes()


EDGES = [0, 0.0, -0.0, 1, 2.0, 0.5, 0.1, -7, 200, 300, 2**31, 2**53 + 1, 1e39, 1e-50, math.inf]


@given(
    st.sampled_from(["add", "divide", "power", "maximum", "lesser", "modulo", "np.multiply"]),
    st.sampled_from(["float16", "float32", "float64", "uint8", "int32", "int64"]),
    st.lists(st.sampled_from([*EDGES, math.nan, True, False]), min_size=2, max_size=6),
)
def test_a_result_does_not_depend_on_the_numbers_before(name, dtype, numbers):
    op, x = OPERATORS[name], mx.np.array([0, 1, 100], dtype)
    for number in numbers:
        for args in (x, number), (number, x):
            shared = outcome(lambda: dispatch.call(op, args, {}))  # noqa: B023
            bound = outcome(lambda: dispatch._bind_and_call(op, args, {}, None, None))  # noqa: B023
            assert shared == bound


@pytest.mark.parametrize("rate", [0.25, "0.25", np.float32(0.25), 1])
def test_an_update_at_a_new_rate_builds_nothing(rate, bindings):
    weight, grad, momentum = nd.zeros(2), nd.array([1, 2]), nd.zeros(2)
    bindings.clear()
    for step in range(4, 9):
        nd.sgd_mom_update(weight, grad, momentum, step / 4 + 8, rescale_grad=step, out=weight)
    assert len(bindings) == 1
    assert weight.asnumpy().tolist() == [-287.5, -575]
    for _ in range(2):
        new = nd.sgd_update(grad, grad, wd=4.0, lr=rate)
        assert new.asnumpy().tolist() == [1 - 5 * float(rate), 2 - 10 * float(rate)]


def test_ragged_pieces_are_joined_with_no_program(bindings):
    rng = np.random.default_rng(0)
    for _ in range(5):
        pieces = [rng.random((n, 3), np.float32) for n in rng.integers(0, 9, 20)]
        arrays = list(map(nd.array, pieces))
        assert (nd.concat(*arrays, dim=0).asnumpy() == np.concatenate(pieces)).all()
        joined = mx.np.concatenate([x.as_np_ndarray() for x in arrays])
        assert (joined.asnumpy() == np.concatenate(pieces)).all()
    assert not bindings
    with pytest.raises(MXNetError, match="shapes may differ only on axis 1"):
        nd.concat(nd.ones((1, 2)), nd.ones((2, 2)))
    with pytest.raises(MXNetError, match="dtypes must match"):
        nd.concat(nd.ones(2), nd.ones(2, dtype="int32"), dim=0)


@pytest.mark.filterwarnings("error")
def test_recorded_pieces_compile_nothing_and_stay_within_the_bound(monkeypatch):
    for cache in operator_programs.programs, dispatch._calls:
        monkeypatch.setattr(cache, "limit", 500_000)
    with config.override(compiler="/nonexistent"):  # A plan would warn of that.
        for first in range(100, 120):
            pieces = [nd.array(np.ones((n, 16))) for n in range(first, first + 30)]
            pieces[1].attach_grad()
            with autograd.record():
                joined = nd.concat(*pieces, dim=0)
            joined.backward(joined)
            assert pieces[1].grad.asnumpy().sum() == 16 * (first + 1)
    assert len(operator_programs.programs._entries) < 10 > len(dispatch._calls._entries)


def values_and_slopes(function, rows):
    x = nd.array(np.random.default_rng(rows).normal(size=(rows, 64)))
    x.attach_grad()
    with autograd.record():
        y = function(x, rows)
    y.backward(y)
    return [each.asnumpy().tobytes() for each in (function(x, rows), y, x.grad)]


ON_ROWS = {
    "scaled": lambda x, rows: x * (rows / 7),
    "softmax": lambda x, rows: nd.softmax(x),
    "sum": lambda x, rows: x.sum(axis=rows % 2),
    "clip": lambda x, rows: x.clip(-rows / 500, 1),
    "slice": lambda x, rows: x.slice_axis(0, rows // 3, rows - 1),
    "reshape": lambda x, rows: nd.reshape(x, (rows * 2, 32)),
    "dot": lambda x, rows: nd.dot(x, x, transpose_a=True),
}


@pytest.mark.parametrize("name", ON_ROWS)
def test_large_arrays_of_new_sizes_share_a_program_and_keep_their_bits(name, monkeypatch):
    sizes = [300, 301, 302, 303, 340, 257, 341, 700, 2, 420, 421]
    dispatch.forget_programs()
    fixed = [values_and_slopes(ON_ROWS[name], rows) for rows in sizes]
    dispatch.forget_programs()
    monkeypatch.setattr(operator_programs, "MISSES_BEFORE_FREEING", 3)
    assert [values_and_slopes(ON_ROWS[name], rows) for rows in sizes] == fixed
    for rows in range(422, 430):
        values_and_slopes(ON_ROWS[name], rows)
    monkeypatch.setattr(operator_programs, "_build", None)
    values_and_slopes(ON_ROWS[name], 431)


def test_a_bad_size_has_its_own_error_among_free_ones(monkeypatch):
    monkeypatch.setattr(operator_programs, "MISSES_BEFORE_FREEING", 2)
    for rows in range(300, 304):
        a, b = (nd.array(np.ones((rows, 64))) for _ in "ab")
        assert (a - b).shape == (rows, 64)
    with pytest.raises(MXNetError, match=r"shapes \(303, 64\) and \(302, 64\) do not broadcast"):
        a - b[1:]


def test_a_block_keeps_fewer_programs_if_they_are_large(monkeypatch, on_reference):
    monkeypatch.setattr(programs, "_BYTES_OF_A_PROGRAM", 16 << 20)
    block = gluon.nn.HybridLambda(lambda F, x, name: x + len(name))
    block.hybridize()
    for number in range(20):
        block(nd.ones(2), str(number))
    assert len(block._traces._programs._entries) == 16
